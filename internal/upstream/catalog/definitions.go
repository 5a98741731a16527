package catalog

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"chproxy-dedup/internal/upstream/memo"
)

// definitions keeps one login's definitions current. They are in Catalog.tables, which bounds them all.
type definitions struct {
	// routine are the tables that are wanted within MaxAge, and urgent those wanted fresher.
	routine, urgent watch
	demand          demand
	storing         sync.Mutex // orders the writes of this login's definitions
}

type tableKey struct {
	who  *identity
	name Name
}

// cachedTable is immutable.
type cachedTable struct {
	stamped
	grants  *grants   // decide which columns show
	read    time.Time // when the lookup began that read it in full
	checked time.Time // and the last one that confirmed it
}

// addTables adds to found those of the tables that are there.
func (v *View) addTables(ctx context.Context, granted *grants, names []Name, since time.Time, found map[Name]*Table) error {
	if len(names) == 0 {
		return nil
	}
	c := v.catalog
	asked, watch := c.Now(), &v.definitions.routine
	if oldest := c.since(MaxAge); since.After(oldest) {
		watch = &v.definitions.urgent
	} else {
		since = oldest
	}
	sweepKey, sweep := v.sweepOf(watch, granted)
	// pick takes what is current, and tells whether a sweep could make more so.
	pick := func() (aged bool) {
		for _, name := range notIn(found, names) {
			kept := v.cachedTable(name, granted)
			if kept == nil {
				continue
			}
			watch.use(kept.table.Name, asked)
			if kept.checked.After(since) {
				found[name] = kept.table
			} else {
				aged = true
			}
		}
		return aged
	}
	if aged := pick(); aged {
		v.await(ctx, sweepKey, since, sweep)
		pick()
	} else if watch == &v.definitions.routine && len(found) > 0 {
		v.renewAhead(sweepKey, since, sweep)
	}
	absent := notIn(found, names)
	if len(absent) == 0 {
		return nil
	}
	loaded, err := c.loads.Get(ctx, v.key(fmt.Sprintf("%q", absent)), asked, func(ctx context.Context) (map[Name]*Table, error) {
		return v.load(ctx, granted, absent)
	})
	if err != nil {
		return err
	}
	for name, table := range loaded {
		found[name] = table
		watch.use(name, asked)
	}
	if v.isAccount && len(loaded) > 0 && v.definitions.demand.surges(asked) {
		c.answers.Start(v.own.key("preload"), asked, func(ctx context.Context) (any, error) { return nil, v.own.preload(ctx, granted) })
	}
	return nil
}

// cachedTable returns a definition that a stamp can confirm, or nil.
func (v *View) cachedTable(name Name, granted *grants) *cachedTable {
	c := v.catalog
	kept, _ := c.tables.Get(tableKey{v.identity, name})
	if kept == nil || kept.grants != granted || !kept.read.After(c.invalidated.get()) || c.changes.redefined(kept.table, kept.checked) {
		return nil
	}
	return kept
}

// load reads definitions in full, and caches them.
func (v *View) load(ctx context.Context, granted *grants, names []Name) (map[Name]*Table, error) {
	began := v.catalog.Now()
	read, err := v.readTables(ctx, names)
	if err != nil {
		return nil, err
	}
	loaded := make(map[Name]*Table, len(read))
	for _, name := range names {
		if table := v.cacheTable(name, &cachedTable{read[name], granted, began, began}); table != nil {
			loaded[table.Name] = table
		}
	}
	return loaded, nil
}

// cacheTable keeps the pointer of a definition that is the same as before. A nil table is one that has gone.
func (v *View) cacheTable(name Name, next *cachedTable) *Table {
	c := v.catalog
	v.definitions.storing.Lock()
	defer v.definitions.storing.Unlock()
	last, _ := c.tables.Peek(tableKey{v.identity, name})
	switch {
	case last != nil && last.checked.After(next.checked):
		return last.table
	case next.table == nil:
		c.tables.Remove(tableKey{v.identity, name})
		return nil
	case last != nil && (last.table == next.table || last.table.Equal(next.table)):
		next.table = last.table
	default:
		if next.stamp == "" && !c.found.Contains(name.String()) {
			c.newTable.advance(c.Now())
		}
		if last != nil {
			// Keys and columns are read apart, so amid DDL they can be of different tables.
			next.stamp = ""
		}
		c.found.Add(name.String(), struct{}{})
		if notice := c.onTable.Load(); notice != nil {
			(*notice)(next.table)
		}
	}
	c.tables.Add(tableKey{v.identity, next.table.Name}, next)
	return next.table
}

// sweepOf returns the lookup that confirms or reloads all the tables of a watch.
func (v *View) sweepOf(w *watch, granted *grants) (lookupKey, memo.Lookup[any]) {
	subject := "routine sweep"
	if w == &v.definitions.urgent {
		subject = "urgent sweep"
	}
	return v.own.key(subject), func(ctx context.Context) (any, error) {
		return nil, v.own.sweep(ctx, granted, w.inUse(v.catalog.Now()))
	}
}

// sweepPatience is how long a caller waits for the account to confirm other callers' tables with its own.
const sweepPatience = 2 * time.Second

// await ignores a sweep's failure, which may be due to any table. The caller then asks for its own.
func (v *View) await(ctx context.Context, key lookupKey, since time.Time, sweep memo.Lookup[any]) {
	if v.isAccount {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, sweepPatience)
		defer cancel()
	}
	_, _ = v.catalog.answers.Get(ctx, key, since, sweep)
}

func (v *View) sweep(ctx context.Context, granted *grants, names []Name) error {
	if len(names) == 0 {
		return nil
	}
	mayBeConfirmed := func(name Name) bool {
		kept := v.cachedTable(name, granted)
		return kept != nil && kept.stamp != ""
	}
	if !slices.ContainsFunc(names, mayBeConfirmed) {
		_, err := v.load(ctx, granted, names)
		return err
	}
	began := v.catalog.Now()
	databases, tables := nameFilters(names)
	filter := "database " + databases
	if len(names) <= namesPerQuery {
		filter += " AND name " + tables
	}
	rows, err := v.Rows(ctx, nil, "SELECT [database, name, "+stampColumn+"] AS fields FROM system.tables WHERE "+filter)
	if err != nil {
		return err
	}
	stamps := make(map[Name]string, len(rows))
	for _, row := range rows {
		stamps[Name{Database: row[0], Table: row[1]}] = row[2]
	}
	var changed []Name
	for _, name := range names {
		stamp, there := stamps[name]
		switch kept := v.cachedTable(name, granted); {
		case !there:
			v.cacheTable(name, &cachedTable{checked: began})
		case kept != nil && stamp != "" && stamp == kept.stamp:
			v.cacheTable(name, &cachedTable{kept.stamped, granted, kept.read, began})
		default:
			changed = append(changed, name)
		}
	}
	_, err = v.load(ctx, granted, changed)
	return err
}

// maxPreloaded leaves most of the room for definitions to those that are asked for.
const maxPreloaded = maxEntries / 3

// preload reads every local table, since a thousand of them cost the server as much as ten lookups
// of one. A failure only leaves them to such lookups.
func (v *View) preload(ctx context.Context, granted *grants) error {
	listing, err := v.readListing(ctx, localDatabases)
	if err != nil || len(listing.Names) > maxPreloaded {
		return err
	}
	for some := range slices.Chunk(listing.Names, namesPerQuery) {
		if err := v.sweep(ctx, granted, some); err != nil {
			return err
		}
		v.definitions.routine.add(some, v.catalog.Now())
	}
	return nil
}
