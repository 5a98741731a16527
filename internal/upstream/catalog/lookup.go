package catalog

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/proxy/statement"
)

// Table returns nil if there is no such table or the login cannot see it.
// That answer is never cached, so a new table shows on first use.
func (v *View) Table(ctx context.Context, database, name string) (*Table, error) {
	return v.TableSince(ctx, Name{Database: database, Table: name}, time.Time{})
}

// TableSince is Table, confirmed by a lookup that began after since. One cheap
// query confirms all the tables that have been asked for in this way of late.
func (v *View) TableSince(ctx context.Context, name Name, since time.Time) (*Table, error) {
	found, err := v.TablesSince(ctx, []Name{name}, since)
	return found[name], err
}

// TablesSince is TableSince for many tables at once. It leaves out those that are not there.
func (v *View) TablesSince(ctx context.Context, names []Name, since time.Time) (map[Name]*Table, error) {
	found, err := v.tablesSince(ctx, names, since)
	if opened := v.openLazy(ctx, slices.Collect(maps.Values(found))); len(opened) > 0 {
		var loaded map[Name]*Table
		loaded, err = v.tablesSince(ctx, opened, v.catalog.Now())
		maps.Copy(found, loaded)
	}
	return found, err
}

// openLazy has the server load the tables that lazy_load_tables has left as a TableProxy, without
// an engine or keys, and returns those that it has. A login that may not do so cannot read them either.
func (v *View) openLazy(ctx context.Context, tables []*Table) (opened []Name) {
	for _, table := range tables {
		if table.Engine != "TableProxy" {
			continue
		}
		// The first needs a grant on any column, and no quota counts it. The second needs only SHOW COLUMNS.
		name := table.Name.SQL()
		for _, sql := range []string{statement.Uncounted("SELECT '' FROM "+name+" LIMIT 0", "''"), "DESCRIBE TABLE " + name} {
			if _, err := v.Ask(ctx, Query{SQL: sql}); !ch.IsErr(err, proto.ErrAccessDenied) {
				opened = append(opened, table.Name)
				break
			}
		}
	}
	return opened
}

func (v *View) tablesSince(ctx context.Context, names []Name, since time.Time) (map[Name]*Table, error) {
	found := make(map[Name]*Table, len(names))
	if snapshot := v.catalog.snapshot.Load(); snapshot != nil {
		for _, name := range names {
			if table := (*snapshot)[name]; table != nil {
				found[name] = table
			}
		}
		return found, nil
	}
	granted, err := v.grants(ctx)
	if err != nil {
		return nil, err
	}
	// What the login sees in full is the same for all who do, so the account's copy serves.
	if account := v.Privileged(); account != v {
		if its, err := account.grants(ctx); err == nil {
			shared := slices.DeleteFunc(slices.Clone(names), func(name Name) bool { return !granted.sees.covers(name) || !its.sees.covers(name) })
			if err := account.addTables(ctx, its, shared, since, found); err != nil && !AccountFailed(err) && !Forbidden(err) {
				return nil, err
			}
		}
	}
	if err := v.addTables(ctx, granted, notIn(found, names), since, found); err != nil {
		return nil, err
	}
	return found, nil
}

func notIn(found map[Name]*Table, names []Name) (absent []Name) {
	for _, name := range names {
		if found[name] == nil {
			absent = append(absent, name)
		}
	}
	return absent
}

// Tables returns every visible table outside the server's own databases, in
// order of name. It is for commands: nothing is cached.
func (v *View) Tables(ctx context.Context) ([]*Table, error) {
	listing, err := v.readListing(ctx, notServers)
	if err != nil {
		return nil, err
	}
	tables, err := v.readSorted(ctx, listing.Names)
	if len(v.openLazy(ctx, tables)) > 0 {
		return v.readSorted(ctx, listing.Names)
	}
	return tables, err
}

func (v *View) readSorted(ctx context.Context, names []Name) (tables []*Table, _ error) {
	found, err := v.readTables(ctx, names)
	for _, name := range slices.SortedFunc(maps.Keys(found), Name.Compare) {
		tables = append(tables, found[name].table)
	}
	return tables, err
}

// Snapshot is Tables, and freezes the whole catalog: from then on these are
// all the tables there are, for any login, and no answer expires.
func (v *View) Snapshot(ctx context.Context) ([]*Table, error) {
	tables, err := v.Tables(ctx)
	if err != nil {
		return nil, err
	}
	byName := make(map[Name]*Table, len(tables))
	for _, table := range tables {
		byName[table.Name] = table
	}
	v.catalog.snapshot.Store(&byName)
	return tables, nil
}
