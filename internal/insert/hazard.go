package insert

import (
	"slices"

	"chproxy-dedup/internal/upstream/catalog"
)

// Reason is why a retry may be stored twice. It is a metric label.
type Reason string

// The reasons that lie in the tables.
const (
	NoWindow            Reason = "no_window"
	ViewWithoutWindow   Reason = "view_no_window"
	Engine              Reason = "engine"
	InsertTimePartition Reason = "insert_time_partition"
	RandomSharding      Reason = "random_sharding"
	SharedShards        Reason = "shared_shards"
	ViewToDistributed   Reason = "view_to_distributed"
	Hidden              Reason = "hidden"
)

// The reasons that lie in the request or the server's version.
const (
	fromSelect        Reason = "select"
	tableFunction     Reason = "table_function"
	notConstant       Reason = "not_constant"
	omittedDefault    Reason = "omitted_default"
	clientSettings    Reason = "settings"
	viewDeduplication Reason = "view_deduplication"
	asyncInsert       Reason = "async_insert"
	backgroundBlocks  Reason = "background_blocks"
	removalsUnknown   Reason = "removals_unknown"
	opaqueUpload      Reason = "opaque_upload"
	spoolLimit        Reason = "spool_limit"
	spoolBudget       Reason = "spool_budget"
	spoolDisk         Reason = "spool_disk"
)

// InTables reports whether the reason holds for every writer of the tables.
func (r Reason) InTables() bool {
	return slices.Contains([]Reason{NoWindow, ViewWithoutWindow, Engine, InsertTimePartition, RandomSharding, SharedShards, ViewToDistributed}, r)
}

// Hazard is one way in which a token falls short.
type Hazard struct {
	Reason Reason
	Table  catalog.Name // the one to blame, if any
	Cause  string
	Remedy string
	// Unsafe tells that a token could lose rows, so that none is sent.
	Unsafe bool
	// contentOnly tells that a token for one request is safe all the same.
	contentOnly bool
}

func (h Hazard) describe() string {
	if h.Table == (catalog.Name{}) {
		return h.Cause
	}
	return h.Table.String() + ": " + h.Cause
}

// barsHolding reports whether the rows may reach an engine such as File, which even an empty insert for a header writes to.
func barsHolding(h Hazard) bool { return h.Unsafe && (h.Reason == Engine || h.Reason == Hidden) }
