package states

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"chproxy-dedup/internal/schema"
	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/splice"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// prefix starts every name that this package adds to a statement.
const prefix = "_kept_"

// mergeable are the aggregates whose states are small, and merge to one result however the rows are shared out.
var mergeable = []string{"count", "sum", "avg", "min", "max"}

// split is a read taken apart at its aggregation. It is used by one goroutine.
type split struct {
	*bind.Binder
	table *schema.Table
	// levels are the SELECT that aggregates, and then those beneath it. The last reads the table.
	levels     []*syntax.Select
	groups     []*syntax.Expr
	aggregates []*syntax.Expr
	// budget bounds the nodes that aliases expand to.
	budget int
	err    error
}

// newSplit accepts a chain of SELECTs over one table, of which the innermost that is not row by row aggregates.
func newSplit(sql string, table *schema.Table, changed func(setting string) bool) (*split, error) {
	parsed := syntax.Parse(sqltext.Scan(sql))
	s := &split{table: table, budget: 10_000}
	s.Binder = bind.New(parsed, bind.Env{Changed: changed, Table: func(source *syntax.Source) *bind.Table {
		if source.Kind != syntax.Table || source.Name.Text != table.Name.Table {
			return nil
		}
		return table.Bound()
	}})
	isLink := func(level *syntax.Select) bool {
		return len(level.Sources) == 1 && len(level.CTEs) == 0 && level.Query.Single() != nil
	}
	at := slices.IndexFunc(parsed.Sources, func(source *syntax.Source) bool { return s.TableOf(source) != nil })
	if at < 0 || len(parsed.Sources) != len(parsed.Selects) || slices.ContainsFunc(parsed.Selects, func(level *syntax.Select) bool { return !isLink(level) }) ||
		!parsed.Sources[at].Sample.Empty() || strings.Contains(sql, prefix) {
		return nil, Unfit("it does not read one table, directly or through plain subqueries")
	}
	for level := parsed.Sources[at].Select; ; level = level.Parent {
		if level == nil || level.Sources[0].Renames || level.ArrayJoin {
			return nil, Unfit("it does not aggregate the table's rows")
		}
		s.levels = slices.Insert(s.levels, 0, level)
		if calls, _ := s.Aggregates(level); len(calls) > 0 || len(level.GroupBy) > 0 {
			break
		}
		if level.Reshapes || level.Other || level.Limit != nil || level.LimitBy != nil || len(level.OrderBy) > 0 || !s.isRowWise(level) {
			return nil, Unfit("a subquery looks at more than one row at a time")
		}
	}
	top := s.levels[0]
	if top.Subtotals || top.Totals || top.LimitBy != nil || top.Qualify != nil || top.Other && !top.Offset || !s.IsRowWise(top.Where, top.Prewhere) {
		return nil, Unfit("it has totals, LIMIT BY or a window function")
	}
	s.findGroups()
	s.merging(nil, nil) // which finds the aggregates
	s.checkColumns()
	return s, s.err
}

func (s *split) isRowWise(level *syntax.Select) bool {
	return s.IsRowWise(slices.DeleteFunc(level.Roots(), func(e *syntax.Expr) bool { return e.Kind == syntax.Asterisk && len(e.Children()) == 0 })...)
}

func (s *split) fail(why string) splice.Fragment {
	if s.err == nil {
		s.err = Unfit(why)
	}
	return nil
}

// checkColumns rules out a virtual column, whose value changes with a merge that leaves the rows as they are.
func (s *split) checkColumns() {
	for _, e := range bind.InTextOrder(s.levels[len(s.levels)-1].Roots()...) {
		if binding := s.Resolve(e); binding.Kind == bind.Unknown || binding.Kind == bind.SourceColumn && !s.table.Has(binding.Column.Name) {
			s.fail("it uses a name that is not certainly a column of the table")
		}
	}
}

func (s *split) findGroups() {
	top := s.levels[0]
	for _, group := range top.GroupBy {
		if position, _ := strconv.Atoi(s.Literal(group)); group.Kind == syntax.Number && position >= 1 && position <= len(top.Items) {
			group = top.Items[position-1]
		}
		s.groups = append(s.groups, group)
	}
	for _, item := range top.Items {
		if top.GroupByAll && s.IsRowWise(item) && len(s.Uses(item).Columns) > 0 {
			s.groups = append(s.groups, item)
		}
	}
	if !s.IsRowWise(s.groups...) || slices.ContainsFunc(s.groups, func(group *syntax.Expr) bool { return len(s.Uses(group).Columns) == 0 }) {
		s.fail("it groups by a constant, or by more than a row's columns")
	}
}

// write returns an expression without aliases, with what replace gives for a node in that node's place.
func (s *split) write(e *syntax.Expr, replace func(*syntax.Expr) splice.Fragment) splice.Fragment {
	if s.budget--; s.budget < 0 || s.err != nil {
		return s.fail("its aliases expand too far")
	}
	if definition := s.Unalias(e); definition != e {
		return splice.Compose("(%s)", s.write(definition, replace))
	}
	if replaced := replace(e); replaced != nil {
		return replaced
	}
	if e.Kind == syntax.Opaque || e.Kind == syntax.QueryExpr || e.Kind == syntax.Asterisk || e.Modifiers != nil {
		return s.fail("it has *, a window function or syntax that the proxy does not know")
	}
	var children []splice.Substitution
	for _, child := range e.Args {
		written := s.write(child, replace)
		if child.Outer != child.Span {
			written = splice.Compose("(%s)", written)
		}
		if !child.IsLiteral() || child.Alias != "" {
			children = append(children, splice.Substitution{Span: child.Outer, With: written})
		}
	}
	return splice.Fixed(s.Text).Copy(e.Span, children...)
}

// onRows writes an expression that is evaluated on each row.
func (s *split) onRows(e *syntax.Expr) string {
	return s.write(e, func(*syntax.Expr) splice.Fragment { return nil }).String()
}

func groupName(n int) string { return fmt.Sprintf("%sg%d", prefix, n) }
func stateName(n int) string { return fmt.Sprintf("%ss%d", prefix, n) }
func rangeName(n int) string { return fmt.Sprintf("%sr%d", prefix, n) }

// onStates writes an expression that is evaluated on each group, over the columns of kept states.
func (s *split) onStates(root *syntax.Expr) splice.Fragment {
	return s.write(root, func(e *syntax.Expr) splice.Fragment {
		if n := slices.IndexFunc(s.groups, func(group *syntax.Expr) bool { return s.Same(group, e) }); n >= 0 {
			return splice.Raw(groupName(n))
		}
		switch {
		case e.Kind == syntax.Identifier && s.Resolve(e).Kind != bind.LambdaParameter:
			return s.fail("it uses a column outside its groups and aggregates")
		case e.Kind != syntax.Call || !s.Function(e).Aggregate:
			return nil
		}
		called := s.Function(e)
		if !slices.Contains(mergeable, called.Base) || e.Modifiers != nil || called.Name != called.Base && called.Name != called.Base+"If" {
			return s.fail("it has another aggregate than count, sum, avg, min, max and their -If forms")
		}
		n := slices.IndexFunc(s.aggregates, func(other *syntax.Expr) bool { return other == e || s.Same(other, e) })
		if n < 0 {
			n, s.aggregates = len(s.aggregates), append(s.aggregates, e)
		}
		return splice.Raw(called.Name + "Merge(" + stateName(n) + ")")
	})
}

// merging returns the whole read, with its aggregation over a source of states. names are those of that SELECT's columns.
func (s *split) merging(source splice.Fragment, names []string) string {
	top, editor := s.levels[0], splice.Fixed(s.Text)
	for n, item := range top.Items {
		if written := s.onStates(item); names != nil {
			editor.Replace(item.Outer, splice.Compose("%s AS %s", written, splice.Quoted(names[n])))
		}
	}
	for _, definition := range top.With {
		editor.Replace(definition.Outer, splice.Raw("0 AS "+prefix+strconv.Itoa(definition.Span.First)))
	}
	var groups []splice.Fragment
	for n := range s.groups {
		groups = append(groups, splice.Raw(groupName(n)))
	}
	rows := syntax.Span{First: top.FromSpan.First, End: max(top.FromSpan.End, top.PrewhereSpan.End, top.WhereSpan.End, top.GroupBySpan.End)}
	editor.Replace(rows, splice.Compose("%s%s", source, splice.Clause("GROUP BY", groups, ", ")))
	later := slices.Concat([]*syntax.Expr{top.Having}, top.Rest)
	for _, order := range top.OrderBy {
		later = append(later, order.Value)
	}
	if top.Limit != nil {
		later = append(later, top.Limit.Count, top.Limit.Offset)
	}
	for _, e := range later {
		if e != nil && !e.IsLiteral() {
			editor.Replace(e.Outer, s.onStates(e))
		}
	}
	return editor.Whole().String()
}

// rows returns FROM and WHERE for the rows that are aggregated. The innermost SELECT gets the terms, under rangeName, and a condition.
func (s *split) rows(terms []string, condition string) string {
	top, innermost, editor := s.levels[0], s.levels[len(s.levels)-1], splice.Fixed(s.Text)
	var conditions []string
	for _, e := range slices.Concat(top.Prewhere.Conjuncts(), top.Where.Conjuncts()) {
		conditions = append(conditions, "("+s.onRows(e)+")")
	}
	for _, level := range s.levels[1:] {
		passes := level != innermost && slices.ContainsFunc(level.Items, func(e *syntax.Expr) bool { return e.Kind == syntax.Asterisk })
		for n, term := range slices.Backward(terms) {
			if level == innermost {
				editor.InsertAfter(level.ListSpan, splice.Raw(", "+term+" AS "+rangeName(n)))
			} else if !passes {
				editor.InsertAfter(level.ListSpan, splice.Raw(", "+rangeName(n)))
			}
		}
	}
	switch {
	case innermost == top:
		conditions = append(conditions, condition)
	case innermost.Where == nil:
		editor.InsertAfter(syntax.Span{End: max(innermost.FromSpan.End, innermost.PrewhereSpan.End)}, splice.Raw(" WHERE "+condition))
	default:
		editor.InsertBefore(innermost.WhereSpan, splice.Raw(condition+" AND ("))
		editor.InsertAfter(innermost.WhereSpan, splice.Raw(")"))
	}
	return " FROM " + editor.Edited(top.FromSpan).String() + " WHERE " + strings.Join(append(conditions, "1"), " AND ")
}

// qualifier is what stands before a column of the table, in the innermost SELECT.
func (s *split) qualifier() string {
	return sqltext.QuoteName(s.VisibleName(s.levels[len(s.levels)-1].Sources[0])) + "."
}

func (s *split) groupValues() (values []string) {
	for _, group := range s.groups {
		values = append(values, s.onRows(group))
	}
	return values
}

func (s *split) stateValues() (values []string) {
	for _, call := range s.aggregates {
		var args []string
		for _, arg := range call.Args {
			if arg.Kind != syntax.Asterisk || !strings.EqualFold(call.Name, "count") {
				args = append(args, s.onRows(arg))
			}
		}
		values = append(values, s.Function(call).Name+"State("+strings.Join(args, ", ")+")")
	}
	return values
}

var comparisons = []string{"equals", "less", "lessOrEquals", "greater", "greaterOrEquals", "in"}

// keyConditions are the innermost SELECT's plain comparisons of one of some columns with constants. No row outside them can count.
func (s *split) keyConditions(columns []string) (conditions []string) {
	innermost := s.levels[len(s.levels)-1]
	for _, e := range slices.Concat(innermost.Prewhere.Conjuncts(), innermost.Where.Conjuncts()) {
		if !e.IsCall(comparisons...) || len(e.Args) != 2 {
			continue
		}
		column, isColumn := s.Unchanged(e.Args[0])
		if uses := s.Uses(e.Args[1]); isColumn && slices.Contains(columns, column.Name) && uses.Certain() && len(uses.Columns) == 0 {
			conditions = append(conditions, e.Name+"("+sqltext.QuoteName(column.Name)+", "+s.onRows(e.Args[1])+")")
		}
	}
	return conditions
}
