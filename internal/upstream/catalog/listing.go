package catalog

import (
	"context"
	"slices"
	"time"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/sql/sqltext"
)

// Listing holds names in order.
type Listing struct{ Names []Name }

// Matching returns the visible tables that a pattern selects. A Merge table
// may match its own pattern, but does not read itself.
func (v *View) Matching(ctx context.Context, pattern Pattern) (*Listing, error) {
	return v.MatchingSince(ctx, pattern, time.Time{})
}

// MatchingSince is Matching from a lookup that began after since.
func (v *View) MatchingSince(ctx context.Context, pattern Pattern, since time.Time) (*Listing, error) {
	c := v.catalog
	if snapshot := c.snapshot.Load(); snapshot != nil {
		listing, matches := new(Listing), pattern.Matcher()
		for name := range *snapshot {
			if matches(name) {
				listing.Names = append(listing.Names, name)
			}
		}
		slices.SortFunc(listing.Names, Name.Compare)
		return listing, nil
	}
	if account := v.Privileged(); account != v && v.SeesAllOf(ctx, pattern) && account.SeesAllOf(ctx, pattern) {
		return account.MatchingSince(ctx, pattern, since)
	}
	filter := "database = " + sqltext.QuoteString(pattern.Database)
	if pattern.DatabaseIsRegexp {
		filter = "match(database, " + sqltext.QuoteString(pattern.Database) + ")"
	}
	filter += " AND match(name, " + sqltext.QuoteString(pattern.Table) + ")"
	since = latest(latest(since, c.since(MaxAge)), latest(c.rightsChanged.get(), c.changes.lastRedefinition.get()))
	return cached(ctx, v, "listing "+filter, since, func(v *View, ctx context.Context) (*Listing, error) { return v.readListing(ctx, filter) })
}

const notServers = "database NOT IN ('system', 'INFORMATION_SCHEMA', 'information_schema')"

func (v *View) readListing(ctx context.Context, filter string) (*Listing, error) {
	rows, err := v.Rows(ctx, nil, "SELECT [database, name] AS fields FROM system.tables WHERE database != '' AND "+filter)
	if err != nil {
		return nil, err
	}
	names := make([]Name, len(rows))
	for i, row := range rows {
		names[i] = Name{Database: row[0], Table: row[1]}
	}
	slices.SortFunc(names, Name.Compare)
	return &Listing{names}, nil
}

// localDatabases leaves out those whose tables another system would have to list, and the server's own.
var localDatabases = "database IN (SELECT name FROM system.databases WHERE engine NOT IN (" +
	quotedList(engine.ExternalDatabases(), sqltext.QuoteString) + ")) AND " + notServers
