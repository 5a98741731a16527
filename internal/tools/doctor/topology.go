package doctor

import (
	"context"
	"slices"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
)

// topology is what a fix needs in order to reach every replica of a table.
type topology struct {
	spreading map[string]bool         // the databases that run DDL on all their servers
	replicas  map[catalog.Name]string // how many each replicated table has
	clusters  []cluster               // those that this server is in, by name
}

type cluster struct{ name, shards, servers string }

const (
	databasesSQL = "SELECT name, engine FROM system.databases"
	replicasSQL  = "SELECT database, table, toString(total_replicas) FROM system.replicas"
	clustersSQL  = `SELECT cluster, toString(uniqExact(shard_num)), toString(count()) FROM system.clusters
 GROUP BY cluster HAVING max(is_local) ORDER BY cluster`
)

func (c *checkup) readTopology(ctx context.Context) error {
	if !slices.ContainsFunc(c.tables, func(t *catalog.Table) bool { return t.Traits().Replicated }) {
		return nil
	}
	c.topology = topology{spreading: map[string]bool{}, replicas: map[catalog.Name]string{}}
	t := &c.topology
	for _, read := range []struct {
		source, sql string
		take        func(row []string)
	}{
		{"system.databases", databasesSQL, func(row []string) { t.spreading[row[0]] = engine.OfDatabase(row[1]).SpreadsDDL }},
		{"system.replicas", replicasSQL, func(row []string) { t.replicas[catalog.Name{Database: row[0], Table: row[1]}] = row[2] }},
		{"system.clusters", clustersSQL, func(row []string) { t.clusters = append(t.clusters, cluster{row[0], row[1], row[2]}) }},
	} {
		rows, err := c.ask(ctx, "where a fix must run", read.source, catalog.Query{SQL: read.sql})
		if err != nil {
			return err
		}
		for _, row := range rows {
			read.take(row)
		}
	}
	return nil
}

// spreadsDDL reports whether a statement on one server changes the table's definition on all.
func (t *topology) spreadsDDL(table *catalog.Table) bool {
	return t.spreading[table.Name.Database] || table.Traits().Shared
}

// replicaSet returns the clause with which DDL reaches the table's replicas, and no other shard's. It reports false if there is none.
func (t *topology) replicaSet(table *catalog.Table) (clause string, ok bool) {
	if of := table.Traits(); !of.Replicated || of.Shared {
		return "", true
	}
	for _, c := range t.clusters {
		// A cluster may list the servers of several shards as one shard's replicas, so their number must match too.
		if c.shards == "1" && c.servers == t.replicas[table.Name] && (!t.spreading[table.Name.Database] || c.name == table.Name.Database) {
			return t.onCluster(table, c.name), true
		}
	}
	return "", false
}

func (t *topology) onCluster(table *catalog.Table, name string) string {
	if t.spreadsDDL(table) {
		return ""
	}
	return " ON CLUSTER " + sqltext.QuoteString(name)
}

// modifySetting returns the statement, and what else it takes to reach every server. The change does not replicate.
func (c *checkup) modifySetting(table *catalog.Table, assignment string) (sql, advice string) {
	clause, everywhere := c.topology.replicaSet(table)
	if front := c.fronts[table.Name]; front != nil {
		// ON CLUSTER needs Keeper, which only a replicated table proves to be there.
		if everywhere = table.Traits().Replicated; everywhere {
			clause = c.topology.onCluster(table, front.Cluster)
		}
	}
	if !everywhere && !c.topology.spreadsDDL(table) {
		advice = " The setting does not replicate, so run the statement on every server that has the table."
	}
	return "ALTER TABLE " + table.Name.SQL() + clause + " MODIFY SETTING " + assignment, advice
}
