package exact

import (
	"cmp"
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// innerAlias names the rows that a deferred filter reads.
func (d *document) innerAlias(r *reference) string { return cmp.Or(r.alias, d.rows) }

// twins returns the other sources of a SELECT that name the same table, with an alias and without.
func (s *scope) twins(r *reference) (aliased, unaliased []*syntax.Source) {
	for _, other := range s.Sources {
		switch {
		case other == r.source || other.Kind != syntax.Table || s.sourceName(other) != r.table.Name:
		case !other.Alias.Absent():
			aliased = append(aliased, other)
		default:
			unaliased = append(unaliased, other)
		}
	}
	return aliased, unaliased
}

func countBefore(sources []*syntax.Source, source *syntax.Source) (n int) {
	for _, other := range sources {
		if other.Span.First < source.Span.First {
			n++
		}
	}
	return n
}

// outerAlias names the subquery so that the result's columns keep their names.
// Where the table's name alone is not enough, the server adds the database.
func (s *scope) outerAlias(r *reference) string {
	name := r.table.Name
	if !r.source.Alias.Absent() || r.source.In || r.looped || name == (Name{}) {
		return s.bound.VisibleName(r.source)
	}
	aliased, unaliased := s.twins(r)
	repeats := countBefore(unaliased, r.source)
	shared := slices.ContainsFunc(s.Sources, func(other *syntax.Source) bool {
		return other != r.source && s.bound.VisibleName(other) == name.Table && !slices.Contains(unaliased, other)
	})
	listed := slices.ContainsFunc(s.Qualifiers, func(q syntax.Qualifier) bool { return s.ListSpan.Contains(q[0].Span) && s.name(q[0]) == name.Table })
	switch {
	case shared, s.aliasesName(s.Select, name.Table), s.namesColumnToo(r) && (!listed || s.hasStarOver(r)),
		len(aliased) > 0 && !listed && !s.UsesOldAnalyzer(s.Select):
		return name.String() + strings.Repeat("_", repeats)
	case repeats > 0:
		return name.String() + strings.Repeat("_", repeats-1)
	}
	return name.Table
}

// namesColumnToo reports whether the table's name is also an alias, or a column of
// another source. The second id here is then called default.customer.id:
//
//	SELECT * FROM orders JOIN customer ON orders.customer = customer.id
func (s *scope) namesColumnToo(r *reference) bool {
	name := r.table.Name.Table
	return len(s.Sources) > 1 && !s.UsesOldAnalyzer(s.Select) &&
		(s.Aliased[name] != nil ||
			slices.ContainsFunc(s.Sources, func(other *syntax.Source) bool { return other != r.source && s.hasColumn(other, name) }))
}

// hasColumn says false where it cannot tell.
func (d *document) hasColumn(source *syntax.Source, name string) bool {
	found, _ := d.bound.Has(source, name)
	return found
}

func (s *scope) hasStarOver(r *reference) bool {
	return slices.ContainsFunc(s.Stars, func(star syntax.Star) bool { return star.Table.Absent() || s.name(star.Table) == r.table.Name.Table })
}

// checkSelfJoin refuses where a column without a qualifier would change sides.
// Of a table's two copies the server prefers the one without an alias, and of
// two subqueries the left.
func (s *scope) checkSelfJoin(r *reference) *Refusal {
	if r.source.In || r.source.Kind != syntax.Table {
		return nil
	}
	aliased, unaliased := s.twins(r)
	if r.source.Alias.Absent() {
		unaliased = append(unaliased, r.source)
	} else {
		aliased = append(aliased, r.source)
	}
	if len(aliased) == 0 || len(unaliased) == 0 || len(s.Sources) == 2 && unaliased[0] == s.Sources[0] {
		return nil
	}
	for e := range syntax.Walk(s.Roots()...) {
		isUsing := slices.ContainsFunc(s.Sources, func(source *syntax.Source) bool { return source.UsingSpan.Has(e.Span.First) })
		if isUsing || e.Kind != syntax.Opaque && (e.Kind != syntax.Identifier || len(e.Path) > 1) {
			continue
		}
		for _, name := range s.firstNames(e) {
			if r.table.Has(name.Text) && !s.isAlias(s.Select, name.Text) {
				return &Refusal{
					Reason: ReasonAmbiguousName,
					Cause:  "it is joined to itself with and without an alias, and " + sqltext.QuoteName(name.Text) + " may come from either side",
					Remedy: "Qualify the column",
				}
			}
		}
	}
	return nil
}

// keepsName reports whether, within s, a table's name as a qualifier means r.
// Of different sources that answer to it the analyzer takes the first. The old
// analyzer, and a subquery of r's SELECT, take one that goes by that name.
func (d *document) keepsName(s *syntax.Select, r *reference) bool {
	name := r.table.Name.Table
	inOrder := s == r.source.Select && !d.UsesOldAnalyzer(s)
	for _, other := range s.Sources {
		switch {
		case other == r.source && inOrder:
			return true
		case other == r.source:
		case d.bound.VisibleName(other) == name, inOrder && other.Kind == syntax.Table && d.name(other.Name) == name &&
			d.sourceName(other) != r.table.Name:
			return false
		}
	}
	return true
}

// tableIn returns the start of a qualifier that spells a table's name, with or without its database. It may be empty.
func (n *names) tableIn(qualifier syntax.Qualifier, name Name) (span syntax.Span, withDatabase bool) {
	switch first := qualifier[0]; {
	case len(qualifier) > 1 && n.name(first) == name.Database && n.name(qualifier[1]) == name.Table:
		return syntax.Span{First: first.Span.First, End: qualifier[1].Span.End}, true
	case n.name(first) == name.Table:
		return first.Span, false
	}
	return syntax.Span{}, false
}

// requalify rewrites database.table.column, and table.column where the table
// has another alias. A subquery answers to its alias alone.
func (s *scope) requalify(r *reference) {
	name, alias := r.table.Name, r.alias
	_, unaliased := s.twins(r)
	if r.looped || name == (Name{}) || countBefore(unaliased, r.source) > 0 || len(unaliased) > 0 && !r.source.Alias.Absent() {
		return // the table's name means another source
	}
	namesake, _ := r.table.Column(name.Table)
	bare := alias != name.Table && !hasMembers(namesake)
	var visit func(inner *syntax.Select, bare bool)
	visit = func(inner *syntax.Select, bare bool) {
		for _, other := range inner.Sources {
			if inner != s.Select && other.Kind == syntax.Table && s.sourceName(other) == name {
				return
			}
		}
		bare = bare && s.keepsName(inner, r)
		for _, qualifier := range inner.Qualifiers {
			if span, withDatabase := s.tableIn(qualifier, name); withDatabase || bare && !span.Empty() {
				s.Replace(span, quoted(alias))
			}
		}
		for _, child := range inner.Children {
			visit(child, bare)
		}
	}
	visit(s.Select, bare)
}
