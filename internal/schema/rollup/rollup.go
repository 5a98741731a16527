// Package rollup judges the queries that ClickHouse runs by itself, where the proxy cannot make them exact: those of
// materialized views and dictionaries. It tells whether their results can count old versions or deleted rows.
//
// It finds a fault only where the query shows one. A query that deals with versions or marks in a plausible way is taken at its word.
package rollup

import (
	"slices"

	"chproxy-dedup/internal/schema"
	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/policy"
)

// Judge remembers its verdicts, and is not safe for concurrent use.
type Judge struct {
	// Table returns nil for a table that is not known.
	Table func(schema.Name) *schema.Table
	// Feeders lists the materialized views that write to a table, also through a Distributed, Buffer or Alias table.
	Feeders func(schema.Name) []schema.Name
	Rule    func(*schema.Table) policy.Read

	verdicts map[schema.Name]verdict
}

// Cause is how stale rows get into a result.
type Cause uint8

// The causes.
const (
	// AddsUp is a view that aggregates each inserted row, so that an update or a delete takes nothing away.
	AddsUp Cause = iota + 1
	// MissesChanges is a view that copies rows to a table with a key, and filters out some updates or drops the tombstone.
	MissesChanges
	// ChangesKey is a view that copies rows to a table whose key has a column that an update can change.
	ChangesKey
	// ReadsStored is a query that reads a table without finding its current rows.
	ReadsStored
	// ReadsRollup is a query that reads a table which has a fault itself.
	ReadsRollup
)

// Fault says why a result can be wrong.
type Fault struct {
	// View is nil for a dictionary's query. Source is the table with the old versions or deleted rows.
	View, Source *schema.Table
	Cause        Cause
	// Indirect says that the view gets the source's rows from another view.
	Indirect bool
	// Columns are the only ones that can be wrong. If it is nil, so can the set of rows.
	Columns []string
}

// Explain says what the view does to the source, which is given in words.
func (f *Fault) Explain(source string) string {
	switch f.Cause {
	case AddsUp:
		return "adds up every row that is inserted into " + source
	case MissesChanges:
		return "does not pass on every update and delete of " + source
	case ChangesKey:
		return "copies the rows of " + source + " under a key that an update can change, which leaves the old row"
	case ReadsRollup:
		return "reads a rollup that counts old versions or deleted rows of " + source
	}
	return "reads the stored rows of " + source
}

type verdict struct {
	fault *Fault
	// history is set for a view that keeps each inserted row of a table with versions. That is no fault, but adding them up is.
	history *storedRows
}

// Faults returns those of the views that fill a table.
func (j *Judge) Faults(table *schema.Table) (faults []*Fault) {
	for _, view := range j.Views(table) {
		if fault := j.verdictOn(view).fault; fault != nil {
			faults = append(faults, fault)
		}
	}
	return faults
}

// Views returns the materialized views that fill a table.
func (j *Judge) Views(table *schema.Table) (views []*schema.Table) {
	for _, name := range j.Feeders(table.Name) {
		if view := j.Table(name); view != nil {
			views = append(views, view)
		}
	}
	return views
}

// Loads judges the query of a dictionary, whose names without a database lie in the given one.
func (j *Judge) Loads(dictionary *schema.Table, query, database string) *Fault {
	r := j.read(query, database, false)
	return r.into(dictionary).fault
}

func (j *Judge) verdictOn(view *schema.Table) verdict {
	found, known := j.verdicts[view.Name]
	if known {
		return found
	}
	if j.verdicts == nil {
		j.verdicts = map[schema.Name]verdict{}
	}
	j.verdicts[view.Name] = found // which ends a circle
	found = j.read(view.Query, view.Name.Database, !view.Declared().Refreshed).into(j.Store(view))
	if found.fault != nil {
		found.fault.View = view
	}
	j.verdicts[view.Name] = found
	return found
}

// maxNesting ends a walk over definitions that form a circle, and maxViews one over views that each read another twice.
const (
	maxNesting = 16
	maxViews   = 256
)

// Store returns the table that holds the rows of a materialized view, or of a Distributed, Buffer or Alias table.
func (j *Judge) Store(table *schema.Table) *schema.Table {
	for range maxNesting {
		if table.Target.Table == "" {
			break
		}
		target := j.Table(table.TargetName())
		if target == nil {
			break
		}
		table = target
	}
	return table
}

// Trigger returns the table whose inserts run a view, or nil if the view runs on a schedule or that table is not known.
func (j *Judge) Trigger(view *schema.Table) *schema.Table {
	if view.Declared().Refreshed {
		return nil
	}
	r := j.newReading()
	return r.leftmost(r.bind(view.Query, view.Name.Database))
}

// Obstacle says why the queries of a table's views, run on their sources' current rows, would not give what the table
// is meant to hold. It is "" if they would, provided that the sources still have all their rows.
func (j *Judge) Obstacle(table *schema.Table) string {
	if slices.ContainsFunc(j.Faults(table), func(f *Fault) bool { return f.Indirect }) {
		return "the rows come through another view"
	}
	for _, view := range j.Views(table) {
		switch trigger := j.Trigger(view); {
		case view.Declared().Appends:
			return "a view appends to it on a schedule"
		case view.Declared().Refreshed:
		case trigger == nil || j.Store(trigger).Traits().Source != engine.Stored:
			return "a view's source keeps no rows"
		case !j.IsDeterministic(view):
			return "a view's query depends on when it runs"
		}
	}
	return ""
}

// IsDeterministic reports whether a view's result follows from the rows of its tables.
func (j *Judge) IsDeterministic(view *schema.Table) bool {
	return j.newReading().bind(view.Query, view.Name.Database).Nondeterministic() == nil
}

// OnlySource returns the one table that a view's query reads, once. It is nil if there are more.
func (j *Judge) OnlySource(view *schema.Table) *schema.Table {
	r := j.newReading()
	b := r.bind(view.Query, view.Name.Database)
	tables := slices.DeleteFunc(slices.Clone(b.Sources), func(source *syntax.Source) bool {
		query, binder := b.QueryOf(source)
		return query != nil && binder == b
	})
	if len(tables) != 1 {
		return nil
	}
	return r.tables[b.TableOf(tables[0])]
}

// bind follows the ordinary views in a query too.
func (r *reading) bind(query, database string) *bind.Binder {
	text := sqltext.Scan(query)
	if r.views++; r.views > maxViews || text.Depth > syntax.MaxDepth {
		text = sqltext.Scan("")
	}
	return bind.New(syntax.Parse(text), bind.Env{Table: func(source *syntax.Source) *bind.Table {
		name := schema.Name{Database: source.Database.Text, Table: source.Name.Text}
		if source.Database.Absent() {
			name.Database = database
		}
		if source.Kind != syntax.Table {
			return nil
		}
		table := r.Table(name)
		if table == nil {
			return nil
		}
		bound := *table.Bound()
		if table.IsView() {
			bound.View = r.bind(table.Query, name.Database)
		}
		r.tables[&bound] = table
		return &bound
	}})
}

// leftmost returns the first table of a query, which is the one whose inserts a materialized view gets.
func (r *reading) leftmost(b *bind.Binder) *schema.Table {
	if len(b.Queries) == 0 {
		return nil
	}
	query := b.Queries[0]
	for range syntax.MaxDepth {
		if len(query.Arms) == 0 || len(query.Arms[0].Sources) == 0 {
			break
		}
		source := query.Arms[0].Sources[0]
		inner, binder := b.QueryOf(source)
		if inner == nil {
			return r.tables[b.TableOf(source)]
		}
		query, b = inner, binder
	}
	return nil
}
