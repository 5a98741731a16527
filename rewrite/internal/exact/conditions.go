package exact

import (
	"slices"

	"chproxy-dedup/internal/sql/syntax"
)

// filters are what the levels around a table say of the rows that can reach the answer.
type filters struct {
	// conditions may be tried on stored rows. Each is on one table, or constant.
	conditions []expression
	links      []link
	// unread are the conditions that are neither.
	unread []unreadCondition
	seen   map[*syntax.Select]bool
}

type unreadCondition struct {
	*level
	span syntax.Span
}

// link says that a row of from's table matters only if it has the value of a row of to's that does.
type link struct {
	from, to expression
	// outer is set if a row without a match is kept too, with blank columns.
	outer bool
}

// conjuncts splits a condition at the ANDs that bind it together.
func (d *document) conjuncts(span syntax.Span) []syntax.Span {
	if span.Empty() {
		return nil
	}
	if d.Is(span.First, "(") && d.After(span.First) == span.End &&
		len(d.Split(d.Inside(span.First), ",")) == 1 && !d.IsSubquery(span.First) {
		return d.conjuncts(d.Inside(span.First))
	}
	var parts []syntax.Span
	first, between := span.First, false
	for i := first; i < span.End; i = d.After(i) {
		switch {
		case d.IsAny(i, "OR", "?", "->", "CASE", "AS"):
			return []syntax.Span{span}
		case d.Is(i, "BETWEEN"):
			between = true
		case d.Is(i, "AND") && between:
			between = false
		case d.Is(i, "AND") && i > first:
			parts, first = append(parts, d.conjuncts(syntax.Span{First: first, End: i})...), i+1
		}
	}
	if first == span.First {
		return []syntax.Span{span}
	}
	return append(parts, d.conjuncts(syntax.Span{First: first, End: span.End})...)
}

// gather reads the filters of a level, and of the levels that it reads.
func (s *site) gather(lv *level) {
	s.seen[lv.Select] = true
	for _, conjunct := range lv.conjuncts(lv.WhereSpan) {
		s.gatherCondition(lv, conjunct)
	}
	for n, in := range lv.inputs {
		if in.inner != nil && in.inner.passesRows() {
			s.gather(in.inner)
		}
		for _, conjunct := range lv.conjuncts(in.source.OnSpan) {
			if !in.padded {
				s.gatherCondition(lv, conjunct)
			} else if a, b, ok := s.equality(lv, conjunct); ok {
				s.join(in, a, b)
			}
		}
		for _, name := range lv.Split(lv.unbracketed(in.source.UsingSpan), ",") {
			if _, aliased := lv.Aliases[lv.word(name.First)]; n == 1 && name.End-name.First == 1 && !aliased {
				a, left := (&tracer{site: s}).column(lv.inputs[0], lv.word(name.First))
				if b, right := (&tracer{site: s}).column(in, lv.word(name.First)); left && right {
					s.join(in, a, b)
				}
			}
		}
	}
}

func (s *site) gatherCondition(lv *level, conjunct syntax.Span) {
	if e, ok := s.trace(lv, conjunct); ok && !e.fallible {
		e.level = lv
		s.conditions = append(s.conditions, e)
	} else if a, b, ok := s.equality(lv, conjunct); (!ok || !s.join(nil, a, b)) && !s.semiJoin(lv, conjunct) {
		s.unread = append(s.unread, unreadCondition{lv, conjunct})
	}
}

func (s *site) equality(lv *level, conjunct syntax.Span) (a, b expression, ok bool) {
	sides := lv.Split(conjunct, "=")
	if len(sides) != 2 {
		return a, b, false
	}
	if a, ok = s.trace(lv, sides[0]); ok {
		b, ok = s.trace(lv, sides[1])
	}
	return a, b, ok
}

// join links the two sides of an equality. joined is the input whose ON it is in, or nil.
func (s *site) join(joined *input, a, b expression) bool {
	if a.pads > b.pads {
		a, b = b, a
	}
	outer := joined != nil && joined.padded
	if !matchAlike(a, b) || a.pads > 0 || outer && (b.pads != 1 || !joined.leadsTo(b.of)) || !outer && b.pads > 0 {
		return false
	}
	s.links = append(s.links, link{from: a, to: b, outer: outer}, link{from: b, to: a})
	return true
}

func (in *input) leadsTo(table *input) bool {
	return in == table || in.inner != nil && slices.ContainsFunc(in.inner.inputs, func(next *input) bool { return next.leadsTo(table) })
}

// semiJoin links column IN (SELECT column FROM …). On the key, that prunes the plain form already.
func (s *site) semiJoin(lv *level, conjunct syntax.Span) bool {
	sides := lv.Split(conjunct, "IN")
	if len(sides) != 2 || lv.mayHave("transform_null_in") {
		return false
	}
	a, ok := s.trace(lv, sides[0])
	if !ok || !a.mutable || a.pads > 0 {
		return false
	}
	inner := s.levelOf(lv.document, lv.selectAt(sides[1]), nil)
	if inner == nil || !inner.passesRows() || len(inner.results()) != 1 {
		return false
	}
	b, ok := (&tracer{site: s, alias: inner.results()[0].alias}).span(inner, inner.results()[0].value)
	if !ok || !matchAlike(a, b) || b.pads > 0 {
		return false
	}
	s.gather(inner)
	s.links = append(s.links, link{from: a, to: b})
	return true
}

// matchAlike reports whether two tables' columns are equal exactly where IN says so.
func matchAlike(a, b expression) bool {
	if !a.plain || !b.plain || a.of == b.of {
		return false
	}
	kindOf := func(e expression) string {
		kind := innerType(e.of.table.TypeOf(e.columns[0]))
		for _, family := range []string{"UInt", "Int", "String", "UUID"} {
			if hasPrefix(kind, family) && !hasPrefix(kind, "Interval") {
				return family
			}
		}
		return ""
	}
	return kindOf(a) != "" && (kindOf(a) == kindOf(b) || a.calendar && b.calendar && kindOf(b) != "")
}

// conditionsOn returns the conditions that a table's current row passes, if it matters, as one of its stored rows does.
//
// On the right of a LEFT JOIN, leaving a row out puts blank columns in its place. That
// changes nothing only if those fail as well, so the condition holds for every row if they pass.
func (s *site) conditionsOn(table *input) (conditions []expression) {
	for _, e := range s.conditions {
		if e.of != table || e.mutable && !table.picks {
			continue
		}
		if e.pads > 0 {
			e.sql = compose("(%s) OR (%s)", e.blank, e.sql)
		}
		conditions = append(conditions, e)
	}
	return conditions
}

// carried returns what the filters on other tables mean for this one, through a join or an IN.
func (s *site) carried() (conditions []expression) {
	for _, l := range s.links {
		others := s.conditionsOn(l.to.of)
		var blanks []fragment
		for _, e := range others {
			if e.pads > 0 {
				blanks = append(blanks, compose("(%s)", e.blank))
			}
		}
		if l.from.of != s.own || len(others) == 0 || l.outer && len(blanks) == 0 ||
			l.from.mutable && !s.own.picks || l.to.mutable && !l.to.of.picks || !s.mayScan(l.to.of) {
			continue
		}
		// A pass over a far larger table would cost more than it saves.
		const larger, small = 5, 100_000
		scanned := s.Rows(s.render(s.storedRows(l.to.sql, l.to.of, others)))
		if scanned > larger*s.size()+small {
			continue
		}
		e := l.from
		e.sql = s.among([]fragment{l.from.sql}, []fragment{l.to.sql}, l.to.of, others, scanned/listShare)
		if l.outer {
			e.sql = compose("%s OR %s", join(blanks, " AND "), e.sql)
		}
		conditions = append(conditions, e)
	}
	return conditions
}

// mayBePruned reports whether the server may apply a filter on the key that an extra pass would lack.
// The plain form can then read far less than that pass.
func (s *site) mayBePruned() bool {
	onKey := func(d *document, span syntax.Span) bool {
		mentions := d.mentionsOf(span)
		return slices.ContainsFunc(s.own.key.Columns(), func(name string) bool { return mentions[name] })
	}
	for d := s.document; d != nil; d = d.parent {
		for _, sel := range d.selects {
			if outside := d != s.document || !s.Span.Has(sel.Span.First); outside && !s.seen[sel] && onKey(d, sel.WhereSpan) {
				return true
			}
		}
	}
	// The server carries a filter on a column across the join's equality.
	return slices.ContainsFunc(s.unread, func(u unreadCondition) bool { return onKey(u.document, u.span) }) ||
		slices.ContainsFunc(s.links, func(l link) bool {
			onLink := func(e expression) bool { return slices.Equal(slices.Compact(slices.Clone(e.columns)), l.to.columns) }
			return l.from.of == s.own && !l.from.mutable && !l.outer && slices.ContainsFunc(s.conditionsOn(l.to.of), onLink)
		})
}

func allOf(conditions []expression) []fragment {
	var all []fragment
	for _, e := range conditions {
		all = append(all, compose("(%s)", e.sql))
	}
	return all
}

func those(conditions []expression, wanted func(expression) bool) []expression {
	return slices.DeleteFunc(slices.Clone(conditions), func(e expression) bool { return !wanted(e) })
}

func isMutable(e expression) bool { return e.mutable }
func isOnKey(e expression) bool   { return !e.mutable }
