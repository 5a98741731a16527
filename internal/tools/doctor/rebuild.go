package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
)

// ClickHouse cannot alter an engine's arguments or a table's partition key, so
// those fixes copy the rows to a new table and swap the two. They drop nothing.

const (
	spareSuffix   = "_swap"
	rebuildAdvice = " Pause writes, run the statements directly on the server, and stop at any error." +
		" The old table stays, with " + spareSuffix + " after its name."
	byHandAdvice = " That takes a new table on every server, and a copy of the rows on every shard," +
		" which doctor cannot write out for this table."
)

// spare returns a name that no table has, for one that stands beside this.
func (c *checkup) spare(table *catalog.Table, suffix string) catalog.Name {
	name := table.Name
	for c.byName[name] != nil {
		name.Table += suffix
	}
	return name
}

// addRebuild reports a finding whose SQL replaces a table. Only the first for
// a table keeps its SQL: a second, written for the old table, would undo it.
func (c *checkup) addRebuild(f Finding, table *catalog.Table) {
	switch _, taken := c.rebuilds[table.Name.String()]; {
	case f.Fix.SQL == nil:
		f.Fix.Advice += byHandAdvice
	case taken:
		f.Fix = Fix{Advice: f.Fix.Advice + " Another fix replaces the same table: apply that first, then run doctor again for this one's SQL."}
	default:
		c.rebuilds[table.Name.String()] = len(c.found.list)
		f.Fix.Advice += rebuildAdvice
	}
	c.found.add(f)
}

// carryWindows repeats a table's window fix after its rebuild, which starts from today's settings.
func (c *checkup) carryWindows() {
	for _, f := range c.found.list {
		if i, rebuilt := c.rebuilds[f.Table]; rebuilt && (f.ID == noWindow || f.ID == viewNoWindow || f.ID == shortWindow) {
			fix := &c.found.list[i].Fix
			fix.SQL = slices.Compact(append(fix.SQL, f.Fix.SQL...))
		}
	}
}

// rebuild returns the statements that replace a table, after the first ones, or none if they could not reach all its rows.
func (c *checkup) rebuild(table *catalog.Table, engineArgs []string, partitionKey string, first ...string) []string {
	on, whole := c.topology.replicaSet(table)
	if !whole || engineClauses(table) == "" || table.Name.IsInner() {
		return nil
	}
	name, next := table.Name.SQL(), c.spare(table, spareSuffix).SQL()
	return slices.Concat(catchUp(table, ""), refuseHiddenRows(table), first,
		[]string{fmt.Sprintf("CREATE TABLE %s%s AS %s ENGINE = %s", next, on, name, c.engineWith(table, engineArgs, partitionKey))},
		copyRows(table, name, next),
		[]string{fmt.Sprintf("EXCHANGE TABLES %s AND %s%s", name, next, on)})
}

// catchUp fetches the rows that only another replica has so far, which a copy would leave behind.
func catchUp(table *catalog.Table, on string) []string {
	if !table.Traits().Replicated {
		return nil
	}
	return []string{"SYSTEM SYNC REPLICA " + table.Name.SQL() + on}
}

// refuseHiddenRows returns a statement that fails if a row policy would keep stored rows out of a copy.
func refuseHiddenRows(table *catalog.Table) []string {
	const check = "SELECT throwIf(count() < (SELECT total_rows FROM system.tables WHERE database = %s AND name = %s), " +
		"'a row policy hides rows from this user, or a merge just ended: try again, then as another user') " +
		"FROM %s SETTINGS apply_deleted_mask = 0, final = 0"
	return []string{fmt.Sprintf(check, sqltext.QuoteString(table.Name.Database), sqltext.QuoteString(table.Name.Table), table.Name.SQL())}
}

// copyRows moves the rows of a table that is read under the name source.
func copyRows(table *catalog.Table, source, target string, settings ...string) []string {
	columns := "*"
	// A MATERIALIZED column is not computed anew, since it may be the version.
	if slices.ContainsFunc(table.Columns, func(col catalog.Column) bool { return col.Kind == "MATERIALIZED" }) {
		var stored []string
		for _, column := range table.Columns {
			if column.Kind != "ALIAS" && column.Kind != "EPHEMERAL" {
				stored = append(stored, sqltext.QuoteName(column.Name))
			}
		}
		columns = strings.Join(stored, ", ")
		target += " (" + columns + ")"
		settings = append(settings, "insert_allow_materialized_columns = 1")
	}
	// Where the last insert wins, a parallel copy of every row could crown another. FINAL picks as a
	// merge would, and like a merge it must stay inside a partition, where the order of inserts is known.
	picks := []string{" FINAL"}
	if !table.Collapses() || combination(table) == engine.VersionedCollapsing {
		picks = []string{""}
	} else if deleted := table.Roles().Deleted; deleted != "" {
		// FINAL leaves out the tombstones. They go first, so that none beats a live row of the same version.
		picks = []string{" WHERE " + sqltext.QuoteName(deleted), " FINAL"}
	}
	if table.PartitionKey != "" {
		settings = append(settings, "do_not_merge_across_partitions_select_final = 1", "max_partitions_per_insert_block = 0")
	}
	clause := ""
	if settings != nil {
		clause = " SETTINGS " + strings.Join(settings, ", ")
	}
	var statements []string
	for _, pick := range picks {
		statements = append(statements, fmt.Sprintf("INSERT INTO %s SELECT %s FROM %s%s%s", target, columns, source, pick, clause))
	}
	return statements
}

// refuseTies returns a statement that fails if joining the places would make the engine pick between equal versions.
func refuseTies(table *catalog.Table, source, place string) []string {
	if combination(table) != engine.Replacing {
		return nil
	}
	const check = "SELECT throwIf(countIf(_tied) > 0, 'a key has its newest version in two places: resend its row first') FROM (%s)"
	return []string{fmt.Sprintf(check, spreadKeys(source, table.Key(), table.Roles().Version, place))}
}

// engineClauses returns what follows PARTITION BY, such as the TTL and settings. It is empty for the syntax without clauses.
func engineClauses(table *catalog.Table) string {
	return table.Declared().Engine.FromKey
}

func (c *checkup) engineWith(table *catalog.Table, args []string, partitionKey string) string {
	if table.Traits().Replicated && !c.topology.spreadsDDL(table) {
		// Under the same path the new table would be the old one.
		declared := table.Declared().Engine
		args = slices.Concat([]string{sqltext.QuoteString(declared.KeeperPath + spareSuffix), sqltext.QuoteString(declared.Replica)}, args)
	}
	// Without a clause of its own, the new table would take the old one's.
	partitionKey = cmp.Or(partitionKey, "tuple()")
	return fmt.Sprintf("%s(%s) PARTITION BY %s %s", table.Engine, strings.Join(args, ", "), partitionKey, engineClauses(table))
}

func (c *checkup) reshard(distributed, local *catalog.Table, key keys.Key) []string {
	if engineClauses(local) == "" {
		return nil
	}
	name, on := distributed.Name.SQL(), c.topology.onCluster(local, distributed.Cluster)
	next, nextLocal := c.spare(distributed, spareSuffix).SQL(), c.spare(local, spareSuffix)
	over := func(target catalog.Name) string {
		return fmt.Sprintf("AS %s ENGINE = Distributed(%s, %s, %s, cityHash64(%s))", target.SQL(),
			sqltext.QuoteString(distributed.Cluster), sqltext.QuoteString(target.Database), sqltext.QuoteString(target.Table), keySQL(key))
	}
	return slices.Concat(
		// Rows that wait to be sent would go with the old Distributed table.
		[]string{"SYSTEM FLUSH DISTRIBUTED " + name + on}, catchUp(local, on),
		refuseHiddenRows(local), refuseTies(local, name, "_shard_num"),
		[]string{
			fmt.Sprintf("CREATE TABLE %s%s AS %s ENGINE = %s", nextLocal.SQL(), on, local.Name.SQL(), c.engineWith(local, local.EngineArgs,
				local.PartitionKey)),
			fmt.Sprintf("CREATE TABLE %s %s", next, over(nextLocal)),
		},
		// By default each shard would copy its own rows, and none would move.
		copyRows(local, name, next, "distributed_foreground_insert = 1", "parallel_distributed_insert_select = 0"),
		[]string{
			fmt.Sprintf("EXCHANGE TABLES %s AND %s%s", local.Name.SQL(), nextLocal.SQL(), on),
			fmt.Sprintf("CREATE OR REPLACE TABLE %s%s %s", name, on, over(local.Name)),
		})
}
