package exact

import (
	"slices"

	"chproxy-dedup/internal/sql/splice"
	"chproxy-dedup/internal/sql/syntax"
)

// splice edits the text of a planned reference.
func (s *scope) splice(r *reference) {
	source := r.source
	if !r.wrapped() {
		if r.active() && r.needsFinal() && !source.Final {
			s.InsertAfter(source.Named, raw(" FINAL"))
		}
		return
	}
	s.survey.note(r)
	query := s.subquery(r).exactRows()
	template := "(%s)"
	if r.looped {
		template = "loop(view(%s))"
	} else if s.keepsNumbers() {
		template = "view(%s)"
	}
	if r.alias != "" {
		query = compose(template+" AS %s", query, quoted(r.alias))
	} else {
		query = compose(template, query)
	}
	s.Replace(source.Span, query)
}

// keepsNumbers reports whether added subqueries must go into view(). The server
// numbers the subqueries of a statement to name columns, and skips those in there.
// But it would apply additional_result_filter in there too.
func (d *document) keepsNumbers() bool { return d.bound.Unnamed && !d.MayHave(resultFilter) }

// rewriteIn makes the table in `x IN table` a subquery.
func (d *document) rewriteIn(source *syntax.Source) {
	if d.resolve().isExpression(source) {
		return
	}
	r := d.resolve().identify(source)
	if r.table != nil && source.Database.Absent() && d.aliasedAnywhere(r.table.Name.Table) {
		r.refuse(ambiguousName())
	}
	scope := &scope{document: d, Select: source.Select, references: []*reference{r}}
	scope.plan(r)
	scope.checkSubquery(r)
	scope.settle(r)
	if !r.active() {
		return
	}
	d.survey.obstruct("it has a table after IN, which the final setting misses")
	query := d.subquery(r).exactRows()
	if !d.keepsNumbers() || source.Select == nil || source.Select.Implicit {
		d.Replace(source.Span, compose("(%s)", query))
		return
	}
	// The column's name spells the table's, so a subquery of that name stands in.
	name := r.table.Name.String()
	if source.Database.Absent() {
		name = r.table.Name.Table
	}
	d.shadowed[r.table.Name] = true
	d.bind(source.Select, name, compose("%s AS (SELECT * FROM view(%s))", quoted(name), query))
	d.Replace(source.Span, quoted(name))
}

// addedWith is what the rewrite adds to a SELECT's WITH.
type addedWith struct {
	names       []string
	definitions []fragment
	edit        *splice.Edit
}

func (d *document) bind(s *syntax.Select, name string, definition fragment) {
	at, template := s.WithSpan, "%s, "
	if at.Empty() {
		at, template = s.Span, "WITH %s "
	}
	added := d.added[s]
	if added == nil {
		added = &addedWith{edit: d.InsertBefore(at, nil)}
		d.added[s] = added
	}
	if !slices.Contains(added.names, name) {
		added.names, added.definitions = append(added.names, name), slices.Insert(added.definitions, 0, definition)
		added.edit.With = compose(template, join(added.definitions, ", "))
	}
}
