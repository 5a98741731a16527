package audit

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"chproxy-dedup/internal/catalog"
	"chproxy-dedup/internal/insert"
	"chproxy-dedup/internal/sqltext"
	"chproxy-dedup/rewrite"
)

func collapses(table *catalog.Table) bool { return (&rewrite.Table{Engine: table.Engine}).Collapses() }

// rowKey returns, as SQL, what identifies a row of a table that can hold duplicates. Otherwise it is empty.
func (a *audit) rowKey(table *catalog.Table) string {
	if collapses(table) {
		return table.SortingKey
	}
	var key []string
	for _, column := range a.strictest(table).Key {
		key = append(key, sqltext.QuoteName(column))
	}
	return strings.Join(key, ", ")
}

func (a *audit) checkVersion(ctx context.Context, table *catalog.Table) error {
	version := ""
	switch replacing := table.Family == "ReplacingMergeTree"; {
	case replacing && len(table.EngineArgs) == 0:
		a.addNoVersion(table)
	case replacing:
		version = sqltext.Scan(table.EngineArgs[0]).Value(0)
	case table.Family == "MergeTree":
		version = a.strictest(table).Version
	}
	if version == "" {
		return nil
	}
	for _, writer := range append([]*catalog.Table{table}, a.feeders[table.ID()]...) {
		computed, err := insert.Computes(ctx, a.view, writer, version)
		if err != nil {
			return err
		}
		if computed {
			a.addInsertTimeVersion(table, writer, version)
		}
	}
	return nil
}

func (a *audit) addNoVersion(table *catalog.Table) {
	version := "version"
	for hasColumn(table, version) {
		version = "row_" + version
	}
	// With a default of 0, rows keep today's order until their writers send a version.
	addColumn := fmt.Sprintf("ALTER TABLE %s ADD COLUMN %s UInt64", table.ID().SQL(), version)
	a.addRebuild(Finding{
		ID: noVersion, Severity: Warning, Table: table.ID().String(), Problem: "its " + table.Engine + " has no version column",
		Fix: Fix{
			Advice: "Have writers send the source's version, such as its log position, in a new column.",
			SQL:    append([]string{addColumn}, a.rebuild(table, []string{version}, table.PartitionKey)...),
		},
	}, table)
}

func (a *audit) addInsertTimeVersion(table, writer *catalog.Table, version string) {
	f := Finding{
		ID: insertTimeVersion, Severity: Warning, Table: table.ID().String(),
		Problem: fmt.Sprintf("the view %s computes its version %s at the time of the insert", writer.ID(), version),
		Fix:     Fix{Advice: "Have the view select the event's own time or log position instead."},
	}
	if i := slices.Index(columnNames(table), version); writer == table {
		column := table.Columns[i]
		f.Problem = fmt.Sprintf("its version %s is %s %s", version, column.DefaultKind, column.DefaultExpression)
		f.Fix = Fix{
			Advice: "Have every writer send the event's own time in this column, and remove the default. After that a row without one never wins.",
			SQL:    []string{fmt.Sprintf("ALTER TABLE %s MODIFY COLUMN %s REMOVE %s", table.ID().SQL(), sqltext.QuoteName(version), column.DefaultKind)},
		}
	}
	a.found.add(f)
}

// checkPartitions leaves version logs alone, which no merge shortens anyway.
func (a *audit) checkPartitions(table *catalog.Table) {
	if !collapses(table) || rewrite.Determines(table.SortingKey, table.PartitionKey) {
		return
	}
	a.addRebuild(Finding{
		ID: movingPartition, Severity: Warning, Table: table.ID().String(),
		Problem: fmt.Sprintf("its partition key %s does not follow from its sorting key (%s)", table.PartitionKey, table.SortingKey),
		Fix: Fix{
			Advice: "If a row's partition can change, partition by part of the sorting key, or not at all as here.",
			SQL:    a.rebuild(table, table.EngineArgs, ""),
		},
	}, table)
}

func (a *audit) checkShards(ctx context.Context, table *catalog.Table) error {
	local := a.byName[table.Target]
	if table.Engine != "Distributed" || local == nil {
		return nil
	}
	key := a.rowKey(local)
	if key == "" || table.ShardingKey != "" && rewrite.Determines(key, table.ShardingKey) {
		return nil
	}
	// A cluster that this login cannot see may well have several shards.
	cluster, err := a.view.Cluster(ctx, table.Cluster)
	if err != nil && !catalog.Forbidden(err) || cluster != nil && len(cluster.Shards) < 2 {
		return err
	}
	problem := fmt.Sprintf("its sharding key %s does not follow from the key of %s (%s)", table.ShardingKey, local.ID(), key)
	if table.ShardingKey == "" {
		problem = fmt.Sprintf("it has no sharding key, so nothing ties the key of %s (%s) to one shard", local.ID(), key)
	}
	a.addRebuild(Finding{
		ID: movingShard, Severity: Warning, Table: table.ID().String(), Problem: problem,
		Fix: Fix{
			Advice: "Shard by the row's key. The stored rows must move too, or exact reads would trust a layout that they do not have.",
			SQL:    a.reshard(table, local, key),
		},
	}, local)
	return nil
}

// checkReplication finds a table that differs from upstream to upstream, and is not a shard.
func (a *audit) checkReplication(table *catalog.Table) {
	if len(a.policy.Upstreams) < 2 || table.Replicated || !strings.HasSuffix(table.Engine, "MergeTree") || !a.isRuled(table) ||
		slices.ContainsFunc(a.tables, func(t *catalog.Table) bool { return t.Engine == "Distributed" && t.Target == table.ID() }) {
		return
	}
	a.found.add(Finding{
		ID: notReplicated, Severity: Warning, Table: table.ID().String(),
		Problem: fmt.Sprintf("it is a %s behind %d upstreams", table.Engine, len(a.policy.Upstreams)),
		Fix:     Fix{Advice: "Use a Replicated engine or a Distributed table, or give this proxy one upstream."},
	})
}
