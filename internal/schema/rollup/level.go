package rollup

import (
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/function"
	"chproxy-dedup/internal/sql/syntax"
)

// level is one SELECT that flows pass through.
type level struct {
	b *bind.Binder
	s *syntax.Select
}

// pass takes a flow through the SELECT's clauses, in the order in which they run.
func (l level) pass(f *flow) {
	f.spoiled = f.spoiled || f.wrong != nil // of an inner SELECT, whose columns are not followed further
	l.filter(f, l.s.Where, l.s.Prewhere)
	for _, source := range l.s.Sources {
		f.deleted = f.deleted && (f.repeated || !l.uses(*f, f.marks, source.On))
	}
	if aggregates, _ := l.b.Aggregates(l.s); len(aggregates) > 0 || len(l.s.GroupBy) > 0 || l.s.GroupByAll || l.s.Distinct {
		l.aggregate(f, aggregates)
	}
	if f.repeated && !f.inserted && l.picks(*f) {
		f.repeated = false
	}
	l.filter(f, l.s.Having, l.s.Qualify)
	f.spoiled = f.spoiled || l.contains(f.wrong, l.s.Having)
}

// filter notes that a filter on what changes lets an old version through, and keeps out the one that replaced it.
func (l level) filter(f *flow, conditions ...*syntax.Expr) {
	switch {
	case !f.repeated:
		f.deleted = f.deleted && !l.uses(*f, f.marks, conditions...)
	case f.sign != "": // a cancel row has the values of the row that it cancels
		f.spoiled = f.spoiled || l.uses(*f, []string{f.sign}, conditions...)
	case f.copies:
		f.deleted = f.deleted && !l.uses(*f, f.marks, conditions...)
	default:
		f.spoiled = f.spoiled || !l.isSteady(*f, conditions...)
	}
}

func (l level) aggregate(f *flow, aggregates []*syntax.Expr) {
	groups := l.s.GroupBy
	if l.s.GroupByAll || len(groups) == 0 && l.s.Distinct && len(aggregates) == 0 {
		groups = slices.DeleteFunc(slices.Clone(l.s.Items), func(item *syntax.Expr) bool { return l.contains(aggregates, item) })
	}
	perKey := len(f.key) > 0 && !slices.ContainsFunc(f.key, func(name string) bool { return !l.uses(*f, []string{name}, groups...) })
	// Deleted rows can still be told and left out afterwards.
	apart := perKey || l.uses(*f, f.marks, groups...)
	// As in GROUP BY id HAVING sum(sign) > 0.
	cancels := perKey && !f.inserted && l.uses(*f, []string{f.sign}, l.s.Having)
	f.spoiled = f.spoiled || f.repeated && f.sign == "" && !l.isSteady(*f, groups...)
	for _, call := range aggregates {
		called := l.b.Function(call)
		if call.Modifiers != nil && call.Modifiers.Distinct {
			called.Combinators = append(called.Combinators, "Distinct")
		}
		if f.deleted && !apart && !l.uses(*f, f.marks, call) || f.repeated && !cancels && !l.withstands(*f, called, call.Children()) {
			f.wrong = append(f.wrong, call)
		}
	}
	// A group that has only deleted rows should not be there.
	f.spoiled = f.spoiled || f.deleted && !apart && !l.uses(*f, f.marks, aggregates...)
	f.aggregated, f.repeated, f.deleted = true, false, f.deleted && apart
}

// withstands reports whether an aggregate has the same value on all stored rows as on the current ones, deletes aside.
func (l level) withstands(f flow, called function.Properties, args []*syntax.Expr) bool {
	has := func(combinator string) bool { return slices.Contains(called.Combinators, combinator) }
	switch {
	case f.parts:
		return has("Merge") || called.Base != "count" && called.Base != "avg" || has("Distinct")
	case f.sign != "":
		return l.uses(f, []string{f.sign}, args...)
	case f.inserted && !has("State") && !has("SimpleState") && !repeatProof[called.Base]: // each block is counted on its own
		return false
	case IgnoresRepeats(called) && l.isSteady(f, args...):
		return true
	case called.Base == "max" && len(args) > 0:
		return l.isVersion(f, args[0]) && l.isSteady(f, args[1:]...)
	case (called.Base == "argMax" || called.Base == "argAndMax") && len(args) > 1:
		return (f.version == "" || l.isVersion(f, args[1])) && l.isSteady(f, args[2:]...)
	}
	return f.version == "" && f.inserted && (called.Base == "anyLast" || called.Base == "last_value")
}

// isVersion also takes a tuple that begins with the version, and a conversion of it.
func (l level) isVersion(f flow, e *syntax.Expr) bool {
	for e = l.b.Unalias(e); e.Kind == syntax.Call && len(e.Args) > 0; e = e.Args[0] {
		if !e.IsCall("tuple", "CAST", "_CAST", "assumeNotNull") && !strings.HasPrefix(e.Name, "to") {
			return false
		}
	}
	return l.uses(f, []string{f.version}, e)
}

// picks reports whether the SELECT ranks the rows of a key, by LIMIT BY or by a window function.
func (l level) picks(f flow) bool {
	var ranking []*syntax.Expr
	ranks := l.s.LimitBy != nil || l.s.Other && len(l.s.Rest) > 0 // such as DISTINCT ON
	for _, order := range l.s.OrderBy {
		if ranks {
			ranking = append(ranking, order.Value)
		}
	}
	for e := range syntax.Walk(l.s.Roots()...) {
		if e.Modifiers != nil && e.Modifiers.Over {
			ranks, ranking = true, append(ranking, e)
		}
	}
	return ranks && !f.parts && (f.version == "" || l.uses(f, []string{f.version}, append(ranking, l.s.Rest...)...))
}

// joinOnVersion recognises a table that is matched against the newest versions of itself:
//
//	SELECT * FROM orders WHERE (id, ver) IN (SELECT id, max(ver) FROM orders GROUP BY id)
func (l level) joinOnVersion(flows, tested []flow) (_, _ []flow) {
	var conditions []*syntax.Expr
	for _, source := range l.s.Sources {
		conditions = append(append(conditions, source.On), source.Using...)
	}
	for e := range syntax.Walk(l.s.Where) {
		if e.Kind == syntax.QueryExpr {
			conditions = append(conditions, e.Parent)
		}
	}
	for i, f := range flows {
		if f.repeated && !f.inserted && l.uses(f, []string{f.version}, conditions...) {
			flows[i].repeated = false
			isNewest := func(other flow) bool { return other.table == f.table && other.aggregated && other.wrong == nil }
			return slices.DeleteFunc(flows, isNewest), slices.DeleteFunc(tested, isNewest)
		}
	}
	return flows, tested
}

// uses reports whether expressions read one of some columns of a flow.
func (l level) uses(f flow, columns []string, exprs ...*syntax.Expr) bool {
	return f.among(l.b.TableUses(exprs...), columns)
}

func (f flow) among(uses bind.Uses, columns []string) bool {
	uses.Any = false
	return slices.ContainsFunc(columns, func(name string) bool { return name != "" && uses.May(f.source, name) })
}

// isSteady reports whether expressions have one value for all stored rows of a key.
func (l level) isSteady(f flow, exprs ...*syntax.Expr) bool {
	return f.isSteady(l.b.TableUses(exprs...))
}

func (f flow) isSteady(uses bind.Uses) bool {
	changes := func(name string) bool { return !slices.Contains(f.key, name) }
	for name := range uses.Unbound {
		if f.table.Declares(name) && changes(name) {
			return f.copies || f.parts
		}
	}
	return f.copies || f.parts || !slices.ContainsFunc(uses.Columns, func(c bind.Column) bool { return c.Source == f.source && changes(c.Name) })
}

// contains reports whether one of some calls is within an expression, which may be nil.
func (l level) contains(calls []*syntax.Expr, e *syntax.Expr) bool {
	for inner := range l.b.Expand(e) {
		if slices.Contains(calls, inner) {
			return true
		}
	}
	return false
}
