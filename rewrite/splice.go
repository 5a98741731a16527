package rewrite

import (
	"slices"

	"chproxy-dedup/internal/finder"
	"chproxy-dedup/internal/sqltext"
	"chproxy-dedup/policy"
)

// noLimit is a LIMIT that drops nothing, and that no filter is moved past.
const noLimit = " LIMIT 18446744073709551615"

// rowSource is what an added subquery reads.
type rowSource struct {
	// columns are those that it returns, and listed says that * would not give them.
	columns []string
	listed  bool
	// values replace some of the columns.
	values map[string]fragment
	from   fragment
	where  []fragment
	pins   []Override
}

func (s rowSource) projection(d *document) fragment {
	if !s.listed {
		return raw(d.rows + ".*")
	}
	var columns []fragment
	for _, name := range s.columns {
		column := d.column(name)
		if value, replaced := s.values[name]; replaced {
			column = compose("%s AS %s", value, quoted(name))
		}
		columns = append(columns, column)
	}
	return join(columns, ", ")
}

// splice edits the text of a planned reference.
func (d *document) splice(r *reference) {
	source := r.source
	if !r.wrapped() {
		if r.active() && !source.Final {
			d.insert(after(source.FinalAfter), raw(" FINAL"))
		}
		return
	}
	d.survey.note(r)
	query := d.exactRows(r)
	template := "(%s)"
	if r.looped {
		template = "loop(view(%s))"
	} else if d.keepsNumbers() {
		template = "view(%s)"
	}
	if r.alias != "" {
		query = compose(template+" AS %s", query, quoted(r.alias))
	} else {
		query = compose(template, query)
	}
	d.replace(source.Span, query)
}

// keepsNumbers reports whether added subqueries must go into view(). The server
// numbers the subqueries of a statement to name columns, and skips those in there.
// But it would apply additional_result_filter in there too.
func (d *document) keepsNumbers() bool { return d.Unnamed && !d.mayHave(resultFilter) }

// exactRows is a query for the current rows of a wrapped reference.
func (d *document) exactRows(r *reference) fragment {
	var query fragment
	switch {
	case r.view != nil && r.leaves[0].log == nil:
		query = d.withOwnName(r)
	case len(r.leaves) == 1:
		query = d.readLeaf(r, r.leaves[0].method, nil)
	case r.uniform():
		all := method{strategy: policy.StrategyFinal}
		for _, l := range r.leaves {
			all.pins, all.barrier = append(all.pins, l.pins...), all.barrier || l.barrier
		}
		query = d.readLeaf(r, all, nil)
	default:
		query = d.readChildren(r)
	}
	if len(r.filters) == 0 {
		return query
	}
	return compose("SELECT * FROM (%s) AS %s WHERE %s", query, quoted(d.innerAlias(r)), join(r.filters, " AND "))
}

// readChildren reads a Merge table once for each child that needs care, and
// once for the rest. Its grants, row policies and types all still apply.
func (d *document) readChildren(r *reference) fragment {
	var arms, others []fragment
	for _, l := range r.leaves {
		if l.strategy == "" {
			continue
		}
		isChild := compose("%s = %s AND %s = %s", d.column("_database"), raw(sqltext.QuoteString(l.table.Name.Database)),
			d.column("_table"), raw(sqltext.QuoteString(l.table.Name.Table)))
		arms, others = append(arms, d.readLeaf(r, l.method, []fragment{isChild})), append(others, compose("NOT (%s)", isChild))
	}
	if len(arms) < len(r.leaves) {
		arms = append(arms, d.readLeaf(r, method{}, others))
	}
	return compose("(%s)", join(arms, ") UNION ALL ("))
}

func (d *document) readLeaf(r *reference, m method, where []fragment) fragment {
	rows := rowSource{from: compose("%s AS %s", r.from, raw(d.rows)), where: where, pins: m.pins, values: m.values}
	rows.columns, rows.listed = d.returnedColumns(r)
	rows.listed = rows.listed || len(m.values) > 0
	// The caller's FINAL on a plain MergeTree stays, and is the server's error as it was.
	if m.strategy == policy.StrategyFinal || r.source.Final && (m.log == nil || r.table.family() == "MergeTree") {
		rows.from = compose("%s FINAL", rows.from)
	}
	if !r.source.Sample.Empty() && r.view == nil {
		rows.from = compose("%s %s", rows.from, d.edited(r.source.Sample))
	}
	for _, condition := range []fragment{m.candidates, m.keep} {
		if condition != nil {
			rows.where = append(slices.Clip(rows.where), condition)
		}
	}
	switch m.strategy {
	case policy.StrategyArgMax:
		return d.argMax(r, m.log, rows)
	case policy.StrategyLimitBy:
		return d.limitBy(r, m.log, rows)
	}
	var barrier fragment
	if m.barrier {
		barrier = raw(noLimit)
	}
	return compose("SELECT %s FROM %s%s%s%s", rows.projection(d), rows.from, clause("WHERE", rows.where, " AND "), barrier, settingsClause(rows.pins))
}

// rewriteIn makes the table in `x IN table` a subquery.
func (d *document) rewriteIn(source *finder.Source) {
	if d.isExpression(source) {
		return
	}
	r := d.identify(source)
	if r.table != nil && source.Database == finder.None && d.aliasedAnywhere(r.table.Name.Table) {
		r.refuse(ambiguousName())
	}
	scope := &scope{Select: source.Select, references: []*reference{r}}
	d.plan(scope, r)
	d.checkSubquery(scope, r)
	if d.settle(r); !r.active() {
		return
	}
	d.survey.obstruct("it has a table after IN, which the final setting misses")
	query := d.exactRows(r)
	if !d.keepsNumbers() || source.Select == nil || source.Select.Implicit {
		d.replace(source.Span, compose("(%s)", query))
		return
	}
	// The column's name spells the table's, so a subquery of that name stands in.
	name := r.table.Name.String()
	if source.Database == finder.None {
		name = r.table.Name.Table
	}
	d.shadowed[r.table.Name] = true
	d.bind(source.Select, name, compose("%s AS (SELECT * FROM view(%s))", quoted(name), query))
	d.replace(source.Span, quoted(name))
}

// binding is a name that the rewrite adds to a SELECT's WITH.
type binding struct {
	scope *finder.Select
	name  string
}

func (d *document) bind(s *finder.Select, name string, definition fragment) {
	if d.bound[binding{s, name}] {
		return
	}
	switch opened := (binding{scope: s}); {
	case !s.With.Empty():
		d.insert(before(s.With.First), compose("%s, ", definition))
	case d.bound[opened]:
		d.edits[before(s.Span.First)][0].with = compose("WITH %s, %s", definition, d.edits[before(s.Span.First)][0].with[1:])
	default:
		d.bound[opened] = true
		d.insert(before(s.Span.First), compose("WITH %s ", definition))
	}
	d.bound[binding{s, name}] = true
}
