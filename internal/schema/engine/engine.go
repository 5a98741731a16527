// Package engine says what ClickHouse's table engines, table functions and
// database engines do. The zero value of each type is the answer for a name
// that is not known, and is the one that promises least.
package engine

import "strings"

// Source is where the rows of a read come from.
type Source uint8

const (
	// Opaque may read other tables, in a way that the proxy cannot follow. It is never exact.
	Opaque Source = iota
	// Stored rows are the table's own, on this server.
	Stored
	// Generated rows are made up, given in the statement, or absent.
	Generated
	// External rows are in files, a lake, a queue or another kind of database.
	External
	// Loaded rows are a dictionary's copy of its source.
	Loaded
	// Metadata describes the server or the parts of a table, and not a table's rows.
	Metadata
	// Target is one other table, here or on each shard.
	Target
	// Children are the tables whose names match a pattern.
	Children
	// Query is a SELECT, in the definition or in the arguments.
	Query
	// Call is the table function that a table was created AS.
	Call
	// Repeated is one other table, over and over.
	Repeated
	// AllReplicas is one other table, once from every replica.
	AllReplicas
	// OtherServer is a table of a ClickHouse that the catalog does not see.
	OtherServer
)

// ReadsTables reports whether the rows may be those of other ClickHouse tables.
func (s Source) ReadsTables() bool { return s == Opaque || s >= Target }

// Combination is what a merge makes of the rows of one key.
type Combination uint8

// Each but KeepsAll is named after its engine.
const (
	KeepsAll Combination = iota
	Replacing
	Collapsing
	VersionedCollapsing
	Summing
	Aggregating
	Coalescing
	Graphite
)

// Picks reports whether each current row is one of the stored rows. Only then
// does a test of stored values, as by a skip index, find every current row.
func (c Combination) Picks() bool { return c < Summing }

// Tokens is what an insert does with insert_deduplication_token.
type Tokens uint8

const (
	// UnsafeTokens may be passed on to inserts that the proxy cannot see. Or the
	// empty insert that fetches a header writes something, as for File, URL and S3.
	UnsafeTokens Tokens = iota
	// HonoursTokens drops a repeat inside the deduplication window.
	HonoursTokens
	// ForwardsTokens hands rows and token to its target, or only to its views.
	ForwardsTokens
	// IgnoresTokens stores or sends every insert.
	IgnoresTokens
	// NoInserts takes none.
	NoInserts
)

// Engine is a table engine.
type Engine struct {
	// Family is the name without Replicated or Shared, such as ReplacingMergeTree.
	Family string
	// Replicated is set for ClickHouse Cloud's Shared engines too.
	Replicated, Shared bool
	// MergeTree tables have parts, keys and a deduplication window.
	MergeTree bool
	Source    Source
	Combines  Combination
	Tokens    Tokens
	// Sharded reads and writes its target on each shard of a cluster.
	Sharded bool
	// Buffered holds rows of its own in front of its target.
	Buffered bool
}

// Collapses reports whether the engine turns several rows of a key into fewer.
func (e Engine) Collapses() bool { return e.Combines != KeepsAll }

// Of takes a name as system.tables has it.
func Of(name string) Engine {
	family, replicated := strings.CutPrefix(name, "Replicated")
	family, shared := strings.CutPrefix(family, "Shared")
	found, known := engines[family]
	switch {
	case known:
		found.Family, found.Replicated, found.Shared = family, replicated || shared, shared
		return found
	case strings.HasPrefix(name, "System"):
		return Engine{Family: name, Source: Metadata, Tokens: NoInserts}
	}
	return Engine{Family: name}
}

func mergeTree(combines Combination) Engine {
	return Engine{MergeTree: true, Source: Stored, Combines: combines, Tokens: HonoursTokens}
}

var engines = byName(map[string]Engine{
	"MergeTree":                    mergeTree(KeepsAll),
	"ReplacingMergeTree":           mergeTree(Replacing),
	"CollapsingMergeTree":          mergeTree(Collapsing),
	"VersionedCollapsingMergeTree": mergeTree(VersionedCollapsing),
	"SummingMergeTree":             mergeTree(Summing),
	"AggregatingMergeTree":         mergeTree(Aggregating),
	"CoalescingMergeTree":          mergeTree(Coalescing),
	"GraphiteMergeTree":            mergeTree(Graphite),

	"Memory Log TinyLog StripeLog Set Join EmbeddedRocksDB KeeperMap": {Source: Stored, Tokens: IgnoresTokens},
	// These add FINAL to each read of their inner table by themselves.
	"MaterializedPostgreSQL MaterializedMySQL": {Source: Stored, Tokens: NoInserts},

	"Null":                              {Source: Generated, Tokens: ForwardsTokens},
	"GenerateRandom FuzzJSON FuzzQuery": {Source: Generated, Tokens: NoInserts},
	"Dictionary":                        {Source: Loaded, Tokens: NoInserts},

	"MaterializedView":    {Source: Target, Tokens: ForwardsTokens},
	"Distributed":         {Source: Target, Tokens: ForwardsTokens, Sharded: true},
	"Buffer":              {Source: Target, Tokens: IgnoresTokens, Buffered: true},
	"Alias":               {Source: Target},
	"Merge":               {Source: Children, Tokens: NoInserts},
	"View":                {Source: Query, Tokens: NoInserts},
	"Proxy StorageProxy":  {Source: Call},
	"Remote RemoteSecure": {Source: OtherServer},

	// They read inner tables, or run queries that their arguments or their rows hold.
	"TimeSeries QueryRunner Executable ExecutablePool Loop": {Source: Opaque},
	"WindowView LiveView": {Source: Opaque, Tokens: NoInserts},

	"Kafka RabbitMQ NATS MySQL PostgreSQL SQLite Redis":                                    {Source: External, Tokens: IgnoresTokens},
	"File FileLog URL S3 S3Queue COSN OSS GCS HDFS AzureBlobStorage AzureQueue":            {Source: External},
	"JDBC ODBC MongoDB YTsaurus Hive ArrowFlight ArrowStream ExternalDistributed BigQuery": {Source: External},
	"Iceberg IcebergS3 IcebergAzure IcebergHDFS IcebergLocal Hudi":                         {Source: External},
	"DeltaLake DeltaLakeS3 DeltaLakeAzure DeltaLakeLocal":                                  {Source: External},
	"Paimon PaimonS3 PaimonAzure PaimonHDFS PaimonLocal":                                   {Source: External},
})

// byName gives each of the names in a key an entry of its own.
func byName[T any](groups map[string]T) map[string]T {
	entries := map[string]T{}
	for names, entry := range groups {
		for name := range strings.FieldsSeq(names) {
			entries[name] = entry
		}
	}
	return entries
}
