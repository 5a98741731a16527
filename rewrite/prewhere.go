package rewrite

import (
	"slices"

	"chproxy-dedup/internal/finder"
)

// placement is where a PREWHERE goes. Left in place it runs before
// deduplication, drops a key's newest row and so brings back an old one.
type placement struct {
	toWhere bool
	// into is the reference whose subquery takes it.
	into *reference
}

func (d *document) placePrewhere(scope *scope) placement {
	if scope.Prewhere.Empty() || !slices.ContainsFunc(scope.references, (*reference).active) {
		return placement{}
	}
	owner := d.prewhereOwner(scope)
	switch {
	case owner != nil && !owner.active():
		return placement{}
	case d.commutes(scope, owner):
		return placement{toWhere: true}
	case owner != nil && !d.usesAlias(scope.Select, scope.Prewhere):
		owner.isolated = true
		return placement{into: owner}
	}
	for _, r := range scope.references {
		if r.active() {
			r.refuse(&Refusal{
				Reason: "prewhere",
				Cause:  "PREWHERE runs before deduplication, and with an alias in it and this kind of join it cannot be moved",
				Remedy: "Filter the table in a subquery",
			})
		}
	}
	return placement{}
}

// prewhereOwner returns the reference whose columns PREWHERE reads, or nil if
// that cannot be told. The server allows only one.
func (d *document) prewhereOwner(scope *scope) *reference {
	if len(scope.references) == 1 {
		return scope.references[0]
	}
	if d.usesAlias(scope.Select, scope.Prewhere) {
		return nil
	}
	parameters := d.lambdaParameters(scope.Prewhere)
	for i := scope.Prewhere.First; i < scope.Prewhere.End; i++ {
		if d.IsSubquery(i) {
			i = d.After(i) - 1
		}
		if !d.IsName(i) || d.Is(i+1, "(") || parameters[d.Value(i)] {
			continue
		}
		name, qualifies := d.Value(i), d.Is(i+1, ".")
		for _, r := range scope.references {
			if qualifies && d.visibleName(r.source) == name {
				return r
			}
		}
		for _, r := range scope.references {
			if r.table != nil && (r.table.has(name) || qualifies && r.table.Name.Table == name) {
				return r
			}
		}
	}
	return nil
}

func (d *document) lambdaParameters(span finder.Span) map[string]bool {
	parameters := map[string]bool{}
	for i := span.First; i < span.End; i++ {
		if next := d.After(i); d.Is(next, "->") {
			d.addOuterMentions(parameters, finder.Span{First: i, End: next})
		}
	}
	return parameters
}

// commutes reports whether filtering the owner before the joins is the same as
// filtering their result.
func (d *document) commutes(scope *scope, owner *reference) bool {
	for _, source := range scope.Sources[1:] {
		has := func(words ...string) bool {
			for i := source.Join.First; i < source.Join.End; i++ {
				if d.IsAny(i, words...) {
					return true
				}
			}
			return false
		}
		switch {
		case has("RIGHT", "FULL", "PASTE"):
			return false
		case has("LEFT", "ASOF", "SEMI", "ANTI", "ONLY"):
			if owner != scope.references[0] {
				return false
			}
		case has("ANY"), !has(",", "CROSS", "ALL") && d.mayLack(Override{"join_default_strictness", "ALL"}):
			return false
		}
	}
	return true
}

func (d *document) movePrewhere(scope *scope, to placement) {
	keyword := scope.Prewhere.First - 1
	switch {
	case to.into != nil && to.into.active():
		to.into.filters = append(to.into.filters, compose("(%s)", d.edited(scope.Prewhere)))
		if !scope.Where.Empty() && d.usesOldAnalyzer(scope.Select) { // which repeats it in WHERE
			d.mergePrewhere(scope)
		} else {
			d.replace(finder.Span{First: keyword, End: scope.Prewhere.End}, nil)
		}
	case !to.toWhere || !slices.ContainsFunc(scope.references, (*reference).active):
		return
	case scope.Where.Empty():
		d.replace(token(keyword), raw("WHERE"))
	default:
		d.mergePrewhere(scope)
	}
	d.survey.obstruct("it has a PREWHERE")
}

func (d *document) mergePrewhere(scope *scope) {
	both := compose("WHERE (%s) AND (%s)", d.edited(scope.Prewhere), d.edited(scope.Where))
	d.replace(finder.Span{First: scope.Prewhere.First - 1, End: scope.Where.End}, both)
}
