package forms

import "slices"

// KeyFilter applies the conditions on the key before it deduplicates. It is for those
// that the primary index serves badly, which FINAL would otherwise run before.
const KeyFilter Form = "key_filter"

func keyFilter(s *site) ([]proposal, *Obstacle) {
	onLaterTerm := func(e expression) bool { return !e.mutable && !slices.Contains(s.own.key[0].Columns, e.columns[0]) }
	switch {
	case !slices.ContainsFunc(s.conditionsOn(s.own), onLaterTerm):
		return nil, because("no filter on a later column of the key reaches the table", "")
	case s.Document.Unnamed:
		return nil, s.checkPasses()
	}
	return []proposal{{Choice: Choice{Candidates: s.kept()}, fallback: true}}, nil
}
