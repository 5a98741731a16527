package doctor

import (
	"context"
	"fmt"
	"regexp"
	"slices"

	"chproxy-dedup/internal/insert"
	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
)

func (c *checkup) checkVersion(table *catalog.Table) {
	version := c.version(table)
	if version == "" && combination(table) == engine.Replacing && len(c.strictest(table).Key) == 0 {
		c.addNoVersion(table)
	}
	if !c.holdsVersions(table) || !table.Has(version) {
		return
	}
	for _, writer := range append([]*catalog.Table{table}, c.feeders[table.Name]...) {
		if insert.ComputesColumn(writer, version) {
			c.addInsertTimeVersion(table, writer, version)
		}
	}
}

func (c *checkup) addNoVersion(table *catalog.Table) {
	version := "version"
	for table.Has(version) {
		version = "row_" + version
	}
	// With a default of 0, rows keep today's order until their writers send a version.
	addColumn := fmt.Sprintf("ALTER TABLE %s ADD COLUMN %s UInt64", table.Name.SQL(), version)
	if table.Traits().Replicated {
		addColumn += " SETTINGS alter_sync = 2"
	}
	c.addRebuild(Finding{
		ID: noVersion, Severity: Warning, Table: c.public(table).Name.String(), Problem: "its " + table.Engine + " has no version column",
		Fix: Fix{
			Advice: "Have writers send the source's version, such as its log position, in a new column.",
			SQL:    c.rebuild(table, []string{version}, table.PartitionKey, addColumn),
		},
	}, table)
}

func (c *checkup) addInsertTimeVersion(table, writer *catalog.Table, version string) {
	f := Finding{
		ID: insertTimeVersion, Severity: Warning, Table: table.Name.String(),
		Problem: fmt.Sprintf("the view %s computes its version %s at the time of the insert", writer.Name, version),
		Fix:     Fix{Advice: "Have the view select the event's own time or log position instead."},
	}
	if writer == table {
		column, name := columnOf(table, version), sqltext.QuoteName(version)
		f.Problem = fmt.Sprintf("its version %s is %s %s", version, column.Kind, column.DefaultExpression)
		f.Fix = Fix{
			Advice: "Have every writer send the event's own time in this column, and remove the default. " +
				"A row without one would never win, so the constraint refuses it.",
			SQL: []string{
				fmt.Sprintf("ALTER TABLE %s ADD CONSTRAINT has_version CHECK ifNull(%s != defaultValueOfArgumentType(assumeNotNull(%[2]s)), 0)",
					table.Name.SQL(), name),
				fmt.Sprintf("ALTER TABLE %s MODIFY COLUMN %s REMOVE %s", table.Name.SQL(), name, column.Kind),
			},
		}
	}
	c.found.add(f)
}

var orderedState = regexp.MustCompile(`AggregateFunction\((\d+, )?(any|first_value|last_value)`)

// goesByOrder reports whether the engine needs the order of inserts, which is not kept across partitions or shards.
func goesByOrder(table *catalog.Table) bool {
	switch combination(table) {
	case engine.Replacing:
		return table.Roles().Version == ""
	case engine.Aggregating:
		return slices.ContainsFunc(table.Columns, func(c catalog.Column) bool { return orderedState.MatchString(c.Type) })
	}
	return combination(table) == engine.Collapsing || combination(table) == engine.Coalescing
}

// checkCancels notes what no definition can rule out. After (1, 5, -1) and then (1, 5, 1), FINAL keeps the second row.
func (c *checkup) checkCancels(table *catalog.Table) {
	if combination(table) == engine.Collapsing {
		c.found.add(Finding{
			ID: earlyCancel, Severity: Note, Table: table.Name.String(), Problem: "its " + table.Engine + " goes by the order of inserts",
			Fix: Fix{Advice: "Send a key's rows in order, or use VersionedCollapsingMergeTree. --duplicates counts the keys that are affected."},
		})
	}
}

func (c *checkup) checkShards(ctx context.Context, table *catalog.Table) error {
	local := c.byName[table.Target]
	if !table.Traits().Sharded || local == nil {
		return nil
	}
	key := c.rowKey(local)
	if len(key) == 0 || table.ShardingKey != "" && follows(table.ShardingKey, key, local) {
		return nil
	}
	// A cluster that this login cannot see may well have several shards.
	cluster, err := c.view.Cluster(ctx, table.Cluster)
	if err != nil && !catalog.Forbidden(err) || cluster != nil && len(cluster.Shards) < 2 {
		return err
	}
	f := Finding{
		ID: movingShard, Severity: Warning, Table: table.Name.String(),
		Problem: fmt.Sprintf("its sharding key %s does not follow from the key of %s (%s)", table.ShardingKey, local.Name, keySQL(key)),
		Fix:     Fix{Advice: "Shard by the row's key. The stored rows must move too, or exact reads would trust a layout that they do not have."},
	}
	if table.ShardingKey == "" {
		f.Problem = fmt.Sprintf("it has no sharding key, so nothing ties the key of %s (%s) to one shard", local.Name, keySQL(key))
	}
	if goesByOrder(local) {
		f.Fix.Advice = "Shard by the row's key." + resendAdvice + "."
		c.found.add(f)
		return nil
	}
	f.Fix.SQL = c.reshard(table, local, key)
	c.addRebuild(f, local)
	return nil
}
