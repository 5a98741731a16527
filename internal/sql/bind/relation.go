package bind

import (
	"chproxy-dedup/internal/sql/syntax"
)

// Column is a column of one source, or of Env.Row if Source is nil. Columns can be compared with ==.
type Column struct {
	// Binder is that of the statement that has the source, which may be a view's query.
	Binder *Binder
	Source *syntax.Source
	Name   string
}

// relation is what a source reads: a table, a query, or neither if nothing is known of it.
type relation struct {
	table *Table
	names map[string]bool // of the table's columns
	query *syntax.Query
	// binder is the query's.
	binder *Binder
}

func (b *Binder) relationOf(source *syntax.Source) *relation {
	r := b.relations[source]
	if r == nil {
		r = b.findRelation(source)
		if r.table != nil {
			r.names = map[string]bool{}
			for _, column := range r.table.Columns {
				r.names[column.Name] = true
			}
		}
		b.relations[source] = r
	}
	return r
}

func (b *Binder) findRelation(source *syntax.Source) *relation {
	switch {
	case source == nil:
		return &relation{table: b.env.Row}
	case source.Renames:
		return &relation{}
	case source.Query != nil:
		return &relation{query: source.Query, binder: b}
	case source.Kind == syntax.Subquery:
		return &relation{}
	}
	if name := b.NameOf(source.Name); source.Kind == syntax.Table && source.Database.Absent() && b.Declares(name) {
		binding, cte := source.Binding(name), source.CTE(name)
		switch {
		case binding == syntax.Unbound && !b.Rebinds(source, name):
		case cte == nil, binding == syntax.Inherited && b.changed("enable_global_with_statement"):
			return &relation{}
		default:
			return &relation{query: cte.Query, binder: b}
		}
	}
	if b.env.Table == nil {
		return &relation{}
	}
	table := b.env.Table(source)
	if table != nil && table.View != nil && len(table.View.Queries) == 1 {
		return &relation{table: table, query: table.View.Queries[0], binder: table.View}
	}
	return &relation{table: table}
}

// QueryOf returns the query that a source reads and its binder, or nil for a table or if that is not certain.
// It is a subquery, a CTE, or a view whose query the Env gave.
func (b *Binder) QueryOf(source *syntax.Source) (*syntax.Query, *Binder) {
	r := b.relationOf(source)
	return r.query, r.binder
}

// TableOf returns what the Env said of a source. It is nil for a subquery or a CTE.
func (b *Binder) TableOf(source *syntax.Source) *Table { return b.relationOf(source).table }

// Has reports whether a source has a column, and whether that is certain.
func (b *Binder) Has(source *syntax.Source, column string) (found, certain bool) {
	switch r := b.relationOf(source); {
	case r.table != nil:
		return r.names[column], r.names[column] || !r.table.Partial && len(r.names) > 0
	case r.query != nil && len(r.query.Arms) > 0:
		_, found, certain = r.binder.Outputs(r.query.Arms[0]).Lookup(column)
		return found, certain
	}
	return false, false
}

// IsStored reports whether the column is a table's own, and not the result of a query that the binder can follow.
func (c Column) IsStored() bool {
	r := c.Binder.relationOf(c.Source)
	return r.query == nil && (r.table != nil || c.Source == nil)
}

// Definitions returns the outputs that give a column of a query, one for each arm. It is nil if they are not certain, or there is no query.
func (c Column) Definitions() []Output {
	r := c.Binder.relationOf(c.Source)
	if r.query == nil || len(r.query.Arms) == 0 {
		return nil
	}
	first := r.binder.Outputs(r.query.Arms[0])
	output, found, certain := first.Lookup(c.Name)
	if !found || !certain {
		return nil
	}
	definitions := []Output{output}
	for _, arm := range r.query.Arms[1:] {
		outputs := r.binder.Outputs(arm)
		if !first.Positional() || !outputs.Positional() || len(outputs.List) != len(first.List) {
			return nil
		}
		definitions = append(definitions, outputs.List[first.positions[c.Name]])
	}
	return definitions
}
