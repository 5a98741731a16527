// Package tool knows the programs that fill ClickHouse from other databases:
// how they mark a deleted row, and which tables they keep for their own work.
package tool

import (
	"fmt"
	"slices"

	"chproxy-dedup/internal/schema"
	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/sql/datatype"
	"chproxy-dedup/policy"
)

// Mark is the column by which a known tool tells a deleted row of one table.
type Mark struct {
	Tool, Column string
	// Tombstone is what a rule would say of it.
	Tombstone policy.Tombstone
}

// reading is how a mark of some types is tested.
type reading struct {
	types datatype.Class
	// nullable restricts it to types that hold NULL.
	nullable bool
	// condition has %s for the column. If it is empty, any value but zero marks the row.
	condition string
}

const (
	anyType = ^datatype.State
	words   = datatype.Text | datatype.Enum
)

var flag = []reading{{types: datatype.Number | datatype.Bool}, {types: words, condition: "lower(toString(%s)) IN ('true', '1')"}}

// marks are in the order in which a table with the columns of two tools is judged. Newer versions of
// Altinity's sink, and PeerDB with a soft-delete column set, give their column to the engine.
var marks = []struct {
	tool, column string
	readings     []reading
	// replacingOnly is for a name that means something else under other engines.
	replacingOnly bool
}{
	{tool: "PeerDB or ClickPipes", column: "_peerdb_is_deleted", readings: flag},
	{tool: "Fivetran", column: "_fivetran_deleted", readings: flag},
	// The column is a time or a text, depending on the source.
	{tool: "Airbyte", column: "_ab_cdc_deleted_at", readings: []reading{
		{types: anyType, nullable: true, condition: "%s IS NOT NULL"},
		{types: words, condition: "%s != ''"},
		{types: datatype.Calendar | datatype.Number},
	}},
	// Debezium sends the text 'true'. Its users create the tables, and some choose a Bool or a number.
	{tool: "Debezium", column: "__deleted", readings: []reading{
		{types: datatype.Number | datatype.Bool},
		{types: words, condition: "toString(%s) IN ('true', '1')"},
	}},
	{tool: "Debezium", column: "__op", readings: []reading{{types: words, condition: "toString(%s) = 'd'"}}},
	{tool: "Altinity's sink", column: "_sign", readings: []reading{{types: datatype.Signed, condition: "%s = -1"}}, replacingOnly: true},
}

// MarkOf returns the mark that hides a table's deleted rows, unless a rule says otherwise.
func MarkOf(table *schema.Table) (Mark, bool) {
	traits := table.Traits()
	if IsHistory(table) {
		return Mark{}, false
	}
	for _, known := range marks {
		kind := table.Type(known.column)
		fitting := slices.IndexFunc(known.readings, func(r reading) bool { return kind.Is(r.types) && (kind.Nullable || !r.nullable) })
		if fitting < 0 || known.replacingOnly && traits.Combines != engine.Replacing || table.CombinedBy(known.column) == "sum" { // a total counts deleted rows, and marks none
			continue
		}
		found := Mark{known.tool, known.column, policy.Tombstone{Column: known.column}}
		if condition := known.readings[fitting].condition; condition != "" {
			found.Tombstone = policy.Tombstone{Condition: fmt.Sprintf(condition, known.column)}
		}
		return found, true
	}
	return Mark{}, false
}

// IsHistory is true of a table in Airbyte's append mode, where each change, a delete too, is a row with a key of its own.
func IsHistory(table *schema.Table) bool { return table.SortingKey == "_airbyte_raw_id" }

// mirrorColumns are written by the tools that keep one row for each row of another database.
var mirrorColumns = []string{"_peerdb_version", "_fivetran_synced", "_ab_cdc_cursor", "__lsn"}

// Mirrors reports whether a known tool keeps the table as a copy of another database's.
// A key there means one row, in whichever partitions its versions lie.
func Mirrors(table *schema.Table) bool {
	_, marked := MarkOf(table)
	return marked || !IsHistory(table) && slices.ContainsFunc(mirrorColumns, table.Declares)
}
