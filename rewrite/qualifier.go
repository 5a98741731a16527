package rewrite

import (
	"cmp"
	"slices"
	"strings"

	"chproxy-dedup/internal/finder"
	"chproxy-dedup/internal/sqltext"
)

// visibleName is what qualifies a source's columns.
func (d *document) visibleName(source *finder.Source) string {
	switch {
	case source.Alias != finder.None:
		return d.name(source.Alias)
	case source.Kind == finder.Table:
		return d.name(source.Name)
	}
	return ""
}

// innerAlias names the rows that a deferred filter reads.
func (d *document) innerAlias(r *reference) string { return cmp.Or(r.alias, d.rows) }

// twins returns the other sources of a SELECT that name the same table, with an alias and without.
func (d *document) twins(scope *scope, r *reference) (aliased, unaliased []*finder.Source) {
	for _, other := range scope.Sources {
		switch {
		case other == r.source || other.Kind != finder.Table || d.sourceName(other) != r.table.Name:
		case other.Alias != finder.None:
			aliased = append(aliased, other)
		default:
			unaliased = append(unaliased, other)
		}
	}
	return aliased, unaliased
}

func countBefore(sources []*finder.Source, source *finder.Source) (n int) {
	for _, other := range sources {
		if other.Span.First < source.Span.First {
			n++
		}
	}
	return n
}

// outerAlias names the subquery so that the result's columns keep their names.
// Where the table's name alone is not enough, the server adds the database.
func (d *document) outerAlias(scope *scope, r *reference) string {
	name := r.table.Name
	if r.source.Alias != finder.None || r.source.In || r.looped || name == (Name{}) {
		return d.visibleName(r.source)
	}
	aliased, unaliased := d.twins(scope, r)
	repeats := countBefore(unaliased, r.source)
	shared := slices.ContainsFunc(scope.Sources, func(other *finder.Source) bool {
		return other != r.source && d.visibleName(other) == name.Table && !slices.Contains(unaliased, other)
	})
	listed := slices.ContainsFunc(scope.Paths, func(first int) bool { return scope.List.Has(first) && d.Value(first) == name.Table })
	switch {
	case shared, d.aliasesName(scope.Select, name.Table), len(aliased) > 0 && !listed && !d.usesOldAnalyzer(scope.Select):
		return name.String() + strings.Repeat("_", repeats)
	case repeats > 0:
		return name.String() + strings.Repeat("_", repeats-1)
	}
	return name.Table
}

// checkSelfJoin refuses where a column without a qualifier would change sides.
// Of a table's two copies the server prefers the one without an alias, and of
// two subqueries the left.
func (d *document) checkSelfJoin(scope *scope, r *reference) *Refusal {
	if r.source.In || r.source.Kind != finder.Table {
		return nil
	}
	aliased, unaliased := d.twins(scope, r)
	if r.source.Alias == finder.None {
		unaliased = append(unaliased, r.source)
	} else {
		aliased = append(aliased, r.source)
	}
	if len(aliased) == 0 || len(unaliased) == 0 || len(scope.Sources) == 2 && unaliased[0] == scope.Sources[0] {
		return nil
	}
	for i := scope.Span.First; i < scope.Span.End; i++ {
		if d.IsSubquery(i) || d.Is(i-1, "USING") {
			i = d.After(i) - 1
		} else if d.IsName(i) && r.table.has(d.Value(i)) && !d.IsAny(i-1, ".", "AS") && !d.IsAny(i+1, ".", "(") && !d.isAlias(scope.Select, d.Value(i)) {
			return &Refusal{
				Reason: "ambiguous_name",
				Cause:  "it is joined to itself with and without an alias, and " + sqltext.QuoteName(d.Value(i)) + " may come from either side",
				Remedy: "Qualify the column",
			}
		}
	}
	return nil
}

// keepsName reports whether, within s, a table's name as a qualifier means r.
// Of different sources that answer to it the analyzer takes the first. The old
// analyzer, and a subquery of r's SELECT, take one that goes by that name.
func (d *document) keepsName(s *finder.Select, r *reference) bool {
	name := r.table.Name.Table
	inOrder := s == r.source.Select && !d.usesOldAnalyzer(s)
	for _, other := range s.Sources {
		switch {
		case other == r.source && inOrder:
			return true
		case other == r.source:
		case d.visibleName(other) == name, inOrder && other.Kind == finder.Table && d.name(other.Name) == name && d.sourceName(other) != r.table.Name:
			return false
		}
	}
	return true
}

// requalify rewrites database.table.column, and table.column where the table
// has another alias. A subquery answers to its alias alone.
func (d *document) requalify(scope *scope, r *reference) {
	name, alias := r.table.Name, r.alias
	_, unaliased := d.twins(scope, r)
	if r.looped || name == (Name{}) || countBefore(unaliased, r.source) > 0 || len(unaliased) > 0 && r.source.Alias != finder.None {
		return // the table's name means another source
	}
	namesake, _ := r.table.column(name.Table)
	bare := alias != name.Table && !namesake.hasMembers()
	var visit func(s *finder.Select, bare bool)
	visit = func(s *finder.Select, bare bool) {
		for _, other := range s.Sources {
			if s != scope.Select && other.Kind == finder.Table && d.sourceName(other) == name {
				return
			}
		}
		bare = bare && d.keepsName(s, r)
		for _, first := range s.Paths {
			second := d.After(first) + 1
			if d.name(first) == name.Database && d.Is(d.After(second), ".") && d.name(second) == name.Table {
				d.replace(finder.Span{First: first, End: d.After(second)}, quoted(alias))
			} else if bare && d.name(first) == name.Table {
				d.replace(finder.Span{First: first, End: second - 1}, quoted(alias))
			}
		}
		for _, child := range s.Children {
			visit(child, bare)
		}
	}
	visit(scope.Select, bare)
}
