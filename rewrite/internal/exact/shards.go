package exact

import (
	"slices"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/rewrite/internal/settings"
)

// scattered reports whether the rows of one key may lie on several shards.
func scattered(l *leaf) bool {
	return slices.ContainsFunc(l.route.shardingKeys, func(shardingKey string) bool {
		return shardingKey == "" || !l.table.Determines(l.key(), shardingKey)
	})
}

// checkShards refuses where a subquery around a Distributed table changes what runs on the shards.
func (s *scope) checkShards(r *reference) *Refusal {
	if !slices.ContainsFunc(r.leaves, func(l *leaf) bool { return l.route.distributed }) {
		return nil
	}
	refusal := &Refusal{Reason: ReasonShardJoin, Remedy: "Use GLOBAL JOIN or GLOBAL IN"}
	gathered := slices.ContainsFunc(r.leaves, func(l *leaf) bool { return l.log != nil })
	switch {
	case !r.source.In && r == s.references[0] && s.readsOnShards(s.Select, r.source):
		refusal.Cause = "it has to be deduplicated on this server, so a JOIN or IN would no longer see each shard's own tables"
	case gathered && s.runsOnShards(r.source):
		refusal.Cause = "distributed_product_mode = 'local' would have each shard compare only its own rows of a key"
	default:
		return nil
	}
	return refusal
}

// staysLocal reports whether the server has each shard read its own part of an inner Distributed table.
func (d *document) staysLocal(s *syntax.Select) bool {
	return settings.Means(d.Effective(s, "distributed_product_mode"), "local")
}

// readsOnShards reports whether a SELECT from a Distributed table has each
// shard read a table of its own as well.
func (d *document) readsOnShards(s *syntax.Select, except *syntax.Source) bool {
	for _, source := range d.bound.Sources {
		if source.Select != s || source == except || source.Join.Global || source.In && d.resolve().isExpression(source) {
			continue
		}
		if e := d.resolve().engineOf(source); e.Family != "" && e.Source != engine.Loaded && (!e.Sharded || d.staysLocal(s)) {
			return true
		}
	}
	return slices.ContainsFunc(s.Children, func(child *syntax.Select) bool {
		e := child.Query.Expr // of which this server computes a scalar one
		scalar := e != nil && e.Parent.IsCall("equals", "notEquals", "less", "greater", "lessOrEquals", "greaterOrEquals")
		return !child.Global && !scalar && d.readsOnShards(child, nil)
	})
}

// runsOnShards reports whether a source is joined to a Distributed table, or
// lies within its SELECT, and each shard reads only its own part of it.
func (d *document) runsOnShards(source *syntax.Source) bool {
	if !d.staysLocal(source.Select) || source.Join.Global {
		return false
	}
	for doc, s := d, source.Select; doc != nil; doc, s = doc.parent, doc.within {
		for ; s != nil; s = s.Parent {
			if len(s.Sources) > 0 && s.Sources[0] != source && doc.resolve().engineOf(s.Sources[0]).Sharded {
				return true
			}
			if s.Global {
				return false
			}
		}
	}
	return false
}

// checkLocalFinal is for servers that drop FINAL when they put a shard's own table in a Distributed table's place
// (ClickHouse issue 77996). They are told by a setting that came later:
//
//	SELECT * FROM dist WHERE id IN (SELECT id FROM dist FINAL) SETTINGS distributed_product_mode = 'local'
func (s *scope) checkLocalFinal(r *reference) *Refusal {
	if !r.table.Traits().Sharded || !r.needsFinal() || !s.runsOnShards(r.source) || !s.Setting(settings.ExactSkipIndexes.Name).Unknown {
		return nil
	}
	return &Refusal{
		Reason: ReasonShardJoin,
		Cause:  "this version of the server drops FINAL under distributed_product_mode = 'local'",
		Remedy: "Use GLOBAL JOIN or GLOBAL IN",
	}
}

// keepOnShards does without a subquery around a Distributed table whose rows only have to pass a condition.
// A subquery would bring every row to this server, to be joined and grouped here.
func (s *scope) keepOnShards(r *reference) {
	needsMore := func(l *leaf) bool {
		rest := l.method
		rest.keep = nil
		return !l.route.distributed || !rest.simple() || l.strategy != r.leaves[0].strategy
	}
	name := s.bound.VisibleName(r.source)
	if !r.active() || r.leaves[0].keep == nil || r.isolated || r.looped || !r.uniform() || slices.ContainsFunc(r.leaves, needsMore) ||
		s.FromSpan.Empty() || s.Other || s.ArrayJoin || !s.PrewhereSpan.Empty() || !s.filtersAlike(r.source) || !s.meansOnly(r, name) {
		return
	}
	r.keep = raw(sqltext.Scan(r.leaves[0].keep.String()).ReplaceWord(s.rows, sqltext.QuoteName(name)))
	for _, l := range r.leaves {
		l.keep = nil
	}
}

// meansOnly reports whether a qualifier means r, and no other source, column or alias.
func (s *scope) meansOnly(r *reference, name string) bool {
	return name != "" && !r.table.Has(name) && !s.isAlias(s.Select, name) &&
		!slices.ContainsFunc(s.Sources, func(other *syntax.Source) bool {
			return other != r.source && (s.bound.VisibleName(other) == name || other.Kind == syntax.Table && s.name(other.Name) == name)
		})
}

// addKeeps writes the conditions of keepOnShards into WHERE.
func (s *scope) addKeeps() {
	var keeps []fragment
	for _, r := range s.references {
		if r.active() && r.keep != nil {
			keeps = append(keeps, r.keep)
		}
	}
	switch {
	case len(keeps) == 0:
		return
	case s.WhereSpan.Empty():
		s.InsertAfter(syntax.Span{End: max(s.FromSpan.End, s.ListSpan.End)}, clause("WHERE", keeps, " AND "))
	default:
		s.InsertBefore(s.WhereSpan, compose("%s AND (", join(keeps, " AND ")))
		s.InsertAfter(s.WhereSpan, raw(")"))
	}
	s.survey.obstruct("a table beneath it needs more than FINAL")
}
