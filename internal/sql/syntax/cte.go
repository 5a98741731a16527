package syntax

import "slices"

// CTE is a named subquery.
type CTE struct {
	Name  string
	Query *Query
	// Renames says that a list gives its columns other names.
	Renames bool
	// In a recursive one, the name still means the table within anchor, the first arm.
	body, anchor Span
	// uses are the names without a database that the body reads.
	uses []string
}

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
	// Circular is one of several that use each other. On reaching a name for the
	// second time, the server takes it for a table.
	Circular
	// Outside is unbound because view() stands between, and bound for the old analyzer.
	Outside
)

// withList reads what follows WITH, and returns the token after it.
func (p *parser) withList(i, end int) int {
	s := p.current
	if p.Is(i, "RECURSIVE") && !p.IsAny(i+1, "AS", ",") {
		s.recursive, i = true, i+1
	}
	s.WithSpan.First = i
	for {
		i = p.withItem(i, end)
		if i >= end || !p.Is(i, ",") {
			s.WithSpan.End, s.circular = i, hasCircle(s.ctes)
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
		return p.definition(name, end)
	}
	if i++; p.Is(i, "MATERIALIZED") {
		i++
	}
	if !p.Is(i, "(") || !p.startsQuery(i) {
		return p.definition(name, end)
	}
	declared, earlier := &CTE{Name: p.Value(name), body: p.Inside(i), Renames: p.Is(name+1, "(")}, len(p.Sources)
	if first := p.subquery(i).first; first != nil {
		declared.anchor = first.Span
	}
	declared.Query = p.queryAt[i+1]
	declared.Query.CTE = declared
	p.current.CTEs = append(p.current.CTEs, declared)
	for _, source := range p.Sources[earlier:] {
		if source.Kind == Table && source.Database.Absent() && source.Name.Text != p.Value(name) {
			declared.uses = append(declared.uses, source.Name.Text)
		}
	}
	if p.current.ctes == nil {
		p.current.ctes = map[string]*CTE{}
	}
	if p.declared == nil {
		p.declared = map[string]bool{}
	}
	p.current.ctes[p.Value(name)], p.declared[p.Value(name)] = declared, true
	return p.After(i)
}

func (p *parser) definition(first, end int) int {
	item := Span{first, p.expression(first, end, inItem)}
	if !item.Empty() {
		p.current.definitions = append(p.current.definitions, item)
	}
	return item.End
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
			case arm != s.Select && arm.circular:
				return Circular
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

// Body returns the query that a name stands for where the source is. It is
// empty unless the source gives that query's columns and rows in every case.
func (s *Source) Body(name string) Span {
	if declared := s.CTE(name); declared != nil {
		return declared.body
	}
	return Span{}
}

// CTE returns the subquery that a name stands for where the source is. It is
// nil unless the source gives that query's columns and rows as they are.
func (s *Source) CTE(name string) *CTE {
	if binding := s.Binding(name); binding != Bound && binding != Inherited {
		return nil
	}
	for scope := range s.Select.Scopes {
		declared, found := scope.ctes[name]
		switch {
		case !found:
		case scope.recursive || scope.circular || declared.Renames || declared.body.Has(s.Span.First):
			return nil
		default:
			return declared
		}
	}
	return nil
}

func hasCircle(ctes map[string]*CTE) bool {
	// Taking out, again and again, those that no other uses leaves only circles and what they use.
	users := map[string]int{}
	for _, declared := range ctes {
		for _, used := range declared.uses {
			users[used]++
		}
	}
	var free []string
	for name := range ctes {
		if users[name] == 0 {
			free = append(free, name)
		}
	}
	for i := 0; i < len(free); i++ {
		for _, used := range ctes[free[i]].uses {
			users[used]--
			if _, declared := ctes[used]; declared && users[used] == 0 {
				free = append(free, used)
			}
		}
	}
	return len(free) < len(ctes)
}

// Declares reports whether any subquery has the name.
func (s *Statement) Declares(name string) bool { return s.declared[name] }

// Rebinds reports whether a source lies in a named subquery that is also used
// where the source's name is bound. The server resolves it anew at each use.
func (s *Statement) Rebinds(source *Source, name string) bool {
	for scope := range source.Select.Scopes {
		for holder, declared := range scope.ctes {
			usesHolder := func(use *Source) bool {
				return use.Kind == Table && use.Database.Absent() && use.Name.Text == holder &&
					use.Binding(holder) != Unbound && use.Binding(name) != Unbound && !use.reaches(scope, name)
			}
			if declared.body.Has(source.Span.First) && holder != name && slices.ContainsFunc(s.Sources, usesHolder) {
				return true
			}
		}
	}
	return false
}

// reaches reports whether the nearest subquery of a name is that of the given SELECT.
func (s *Source) reaches(declarer *Select, name string) bool {
	for scope := range s.Select.Scopes {
		if _, found := scope.ctes[name]; found {
			return scope == declarer
		}
	}
	return false
}

// OnlyWithin reports whether a source in a circle is reached only by way of the
// subquery that has its name. It then means the table, as `orders` first does in
//
//	WITH raw AS (SELECT * FROM orders), orders AS (SELECT * FROM raw) SELECT * FROM orders
func (s *Statement) OnlyWithin(source *Source, name string) bool {
	for scope := range source.Select.Scopes {
		if _, found := scope.ctes[name]; found {
			return !scope.recursive && s.reachedOnlyFrom(scope, source, map[string]bool{name: true})
		}
	}
	return false
}

// reachedOnlyFrom adds to passed each subquery that it goes through.
func (s *Statement) reachedOnlyFrom(scope *Select, source *Source, passed map[string]bool) bool {
	for holder, declared := range scope.ctes {
		if !declared.body.Has(source.Span.First) {
			continue
		}
		if passed[holder] {
			return true
		}
		passed[holder] = true
		return !slices.ContainsFunc(s.Sources, func(use *Source) bool {
			mayUse := use.Kind == Table && use.Database.Absent() && (use.Name.Text == holder || use.Name.Param)
			return mayUse && !s.reachedOnlyFrom(scope, use, passed)
		})
	}
	return false
}
