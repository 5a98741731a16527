package insert

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ClickHouse/ch-go"
	lru "github.com/hashicorp/golang-lru/v2"

	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/pool"
)

const (
	maxPlaces = 4096
	// A renewal covers up to maxRenewed tables that had an insert within activeAge.
	maxRenewed = 500
	activeAge  = time.Minute
)

// place is one server as one login sees it.
type place struct {
	view     *catalog.View
	upstream *pool.Upstream
}

// removals finds what has taken rows out of a table and left their tokens in its
// window, where they would make the server drop a reload:
//
//	INSERT INTO t VALUES (1); DELETE FROM t WHERE 1; INSERT INTO t VALUES (1) -- t is empty
//
// The server's traces of the last removal go into the token, so all instances agree.
// TRUNCATE and DROP PARTITION clear the window themselves, and change no token.
type removals struct {
	catalog *catalog.Catalog
	log     *slog.Logger
	ledgers *lru.Cache[place, *ledger]
}

func newRemovals(c *catalog.Catalog, log *slog.Logger) *removals {
	return &removals{catalog: c, log: log, ledgers: newLRU[place, *ledger](maxPlaces)}
}

// ledger is what is known of one place.
type ledger struct {
	turn   chan struct{} // held during a lookup, and guards tracer
	tracer tracer

	mu     sync.Mutex
	tables map[catalog.Name]*history
	moves  map[catalog.Name]string // when a partition last left a table
	wanted map[catalog.Name]Store  // by inserts that wait for their turn, and can share the next lookup
}

// history is what a table's mutations and parts show.
type history struct {
	store       Store
	asked, used time.Time
	// deletion is the number of the last deleting mutation, or 0. highest stays
	// when a mutation is killed, so that an earlier token does not come back.
	deletion, highest int64
	emptied           string // describes the parts that were emptied a moment ago
}

// describe returns the stores' last removals, as they go into a token. Unless it is
// to be fresh, the answer may be as old as the catalog's.
func (r *removals) describe(ctx context.Context, at place, stores []Store, fresh bool) (string, error) {
	if len(stores) == 0 {
		return "", nil
	}
	since := time.Now()
	if !fresh {
		var reach catalog.Reach
		for _, store := range stores {
			reach.Names = append(reach.Names, store.Table.Name)
		}
		since = r.catalog.ChangedAt(reach, since.Add(-catalog.MaxAge))
	}
	l := r.ledger(at)
	if marks, known := l.marks(stores, since); known {
		return marks, nil
	}
	l.want(stores)
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	if marks, known := l.marks(stores, since); known {
		return marks, nil
	}
	switch err := l.renew(ctx, l.due(stores, fresh)); {
	case ch.IsException(err):
		// The server might well take the insert, so it goes with what was known before.
		l.tracer.warnOfFailure(err)
	case err != nil:
		return "", fmt.Errorf("ask whether rows were removed from the table: %w", err)
	}
	marks, _ := l.marks(stores, time.Time{})
	return marks, nil
}

func (r *removals) ledger(at place) *ledger {
	if l, ok := r.ledgers.Get(at); ok {
		return l
	}
	l := &ledger{
		turn: make(chan struct{}, 1), tracer: tracer{place: at, log: r.log},
		tables: map[catalog.Name]*history{}, moves: map[catalog.Name]string{}, wanted: map[catalog.Name]Store{},
	}
	if first, ok, _ := r.ledgers.PeekOrAdd(at, l); ok {
		return first
	}
	return l
}

// marks are part of the token's format. They are known if each store was asked about after since.
func (l *ledger) marks(stores []Store, since time.Time) (_ string, known bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var marks []string
	for _, store := range stores {
		name := store.Table.Name
		h := l.tables[name]
		if h == nil || h.store.Table.UUID != store.Table.UUID || h.asked.Before(since) {
			return "", false
		}
		h.store, h.used = store, time.Now()
		if h.highest > 0 {
			marks = append(marks, fmt.Sprintf("%s deleted %d %d", name, h.deletion, h.highest))
		}
		// A replicated table clears the window of a partition that leaves it.
		if at := l.moves[name]; at != "" && !store.Table.Traits().Replicated {
			marks = append(marks, fmt.Sprintf("%s moved %s", name, at))
		}
	}
	slices.Sort(marks)
	return strings.Join(slices.Compact(marks), "\n"), true
}

// want also keeps the stores' histories, which must stand in if the lookup fails.
func (l *ledger) want(stores []Store) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, store := range stores {
		l.wanted[store.Table.Name] = store
		if h := l.tables[store.Table.Name]; h != nil {
			h.used = time.Now()
		}
	}
}

// due returns the tables that inserts wait for and, for a stream, the others in use, which then need no lookup of their own.
func (l *ledger) due(stores []Store, fresh bool) map[catalog.Name]Store {
	l.mu.Lock()
	defer l.mu.Unlock()
	due := map[catalog.Name]Store{}
	for name, h := range l.tables {
		switch idle := time.Since(h.used) > activeAge; {
		case idle && h.deletion == h.highest: // the server can tell all of it again
			delete(l.tables, name)
		case !idle && !fresh && len(due) < maxRenewed:
			due[name] = h.store
		}
	}
	maps.Copy(due, l.wanted)
	clear(l.wanted)
	for _, store := range stores {
		due[store.Table.Name] = store
	}
	return due
}

func (l *ledger) renew(ctx context.Context, tables map[catalog.Name]Store) error {
	asked := time.Now()
	found, err := l.tracer.read(ctx, tables)
	if err != nil {
		return err
	}
	if l.newlyEmptied(found) && flushLog(ctx, l.tracer.place, "query_log") {
		l.record(found, nil, asked)
		if found, err = l.tracer.read(ctx, tables); err != nil {
			return err
		}
	}
	l.record(found, tables, asked)
	return nil
}

// newlyEmptied reports whether a partition may have left so lately that the query log does not have it yet.
func (l *ledger) newlyEmptied(found traces) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for name, parts := range found.emptied {
		if h := l.tables[name]; h == nil || h.emptied != parts {
			return true
		}
	}
	return false
}

func (l *ledger) record(found traces, tables map[catalog.Name]Store, asked time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.Copy(l.moves, found.moves)
	for name, store := range tables {
		h := l.tables[name]
		if h == nil || h.store.Table.UUID != store.Table.UUID {
			h = &history{store: store, used: asked}
			l.tables[name] = h
		}
		h.asked, h.emptied, h.deletion = asked, found.emptied[name], found.deletions[name]
		h.highest = max(h.highest, h.deletion)
	}
}
