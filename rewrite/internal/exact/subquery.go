package exact

import (
	"slices"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/policy"
)

// subquery writes the SQL that gives a planned reference's current rows.
type subquery struct {
	*document
	r *reference
}

func (d *document) subquery(r *reference) *subquery { return &subquery{d, r} }

// noLimit is a LIMIT that drops nothing, and that no filter is moved past.
const noLimit = " LIMIT 18446744073709551615"

// rowSource is what an added subquery reads.
type rowSource struct {
	// columns are those that it returns, and listed says that * would not give them.
	columns []string
	listed  bool
	// beside are those that follow *, if they are not listed.
	beside []string
	// values replace some of the columns.
	values map[string]fragment
	from   fragment
	where  []fragment
	pins   []Override
}

func (s rowSource) projection(d *document) fragment {
	var columns []fragment
	names := s.columns
	if !s.listed {
		columns, names = []fragment{raw(d.rows + ".*")}, s.beside
	}
	for _, name := range names {
		column := d.column(name)
		if value, replaced := s.values[name]; replaced {
			column = compose("%s AS %s", value, quoted(name))
		}
		columns = append(columns, column)
	}
	return join(columns, ", ")
}

// exactRows is a query for the current rows of a wrapped reference.
func (q *subquery) exactRows() fragment {
	var query fragment
	switch {
	case q.r.view != nil && q.r.leaves[0].strategy == "":
		query = q.withOwnName()
	case len(q.r.leaves) == 1:
		query = q.readLeaf(q.r.leaves[0].method, nil)
	case q.r.uniform():
		all := method{keep: q.r.leaves[0].keep}
		if q.r.needsFinal() {
			all.strategy = policy.StrategyFinal
		}
		for _, l := range q.r.leaves {
			all.pins, all.barrier = append(all.pins, l.pins...), all.barrier || l.barrier
		}
		query = q.readLeaf(all, nil)
	default:
		query = q.readChildren()
	}
	if q.mayPruneNulls() {
		query = compose("SELECT * FROM (%s) AS %s"+noLimit, query, raw(q.rows))
	}
	if len(q.r.filters) == 0 {
		return query
	}
	return compose("SELECT * FROM (%s) AS %s WHERE %s", query, quoted(q.innerAlias(q.r)), join(q.r.filters, " AND "))
}

// mayPruneNulls reports whether a filter on a null map may reach a nullable partition column.
// From outside a subquery it skips the very partition that it asks for. Under PARTITION BY k, this finds nothing:
//
//	SELECT * FROM (SELECT * FROM t) WHERE k.null = 1
func (q *subquery) mayPruneNulls() bool {
	return q.r.mentions[".null"] && slices.ContainsFunc(q.r.leaves, func(l *leaf) bool {
		return slices.ContainsFunc(l.table.Partition().Columns(), func(name string) bool { return l.table.Type(name).Nullable })
	})
}

// materializedSources returns what the MATERIALIZED columns are made from, if that must be read too.
// The subquery may add a column that a pending UPDATE sets, and then this fails for want of `at`:
//
//	SELECT day, updated FROM t SETTINGS apply_mutations_on_fly = 1 -- day MATERIALIZED toDate(at)
func (q *subquery) materializedSources(returned []string) (sources []string) {
	for _, name := range returned {
		column, _ := q.r.table.Column(name)
		if column.Kind != "MATERIALIZED" || !q.MayHave("apply_mutations_on_fly") {
			continue
		}
		for _, source := range q.r.table.Row(column.DefaultExpression).Columns {
			if stored, found := q.r.table.Column(source); found && stored.Kind != "EPHEMERAL" {
				sources = append(sources, source)
			}
		}
	}
	return sources
}

// readChildren reads a Merge table once for each child that needs care, and
// once for the rest. Its grants, row policies and types all still apply.
func (q *subquery) readChildren() fragment {
	var arms, others []fragment
	for _, l := range q.r.leaves {
		if l.strategy == "" {
			continue
		}
		isChild := compose("%s = %s AND %s = %s", q.column("_database"), raw(sqltext.QuoteString(l.table.Name.Database)),
			q.column("_table"), raw(sqltext.QuoteString(l.table.Name.Table)))
		arms, others = append(arms, q.readLeaf(l.method, []fragment{isChild})), append(others, compose("NOT (%s)", isChild))
	}
	if len(arms) < len(q.r.leaves) {
		arms = append(arms, q.readLeaf(method{}, others))
	}
	return compose("(%s)", join(arms, ") UNION ALL ("))
}

func (q *subquery) readLeaf(m method, where []fragment) fragment {
	if m.instead != nil {
		return m.instead
	}
	rows := rowSource{from: compose("%s AS %s", q.r.from, raw(q.rows)), where: where, pins: m.pins, values: m.values}
	rows.columns, rows.listed = q.returnedColumns()
	if q.survey != nil { // a refusal prints this query, to a user who may not see the table's other columns
		rows.listed, rows.beside = false, q.r.extras
	}
	rows.listed = rows.listed || len(m.values) > 0
	// The caller's FINAL on a plain MergeTree stays, and is the server's error as it was.
	if m.strategy == policy.StrategyFinal || q.r.source.Final && (m.log == nil || q.r.table.Traits().Family == "MergeTree") {
		rows.from = compose("%s FINAL", rows.from)
	}
	if !q.r.source.Sample.Empty() && q.r.view == nil {
		rows.from = compose("%s %s", rows.from, q.Edited(q.r.source.Sample))
	}
	switch {
	case m.candidates == nil:
	case m.strategy == policy.StrategyFinal: // a condition on the key alone may run before it
		rows.from = compose("%s PREWHERE %s", rows.from, m.candidates)
	default:
		rows.where = append(slices.Clip(rows.where), m.candidates)
	}
	rows.where = slices.Concat(rows.where, q.r.keyFilters)
	if sources := q.materializedSources(rows.columns); sources != nil {
		rows.where = append(rows.where, q.alsoRead(sources))
	}
	switch {
	case m.strategy == policy.StrategyArgMax:
		return q.argMax(m.log, rows)
	case m.strategy == policy.StrategyLimitBy:
		return q.limitBy(m.log, rows)
	case m.barrier:
		return q.behindBarrier(m.keep, rows)
	case m.keep != nil:
		rows.where = append(rows.where, m.keep)
	}
	return compose("SELECT %s FROM %s%s%s", rows.projection(q.document), rows.from, clause("WHERE",
		rows.where, " AND "), settingsClause(rows.pins))
}

// behindBarrier keeps even the method's own condition from the table's indexes.
func (q *subquery) behindBarrier(keep fragment, rows rowSource) fragment {
	const template = "SELECT %s FROM %s%s" + noLimit + "%s"
	columns, where, pins := rows.projection(q.document), clause("WHERE", rows.where, " AND "), settingsClause(rows.pins)
	if keep == nil {
		return compose(template, columns, rows.from, where, pins)
	}
	alias, kept := raw(q.rows), raw(q.rows+"_kept")
	all := compose(template, compose("%s, (%s) AS %s", columns, keep, kept), rows.from, where, pins)
	return compose("SELECT %s.* EXCEPT (%s) FROM (%s) AS %s WHERE %s.%s", alias, kept, all, alias, alias, kept)
}

// returnedColumns lists a subquery's columns in the order of the server's *.
// It also reports whether they must be spelt out.
func (q *subquery) returnedColumns() (names []string, listed bool) {
	var aliases, late []string
	for _, column := range q.r.table.Columns {
		switch {
		case !q.inStar(q.r.source, column) && !slices.Contains(q.r.extras, column.Name):
		case column.Kind == "ALIAS":
			aliases = append(aliases, column.Name)
		case column.Kind == "MATERIALIZED" && q.UsesOldAnalyzer(q.r.source.Select):
			late = append(late, column.Name)
		default:
			names = append(names, column.Name)
		}
	}
	virtual := slices.DeleteFunc(slices.Clone(q.r.extras), q.r.table.Has)
	listed = len(q.r.extras) > 0 || q.MayHave("asterisk_include_materialized_columns", "asterisk_include_alias_columns", virtualStar) ||
		q.keepsNumbers() && q.r.table.Partial() // view() checks the grants of unused columns too
	return slices.Concat(names, aliases, late, virtual), listed && len(names) > 0
}

// withOwnName adds the virtual columns of a view to the query that stands in for it.
func (q *subquery) withOwnName() fragment {
	columns := []fragment{raw(q.rows + ".*")}
	for _, name := range q.r.extras {
		value := q.r.table.Name.Table
		if name == "_database" {
			value = q.r.table.Name.Database
		}
		columns = append(columns, compose("materialize(toLowCardinality(%s)) AS %s", raw(sqltext.QuoteString(value)), raw(name)))
	}
	if len(q.r.extras) == 0 {
		return q.r.view
	}
	return compose("SELECT %s FROM (%s) AS %s", join(columns, ", "), q.r.view, raw(q.rows))
}
