package exact

import (
	"slices"
	"strings"

	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/internal/schema/tombstone"
	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/splice"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/rewrite/internal/settings"
)

// A view that reads with its definer's rights cannot be expanded for everyone,
// so what its query does by itself has to be recognised.

// hidesAlready reports whether the statement's own conditions leave out every row of a source that fails the test.
func (c *choice) hidesAlready(source *syntax.Source, test *tombstone.Test) bool {
	s := source.Select
	if source.In || !(&scope{document: c.document, Select: s}).filtersAlike(source) {
		return false
	}
	conditions := s.Where.Conjuncts()
	if source == c.r.source && c.groupsByKey(s) {
		conditions = append(conditions, s.Having.Conjuncts()...)
	}
	for _, condition := range conditions {
		if sql, ok := c.overRow(source, condition, test.Columns); ok && (test.ImpliedBy(sql) || c.serverTakesFor(sql, test)) {
			return true
		}
	}
	outer := readerOf(s)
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
func (c *choice) overRow(source *syntax.Source, condition *syntax.Expr, columns []string) (string, bool) {
	var uses []splice.Substitution
	var visit func(e *syntax.Expr) bool
	visit = func(e *syntax.Expr) bool {
		value := c.bound.Unalias(e)
		if value.IsCall("argMax") && len(value.Args) == 2 && value.Modifiers == nil {
			value = value.Args[0]
		} else if e.Kind != syntax.Identifier {
			return e.IsLiteral() || e.Kind == syntax.Call && !slices.ContainsFunc(e.Children(), func(arg *syntax.Expr) bool { return !visit(arg) })
		}
		column, unchanged := c.bound.Unchanged(value)
		uses = append(uses, splice.Substitution{Span: e.Span, With: quoted(column.Name)})
		return unchanged && column.Source == source && slices.Contains(columns, column.Name)
	}
	if len(condition.Disjuncts()) > 1 || !visit(condition) || uses == nil {
		return "", false
	}
	c.Tie(condition.Span)
	return c.Copy(condition.Span, uses...).Render(c.statement), true
}

// plainColumn returns the column of a SELECT's only source that an expression is, or "".
func (c *choice) plainColumn(s *syntax.Select, e *syntax.Expr) string {
	if column, unchanged := c.bound.Unchanged(e); unchanged && len(s.Sources) == 1 && column.Source == s.Sources[0] {
		return column.Name
	}
	return ""
}

// listedKey reads a list of plain columns. Any other item is a column without a name, which no key has.
func (c *choice) listedKey(s *syntax.Select, items []*syntax.Expr) keys.Key {
	var key keys.Key
	for _, item := range items {
		key = append(key, keys.Column(c.plainColumn(s, item)))
	}
	return key
}

// key is what identifies a row of the leaf.
func (c *choice) key() keys.Key {
	if log, _ := logOf(c.l); log != nil {
		return log.key
	}
	return c.l.table.Key()
}

// groupsByKey reports whether each group of a SELECT is one current row.
func (c *choice) groupsByKey(s *syntax.Select) bool {
	key := c.key()
	return len(key) > 0 && !s.Other && len(c.r.leaves) == 1 && !s.ArrayJoin && sameTerms(c.listedKey(s, s.GroupBy), key)
}

// limitsByKey is true of LIMIT 1 BY and the leaf's key.
func (c *choice) limitsByKey(s *syntax.Select) bool {
	limit := s.LimitBy
	return limit != nil && limit.Offset == nil && limit.Count.Kind == syntax.Number && c.bound.Literal(limit.Count) == "1" &&
		len(c.r.leaves) == 1 && sameTerms(c.listedKey(s, limit.By), c.key())
}

// passesRows reports whether a SELECT returns current rows of its one source, each on its own and with its own names.
func (c *choice) passesRows(s *syntax.Select) bool {
	if len(s.Sources) > 1 || s.Reshapes || s.Other || s.ArrayJoin || s.Limit != nil || s.LimitBy != nil && !c.limitsByKey(s) {
		return false
	}
	return !slices.ContainsFunc(c.bound.Outputs(s).List, func(output bind.Output) bool {
		column, unchanged := output.Unchanged()
		return !unchanged || column.Name != output.Name
	})
}

// readerOf returns the source whose whole subquery a SELECT is, or nil.
func readerOf(s *syntax.Select) *syntax.Source {
	if source := s.Query.Source; s.Query.Single() == s && source != nil && source.Kind == syntax.Subquery && !source.Renames {
		return source
	}
	return nil
}

// takesLatest reports whether the statement reads a log as limit_by would, and then leaves out its deleted rows:
//
//	SELECT * FROM log ORDER BY id, ver DESC LIMIT 1 BY id
func (c *choice) takesLatest(log *versionLog) bool {
	s := c.r.source.Select
	if c.r.source.In || c.MayHave(tableFilters) || c.MayDrop(settings.SortLimits) || c.l.table.Collapses() && log.version == "" ||
		!c.r.source.Sample.Empty() || s.Where != nil || s.Prewhere != nil || !c.limitsByKey(s) || !c.passesRows(s) {
		return false
	}
	order := s.OrderBy
	if last := len(order) - 1; log.version != "" {
		// NULLS FIRST would take a NULL version for the greatest.
		if last < 0 || !order[last].Descending || order[last].Direction.End-order[last].Direction.First > 1 ||
			c.plainColumn(s, order[last].Value) != log.version {
			return false
		}
		order = order[:last]
	}
	outer := readerOf(s)
	return !slices.ContainsFunc(order, func(by syntax.Order) bool { return by.Fill || !log.key.Has(keys.Column(c.plainColumn(s, by.Value))) }) &&
		!slices.ContainsFunc(log.tombstones, func(t *tombstone.Test) bool { return outer == nil || !c.hidesAlready(outer, t) })
}
