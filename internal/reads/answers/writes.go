package answers

import (
	"hash/maphash"
	"sync/atomic"
	"time"

	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/internal/upstream/memo"
)

// Writes remembers when each user last inserted into each table, so that a writer reads its own
// rows. Pairs share a fixed number of places: a collision costs one a hit, and never its rows.
// It is safe for concurrent use.
type Writes struct {
	clock *memo.Clock
	seed  maphash.Seed
	start time.Time
	ended [1 << 16]atomic.Int64 // nanoseconds since start; 0 for never
}

type write struct {
	user  string
	table catalog.Name // the zero value for all
}

func newWrites(clock *memo.Clock) *Writes {
	return &Writes{clock: clock, seed: maphash.MakeSeed(), start: clock.Now()}
}

func (w *Writes) place(user string, table catalog.Name) *atomic.Int64 {
	return &w.ended[maphash.Comparable(w.seed, write{user, table})%uint64(len(w.ended))]
}

// Note takes an insert that has just ended. Without tables, it may have reached any.
func (w *Writes) Note(user string, tables []catalog.Name) {
	if len(tables) == 0 {
		tables = make([]catalog.Name, 1)
	}
	now := int64(w.clock.Now().Sub(w.start))
	for _, table := range tables {
		place := w.place(user, table)
		for last := place.Load(); last < now && !place.CompareAndSwap(last, now); {
			last = place.Load()
		}
	}
}

// Last returns when the user's last insert into any of the tables ended, or the zero time.
func (w *Writes) Last(user string, tables []catalog.Name) time.Time {
	last := w.place(user, catalog.Name{}).Load()
	for _, table := range tables {
		last = max(last, w.place(user, table).Load())
	}
	if last == 0 {
		return time.Time{}
	}
	return w.start.Add(time.Duration(last))
}
