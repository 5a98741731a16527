package catalog

import (
	"context"
	"slices"
	"time"
)

// Feeders tells which materialized views fill which tables, of those that a login can see.
type Feeders struct {
	// links are the tables that pass inserted rows on to another.
	links   map[Name]link
	byStore map[Name][]Name
}

type link struct {
	// version changes whenever the target can. It is empty if that is not certain.
	version string
	target  Name
	isView  bool
}

// Of lists in order the views whose rows end in a table, also through a Distributed, Buffer or Alias table.
func (f *Feeders) Of(table Name) []Name { return f.byStore[table] }

// FeedersSince come from a lookup that began after since, and within MaxAge.
func (v *View) FeedersSince(ctx context.Context, since time.Time) (*Feeders, error) {
	c := v.catalog
	if c.snapshot.Load() == nil {
		moments := []time.Time{since, c.since(MaxAge), c.rightsChanged.get(), c.changes.lastRedefinition.get(), c.newTable.get()}
		since = slices.MaxFunc(moments, time.Time.Compare)
	} else {
		since = time.Time{}
	}
	return cached(ctx, v, "feeders", since, (*View).readFeeders)
}

// linksQuery relies on a table with a UUID keeping its target for life.
var linksQuery = `SELECT [database, name, if(notEmpty(uuid), toString(uuid), ` + stampColumn + `)] AS fields FROM system.tables
 WHERE ` + localDatabases + ` AND engine IN ('MaterializedView', 'Distributed', 'Buffer', 'Alias')`

// readFeeders reads only the definitions that the last lookup has not.
func (v *View) readFeeders(ctx context.Context) (*Feeders, error) {
	rows, err := v.Rows(ctx, nil, linksQuery)
	if err != nil {
		return nil, err
	}
	var known map[Name]link
	if last := v.feeders.Load(); last != nil {
		known = last.links
	}
	found := &Feeders{links: make(map[Name]link, len(rows)), byStore: map[Name][]Name{}}
	var unread []Name
	for _, row := range rows {
		name, version := Name{Database: row[0], Table: row[1]}, row[2]
		if was := known[name]; version != "" && was.version == version && was.target.Table != "" {
			found.links[name] = was
		} else {
			found.links[name], unread = link{version: version}, append(unread, name)
		}
	}
	read, err := v.readTables(ctx, unread)
	if err != nil {
		return nil, err
	}
	for name, definition := range read {
		found.links[name] = link{found.links[name].version, definition.table.TargetName(), definition.table.Engine == "MaterializedView"}
	}
	for name, l := range found.links {
		if l.isView {
			store := found.storeOf(name)
			found.byStore[store] = append(found.byStore[store], name)
		}
	}
	for _, views := range found.byStore {
		slices.SortFunc(views, Name.Compare)
	}
	v.feeders.Store(found)
	return found, nil
}

// maxLinks ends a walk over definitions that form a circle.
const maxLinks = 16

func (f *Feeders) storeOf(name Name) Name {
	for range maxLinks {
		if next := f.links[name].target; next.Table != "" {
			name = next
		}
	}
	return name
}
