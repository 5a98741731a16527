package catalog

import (
	"context"
	"slices"
	"time"

	"chproxy-dedup/internal/sqltext"
)

// Pattern selects tables as the Merge engine and merge() do.
type Pattern struct {
	Database         string
	DatabaseIsRegexp bool
	Table            string // a regular expression
}

// Listing holds names in order.
type Listing struct{ Names []Name }

// Matching returns the visible tables that a pattern selects. A Merge table
// may match its own pattern, but does not read itself.
func (v *View) Matching(ctx context.Context, pattern Pattern) (*Listing, error) {
	topic := topicListing
	if pattern.DatabaseIsRegexp {
		topic = topicWideListing
	}
	return cached(ctx, entryKey{v, topic, pattern.Database, pattern.Table}, time.Time{}, readMatching)
}

func readMatching(ctx context.Context, key entryKey) (*Listing, error) {
	filter := "database = " + sqltext.QuoteString(key.database)
	if key.topic == topicWideListing {
		filter = "match(database, " + sqltext.QuoteString(key.database) + ")"
	}
	return key.view.readListing(ctx, filter+" AND match(name, "+sqltext.QuoteString(key.name)+")")
}

func (v *View) readListing(ctx context.Context, filter string) (*Listing, error) {
	rows, err := v.list(ctx, "SELECT [database, name] AS fields FROM system.tables WHERE database != '' AND "+filter)
	if err != nil {
		return nil, err
	}
	names := make([]Name, len(rows))
	for i, row := range rows {
		names[i] = Name{row[0], row[1]}
	}
	slices.SortFunc(names, compareNames)
	return &Listing{names}, nil
}
