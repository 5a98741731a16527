package replicas

import (
	"slices"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
	"chproxy-dedup/rewrite"
)

// Table is a replicated table that a read needs up to date.
type Table struct {
	// Name may be hidden from the caller, who is told Shown.
	Name  catalog.Name
	Shown string
	// Cluster is set if the read reaches it through a Distributed table.
	Cluster string
	// Optional lets the read go on, and be counted, where the check cannot be made at all.
	Optional bool
}

// TablesOf picks them from a statement's reads. A Shared engine needs no check, since a setting makes its reads wait.
func TablesOf(reads []rewrite.Read) (tables []Table) {
	for _, read := range reads {
		stored := engine.Of(read.Engine)
		if read.Rule.Consistency != policy.Latest || read.Rule.Freshness.Eventual() || !stored.Replicated || stored.Shared {
			continue
		}
		table := Table{
			Name: read.Stored, Shown: read.Table.String(), Cluster: read.Cluster, Optional: read.Rule.ConsistencyImplied,
		}
		if !slices.Contains(tables, table) {
			tables = append(tables, table)
		}
	}
	return tables
}
