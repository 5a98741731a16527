package exact

import (
	"slices"

	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/function"
	"chproxy-dedup/internal/sql/splice"
	"chproxy-dedup/internal/sql/syntax"
)

// moveKeyFilters moves the conditions on the key to before the deduplication, where they reach the primary index.
// No server moves one past a barrier, and before 26.7 none moves one past LIMIT BY:
//
//	SELECT * FROM (SELECT * FROM log ORDER BY id, ver DESC LIMIT 1 BY id) WHERE id = 42
func (s *scope) moveKeyFilters(r *reference) {
	blocks := func(l *leaf) bool { return l.log != nil || l.barrier }
	if slices.ContainsFunc(r.leaves, func(l *leaf) bool { return l.instead != nil }) {
		return
	}
	if !r.wrapped() || r.looped || s.survey != nil || !slices.ContainsFunc(r.leaves, blocks) {
		return
	}
	r.keyFilters = append(r.keyFilters, s.outerKeyConditions(r)...)
	if !s.filtersAlike(r.source) {
		return
	}
	r.perKey = map[string]bool{}
	for _, condition := range slices.Concat(s.Prewhere.Conjuncts(), s.Where.Conjuncts()) {
		if moved := s.keyFilter(r, condition); moved != nil {
			r.keyFilters = append(r.keyFilters, compose("(%s)", moved))
			s.Replace(condition.Span, raw("1"))
		}
	}
}

// keyFilter writes a condition for the added subquery. It is nil unless the condition treats all rows of a key alike.
func (s *scope) keyFilter(r *reference, condition *syntax.Expr) fragment {
	// On a shard, a subquery or a function such as dictGet could give other values.
	local := !slices.ContainsFunc(r.leaves, func(l *leaf) bool { return l.route.distributed })
	var columns []splice.Substitution
	for e := range syntax.Walk(condition) {
		movable := e.Alias == "" && e.Source == nil
		switch e.Kind {
		case syntax.Opaque, syntax.Lambda, syntax.Asterisk:
			return nil
		case syntax.QueryExpr:
			movable = movable && local && !s.bound.Unnamed && e.Parent.IsCall("in", "notIn") && s.standsAlone(e)
		case syntax.Call:
			f := s.bound.Function(e)
			movable = movable && f.Scalar && (local || f.Volatility == function.Deterministic) && !e.IsCall("globalIn", "globalNotIn")
		case syntax.Identifier:
			b := s.bound.Resolve(e)
			movable = movable && b.Kind == bind.SourceColumn && b.Column.Source == r.source && b.Subcolumn == "" &&
				r.table.Has(b.Column.Name) && r.isPerKey(b.Column.Name)
			columns = append(columns, splice.Substitution{Span: e.Span, With: s.column(b.Column.Name)})
		}
		if !movable {
			return nil
		}
	}
	if columns == nil {
		return nil
	}
	return s.Edited(condition.Span, columns...)
}

// standsAlone reports whether a subquery certainly uses no alias and no source of this SELECT.
func (s *scope) standsAlone(subquery *syntax.Expr) bool {
	uses := s.bound.Uses(subquery)
	isOurs := func(ident syntax.Ident) bool {
		name := s.name(ident)
		names := func(source *syntax.Source) bool { return s.bound.VisibleName(source) == name }
		return s.Aliased[name] != nil || !uses.Certain() && slices.ContainsFunc(s.Sources, names)
	}
	return !s.ParamAlias && !slices.ContainsFunc(s.bound.Names(subquery.Span), isOurs) &&
		!slices.ContainsFunc(uses.Columns, func(c bind.Column) bool { return c.Source.Select == s.Select })
}

// isPerKey remembers its answers, since a long condition names one column many times.
func (r *reference) isPerKey(column string) bool {
	if _, known := r.perKey[column]; !known {
		r.perKey[column] = !slices.ContainsFunc(r.leaves, func(l *leaf) bool {
			return !l.followsFromKey(column) || !r.table.Preserves(l.table, column)
		})
	}
	return r.perKey[column]
}

// followsFromKey reports whether the leaf may be filtered on a column before it is deduplicated.
func (l *leaf) followsFromKey(column string) bool {
	key := l.table.Key()
	switch {
	case l.log != nil:
		key = l.log.key
	case !l.barrier:
		return true // the server sees to it
	}
	columns := []string{column}
	if alias := l.table.SpellOut(column); alias != nil && alias.Volatility == function.Deterministic {
		columns = alias.Columns
	}
	// A key takes 0 and -0 as equal, and a function can tell them apart.
	return key.HasColumns(columns) && !hasFloat(l.table, columns)
}
