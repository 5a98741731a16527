package catalog

import (
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// watchAge is how long a table is swept after its last use.
	watchAge = 2 * time.Minute
	// stampsPerLookup is about how many stamps cost the server as much as a lookup of one table among thousands.
	stampsPerLookup = 1000
)

// watch is the tables that one sweep confirms.
type watch struct {
	mu     sync.Mutex // guards all below
	used   map[Name]time.Time
	recent map[Name]time.Time // used since the last sweep
}

func (w *watch) use(name Name, now time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.recent == nil {
		w.recent = map[Name]time.Time{}
	}
	w.recent[name] = now
}

// add watches tables that may come to be used.
func (w *watch) add(names []Name, now time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.used == nil {
		w.used = map[Name]time.Time{}
	}
	for _, name := range names {
		w.used[name] = now
	}
}

// inUse returns the tables that are worth a sweep. When few are used of
// many, it is cheaper to look each up than to keep confirming them all.
func (w *watch) inUse(now time.Time) []Name {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.used, func(_ Name, used time.Time) bool { return now.Sub(used) > watchAge })
	if w.used == nil || len(w.recent)*stampsPerLookup < len(w.used) {
		w.used = map[Name]time.Time{}
	}
	maps.Copy(w.used, w.recent)
	clear(w.recent)
	return slices.Collect(maps.Keys(w.used))
}

const (
	// surgeLookups within surgeSpan show a load that is spread over many tables.
	surgeLookups = 24
	surgeSpan    = 10 * time.Second
	// surgePause is the least time between two preloads.
	surgePause = 30 * time.Second
)

// demand counts the lookups of tables that no sweep had confirmed.
type demand struct {
	mu      sync.Mutex // guards all below
	began   time.Time
	lookups int
}

// surges counts a lookup, and reports whether it is time to preload.
func (d *demand) surges(now time.Time) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	span := surgeSpan
	if d.lookups >= surgeLookups {
		span += surgePause
	}
	if now.Sub(d.began) > span {
		d.began, d.lookups = now, 0
	}
	d.lookups++
	return d.lookups == surgeLookups
}
