package exact

import (
	"maps"
	"slices"
	"strconv"

	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/function"
	"chproxy-dedup/internal/sql/syntax"
)

// flow follows a table's rows through subqueries, CTEs and views to the result of a statement that writes.
// It tells what would become of rows that an exact read leaves out, if they were let in.
type flow struct {
	// key are the columns that identify one of the table's rows, and marks those that tell a deleted one.
	key, marks []string
	// dedicated says that the marks hold no ordinary values, by which a total could be grouped.
	dedicated bool
}

// value is what a column on the way holds.
type value struct {
	// column is the table's column that it is, unchanged, or "".
	column string
	// marked says that it is made from a mark.
	marked bool
}

// effects are what the SELECTs on the way have done to the rows.
type effects struct {
	// interacts says that one of the table's rows may change or displace what the others give.
	interacts bool
	// combined says that rows were joined or grouped, and mixed that other arms of a UNION have added theirs.
	combined, mixed bool
	// filtered says that a condition may pass one row of a key and not another.
	filtered bool
}

// arrival is where one way ends. It has no values if the rows only serve an expression, such as IN.
type arrival struct {
	effects
	// values are in the order of the result's columns, if ordered is set.
	values  []value
	names   []string
	ordered bool
}

func (a arrival) hasMark() bool {
	return slices.ContainsFunc(a.values, func(v value) bool { return v.marked })
}

// stage is the rows as one source gives them to its SELECT.
type stage struct {
	*flow
	effects
	*document
	source *syntax.Source
	values map[string]value
}

// arrivals returns the end of each way that the rows take from a source.
func (f *flow) arrivals(d *document, source *syntax.Source, table *Table) []arrival {
	values := map[string]value{}
	for _, column := range table.Columns {
		values[column.Name] = value{column: column.Name, marked: slices.Contains(f.marks, column.Name)}
	}
	return stage{flow: f, document: d, source: source, values: values}.follow()
}

func (st stage) follow() []arrival {
	s := st.source.Select
	if st.source.In || s == nil || !st.spend(s.Span.End-s.Span.First) {
		return []arrival{{effects: effects{interacts: true}}}
	}
	result, query := st.result(), s.Query
	if len(query.Arms) > 1 {
		first := st.bound.Outputs(query.Arms[0])
		for i, v := range result.values {
			if v.column == armLabel {
				result.values[i].column = ""
			} else if !result.mixed && st.labelsArm(i) {
				result.values[i].column = armLabel
			}
		}
		result.names, result.mixed = outputNames(first), true
		result.ordered = result.ordered && first.Positional() && len(first.List) == len(result.values)
	}
	switch readers := st.readersOf(query); {
	case query.Source != nil || query.CTE != nil:
		return st.passTo(st.document, readers, result)
	case s.Parent == nil && query.Expr == nil && st.via != nil:
		// A view with a key of its own compares the rows that it is given.
		if view := st.parent.catalogTable(st.via); view == nil || len(st.ruleOf(view.Name).Key) > 0 {
			result.interacts = true
		}
		return st.passTo(st.parent, []*syntax.Source{st.via}, result)
	case s.Parent == nil && query.Expr == nil && st.parent == nil:
		return []arrival{result}
	}
	return []arrival{{effects: effects{interacts: true}}}
}

// armLabel stands for a column that tells the rows of one arm of a UNION from those of all others.
const armLabel = "\x00arm"

// labelsArm reports whether each arm has a literal at a position, and no other has the same as the source's.
func (st stage) labelsArm(position int) bool {
	own, labels := st.source.Select, map[*syntax.Select]*syntax.Expr{}
	for _, arm := range own.Query.Arms {
		outputs := st.bound.Outputs(arm)
		if !outputs.Positional() || position >= len(outputs.List) || outputs.List[position].Expr == nil {
			return false
		}
		labels[arm] = outputs.List[position].Expr
	}
	return !slices.ContainsFunc(own.Query.Arms, func(arm *syntax.Select) bool { return arm != own && !st.differ(labels[arm], labels[own]) })
}

// differ reports whether two expressions are literals that certainly have different values, which 1 and 1.0 do not.
func (st stage) differ(x, y *syntax.Expr) bool {
	if x.Kind == syntax.String && y.Kind == syntax.String {
		return st.bound.Literal(x) != st.bound.Literal(y)
	}
	if x.Kind != syntax.Number || y.Kind != syntax.Number {
		return false
	}
	first, firstErr := strconv.Atoi(st.bound.Literal(x))
	second, secondErr := strconv.Atoi(st.bound.Literal(y))
	return firstErr == nil && secondErr == nil && first != second
}

// passTo goes on with the sources that read a result.
func (st stage) passTo(d *document, readers []*syntax.Source, result arrival) (arrivals []arrival) {
	for _, reader := range readers {
		if reader.Renames || result.mixed && !result.ordered {
			result.interacts, result.ordered = true, false
			arrivals = append(arrivals, result)
			continue
		}
		values := map[string]value{}
		for i, name := range result.names {
			if _, twice := values[name]; !twice {
				values[name] = result.values[i]
			}
		}
		arrivals = append(arrivals, stage{st.flow, result.effects, d, reader, values}.follow()...)
	}
	return arrivals
}

// readersOf returns the sources that may read a subquery or a CTE.
func (d *document) readersOf(query *syntax.Query) (readers []*syntax.Source) {
	if query.Source != nil {
		return []*syntax.Source{query.Source}
	}
	for _, source := range d.bound.Sources {
		if query.CTE == nil || source.Kind != syntax.Table || !source.Database.Absent() {
			continue
		}
		name := d.name(source.Name)
		if cte := source.CTE(name); name == query.CTE.Name && source.Binding(name) != syntax.Unbound && (cte == query.CTE || cte == nil) {
			readers = append(readers, source)
		}
	}
	return readers
}

func outputNames(outputs *bind.Outputs) (names []string) {
	for _, output := range outputs.List {
		names = append(names, output.Name)
	}
	return names
}

// result describes what the source's SELECT returns.
func (st stage) result() arrival {
	s, outputs := st.source.Select, st.bound.Outputs(st.source.Select)
	aggregates, _ := st.bound.Aggregates(s)
	groups := st.groupKeys(s)
	grouped := len(aggregates) > 0 || len(groups) > 0
	byKey := grouped && st.hasKey(groups)

	result := arrival{effects: st.effects, names: outputNames(outputs), ordered: outputs.Positional()}
	result.interacts = result.interacts || grouped && !st.separates(groups) || !st.joinsEachRow() || !st.keepsRowsApart()
	result.combined = result.combined || grouped || len(s.Sources) > 1 || s.ArrayJoin || s.LimitBy != nil || s.Qualify != nil
	result.filtered = result.filtered || !st.usesOnlyKey(s.Where, s.Prewhere) || !st.source.Sample.Empty()
	for _, output := range outputs.List {
		v := st.valueOf(output, byKey)
		v.marked = v.marked && (st.dedicated || !grouped || byKey)
		result.values = append(result.values, v)
	}
	return result
}

// picks are the aggregates that give their first argument for a group that stems from one row.
var picks = []string{"any", "anyLast", "any_value", "argMax", "argMin", "max", "min"}

func (st stage) valueOf(output bind.Output, byKey bool) value {
	if output.Expr == nil {
		v := st.own(output.Column)
		if output.Altered {
			v.column = ""
		}
		return v
	}
	e := st.bound.Unalias(output.Expr)
	if byKey && e.Kind == syntax.Call && e.Modifiers == nil && len(e.Args) > 0 && slices.Contains(picks, st.bound.Function(e).Name) {
		e = e.Args[0]
	}
	if column, unchanged := st.bound.Unchanged(e); unchanged && !output.Altered {
		return st.own(column)
	}
	used := st.usedBy(output.Expr)
	return value{marked: slices.ContainsFunc(used, func(v value) bool { return v.marked })}
}

func (st stage) own(column bind.Column) value {
	if column.Source != st.source {
		return value{}
	}
	return st.values[column.Name]
}

// usedBy returns the values that expressions may read. An opaque one is taken to read those that it names.
func (st stage) usedBy(exprs ...*syntax.Expr) (used []value) {
	uses := st.bound.Uses(exprs...)
	if uses.Any {
		uses.Any, uses.Unbound = false, maps.Clone(uses.Unbound)
		for e := range st.bound.Expand(exprs...) {
			if e.Kind == syntax.Opaque {
				for _, name := range st.bound.Names(e.Span) {
					uses.Unbound[st.name(name)] = true
				}
			}
		}
	}
	for name, v := range st.values {
		if uses.May(st.source, name) {
			used = append(used, v)
		}
	}
	return used
}

func (st stage) usesOnlyKey(conditions ...*syntax.Expr) bool {
	volatility, _ := st.bound.Volatility(conditions...)
	return volatility != function.Random &&
		!slices.ContainsFunc(st.usedBy(conditions...), func(v value) bool { return !slices.Contains(st.key, v.column) })
}

func (st stage) groupKeys(s *syntax.Select) []*syntax.Expr {
	if s.GroupByAll {
		return s.Items
	}
	return st.positioned(s.GroupBy)
}

// positioned puts the result's columns in place of the numbers in GROUP BY 1, 2.
func (st stage) positioned(keys []*syntax.Expr) []*syntax.Expr {
	keys = slices.Clone(keys)
	outputs := st.bound.Outputs(st.source.Select)
	for i, key := range keys {
		if key.Kind != syntax.Number || !outputs.Positional() || st.MayLack(Override{Name: "enable_positional_arguments", Value: "1"}) {
			continue
		}
		if n, _ := strconv.Atoi(st.bound.Literal(key)); n > 0 && n <= len(outputs.List) && outputs.List[n-1].Expr != nil {
			keys[i] = outputs.List[n-1].Expr
		}
	}
	return keys
}

// includes reports whether each of some columns of the table is among the expressions, unchanged.
func (st stage) includes(exprs []*syntax.Expr, columns []string) bool {
	found := map[string]bool{}
	for _, e := range exprs {
		if column, unchanged := st.bound.Unchanged(e); unchanged {
			found[st.own(column).column] = true
		}
	}
	return len(columns) > 0 && !slices.ContainsFunc(columns, func(name string) bool { return !found[name] })
}

func (st stage) hasKey(groups []*syntax.Expr) bool { return !st.mixed && st.includes(groups, st.key) }

// separates reports whether a deleted row and a live one can never be in one group.
func (st stage) separates(groups []*syntax.Expr) bool {
	return st.hasKey(groups) || st.includes(groups, st.marks)
}

// joinsEachRow reports whether one more row of the source only adds rows to the joins' result.
// On the padded side of an outer join it would replace one, and under ANY it could displace one.
func (st stage) joinsEachRow() bool {
	sources := st.source.Select.Sources
	all := func(join syntax.Join) bool {
		return join.Strictness == "ALL" || join.Strictness == "" && !st.MayLack(Override{Name: "join_default_strictness", Value: "ALL"})
	}
	own := st.source.Join
	if own.Kind != "" && own.Kind != "CROSS" && (own.Kind != "INNER" && own.Kind != "RIGHT" || !all(own)) {
		return false
	}
	return !slices.ContainsFunc(sources[slices.Index(sources, st.source)+1:], func(later *syntax.Source) bool {
		join := later.Join
		return join.Kind != "LEFT" && join.Kind != "CROSS" && (join.Kind != "INNER" || !all(join) && join.Strictness != "ASOF")
	})
}

// keepsRowsApart judges all but joins and GROUP BY. DISTINCT and set operations compare whole rows, marks included.
func (st stage) keepsRowsApart() bool {
	s := st.source.Select
	fills := slices.ContainsFunc(s.OrderBy, func(order syntax.Order) bool { return order.Fill })
	if s.Limit != nil || s.Offset || len(s.Rest) > 0 || s.Subtotals || s.Totals || fills || st.MayHave("limit", "offset") ||
		s.LimitBy != nil && !st.separates(st.positioned(s.LimitBy.By)) {
		return false
	}
	for e := range st.bound.Expand(s.Roots()...) {
		if e.Kind == syntax.Opaque {
			return false
		}
		if e.Kind != syntax.Call {
			continue
		}
		called := st.bound.Function(e)
		if called.Volatility == function.Random && !called.Generator || e.Modifiers != nil && e.Modifiers.Over && !st.separates(e.Modifiers.Partition) {
			return false
		}
	}
	return true
}
