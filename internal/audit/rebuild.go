package audit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"chproxy-dedup/internal/catalog"
	"chproxy-dedup/internal/sqltext"
)

// ClickHouse cannot alter an engine's arguments or a table's partition key, so
// those fixes copy the rows to a new table and swap the two. They drop nothing.

const spareSuffix = "_swap"

// spare returns a name that no table has, for the one that is swapped with this.
func (a *audit) spare(table *catalog.Table) catalog.Name {
	name := table.ID()
	for a.byName[name] != nil {
		name.Table += spareSuffix
	}
	return name
}

// addRebuild reports a finding whose SQL replaces a table. Only the first for
// a table keeps its SQL: a second, written for the old table, would undo it.
func (a *audit) addRebuild(f Finding, table *catalog.Table) {
	if _, taken := a.rebuilds[table.ID().String()]; taken {
		f.Fix = Fix{Advice: f.Fix.Advice + " Another fix replaces the same table: apply that first, then run doctor again for this one's SQL."}
	} else {
		a.rebuilds[table.ID().String()] = len(a.found)
		f.Fix.Advice += " Pause writes while the rows are copied, and stop at any error. The old table stays, with " + spareSuffix + " after its name."
		if table.Replicated {
			f.Fix.Advice += " Give the new table a Keeper path of its own, and create and exchange it on every replica."
		}
	}
	a.found.add(f)
}

// carryWindows repeats a table's window fix after its rebuild, which starts from today's settings.
func (a *audit) carryWindows() {
	for _, f := range a.found {
		if i, rebuilt := a.rebuilds[f.Table]; rebuilt && (f.ID == noWindow || f.ID == viewNoWindow || f.ID == shortWindow) {
			a.found[i].Fix.SQL = slices.Compact(append(a.found[i].Fix.SQL, f.Fix.SQL...))
		}
	}
}

func (a *audit) rebuild(table *catalog.Table, engineArgs []string, partitionKey string) []string {
	name, next := table.ID().SQL(), a.spare(table).SQL()
	return []string{
		fmt.Sprintf("CREATE TABLE %s AS %s ENGINE = %s", next, name, engineWith(table, engineArgs, partitionKey)),
		copyRows(table, next),
		fmt.Sprintf("EXCHANGE TABLES %s AND %s", name, next),
	}
}

// copyRows does not have a MATERIALIZED column computed anew, since it may be the version.
func copyRows(table *catalog.Table, target string, settings ...string) string {
	columns, source := "*", table.ID().SQL()
	// Where the last insert wins, a parallel copy of every row could crown another.
	// An engine with two arguments goes by version, and FINAL would drop its tombstones.
	if collapses(table) && len(table.EngineArgs) < 2 {
		source += " FINAL"
	}
	var stored []string
	for _, column := range table.Columns {
		if column.DefaultKind != "ALIAS" && column.DefaultKind != "EPHEMERAL" {
			stored = append(stored, sqltext.QuoteName(column.Name))
		}
	}
	if slices.ContainsFunc(table.Columns, func(c catalog.Column) bool { return c.DefaultKind == "MATERIALIZED" }) {
		columns = strings.Join(stored, ", ")
		target += " (" + columns + ")"
		settings = append(settings, "insert_allow_materialized_columns = 1")
	}
	if len(settings) > 0 {
		source += " SETTINGS " + strings.Join(settings, ", ")
	}
	return fmt.Sprintf("INSERT INTO %s SELECT %s FROM %s", target, columns, source)
}

// engineWith keeps the clauses of the table's engine, such as its TTL and settings.
func engineWith(table *catalog.Table, args []string, partitionKey string) string {
	text := sqltext.Scan(table.EngineFull)
	rest := ""
	for i := range text.Tokens {
		// The server prints PARTITION BY first, and one of these next.
		if text.Is(i, "PRIMARY") && text.Is(i+1, "KEY") || text.Is(i, "ORDER") && text.Is(i+1, "BY") {
			rest = table.EngineFull[text.At(i).Start:]
			break
		}
	}
	// Without a clause of its own, the new table would take the old one's.
	return fmt.Sprintf("%s(%s) PARTITION BY %s %s", table.Engine, strings.Join(args, ", "), cmp.Or(partitionKey, "tuple()"), rest)
}

func (a *audit) reshard(distributed, local *catalog.Table, key string) []string {
	cluster := sqltext.QuoteString(distributed.Cluster)
	over := func(target catalog.Name) string {
		return fmt.Sprintf("AS %s ENGINE = Distributed(%s, %s, %s, cityHash64(%s))",
			target.SQL(), cluster, sqltext.QuoteString(target.Database), sqltext.QuoteString(target.Table), key)
	}
	return []string{
		fmt.Sprintf("CREATE TABLE %s ON CLUSTER %s AS %s ENGINE = %s", a.spare(local).SQL(), cluster, local.ID().SQL(), engineWith(local, local.EngineArgs, local.PartitionKey)),
		fmt.Sprintf("CREATE TABLE %s %s", a.spare(distributed).SQL(), over(a.spare(local))),
		// By default each shard would copy its own rows, and none would move.
		copyRows(distributed, a.spare(distributed).SQL(), "distributed_foreground_insert = 1", "parallel_distributed_insert_select = 0"),
		fmt.Sprintf("EXCHANGE TABLES %s AND %s ON CLUSTER %s", local.ID().SQL(), a.spare(local).SQL(), cluster),
		fmt.Sprintf("CREATE OR REPLACE TABLE %s ON CLUSTER %s %s", distributed.ID().SQL(), cluster, over(local.ID())),
	}
}
