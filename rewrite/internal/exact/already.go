package exact

import (
	"slices"
	"strings"

	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/internal/schema/tombstone"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// A view that reads with its definer's rights cannot be expanded for everyone,
// so what its query does by itself has to be recognised.

// hidesAlready reports whether the statement's own conditions leave out every row of a source that fails the test.
func (c *choice) hidesAlready(source *syntax.Source, test *tombstone.Test) bool {
	s := source.Select
	if source.In || !(&scope{document: c.document, Select: s}).filtersAlike(source) {
		return false
	}
	conditions := c.conjuncts(s.WhereSpan)
	if source == c.r.source && c.groupsByKey(s) {
		conditions = append(conditions, c.conjuncts(s.HavingSpan)...)
	}
	for _, condition := range conditions {
		if sql, ok := c.overRow(source, condition, test.Columns); ok && (test.ImpliedBy(sql) || c.serverTakesFor(sql, test)) {
			return true
		}
	}
	outer := c.readerOf(s)
	return outer != nil && c.passesRows(s) && c.hidesAlready(outer, test)
}

// serverTakesFor reports whether the server parses a view's condition as it does the test's own, by the names
// that it gives them. It stores a view in its own spelling: a BETWEEN 1 AND 2 becomes (a >= 1) AND (a <= 2).
func (c *choice) serverTakesFor(condition string, test *tombstone.Test) bool {
	if !c.privileged {
		return false
	}
	var row []string // of no constants, on which the server would try the condition
	for _, name := range test.Columns {
		row = append(row, "materialize(defaultValueOfTypeName("+sqltext.QuoteString(c.l.table.TypeOf(name))+")) AS "+sqltext.QuoteName(name))
	}
	describe := func(expression string) []Column {
		described, _ := c.describe("SELECT " + expression + " FROM (SELECT " + strings.Join(row, ", ") + ")") // a rejected one has no columns
		return described.Columns
	}
	given := describe(condition)
	return len(given) == 1 && slices.Equal(given, describe(test.Alive(sqltext.QuoteName)))
}

// overRow writes a condition on nothing but the given columns of a source, without their qualifiers.
// In a group of one row, argMax(column, …) is that column.
func (c *choice) overRow(source *syntax.Source, condition syntax.Span, columns []string) (string, bool) {
	s, mentions := source.Select, c.mentionsOf(condition)
	if !slices.ContainsFunc(columns, func(name string) bool { return mentions[name] }) || len(c.Split(condition, "OR")) > 1 {
		return "", false
	}
	var words []string
	for i := condition.First; i < condition.End; i++ {
		switch name := c.word(i); {
		case c.Is(i, "argMax") && c.Is(i+3, ",") && slices.Contains(columns, c.word(i+2)) && !c.isAlias(s, c.word(i+2)):
			words, i = append(words, sqltext.QuoteName(c.word(i+2))), c.After(i+1)-1
		case name == c.visibleName(source) && c.Is(i+1, "."):
			i++
		case slices.Contains(columns, name) && !c.Is(i-1, ".") && (source != s.Sources[0] || c.isAlias(s, name) && !c.isLatest(s, name)):
			return "", false
		default:
			words = append(words, c.spelling(token(i)))
		}
	}
	return strings.Join(words, " "), true
}

// isLatest is true of `argMax(t.gone, …) AS gone`.
func (c *choice) isLatest(s *syntax.Select, name string) bool {
	expression, _ := c.aliasedExpression(s, name)
	open := expression.First + 1
	if !c.Is(expression.First, "argMax") || c.After(open) != expression.End-1 || !c.groupsByKey(s) {
		return false
	}
	arguments := c.Split(c.Inside(open), ",")
	return len(arguments) == 2 && c.plainColumn(s, arguments[0]) == name
}

// plainColumn returns the name that a span consists of, less the qualifier of the SELECT's only source.
func (c *choice) plainColumn(s *syntax.Select, span syntax.Span) string {
	if c.Is(span.First+1, ".") && c.word(span.First) == c.visibleName(s.Sources[0]) {
		span.First += 2
	}
	if len(s.Sources) > 1 || span.End-span.First != 1 {
		return ""
	}
	return c.word(span.First)
}

// listedKey reads a list of plain columns. Any other item is a column without a name, which no key has.
func (c *choice) listedKey(s *syntax.Select, items []syntax.Span) keys.Key {
	var key keys.Key
	for _, item := range items {
		if c.Is(item.End-1, "ASC") {
			item.End--
		}
		name := c.plainColumn(s, item)
		if c.isAlias(s, name) {
			name = ""
		}
		key = append(key, keys.Column(name))
	}
	return key
}

// key is what identifies a row of the leaf.
func (c *choice) key() keys.Key {
	if log, _ := logOf(c.l); log != nil {
		return log.key
	}
	return keys.Parse(c.l.table.SortingKey)
}

// groupsByKey reports whether each group of a SELECT is one current row.
func (c *choice) groupsByKey(s *syntax.Select) bool {
	key := c.key()
	return len(key) > 0 && !s.Other && len(c.r.leaves) == 1 && !s.ArrayJoin && sameTerms(c.listedKey(s, c.Split(s.GroupBySpan, ",")), key)
}

// limitsByKey is true of LIMIT 1 BY and the leaf's key.
func (c *choice) limitsByKey(s *syntax.Select) bool {
	first := s.LimitSpan.First
	return !s.LimitSpan.Empty() && c.Is(first+1, "BY") && c.value(first) == "1" && len(c.r.leaves) == 1 &&
		sameTerms(c.listedKey(s, c.Split(syntax.Span{First: first + 2, End: s.LimitSpan.End}, ",")), c.key())
}

// passesRows reports whether a SELECT returns current rows of its one source, each on its own and with its own names.
func (c *choice) passesRows(s *syntax.Select) bool {
	if len(s.Sources) > 1 || s.Reshapes || s.Other || s.ArrayJoin || !s.LimitSpan.Empty() && !c.limitsByKey(s) {
		return false
	}
	return !slices.ContainsFunc(c.Split(s.ListSpan, ","), func(item syntax.Span) bool {
		name := c.plainColumn(s, item)
		return name == "" || c.isAlias(s, name)
	})
}

// readerOf returns the source whose whole subquery a SELECT is, or nil.
func (c *choice) readerOf(s *syntax.Select) *syntax.Source {
	if s.Parent == nil {
		return nil
	}
	for _, source := range s.Parent.Sources {
		if source.Kind == syntax.Subquery && c.Inside(source.Primary.First) == s.Span && !c.Is(source.FinalAfter+1, "(") {
			return source
		}
	}
	return nil
}

// takesLatest reports whether the statement reads a log as limit_by would, and then leaves out its deleted rows:
//
//	SELECT * FROM log ORDER BY id, ver DESC LIMIT 1 BY id
func (c *choice) takesLatest(log *versionLog) bool {
	s := c.r.source.Select
	if c.r.source.In || c.mayHave(tableFilters) || c.mayDrop(sortLimits) || c.l.table.Collapses() && log.version == "" ||
		!c.r.source.Sample.Empty() ||
		!s.WhereSpan.Empty() || !s.PrewhereSpan.Empty() || !c.limitsByKey(s) || !c.passesRows(s) {
		return false
	}
	order := c.Split(s.OrderBySpan, ",")
	if last := len(order) - 1; log.version != "" {
		if last < 0 || !c.Is(order[last].End-1, "DESC") ||
			c.plainColumn(s, syntax.Span{First: order[last].First, End: order[last].End - 1}) != log.version {
			return false
		}
		order = order[:last]
	}
	outer := c.readerOf(s)
	return !slices.ContainsFunc(c.listedKey(s, order), func(t keys.Term) bool { return !log.key.Has(t) }) &&
		!slices.ContainsFunc(log.tombstones, func(t *tombstone.Test) bool { return outer == nil || !c.hidesAlready(outer, t) })
}

// conjuncts splits a condition at the ANDs that bind it together.
func (d *document) conjuncts(span syntax.Span) []syntax.Span {
	if span.Empty() {
		return nil
	}
	if d.Is(span.First, "(") && d.After(span.First) == span.End &&
		len(d.Split(d.Inside(span.First), ",")) == 1 && !d.IsSubquery(span.First) {
		return d.conjuncts(d.Inside(span.First))
	}
	var parts []syntax.Span
	first, between := span.First, false
	for i := first; i < span.End; i = d.After(i) {
		switch {
		case d.IsAny(i, "OR", "?", "->", "CASE", "AS"):
			return []syntax.Span{span}
		case d.Is(i, "BETWEEN"):
			between = true
		case d.Is(i, "AND") && between:
			between = false
		case d.Is(i, "AND") && i > first:
			parts, first = append(parts, d.conjuncts(syntax.Span{First: first, End: i})...), i+1
		}
	}
	if first == span.First {
		return []syntax.Span{span}
	}
	return append(parts, d.conjuncts(syntax.Span{First: first, End: span.End})...)
}
