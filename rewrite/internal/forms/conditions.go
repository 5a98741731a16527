package forms

import (
	"cmp"
	"slices"

	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/datatype"
	"chproxy-dedup/internal/sql/syntax"
)

// filters are what the levels around a table say of the rows that can reach the answer.
type filters struct {
	// conditions may be tried on stored rows. Each is on one table, or constant.
	conditions []expression
	links      []link
	// unused are the conditions that are neither.
	unused []unusedCondition
	seen   map[*syntax.Select]bool
}

type unusedCondition struct {
	*level
	node    *syntax.Expr
	trouble string
}

// link says that a row of from's table matters only if it has the value of a row of to's that does.
type link struct {
	from, to expression
	// outer is set if a row without a match is kept too, with blank columns.
	outer bool
}

// gather reads the filters of a level, and of the levels that it reads.
func (s *site) gather(lv *level) {
	s.seen[lv.Select] = true
	for _, conjunct := range lv.Where.Conjuncts() {
		s.gatherCondition(lv, conjunct)
	}
	for n, in := range lv.inputs {
		if in.inner.passesRows() {
			s.gather(in.inner)
		}
		for _, conjunct := range in.source.On.Conjuncts() {
			if in.padded {
				s.joinOn(lv, in, conjunct)
			} else {
				s.gatherCondition(lv, conjunct)
			}
		}
		for _, name := range in.source.Using {
			if n == 1 && name.Kind == syntax.Identifier && len(name.Path) == 1 && lv.Aliased[lv.NameOf(name.Path[0])] == nil && name.Alias == "" {
				a, left := tracer{site: s}.column(lv.inputs[0], lv.NameOf(name.Path[0]))
				b, right := tracer{site: s}.column(in, lv.NameOf(name.Path[0]))
				if left+right == "" {
					s.join(in, a, b)
				}
			}
		}
	}
}

func (s *site) gatherCondition(lv *level, conjunct *syntax.Expr) {
	e, trouble := s.traceTotal(lv, conjunct)
	if trouble == "" {
		e.level = lv
		s.conditions = append(s.conditions, e)
	} else if !s.joinOn(lv, nil, conjunct) && !s.semiJoin(lv, conjunct) {
		s.unused = append(s.unused, unusedCondition{lv, conjunct, trouble})
	}
}

// joinOn links the two sides of an equality. joined is the input whose ON it is in, or nil.
func (s *site) joinOn(lv *level, joined *input, conjunct *syntax.Expr) bool {
	if !conjunct.IsCall("equals") || len(conjunct.Args) != 2 {
		return false
	}
	a, left := s.trace(lv, conjunct.Args[0])
	b, right := s.trace(lv, conjunct.Args[1])
	return left+right == "" && s.join(joined, a, b)
}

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

// semiJoin links column IN (SELECT column FROM …). On the key, that prunes the plain form already.
func (s *site) semiJoin(lv *level, conjunct *syntax.Expr) bool {
	if !conjunct.IsCall("in") || len(conjunct.Args) != 2 || conjunct.Args[1].Kind != syntax.QueryExpr || s.mayHave("transform_null_in") {
		return false
	}
	a, trouble := s.trace(lv, conjunct.Args[0])
	if trouble != "" || !a.mutable || a.pads > 0 {
		return false
	}
	inner, _ := s.levelOf(lv.Document, conjunct.Args[1].Query.Single(), nil)
	if !inner.passesRows() || len(inner.Items) != 1 {
		return false
	}
	b, trouble := s.trace(inner, inner.Items[0])
	if trouble != "" || !matchAlike(a, b) || b.pads > 0 {
		return false
	}
	s.gather(inner)
	s.links = append(s.links, link{from: a, to: b})
	return true
}

// matchAlike reports whether two tables' columns are equal exactly where IN says so.
func matchAlike(a, b expression) bool {
	return a.plain && b.plain && a.of != b.of && !a.kind().Simple() && !b.kind().Simple() &&
		slices.ContainsFunc([]datatype.Class{datatype.Integer, datatype.String, datatype.UUID}, func(class datatype.Class) bool {
			return a.kind().Is(class) && b.kind().Is(class)
		})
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

// kept adds to a form's candidates the conditions that every form applies before it deduplicates.
func (s *site) kept(candidates ...fragment) fragment {
	return join(slices.Concat(allOf(those(s.conditionsOn(s.own), isOnKey)), s.passingPartitions(), candidates), " AND ")
}

func (s *site) isOnTime(e expression) bool {
	partition := s.Table.Partition().Columns()
	return !slices.ContainsFunc(e.columns, func(name string) bool {
		return !slices.Contains(partition, name) && !s.Table.Type(name).Is(datatype.Calendar)
	})
}

// noFilter says why there is no condition of the wanted sort on the columns outside the key.
func (s *site) noFilter(wanted string) *Obstacle {
	switch {
	case !s.own.picks:
		return because(s.Table.Traits().Family+" combines rows, so a current row may pass a filter that no stored row does", "Filter on the key")
	case len(s.unused) > 0:
		return s.unused[0].obstacle()
	}
	return because("no filter on "+wanted+" reaches the table", "")
}

func (u unusedCondition) obstacle() *Obstacle {
	return because("a filter "+u.trouble, "Compare the table's own columns with constants, if need be beside that filter")
}

// prunedByOthers is set if the server may apply a filter on the key that an extra pass would lack.
// The plain form can then read far less than that pass.
func (s *site) prunedByOthers() *Obstacle {
	isKey := func(name string) bool { return slices.Contains(s.own.key.Columns(), name) }
	onKey := func(d *Document, condition *syntax.Expr) bool {
		uses := d.Uses(condition)
		return slices.ContainsFunc(uses.Columns, func(c bind.Column) bool { return c.Source.Select == condition.Select && isKey(c.Name) }) ||
			slices.ContainsFunc(s.own.key.Columns(), func(name string) bool { return uses.Unbound[name] })
	}
	var unused *Obstacle
	if i := slices.IndexFunc(s.unused, func(u unusedCondition) bool { return onKey(u.Document, u.node) }); i >= 0 {
		unused = s.unused[i].obstacle()
	}
	// The server carries a filter on a column across the join's equality.
	pruned := slices.ContainsFunc(s.links, func(l link) bool {
		onLink := func(e expression) bool { return slices.Equal(slices.Compact(slices.Clone(e.columns)), l.to.columns) }
		return l.from.of == s.own && !l.from.mutable && !l.outer && slices.ContainsFunc(s.conditionsOn(l.to.of), onLink)
	})
	for d := s.Document; d != nil; d = d.Outer {
		for _, sel := range d.Selects {
			outside := d != s.Document || !s.Source.Select.Span.Contains(sel.Span)
			pruned = pruned || outside && !s.seen[sel] && onKey(d, sel.Where)
		}
	}
	if pruned {
		return cmp.Or(unused, because("a filter elsewhere may reach the primary index, which an extra pass would lack", ""))
	}
	return unused
}
