package finder

// cte is a named subquery. In a recursive one, the name still means the table
// within anchor, the first arm.
type cte struct {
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
	s.With = i
	for {
		i = p.withItem(i, end)
		if i >= end || !p.Is(i, ",") {
			s.circular = hasCircle(s.ctes)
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
	declared, earlier := cte{body: p.Inside(i)}, len(p.Sources)
	if first := p.subquery(i, nil).first; first != nil {
		declared.anchor = first.Span
	}
	for _, source := range p.Sources[earlier:] {
		if source.Kind == Table && source.Database == None && p.Value(source.Name) != p.Value(name) {
			declared.uses = append(declared.uses, p.Value(source.Name))
		}
	}
	if p.current.ctes == nil {
		p.current.ctes = map[string]cte{}
	}
	p.current.ctes[p.Value(name)] = declared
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

func hasCircle(ctes map[string]cte) bool {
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
