package exact

import (
	"slices"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/internal/schema/tombstone"
	"chproxy-dedup/internal/sql/datatype"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/policy"
)

// strategyRecompute reads a rollup's views in place of the rollup.
const strategyRecompute policy.Strategy = "recompute"

// recomputation writes the rows that a rollup would hold, had its views seen only their sources' current rows.
type recomputation struct{ *choice }

// recompute gives the leaf that method, or else says why it cannot have it.
func (c *choice) recompute() (obstacle string) {
	rc := recomputation{c}
	if obstacle := rc.checkRead(); obstacle != "" {
		return obstacle
	}
	m := method{strategy: strategyRecompute, form: Plain, reason: "its materialized view counts old versions or deleted rows"}
	if c.survey != nil {
		c.survey.obstruct("a rollup beneath it must be recomputed")
		c.survey.indirect, m.instead = true, raw("SELECT 1")
		c.l.method = m
		return ""
	}
	var inserts []fragment
	for _, view := range c.rollups().Views(c.l.table) {
		rows, obstacle := rc.rowsFrom(view)
		if obstacle != "" {
			return obstacle
		}
		inserts = append(inserts, rows)
	}
	m.instead = rc.asRead(rc.merged(compose("(%s)", join(inserts, ") UNION ALL ("))))
	c.l.method, c.result.Expanded = m, true
	return ""
}

func (rc recomputation) checkRead() (obstacle string) {
	combines := rc.l.table.Traits().Combines
	switch {
	case len(rc.r.leaves) > 1 || rc.l.route.distributed || rc.l.route.buffered || rc.r.table.Name == (Name{}):
		return "it is read through a Merge, Distributed or Buffer table, or a table function"
	case !slices.Contains([]engine.Combination{engine.KeepsAll, engine.Replacing, engine.Summing, engine.Aggregating}, combines),
		combines == engine.Summing && slices.ContainsFunc(rc.l.table.AllColumns(), func(c Column) bool { return mapOf(c) != "" }):
		return "the proxy cannot write its engine's merge as SQL"
	case rc.l.table.HasTTL():
		return "its TTL removes rows that the source may still have"
	case !rc.r.source.Sample.Empty() || slices.ContainsFunc(rc.r.extras, func(name string) bool { return !rc.r.table.Has(name) }):
		return "the read has SAMPLE or a virtual column"
	case rc.MayHave(retyping...) || len(rc.Clauses("compatibility")) > 0:
		return "a setting of the read could change what the view's query returns"
	}
	for _, table := range slices.Compact([]*Table{rc.r.table, rc.l.table}) {
		if table.Name.IsInner() {
			continue
		}
		switch described, err := rc.describe("SELECT * FROM " + table.Name.SQL()); {
		case err != nil || table.Partial():
			return "this user may not read all of it"
		case len(described.RowFilters) > 0:
			return "this user has a row policy on it"
		}
	}
	return ""
}

// rowsFrom returns what one view would insert, with every stored column of the rollup.
func (rc recomputation) rowsFrom(view *Table) (_ fragment, obstacle string) {
	switch {
	case !rc.isVisible(view):
		return nil, "this user has no grant on the view"
	case view.TargetName() != rc.l.table.Name:
		return nil, "the view writes to it through another table"
	}
	described, err := rc.describe("SELECT * FROM view(" + view.Query + ")")
	if err != nil {
		return nil, "this user may not read all of the view's tables"
	}
	body := rc.nested(view.Query, syntax.Parse, rc.r.source.Select)
	body.front, body.via = front{shown: rc.l.shown, named: &rc.l.rule, latest: rc.l.rule}, rc.r.source
	if why := (&expansion{rc.choice}).captures(body); why != "" {
		return nil, why
	}
	body.rewrite()

	selected := func(name string) bool {
		return slices.ContainsFunc(described.Columns, func(c Column) bool { return c.Name == name })
	}
	var columns []fragment
	for _, column := range rc.storedColumns() {
		value := compose("defaultValueOfTypeName(%s)", raw(sqltext.QuoteString(column.Type)))
		switch {
		case selected(column.Name):
			value = rc.column(column.Name)
		case column.DefaultExpression != "":
			computed := rc.l.table.Row(column.DefaultExpression)
			if rc.l.table.Bind(column.DefaultExpression).Nondeterministic() != nil ||
				slices.ContainsFunc(computed.Columns, func(name string) bool { return !selected(name) }) {
				return nil, "the default of its column " + column.Name + " does not follow from the view's columns"
			}
			value = raw(computed.With(rc.qualified))
		}
		columns = append(columns, castAs(value, column))
	}
	return compose("SELECT %s FROM view(%s) AS %s", join(columns, ", "), body.Whole(), raw(rc.rows)), ""
}

func (rc recomputation) storedColumns() []Column {
	return slices.DeleteFunc(slices.Clone(rc.l.table.AllColumns()), func(c Column) bool { return c.Kind == "ALIAS" || c.Kind == "EPHEMERAL" })
}

func castAs(value fragment, column Column) fragment {
	return compose("_CAST(%s, %s) AS %s", value, raw(sqltext.QuoteString(column.Type)), quoted(column.Name))
}

// merged combines the rows of each key, as the rollup's engine does.
func (rc recomputation) merged(inserted fragment) fragment {
	rule := rc.l.rule
	if rc.dimension() != "" {
		rule.Partitions = policy.PartitionsApart
	}
	key, alias := rc.l.table.RowKey(rule), raw(rc.rows)
	var terms []fragment
	for _, term := range key {
		terms = append(terms, raw(term.Under(rc.rows+".")))
	}
	if terms == nil {
		terms = []fragment{raw("tuple()")}
	}
	if rc.l.keepsEveryRow() {
		return inserted
	}
	if log, _ := logOf(rc.l); log != nil {
		order := slices.Clone(terms)
		if log.version != "" {
			order = append(order, compose("%s DESC", rc.column(log.version)))
		}
		return compose("SELECT * FROM (%s) AS %s ORDER BY %s LIMIT 1 BY %s", inserted, alias, join(order, ", "), join(terms, ", "))
	}
	var columns []fragment
	for _, column := range rc.storedColumns() {
		columns = append(columns, castAs(rc.mergedColumn(column, key), column))
	}
	return compose("SELECT %s FROM (%s) AS %s GROUP BY %s", join(columns, ", "), inserted, alias, join(terms, ", "))
}

func (rc recomputation) mergedColumn(column Column, key keys.Key) fragment {
	value, kind := rc.column(column.Name), rc.l.table.Type(column.Name)
	switch combinedBy := rc.l.table.CombinedBy(column.Name); {
	case key.Has(keys.Column(column.Name)):
		return value
	case combinedBy == "":
		return compose("any(%s)", value)
	case kind.Is(datatype.State):
		return compose("%s(%s)", raw(combinedBy+"MergeState"+kind.Parameters), value)
	default:
		return compose("%s(%s)", raw(combinedBy+kind.Parameters), value)
	}
}

// asRead gives the rollup's rows the columns of the reference, and leaves out those that an exact read would.
func (rc recomputation) asRead(rows fragment) fragment {
	var columns, kept []fragment
	names, _ := rc.subquery(rc.r).returnedColumns()
	for _, name := range names {
		column, _ := rc.r.table.Column(name)
		value := rc.column(name)
		if alias := rc.l.table.SpellOut(name); alias != nil {
			value = raw(alias.With(rc.qualified))
		}
		columns = append(columns, castAs(value, column))
	}
	if rc.l.table.Traits().Combines == engine.Summing {
		if nonZero := rc.anyNumberNonZero(); nonZero != nil {
			kept = append(kept, nonZero)
		}
	}
	if deleted := rc.l.table.Roles().Deleted; deleted != "" {
		kept = append(kept, raw(tombstone.Flag(deleted).Alive(rc.qualified)))
	}
	if test, _ := tombstone.Of(rc.l.rule, rc.l.table); test != nil {
		kept = append(kept, raw(test.Alive(rc.qualified)))
	}
	return compose("SELECT %s FROM (%s) AS %s%s", join(columns, ", "), rows, raw(rc.rows), clause("WHERE", kept, " AND "))
}
