package answerdiff

import (
	"regexp"
	"slices"

	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/datatype"
	"chproxy-dedup/internal/sql/syntax"
)

// role is what a column of the result is for.
type role uint8

const (
	// groupRole says which row this is. It is a key of GROUP BY, or any column of a read that aggregates nothing.
	groupRole role = iota
	// measureRole is computed from aggregates.
	measureRole
	// sumRole is a sum or a count, so its total over the rows means something.
	sumRole
)

type column struct {
	name     string
	dataType datatype.Type
	meaning
	// named says that the statement or a table gave the name, and the server did not make it up.
	named bool
}

type meaning struct {
	role role
	// numeric is set for a measure that is a quantity, even if it is returned as text.
	numeric bool
}

// interpret fills in a column's meaning. One that the binder cannot find stays a group column.
func (r *Read) interpret(position int) {
	c := &r.columns[position]
	var definitions []bind.Output
	for _, arm := range r.statement.Queries[0].Arms {
		outputs := r.statement.Outputs(arm)
		if outputs.Positional() && len(outputs.List) == len(r.columns) {
			definitions = append(definitions, outputs.List[position])
		} else if output, found, _ := outputs.Lookup(c.name); found {
			definitions = append(definitions, output)
		}
	}
	c.meaning = meanings{}.ofArms(definitions)
	c.numeric = c.role != groupRole && (c.numeric || c.dataType.Is(datatype.Number))
	c.named = len(definitions) > 0 && definitions[0].Name != ""
}

// meanings remembers those of the columns of subqueries and views, which many others may use.
type meanings map[bind.Column]meaning

// ofArms joins the meanings that a column has in the arms of a UNION.
func (m meanings) ofArms(definitions []bind.Output) (joined meaning) {
	for i, output := range definitions {
		next := m.ofOutput(output)
		if i > 0 && next.role != joined.role {
			next.role = measureRole
		}
		joined = meaning{next.role, next.numeric || joined.numeric}
	}
	return joined
}

func (m meanings) ofColumn(c bind.Column) meaning {
	if _, known := m[c]; !known && c.Binder != nil {
		m[c] = meaning{} // which ends a circle
		m[c] = m.ofArms(c.Definitions())
	}
	return m[c]
}

func (m meanings) ofOutput(output bind.Output) meaning {
	b, s := output.Binder, output.Select
	aggregates, _ := b.Aggregates(s)
	groups := len(aggregates) > 0 || len(s.GroupBy) > 0 || s.GroupByAll
	passed, unchanged := output.Column, true
	if output.Expr != nil {
		core := withoutConversions(b, output.Expr)
		if found, ok := ofAggregate(b, core); ok {
			return found
		}
		passed, unchanged = b.Unchanged(core)
	}
	switch {
	case groups && output.Altered: // * APPLY sum
		return meaning{role: measureRole}
	case groups:
		return meaning{}
	case unchanged:
		found := m.ofColumn(passed)
		if len(s.Sources) > 1 || s.ArrayJoin { // which may repeat a row
			found.role = min(found.role, measureRole)
		}
		return found
	case slices.ContainsFunc(b.Uses(output.Expr).Columns, func(c bind.Column) bool { return m.ofColumn(c).role != groupRole }):
		return meaning{role: measureRole}
	}
	return meaning{}
}

var (
	// conversion is a function after which a sum is still the same quantity.
	conversion = regexp.MustCompile(`(?i)^(to(String|U?Int\d+|Float\d+|Decimal\d+|Nullable)|_?cast|round|ifNull|coalesce|assumeNotNull)$`)
	quantity   = regexp.MustCompile(`^(count|sum|avg|uniq)`)
)

func withoutConversions(b *bind.Binder, e *syntax.Expr) *syntax.Expr {
	const maxSteps = 16 // aliases can form a circle
	e = b.Unalias(e)
	for step := 0; step < maxSteps && e.Kind == syntax.Call && len(e.Args) > 0 && conversion.MatchString(e.Name); step++ {
		e = b.Unalias(e.Args[0])
	}
	return e
}

// ofAggregate reports false for an expression that has no aggregate, window function or scalar subquery in it.
func ofAggregate(b *bind.Binder, core *syntax.Expr) (meaning, bool) {
	if core.Kind == syntax.Call && b.Function(core).Aggregate {
		found := meaning{measureRole, quantity.MatchString(b.Function(core).Base)}
		if addsUp(b, core) {
			found.role = sumRole
		}
		return found, true
	}
	for e := range b.Expand(core) {
		isScalarSubquery := e.Kind == syntax.QueryExpr && !e.Parent.IsCall("in", "notIn", "globalIn", "globalNotIn", "exists")
		if isScalarSubquery || e.Kind == syntax.Call && b.Function(e).Aggregate {
			return meaning{role: measureRole}, true
		}
	}
	return meaning{}, false
}

// addsUp is true of a sum or count whose rows each cover other input rows. ROLLUP and CUBE count each several times.
func addsUp(b *bind.Binder, call *syntax.Expr) bool {
	f := b.Function(call)
	keepsSum := func(combinator string) bool {
		return slices.Contains([]string{"If", "Merge", "Array", "OrNull", "OrDefault"}, combinator)
	}
	return (f.Base == "sum" || f.Base == "count") && !call.Select.Subtotals &&
		!slices.ContainsFunc(f.Combinators, func(combinator string) bool { return !keepsSum(combinator) }) &&
		(call.Modifiers == nil || !call.Modifiers.Distinct && !call.Modifiers.Over)
}
