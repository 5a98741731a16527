package exact

import (
	"cmp"
	"slices"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/rewrite/internal/settings"
)

// resolver follows the sources of a document to the tables that hold their rows.
type resolver struct{ *document }

func (d *document) resolve() *resolver { return &resolver{d} }

// identify finds the table that a source names.
func (rs *resolver) identify(source *syntax.Source) *reference {
	r := &reference{source: source}
	switch source.Kind {
	case syntax.Function:
		rs.identifyFunction(r)
	case syntax.Table:
		name := rs.sourceName(source)
		if !source.Database.Absent() {
			if rs.identifyTable(r, name); source.Binding(name.String()) != syntax.Unbound {
				r.refuse(ambiguousName())
			}
			break
		}
		bound, certain := rs.isCTE(source, name.Table)
		if bound && certain {
			break
		}
		if slices.Contains(rs.Temporary, name.Table) {
			rs.result.Volatile = true
			break
		}
		if rs.identifyTable(r, name); !certain {
			r.refuse(ambiguousName())
		}
	}
	return r
}

func ambiguousName() *Refusal {
	return &Refusal{
		Reason: ReasonAmbiguousName,
		Cause:  "the name may mean the table, or a subquery or alias of the same name",
		Remedy: "Rename the subquery or alias, or write the table with its database",
	}
}

func (rs *resolver) isCTE(source *syntax.Source, name string) (bound, certain bool) {
	binding := source.Binding(name)
	switch {
	case binding == syntax.Unbound:
		rebound := rs.bound.Declares(name) && rs.spend(len(rs.bound.Sources)) && rs.bound.Rebinds(source, name)
		return false, (rs.caller == nil || rs.caller.Binding(name) == syntax.Unbound) && !rebound && !rs.namesSibling(source, name)
	case binding == syntax.Outside:
		return false, !rs.MayUseOldAnalyzer()
	case binding == syntax.Circular && !rs.MayUseOldAnalyzer() && rs.spend(len(rs.bound.Sources)) && rs.bound.OnlyWithin(source, name):
		return false, true
	case binding == syntax.Circular, binding == syntax.Forward && rs.MayUseOldAnalyzer():
		return true, false
	}
	return true, binding == syntax.Bound || !rs.MayLack(settings.GlobalWith)
}

func (rs *resolver) identifyTable(r *reference, name Name) {
	if isServerDatabase(name.Database) {
		rs.result.Volatile = true
		return
	}
	if s := r.source.Select; s != nil && s.Remote {
		r.table, r.leaves = &Table{}, []*leaf{unseenLeaf(name, rs.front.tighten(rs.ruleOf(name)), onAnotherServer())}
		return
	}
	table := rs.lookup(name)
	switch {
	case table == nil && rs.privileged:
		r.table, r.leaves = &Table{}, []*leaf{unseenLeaf(rs.front.shown, rs.front.tighten(rs.ruleOf(name)), unseenTable())}
	case table == nil, table.Hidden && !rs.privileged:
		rs.result.Volatile = true // the server will say what is wrong
	default:
		r.table, r.from, r.leaves = table, raw(name.SQL()), rs.leaves(table, rs.front, route{})
	}
}

// isExpression reports whether the name after IN is certain to be an alias or a column.
func (rs *resolver) isExpression(source *syntax.Source) bool {
	head, qualified := rs.name(cmp.Or(source.Database, source.Name)), !source.Database.Absent()
	for s := range source.Select.Scopes {
		defines := func(e *syntax.Expr) bool {
			return e.Alias == head && (s.ListSpan.Contains(e.Span) || s.WithSpan.Contains(e.Span)) && !e.Span.Has(source.Span.First)
		}
		if !qualified && slices.ContainsFunc(s.Aliased[head], defines) {
			return true
		}
	}
	for s := source.Select; s != nil; s = s.Parent {
		for _, other := range s.Sources {
			if qualified && rs.bound.VisibleName(other) == head || rs.hasOperand(other, head, qualified) {
				return true
			}
		}
	}
	return rs.isParameter(head)
}

// hasOperand reports whether a source has a column that a name after IN would mean, or begin with.
func (rs *resolver) hasOperand(source *syntax.Source, name string, qualified bool) bool {
	if source.Kind != syntax.Table || rs.MayUseOldAnalyzer() {
		return false
	}
	table := rs.identify(source).table
	if table == nil {
		return false
	}
	column, found := table.Column(name)
	return found && (!qualified || hasMembers(column))
}

// tableOf returns nil for a source that is no table of the catalog.
func (rs *resolver) tableOf(source *syntax.Source) *Table {
	if source.Kind != syntax.Table {
		return nil
	}
	name := rs.sourceName(source)
	if isServerDatabase(name.Database) || source.Database.Absent() && source.Binding(name.Table) != syntax.Unbound {
		return nil
	}
	return rs.lookup(name)
}

func (rs *resolver) engineOf(source *syntax.Source) engine.Engine {
	return cmp.Or(rs.tableOf(source), &Table{}).Traits()
}
