package finder

import "slices"

// cte is a named subquery. In a recursive one, the name still means the table
// within anchor, the first arm.
type cte struct{ body, anchor Span }

// Binding says whether a name means a common table expression.
type Binding uint8

// The bindings. Some depend on the server's settings.
const (
	Unbound Binding = iota
	Bound
	// Inherited is bound by an enclosing SELECT or the first arm, and unbound
	// under enable_global_with_statement = 0.
	Inherited
	// Forward is bound further on in the WITH list, and unbound for the old analyzer.
	Forward
	// Outside is unbound because view() stands between, and bound for the old analyzer.
	Outside
)

// withList reads what follows WITH, and returns the token after it.
func (p *parser) withList(i, end int) int {
	s := p.current
	if p.Is(i, "RECURSIVE") && !p.IsAny(i+1, "AS", ",") {
		s.recursive, i = true, i+1
	}
	s.With = i
	for {
		i = p.withItem(i, end)
		if i >= end || !p.Is(i, ",") {
			return i
		}
		i++
	}
}

func (p *parser) withItem(name, end int) int {
	i := name + 1
	if p.Is(i, "(") {
		i = p.After(i)
	}
	if !p.IsName(name) || !p.Is(i, "AS") {
		return p.expression(name, end, inItem)
	}
	if i++; p.Is(i, "MATERIALIZED") {
		i++
	}
	if !p.Is(i, "(") || !p.startsQuery(i) {
		return p.expression(name, end, inItem)
	}
	declared := cte{body: p.Inside(i)}
	if first := p.subquery(i, nil).first; first != nil {
		declared.anchor = first.Span
	}
	if p.current.ctes == nil {
		p.current.ctes = map[string]cte{}
	}
	p.current.ctes[p.Value(name)], p.current.ctesEnd = declared, declared.body.End
	return p.After(i)
}

// Binding tells what a name without a database means where the source stands.
func (s *Source) Binding(name string) Binding {
	sealed := false
	for scope := s.Select; scope != nil; scope = scope.Parent {
		for arm := scope; arm != nil; arm = arm.firstArm {
			declared, found := arm.ctes[name]
			at := s.Span.First
			switch {
			case !found, declared.body.Has(at) && (!arm.recursive || declared.anchor.Has(at)):
			case sealed:
				return Outside
			case at < declared.body.First:
				return Forward
			case arm == s.Select:
				return Bound
			default:
				return Inherited
			}
		}
		sealed = sealed || scope.Sealed
	}
	return Unbound
}

// Circular reports whether a source may be part of a circle of common table
// expressions. On reaching a name for the second time, the server takes it for
// a table.
func (s *Statement) Circular(source *Source, name string) bool {
	for scope := source.Select; scope != nil; scope = scope.Parent {
		if named, found := scope.ctes[name]; found && scope.With < source.Span.First && !named.body.Has(source.Span.First) && source.Span.First < scope.ctesEnd {
			return s.looksAhead(scope)
		}
	}
	return false
}

// looksAhead reports whether a WITH list uses a name before declaring it, as any circle must.
func (s *Statement) looksAhead(scope *Select) bool {
	if scope.looksAhead == nil {
		scope.looksAhead = new(slices.ContainsFunc(s.Sources, func(source *Source) bool {
			at := source.Span.First
			return source.Kind == Table && scope.With < at && at < scope.ctes[s.Value(source.Name)].body.First
		}))
	}
	return *scope.looksAhead
}
