// Package answers keeps the replies to reads with a freshness window, and lets
// identical reads in flight share one upstream query. A reply is opaque bytes.
package answers

import (
	"context"
	"math"
	"net/http"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"chproxy-dedup/internal/metrics"
	"chproxy-dedup/policy"
)

// entryOverhead is charged for each answer's key, header and bookkeeping.
const entryOverhead = 1024

// Answer is a complete reply. It is immutable.
type Answer struct {
	Header  http.Header // nil on the native protocol
	Reply   []byte
	Started time.Time // when its query was sent
}

func (a *Answer) size() int64 { return int64(cap(a.Reply)) + entryOverhead }

// Cache is safe for concurrent use.
type Cache struct {
	metrics *metrics.Metrics

	mu      sync.Mutex // guards all below; never held during I/O
	limits  policy.Cache
	stored  *simplelru.LRU[Key, *Answer]
	flights map[Key]*Recording
	emptied time.Time // by Reset
	bytes   int64     // of stored answers and of recordings
}

// New returns an empty cache.
func New(limits policy.Cache, m *metrics.Metrics) *Cache {
	c := &Cache{metrics: m, limits: limits, flights: map[Key]*Recording{}}
	// Bytes bound the cache, not entries; only a size under 1 is an error.
	c.stored, _ = simplelru.NewLRU(math.MaxInt, func(_ Key, answer *Answer) { c.bytes -= answer.size() })
	return c
}

// Lookup returns an answer whose query started at most window before this
// call, and waits for one that is on its way. Otherwise the caller runs the
// query, and must finish the Recording. The only error is that of ctx.
//
// planned is a time before the query's SQL was decided on. SQL from before a
// Reset may not be exact after it, so its reply serves only its own client.
func (c *Cache) Lookup(ctx context.Context, key Key, window time.Duration, planned time.Time) (*Answer, *Recording, error) {
	oldest := time.Now().Add(-window)
	answer, recording, leads := c.find(key, oldest, planned)
	if answer != nil {
		c.count("hit")
		return answer, nil, nil
	}
	if !leads {
		select {
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		case <-recording.settled:
		}
		if recording.answer != nil {
			c.count("shared")
			return recording.answer, nil, nil
		}
		// It failed or was too large. Waiting for the next attempt too would
		// run slow failures one after another.
		recording = c.record(key, planned)
	}
	c.count("miss")
	return nil, recording, nil
}

func (c *Cache) find(key Key, oldest, planned time.Time) (answer *Answer, recording *Recording, leads bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if answer, ok := c.stored.Get(key); ok && !answer.Started.Before(oldest) {
		return answer, nil, false
	}
	if flight := c.flights[key]; flight != nil && !flight.started.Before(oldest) {
		return nil, flight, false
	}
	return nil, c.recordLocked(key, planned), true
}

func (c *Cache) record(key Key, planned time.Time) *Recording {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.recordLocked(key, planned)
}

// recordLocked makes the newest flight of a key the one that is stored.
func (c *Cache) recordLocked(key Key, planned time.Time) *Recording {
	recording := &Recording{cache: c, key: key, started: time.Now(), settled: make(chan struct{})}
	if !planned.Before(c.emptied) {
		c.flights[key] = recording
	}
	return recording
}

// reserve makes room for a recording to grow from one size to another.
func (c *Cache) reserve(from, to int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.bytes+to-from > c.limits.MaxBytes {
		if _, _, evicted := c.stored.RemoveOldest(); !evicted {
			return false
		}
	}
	c.bytes += to - from
	return true
}

// settle ends a flight, whose reserved bytes become those of its answer, if any.
func (c *Cache) settle(r *Recording, answer *Answer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.flights[r.key] == r {
		delete(c.flights, r.key)
		if answer != nil {
			c.stored.Remove(r.key)
			c.stored.Add(r.key, answer)
			c.bytes += answer.size()
		}
	}
	c.bytes -= r.reserved
	r.answer = answer
	close(r.settled)
}

func (c *Cache) maxAnswerBytes() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return min(c.limits.MaxAnswerBytes, c.limits.MaxBytes-entryOverhead)
}

// Reset drops every answer, those still on their way too, and sets new limits.
func (c *Cache) Reset(limits policy.Cache) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.limits, c.emptied = limits, time.Now()
	c.stored.Purge()
	clear(c.flights)
}

// Size returns the bytes held, recordings included, and the number of answers.
func (c *Cache) Size() (bytes, answers int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.bytes, int64(c.stored.Len())
}

func (c *Cache) count(result string) { c.metrics.CacheLookups.WithLabelValues(result).Inc() }
