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
	case owner != nil && !s.usesAlias(s.Select, s.PrewhereSpan):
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
	if s.usesAlias(s.Select, s.PrewhereSpan) {
		return nil
	}
	parameters := s.lambdaParameters(s.PrewhereSpan)
	for i := s.PrewhereSpan.First; i < s.PrewhereSpan.End; i++ {
		if s.IsSubquery(i) {
			i = s.After(i) - 1
		}
		if !s.IsName(i) || s.Is(i+1, "(") || parameters[s.word(i)] {
			continue
		}
		name, qualifies := s.word(i), s.Is(i+1, ".")
		for _, r := range s.references {
			if qualifies && s.visibleName(r.source) == name {
				return r
			}
		}
		for _, r := range s.references {
			if r.table != nil && (r.table.Has(name) || qualifies && r.table.Name.Table == name) {
				return r
			}
		}
	}
	return nil
}

// filtersAlike reports whether filtering a source before the joins is the same as
// filtering their result.
func (s *scope) filtersAlike(owner *syntax.Source) bool {
	for _, source := range s.Sources[1:] {
		has := func(words ...string) bool {
			for i := source.JoinSpan.First; i < source.JoinSpan.End; i++ {
				if s.IsAny(i, words...) {
					return true
				}
			}
			return false
		}
		switch {
		case has("RIGHT", "FULL", "PASTE"):
			return false
		case has("LEFT", "ASOF", "SEMI", "ANTI", "ONLY"):
			if owner != s.Sources[0] {
				return false
			}
		case has("ANY"), !has(",", "CROSS", "ALL") && s.mayLack(Override{"join_default_strictness", "ALL"}):
			return false
		}
	}
	return true
}

func (s *scope) movePrewhere(to placement) {
	keyword := s.PrewhereSpan.First - 1
	switch {
	case to.into != nil && to.into.active():
		to.into.filters = append(to.into.filters, compose("(%s)", s.Edited(s.PrewhereSpan)))
		if !s.WhereSpan.Empty() && s.usesOldAnalyzer(s.Select) { // which repeats it in WHERE
			s.mergePrewhere()
		} else {
			s.Replace(syntax.Span{First: keyword, End: s.PrewhereSpan.End}, nil)
		}
	case !to.toWhere || !slices.ContainsFunc(s.references, (*reference).active):
		return
	case s.WhereSpan.Empty():
		s.Replace(token(keyword), raw("WHERE"))
	default:
		s.mergePrewhere()
	}
	s.survey.obstruct("it has a PREWHERE")
}

func (s *scope) mergePrewhere() {
	both := compose("WHERE (%s) AND (%s)", s.Edited(s.PrewhereSpan), s.Edited(s.WhereSpan))
	s.Replace(syntax.Span{First: s.PrewhereSpan.First - 1, End: s.WhereSpan.End}, both)
}
