package exact

import (
	"slices"

	"chproxy-dedup/internal/sql/syntax"
)

// placement is where a PREWHERE goes. Left in place it runs before
// deduplication, drops a key's newest row and so brings back an old one.
type placement struct {
	toWhere bool
	// into is the reference whose subquery takes it.
	into *reference
}

func (s *scope) placePrewhere() placement {
	if s.PrewhereSpan.Empty() || !slices.ContainsFunc(s.references, (*reference).active) {
		return placement{}
	}
	owner := s.prewhereOwner()
	switch {
	case owner != nil && !owner.active():
		return placement{}
	case owner == nil && s.filtersAlike(nil), owner != nil && s.filtersAlike(owner.source):
		return placement{toWhere: true}
	case owner != nil && !s.usesAlias(s.Select, s.Prewhere):
		owner.isolated = true
		return placement{into: owner}
	}
	for _, r := range s.references {
		if r.active() {
			r.refuse(&Refusal{
				Reason: ReasonPrewhere,
				Cause:  "PREWHERE runs before deduplication, and with an alias in it and this kind of join it cannot be moved",
				Remedy: "Filter the table in a subquery",
			})
		}
	}
	return placement{}
}

// prewhereOwner returns the reference whose columns PREWHERE reads, or nil if
// that cannot be told. The server allows only one.
func (s *scope) prewhereOwner() *reference {
	if len(s.references) == 1 {
		return s.references[0]
	}
	if s.usesAlias(s.Select, s.Prewhere) {
		return nil
	}
	for _, column := range s.bound.Uses(s.Prewhere).Columns {
		if i := slices.IndexFunc(s.references, func(r *reference) bool { return r.source == column.Source }); i >= 0 {
			return s.references[i]
		}
	}
	return nil
}

// filtersAlike reports whether filtering a source before the joins is the same as
// filtering their result.
func (s *scope) filtersAlike(owner *syntax.Source) bool {
	for _, source := range s.Sources[1:] {
		switch join := source.Join; {
		case slices.Contains([]string{"RIGHT", "FULL", "PASTE"}, join.Kind):
			return false
		case join.Kind == "LEFT", slices.Contains([]string{"ASOF", "SEMI", "ANTI"}, join.Strictness):
			if owner != s.Sources[0] {
				return false
			}
		case join.Strictness == "ANY", join.Kind != "CROSS" && join.Strictness == "" && s.MayLack(Override{Name: "join_default_strictness", Value: "ALL"}):
			return false
		}
	}
	return true
}

func (s *scope) movePrewhere(to placement) {
	keyword := syntax.Span{First: s.PrewhereSpan.First - 1, End: s.PrewhereSpan.First}
	switch {
	case to.into != nil && to.into.active():
		to.into.filters = append(to.into.filters, compose("(%s)", s.Edited(s.PrewhereSpan)))
		if !s.WhereSpan.Empty() && s.UsesOldAnalyzer(s.Select) { // which repeats it in WHERE
			s.mergePrewhere()
		} else {
			s.Replace(syntax.Span{First: keyword.First, End: s.PrewhereSpan.End}, nil)
		}
	case !to.toWhere || !slices.ContainsFunc(s.references, (*reference).active):
		return
	case s.WhereSpan.Empty():
		s.Replace(keyword, raw("WHERE"))
	default:
		s.mergePrewhere()
	}
	s.survey.obstruct("it has a PREWHERE")
}

func (s *scope) mergePrewhere() {
	both := compose("WHERE (%s) AND (%s)", s.Edited(s.PrewhereSpan), s.Edited(s.WhereSpan))
	s.Replace(syntax.Span{First: s.PrewhereSpan.First - 1, End: s.WhereSpan.End}, both)
}
