package doctor

import (
	"fmt"
	"slices"
	"strings"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/schema/rollup"
	"chproxy-dedup/internal/sql/function"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
)

// checkFeeders finds the materialized views that fill a table from rows that are no longer current.
func (c *checkup) checkFeeders(table *catalog.Table) {
	public, obstacle := c.public(table), c.judge.Obstacle(table)
	if c.judge.RuleOf(table).Rollup == policy.RollupRecompute && obstacle == "" {
		return // checkReads tries that
	}
	for _, fault := range c.judge.Faults(table) {
		fix := c.fixOf(fault, table)
		if obstacle == "" {
			fix.Advice += " Or, if the source still has all its rows, give the table `rollup: recompute`."
		}
		c.found.add(Finding{
			ID: viewCounts, Severity: errorIf(c.isExact(table)), Table: public.Name.String(), Fix: fix,
			Problem: "the view " + fault.View.Name.String() + " " + fault.Explain(c.public(fault.Source).Name.String()),
		})
	}
}

func (c *checkup) fixOf(fault *rollup.Fault, table *catalog.Table) Fix {
	view := fault.View
	switch fault.Cause {
	case rollup.AddsUp:
		return c.refreshInstead(fault, table)
	case rollup.MissesChanges:
		return Fix{Advice: "Have the view pass on every row with its tombstone, and give the table a rule for that. Then fill the table again."}
	case rollup.ChangesKey:
		return Fix{Advice: "Give the table's rule the source's `key` and `version`."}
	case rollup.ReadsRollup:
		return Fix{Advice: "Correct the rollup that it reads, and then fill this table again."}
	default:
	}
	fix := Fix{Advice: "Have the view read the current rows. A view without REFRESH does not correct what it wrote before."}
	if exact := c.exactQuery(view.Query, view.Name.Database, c.judge.Trigger(view)); exact != "" {
		on, _ := c.topology.replicaSet(table)
		fix.SQL = []string{fmt.Sprintf("ALTER TABLE %s%s MODIFY QUERY %s", view.Name.SQL(), on, exact)}
		if view.Declared().Refreshed {
			fix.SQL = append(fix.SQL, "SYSTEM REFRESH VIEW "+view.Name.SQL(), "SYSTEM WAIT VIEW "+view.Name.SQL())
		}
	}
	return fix
}

// addsUp reports whether a second, equal row changes what the table's current rows are.
func addsUp(table *catalog.Table) bool {
	if combination(table) != engine.Aggregating {
		return combination(table) == engine.Summing || combination(table) == engine.Collapsing
	}
	return slices.ContainsFunc(table.Columns, func(column catalog.Column) bool {
		aggregate := table.CombinedBy(column.Name)
		return aggregate != "" && !rollup.IgnoresRepeats(function.Of(aggregate))
	})
}

const refreshAdvice = "Compute the rollup from the current rows, on a schedule, with a refreshable view."

// refreshInstead gives SQL only where the view's query, run over the whole source, yields all that the table should hold.
func (c *checkup) refreshInstead(fault *rollup.Fault, table *catalog.Table) Fix {
	view, obstacle := fault.View, c.judge.Obstacle(table)
	exact := c.exactQuery(view.Query, view.Name.Database, nil)
	switch {
	case obstacle != "":
	case exact == "":
		obstacle = "its query cannot be made exact"
	case len(c.judge.Views(table)) > 1:
		obstacle = "a refresh would replace the rows of the table's other views"
	case len(table.Dependents)+len(view.Dependents) > 0:
		obstacle = "a refresh would not run the views that read the table"
	case fault.Source.HasTTL():
		obstacle = "a refresh would drop the totals of rows that have expired"
	case !table.Traits().MergeTree || c.fronts[table.Name] != nil, table.Traits().Replicated && !c.topology.spreadsDDL(table):
		obstacle = "ClickHouse refreshes a table on several servers only in a Replicated database"
	}
	if obstacle != "" {
		return Fix{Advice: refreshAdvice + " That cannot simply replace this view, since " + obstacle +
			". A plain view with its query is kept exact by the proxy."}
	}
	definition := strings.Replace(view.Definition[view.Declared().NameEnd:], view.Query, exact, 1)
	name, next, backup := view.Name.SQL(), c.spare(view, "_new").SQL(), c.spare(c.public(table), spareSuffix).SQL()
	return Fix{
		Advice: refreshAdvice + " Each refresh replaces all rows of the table. " +
			"Its old rows stay in a copy, with " + spareSuffix + " after its name.",
		SQL: slices.Concat(
			[]string{fmt.Sprintf("CREATE TABLE %s AS %s", backup, table.Name.SQL())},
			copyRows(table, table.Name.SQL(), backup),
			// The old view goes only once the new one has run.
			[]string{"CREATE MATERIALIZED VIEW " + next + " REFRESH EVERY 5 MINUTE" + definition, "SYSTEM WAIT VIEW " + next},
			[]string{"DROP VIEW " + name + " SYNC", "RENAME TABLE " + next + " TO " + name}),
	}
}
