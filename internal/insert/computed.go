package insert

import "chproxy-dedup/internal/upstream/catalog"

// ComputesColumn reports whether a table's defaults, or a materialized view's query,
// give a column a value that depends on when the row is inserted.
func ComputesColumn(table *catalog.Table, column string) bool {
	computed := volatileColumns{}
	computed.addDefaults(table, suppliesNothing)
	computed.addAliases(table.Query)
	return computed.has(column)
}
