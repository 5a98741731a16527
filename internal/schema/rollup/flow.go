package rollup

import (
	"slices"

	"chproxy-dedup/internal/schema"
	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/syntax"
)

// reading follows the stale rows of each table in one query, from its FROM clause to its result.
type reading struct {
	*Judge
	tables map[*bind.Table]*schema.Table
	views  int
	// visited has the flows of each query, and is nil for one that is being visited.
	visited map[*syntax.Query][]flow

	binder *bind.Binder
	// trigger is the table of which the query sees only the inserted rows.
	trigger *schema.Table
	// final is set by the setting of that name.
	final  bool
	result []flow
	// fault is set once the result is wrong wherever it goes.
	fault *Fault
}

// flow is the rows of one source, at some point of the query.
type flow struct {
	storedRows
	source *syntax.Source
	// inserted says that they come a block at a time, and indirect that they came through another view.
	inserted, indirect bool
	// repeated and deleted say which stale rows may still be among them.
	repeated, deleted bool
	aggregated        bool
	// spoiled says that stale rows may have decided which rows or groups there are.
	spoiled bool
	// wrong are the aggregates that count stale rows.
	wrong []*syntax.Expr
}

func (f flow) isStale() bool { return f.repeated || f.deleted || f.spoiled || f.wrong != nil }

func (j *Judge) newReading() *reading {
	return &reading{Judge: j, tables: map[*bind.Table]*schema.Table{}, visited: map[*syntax.Query][]flow{}}
}

func (j *Judge) read(query, database string, triggered bool) *reading {
	r := j.newReading()
	if r.binder = r.bind(query, database); triggered {
		r.trigger = r.leftmost(r.binder)
	}
	if len(r.binder.Queries) > 0 {
		r.result = r.query(r.binder, r.binder.Queries[0])
	}
	return r
}

func (r *reading) query(b *bind.Binder, q *syntax.Query) []flow {
	flows, known := r.visited[q]
	if known {
		return slices.Clone(flows)
	}
	r.visited[q] = nil
	for _, setting := range b.Settings() {
		r.final = r.final || setting.Name == "final" && setting.Value != "0"
	}
	for _, s := range q.Arms {
		for _, f := range r.selection(b, s) {
			if !slices.ContainsFunc(flows, func(other flow) bool { return other.source == f.source && other.aggregated == f.aggregated }) {
				flows = append(flows, f)
			}
		}
	}
	r.visited[q] = flows
	return slices.Clone(flows)
}

// selection returns the flows that leave a SELECT with stale rows in them.
func (r *reading) selection(b *bind.Binder, s *syntax.Select) []flow {
	var flows, tested []flow
	for _, source := range s.Sources {
		if query, binder := b.QueryOf(source); query != nil {
			flows = append(flows, r.query(binder, query)...)
		} else if table := r.tables[b.TableOf(source)]; table != nil {
			flows = append(flows, r.table(b, source, table))
		}
	}
	for e := range syntax.Walk(s.Roots()...) {
		if e.Kind == syntax.QueryExpr {
			tested = append(tested, r.subquery(b, e)...)
		}
	}
	level := level{b, s}
	flows, tested = level.joinOnVersion(flows, tested)
	for _, f := range tested {
		r.fail(f, ReadsStored)
	}
	for i := range flows {
		level.pass(&flows[i])
	}
	return slices.DeleteFunc(flows, func(f flow) bool { return !f.isStale() })
}

// subquery returns the flows that can change the value of a subquery in an expression. To IN, a repeated key is no matter.
func (r *reading) subquery(b *bind.Binder, e *syntax.Expr) []flow {
	isSet := e.Parent.IsCall("in", "notIn", "globalIn", "globalNotIn", "exists")
	return slices.DeleteFunc(r.query(b, e.Query), func(f flow) bool {
		s := e.Query.Single()
		return isSet && s != nil && !f.deleted && !f.spoiled && f.wrong == nil && f.sign == "" && level{b, s}.isSteady(f, s.Items...)
	})
}

func (r *reading) table(b *bind.Binder, source *syntax.Source, named *schema.Table) flow {
	store := r.Store(named)
	f := flow{storedRows: r.rowsOf(store), source: source, inserted: r.trigger != nil && named.Name == r.trigger.Name}
	for _, view := range r.Views(store) {
		switch earlier := r.verdictOn(view); {
		case earlier.fault != nil && r.fault == nil && mayUse(b, source, earlier.fault.Columns):
			r.fault = &Fault{Source: earlier.fault.Source, Cause: ReadsRollup}
		case earlier.history != nil && f.inserted:
			f.storedRows, f.indirect = *earlier.history, true
		}
	}
	f.repeated = f.repeats && (!f.inserted || !f.parts)
	if !f.inserted && f.final && (source.Final || r.final) {
		own := store.Roles().Deleted
		f.repeated, f.marks = false, slices.DeleteFunc(slices.Clone(f.marks), func(mark string) bool { return mark == own })
	}
	f.deleted = len(f.marks) > 0
	return f
}

// mayUse reports whether a source's SELECT may use one of some columns. Nil stands for the rows themselves.
func mayUse(b *bind.Binder, source *syntax.Source, columns []string) bool {
	uses := b.Uses(source.Select.Roots()...)
	return columns == nil || slices.ContainsFunc(columns, func(name string) bool { return uses.May(source, name) })
}

func (r *reading) fail(f flow, cause Cause) {
	if r.fault == nil || r.fault.Columns != nil {
		r.fault = &Fault{Source: f.table, Cause: cause, Indirect: f.indirect}
	}
}
