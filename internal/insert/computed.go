package insert

import (
	"context"

	"chproxy-dedup/internal/catalog"
)

// Computes reports whether a table's defaults, or a materialized view's query,
// give a column a value that depends on when the row is inserted.
func Computes(ctx context.Context, view *catalog.View, table *catalog.Table, column string) (bool, error) {
	volatile := volatileColumns{}
	err := volatile.addDefaults(ctx, view, table, suppliesNothing)
	volatile.addAliases(table.AsSelect)
	return volatile[column] != steady, err
}
