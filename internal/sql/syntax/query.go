package syntax

import "chproxy-dedup/internal/sql/sqltext"

// parser is the first pass. It recurses only into brackets.
type parser struct {
	*Statement
	place
	// subqueries counts the SELECTs and the names after IN so far.
	subqueries int
}

// place is what a SELECT that began here would inherit.
type place struct {
	current                *Select
	sealed, remote, global bool
}

func newParser(text *sqltext.Text) *parser {
	return &parser{Statement: &Statement{Text: text, closing: matchBrackets(text), queryAt: map[int]*Query{}}}
}

func (p *parser) statement(span Span) {
	if p.Kind == sqltext.Mutation {
		p.mutation(span)
		return
	}
	if p.Kind == sqltext.Other && !p.IsAny(0, "EXECUTE", "CREATE", "INSERT", "DROP", "ALTER") && !p.startsQuery(0) {
		span.First = p.query(span).end
	}
	p.preamble(span)
}

// mutation reads the subqueries of UPDATE, DELETE and ALTER. The table that is changed is no source.
func (p *parser) mutation(span Span) {
	if p.Is(0, "DELETE") {
		span.First = 2
	}
	if parts := p.Split(span, "SETTINGS"); len(parts) > 1 {
		p.Shared, _ = p.SettingsAt(parts[len(parts)-1].First)
	}
	p.expression(span.First, span.End, inBrackets)
}

// preamble passes over what precedes a query in EXPLAIN, INSERT and CREATE.
func (p *parser) preamble(span Span) {
	defining := false // a table, whose expressions are stored and not run
	for i := span.First; i < span.End; {
		switch {
		case p.IsAny(i, "CREATE", "REPLACE") && !p.IsAny(i-1, "INTO", "."):
			defining, i = true, i+1
		case p.startsQuery(i) && (!defining || p.Is(i-1, "AS")) && !p.namesTarget(i):
			defining, i = false, p.query(Span{i, span.End}).end
		case p.Is(i, "SETTINGS") && !p.namesTarget(i):
			list, next := p.SettingsAt(i + 1)
			p.Shared, i = append(p.Shared, list...), next
		case p.Is(i, "(") && !defining:
			p.brackets(i)
			i = p.After(i)
		default:
			i = p.After(i)
		}
	}
}

// namesTarget reports that a word which looks like a keyword is the table of
// an INSERT, or belongs to another clause.
func (p *parser) namesTarget(i int) bool {
	return p.IsName(i) && p.IsAny(i-1, "INTO", "TABLE", ".", "PARALLEL", "DELETE") || p.Is(i, "FROM") && p.Is(i+1, "INFILE")
}

// startsQuery reports whether a query begins at token i.
func (p *parser) startsQuery(i int) bool {
	for first := i; p.Is(i, "("); i++ {
		if next := p.After(i); i > first && !p.Is(next, ")") && !p.isSetOperator(next) {
			return false
		}
	}
	switch {
	case p.Is(i, "FROM"):
		return p.startsSource(i + 1)
	case p.Is(i, "EXPLAIN"):
		return p.Is(i-1, "(") && (p.Is(i+1, "(") || p.startsSource(i+1))
	}
	return p.IsAny(i, "SELECT", "WITH") && !p.IsAny(i+1, ",", ")", "=")
}

func (p *parser) isSetOperator(i int) bool {
	if !p.IsAny(i, "UNION", "INTERSECT", "EXCEPT") {
		return false
	}
	if p.IsAny(i+1, "ALL", "DISTINCT") {
		i++
	}
	for i++; p.Is(i, "("); {
		i++
	}
	return p.IsAny(i, "SELECT", "WITH", "FROM")
}

// parsed is a query's first SELECT, and the token after the query.
type parsed struct {
	first   *Select
	end     int
	several bool // it has more arms
}

// query reads the query that begins a span.
func (p *parser) query(span Span) parsed {
	q := p.openQuery(span)
	whole := p.arms(span, q, nil)
	q.Span.End = whole.end
	return whole
}

func (p *parser) openQuery(span Span) *Query {
	q := &Query{Span: span}
	p.queryAt[span.First] = q
	if p.current == nil {
		p.Queries = append(p.Queries, q)
	}
	return q
}

// arms adds SELECTs joined by set operators to a query. The WITH of the first reaches
// the others, unless parentheses group it with another.
func (p *parser) arms(span Span, q *Query, firstArm *Select) parsed {
	whole := p.arm(span, q, firstArm)
	last := whole.first
	if !whole.several {
		firstArm = whole.first
	}
	for whole.end < span.End && p.isSetOperator(whole.end) {
		i := whole.end + 1
		q.Distinct = q.Distinct || !p.Is(whole.end, "UNION") || !p.Is(i, "ALL")
		if p.IsAny(i, "ALL", "DISTINCT") {
			i++
		}
		next := p.arm(Span{i, span.End}, q, firstArm)
		last, whole.end, whole.several = next.first, next.end, true
	}
	if p.current == nil && last != nil {
		p.Shared = append(p.Shared, last.Settings...)
	}
	return whole
}

func (p *parser) arm(span Span, q *Query, firstArm *Select) parsed {
	i := span.First
	switch {
	case p.Is(i, "EXPLAIN"):
		outer := p.place
		p.sealed = true
		p.preamble(Span{i + 1, span.End})
		p.place = outer
		return parsed{end: span.End}
	case p.Is(i, "(") && p.startsQuery(i):
		return p.bracketedArms(i, q, firstArm)
	}
	s := p.open(i, q)
	s.firstArm = firstArm
	outer := p.place
	p.current, p.sealed = s, false
	end := p.clauses(span)
	p.place = outer
	p.close(s, end)
	return parsed{first: s, end: end}
}

// subquery reads the query in the brackets that open at token i.
func (p *parser) subquery(i int) parsed { return p.bracketedArms(i, p.openQuery(p.Inside(i)), nil) }

func (p *parser) bracketedArms(i int, q *Query, firstArm *Select) parsed {
	inside := p.Inside(i)
	query := p.arms(inside, q, firstArm)
	p.preamble(Span{query.end, inside.End})
	query.end = p.After(i)
	return query
}

func (p *parser) open(first int, q *Query) *Select {
	s := &Select{Span: Span{First: first}, Query: q, Parent: p.current, Sealed: p.sealed, Remote: p.remote, Global: p.global}
	q.Arms = append(q.Arms, s)
	if s.Parent != nil {
		s.Parent.Children = append(s.Parent.Children, s)
	}
	p.subqueries++
	return s
}

func (p *parser) close(s *Select, end int) {
	s.Span.End = end
	for i := s.Span.First; i < end; i = p.After(i) {
		s.Subtotals = s.Subtotals || p.IsAny(i, "ROLLUP", "CUBE", "SETS") && (s.GroupBySpan.Has(i) || p.Is(i-1, "WITH") && i > s.WithSpan.End)
		s.Totals = s.Totals || p.Is(i, "TOTALS") && p.Is(i-1, "WITH") && i > s.WithSpan.End
		s.Other = s.Other || s.Subtotals || p.IsAny(i, "OFFSET", "FETCH") && !s.LimitSpan.Has(i)
	}
	p.Selects = append(p.Selects, s)
}

// clauses reads the current SELECT, and returns the token after it.
func (p *parser) clauses(span Span) int {
	s, i, end := p.current, span.First, span.End
	switch {
	case p.Is(i, "WITH"):
		i = p.withList(i+1, end)
	case !p.IsAny(i, "SELECT", "FROM"):
		s.Implicit, i = true, p.list(i, end)
	}
	for i < end && !p.endsSelect(i) {
		i = p.clause(i, end)
	}
	return max(min(i, end), span.First+1)
}

func (p *parser) endsSelect(i int) bool {
	return p.isSetOperator(i) || p.IsAny(i, ";", "FORMAT") ||
		p.Is(i, "INTO") && p.Is(i+1, "OUTFILE") || p.Is(i, "PARALLEL") && p.Is(i+1, "WITH")
}

// clause reads the clause whose keyword is token i, and always advances.
func (p *parser) clause(i, end int) int {
	s := p.current
	body := func(first int) Span { return Span{first, p.expression(first, end, inClause)} }
	switch {
	case p.Is(i, "SELECT"):
		return p.list(i+1, end)
	case p.Is(i, "FROM"):
		s.FromSpan = Span{i + 1, p.from(i+1, end)}
		return s.FromSpan.End
	case p.Is(i, "PREWHERE"):
		s.PrewhereSpan = body(i + 1)
		return s.PrewhereSpan.End
	case p.Is(i, "WHERE"):
		s.WhereSpan = body(i + 1)
		return s.WhereSpan.End
	case p.Is(i, "ORDER"):
		s.OrderBySpan = body(i + 2)
		return s.OrderBySpan.End
	case p.Is(i, "LIMIT"):
		if !s.LimitSpan.Empty() {
			s.Reshapes, s.Other = true, true
			s.addRareClause(s.LimitSpan.First-1, s.LimitSpan.End)
		}
		s.LimitSpan = body(i + 1)
		return s.LimitSpan.End
	case p.Is(i, "SETTINGS"):
		list, next := p.SettingsAt(i + 1)
		s.Settings = append(s.Settings, list...)
		return next
	case p.Is(i, "INSERT"): // after its WITH
		for i < end && (!p.startsQuery(i) || p.namesTarget(i)) {
			i = p.After(i)
		}
		return i
	case p.Is(i, "("):
		p.brackets(i)
		return s.addRareClause(i, p.After(i))
	case p.Is(i, "GROUP"):
		s.Reshapes, s.GroupBySpan = true, body(i+2)
		return s.GroupBySpan.End
	case p.Is(i, "HAVING"):
		s.Reshapes, s.HavingSpan = true, body(i+1)
		return s.HavingSpan.End
	}
	s.Reshapes, s.Other, s.Offset = true, true, s.Offset || p.IsAny(i, "OFFSET", "FETCH")
	if p.Is(i, "WITH") { // TOTALS, ROLLUP or CUBE
		return s.addRareClause(i, min(i+2, end))
	}
	return s.addRareClause(i, body(i+1).End)
}

// addRareClause returns end.
func (s *Select) addRareClause(first, end int) int {
	s.rareClauses = append(s.rareClauses, Span{first, end})
	return end
}

// list reads the result's columns.
func (p *parser) list(i, end int) int {
	s := p.current
	if p.IsAny(i, "DISTINCT", "ALL") && !p.IsAny(i+1, ",", "FROM") {
		s.Distinct = p.Is(i, "DISTINCT")
		s.Reshapes = s.Reshapes || s.Distinct
		if i++; p.Is(i, "ON") && p.Is(i+1, "(") {
			s.Distinct, s.Other = false, true
			p.brackets(i + 1)
			i = s.addRareClause(i, p.After(i+1))
		}
	}
	if p.Is(i, "TOP") && (p.At(i+1).Kind == sqltext.Number || p.Is(i+1, "(")) {
		s.Reshapes, s.Other = true, true
		i = s.addRareClause(i, p.After(i+1))
		if p.Is(i, "WITH") && p.Is(i+1, "TIES") {
			i += 2
		}
	}
	s.ListSpan.First = i
	for {
		before := p.subqueries
		i = p.expression(i, end, inItem)
		if p.subqueries > before && !p.Is(i-2, "AS") {
			p.Unnamed = true
		}
		if i >= end || !p.Is(i, ",") {
			s.ListSpan.End = i
			return i
		}
		i++
	}
}
