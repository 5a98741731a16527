package exact

import (
	"slices"

	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/internal/schema/volatile"
	"chproxy-dedup/internal/sql/datatype"
	"chproxy-dedup/internal/sql/splice"
	"chproxy-dedup/internal/sql/sqltext"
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
	for _, condition := range slices.Concat(s.conjuncts(s.PrewhereSpan), s.conjuncts(s.WhereSpan)) {
		if moved := s.keyFilter(r, condition); moved != nil {
			r.keyFilters = append(r.keyFilters, compose("(%s)", moved))
			s.Replace(condition, raw("1"))
		}
	}
}

// keyFilter writes a condition for the added subquery. It is nil unless the condition treats all rows of a key alike.
func (s *scope) keyFilter(r *reference, condition syntax.Span) fragment {
	// On a shard, a subquery or a function such as dictGet could give other values.
	local := !slices.ContainsFunc(r.leaves, func(l *leaf) bool { return l.route.distributed })
	var columns []splice.Substitution
	for i := condition.First; i < condition.End; i++ {
		switch {
		case s.IsSubquery(i):
			if !local || s.unnamed || !s.standsAlone(s.Inside(i)) {
				return nil
			}
			i = s.After(i) - 1
		case s.Is(i, "OFFSET") && s.isKeyword(i): // a clause that the finder leaves in WHERE
			return nil
		case s.IsNameParam(i), s.IsAny(i, "->", "arrayJoin", "GLOBAL", "FETCH"), s.Is(i, "AS") &&
			!s.isCast(condition, i), slices.Contains(s.StarTokens, i):
			return nil
		case s.IsParam(i):
			i = s.After(i) - 1
		case s.IsAny(i, "AS", "::"): // and its type
			if i++; s.Is(i+1, "(") {
				i = s.After(i+1) - 1
			}
		case !s.IsName(i) || s.isKeyword(i):
		case s.Is(i+1, "("):
			if level := volatile.Function(s.word(i)); level == volatile.Random || level != volatile.Steady && !local ||
				s.isAlias(s.Select, s.word(i)) {
				return nil
			}
		default:
			name, last := s.keyColumnAt(r, i)
			if name == "" {
				return nil
			}
			columns = append(columns, splice.Substitution{Span: syntax.Span{First: i, End: last + 1}, With: s.column(name)})
			i = last
		}
	}
	if columns == nil {
		return nil
	}
	return s.Edited(condition, columns...)
}

// isCast reports whether the AS at token i is that of CAST(x AS type).
func (s *scope) isCast(within syntax.Span, as int) bool {
	for i := within.First; i < as; i++ {
		if s.Is(i, "CAST") && s.Is(i+1, "(") {
			if parts := s.Split(s.Inside(i+1), "AS"); len(parts) == 2 && parts[0].End == as {
				return true
			}
		}
	}
	return false
}

// standsAlone reports whether a subquery certainly uses no alias and no source of this SELECT.
func (s *scope) standsAlone(subquery syntax.Span) bool {
	mentions := s.mentionsOf(subquery)
	return s.IsAny(subquery.First-2, "IN") && !s.usesAlias(s.Select, subquery) &&
		!slices.ContainsFunc(s.Sources, func(source *syntax.Source) bool { return mentions[s.visibleName(source)+"."] })
}

// keyColumnAt reads a name with its qualifiers, and returns its last token. The name
// is "" unless it certainly means a column of r that has one value for each key.
func (s *scope) keyColumnAt(r *reference, i int) (name string, last int) {
	last = i
	if s.word(last) == r.table.Name.Database && s.Is(last+1, ".") && s.Is(last+3, ".") && len(s.Sources) == 1 {
		last += 2
	}
	if s.Is(last+1, ".") && s.word(last) == s.visibleName(r.source) && !r.table.Has(s.word(last)) {
		last += 2
	}
	column, found := r.table.Column(s.word(last))
	mayBeOthers := last == i && slices.ContainsFunc(s.references, func(other *reference) bool {
		return other != r && s.mayReturn(other, column.Name) && (r != s.references[0] || other.table == r.table)
	})
	if !found || mayBeOthers || s.Is(last+1, ".") || s.Is(i-1, "IN") || s.isAlias(s.Select, s.word(i)) ||
		s.ArrayJoin && datatype.Parse(column.Type).Is(datatype.Array|datatype.Map) || !r.isPerKey(column.Name) {
		return "", last
	}
	return column.Name, last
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
	key := keys.Parse(l.table.SortingKey)
	switch {
	case l.log != nil:
		key = l.log.key
	case !l.barrier:
		return true // the server sees to it
	}
	columns := []string{column}
	if alias := l.table.SpellOut(column); alias != nil && volatile.In(alias.With(sqltext.QuoteName)) == volatile.Steady {
		columns = alias.Columns
	}
	// A key takes 0 and -0 as equal, and a function can tell them apart.
	return key.HasColumns(columns) &&
		!slices.ContainsFunc(columns, func(name string) bool { return l.table.Type(name).Contains(datatype.Float) })
}
