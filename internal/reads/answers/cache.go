// Package answers keeps the replies to reads, for a freshness window or while a check shows that they
// are true, and lets identical reads in flight share one upstream query. A reply is opaque bytes.
package answers

import (
	"cmp"
	"context"
	"crypto/sha256"
	"math"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"chproxy-dedup/internal/proxy/memory"
	"chproxy-dedup/internal/proxy/metrics"
	"chproxy-dedup/internal/upstream/memo"
	"chproxy-dedup/policy"
)

// entryOverhead is charged for each answer's key, header and bookkeeping.
const entryOverhead = 1024

// Validator digests what an answer depends on besides its read, such as the caller's rights.
// An answer serves only reads that have the validator of the read that ran it.
type Validator [sha256.Size]byte

// Answer is a complete reply, which must not be modified.
type Answer struct {
	Header  http.Header // nil on the native protocol
	Reply   []byte
	Started time.Time // when its query was sent

	validator Validator
	// state is that of the read's tables during its query. It is zero unless a check has shown it.
	state Validator
	// renewed is when the last check began that showed the same state.
	renewed    atomic.Pointer[time.Time]
	value      any // of [Cache.Hold], which takes valueBytes
	valueBytes int64
	cache      *Cache
	// holders are the cache and the readers. Its bytes count until the last lets go. The cache's mu guards it.
	holders int
}

// AsOf returns the latest time at which the answer is known to have been true.
func (a *Answer) AsOf() time.Time { return *cmp.Or(a.renewed.Load(), &a.Started) }

// Close ends the use of an answer that Lookup returned.
func (a *Answer) Close() {
	a.cache.mu.Lock()
	defer a.cache.mu.Unlock()
	a.releaseLocked()
}

func (a *Answer) releaseLocked() {
	if a.holders--; a.holders == 0 {
		a.cache.giveLocked(a.size())
	}
}

func (a *Answer) size() int64 { return int64(cap(a.Reply)) + a.valueBytes + entryOverhead }

// Cache is safe for concurrent use.
type Cache struct {
	Writes  *Writes
	Repeats *Repeats

	clock   *memo.Clock
	metrics *metrics.Metrics
	memory  *memory.Hold

	mu      sync.Mutex // guards all below; never held during I/O
	limits  policy.Cache
	stored  *simplelru.LRU[Key, *Answer]
	flights map[Key]*Recording
	ranges  *simplelru.LRU[Key, []ranRange] // by Moving.Key, the newest first
	emptied time.Time                       // by Reset
	bytes   int64                           // of recordings, and of answers that are stored or still being sent
}

// New returns an empty cache.
func New(limits policy.Cache, clock *memo.Clock, budget *memory.Budget, m *metrics.Metrics) *Cache {
	c := &Cache{Writes: newWrites(clock), Repeats: newRepeats(), clock: clock, metrics: m, limits: limits, flights: map[Key]*Recording{}}
	// Bytes bound the cache, not entries; only a size under 1 is an error.
	c.stored, _ = simplelru.NewLRU(math.MaxInt, func(_ Key, answer *Answer) { answer.releaseLocked() })
	c.ranges, _ = simplelru.NewLRU[Key, []ranRange](maxMovingReads, nil)
	c.memory = budget.Cache(c.evict)
	return c
}

// Read is what a reader asks for.
type Read struct {
	Key       Key
	Validator Validator
	// Moving, if set, lets the answer of a read with other times serve too.
	Moving *Moving
	// Oldest is the earliest that the answer's query may have started.
	Oldest time.Time
	// Planned is a real time before the read's SQL was decided on. SQL from before a
	// Reset may not be exact after it, so its reply serves only its own client.
	Planned time.Time
	// Uncounted leaves it to the reader to count where the answer came from.
	Uncounted bool
}

func (r Read) accepts(started time.Time, validator Validator) bool {
	return validator == r.Validator && !started.Before(r.Oldest)
}

// Lookup returns an answer, which the caller must close, and waits for one that
// is on its way. Otherwise the caller runs the query, and must finish the
// Recording. The only error is that of ctx.
func (c *Cache) Lookup(ctx context.Context, read Read) (*Answer, *Recording, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for found := "hit"; ; found = "shared" {
		key := c.keyForLocked(read)
		if answer, ok := c.stored.Get(key); ok && read.accepts(answer.AsOf(), answer.validator) {
			answer.holders++
			c.count(read, found)
			return answer, nil, nil
		}
		flight := c.flights[key]
		if flight == nil || !read.accepts(flight.started, flight.validator) {
			break
		}
		if err := c.awaitLocked(ctx, flight); err != nil {
			return nil, nil, err
		}
		// Waiting for the next attempt too would run slow failures one after another.
		if flight.ending == Failed {
			break
		}
	}
	c.count(read, "miss")
	// The newest flight of a key is the one that is stored.
	recording := &Recording{cache: c, key: read.Key, validator: read.Validator, started: c.clock.Now(), settled: make(chan struct{})}
	if !read.Planned.Before(c.emptied) {
		c.noteRangeLocked(read)
		c.flights[read.Key] = recording
	}
	return nil, recording, nil
}

// Has reports whether an answer for the read is kept or on its way.
func (c *Cache) Has(read Read) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.servesLocked(c.keyForLocked(read), read)
}

func (c *Cache) servesLocked(key Key, read Read) bool {
	answer, kept := c.stored.Peek(key)
	flight := c.flights[key]
	return kept && read.accepts(answer.AsOf(), answer.validator) || flight != nil && read.accepts(flight.started, flight.validator)
}

// Renew takes the state that a check has shown, which began after since. An answer that was read in that state is then as good as new.
func (c *Cache) Renew(key Key, state Validator, since time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if answer, kept := c.stored.Peek(key); kept && answer.state == state && since.After(answer.AsOf()) {
		answer.renewed.Store(&since)
	}
}

// Hold keeps any immutable value beside the answers, and within their limit, if there is room. It replaces the key's last.
func (c *Cache) Hold(key Key, value any, bytes int64) bool {
	held := &Answer{value: value, valueBytes: bytes, cache: c, holders: 1}
	fits := bytes <= c.MaxAnswerBytes() && c.reserve(held.size())
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stored.Remove(key)
	if fits {
		c.stored.Add(key, held)
	}
	return fits
}

// Held returns what Hold has kept, or nil.
func (c *Cache) Held(key Key) any {
	c.mu.Lock()
	defer c.mu.Unlock()
	if held, ok := c.stored.Get(key); ok {
		return held.value
	}
	return nil
}

// awaitLocked lets go of mu while it waits.
func (c *Cache) awaitLocked(ctx context.Context, flight *Recording) error {
	c.mu.Unlock()
	defer c.mu.Lock()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-flight.settled:
		return nil
	}
}

// reserve makes room for a recording to grow by n bytes.
func (c *Cache) reserve(n int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.bytes+n > c.limits.MaxBytes || !c.memory.TryTake(n) {
		if _, _, evicted := c.stored.RemoveOldest(); !evicted {
			return false
		}
	}
	c.bytes += n
	return true
}

func (c *Cache) giveLocked(n int64) {
	c.bytes -= n
	c.memory.Give(n)
}

func (c *Cache) evict() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, _, evicted := c.stored.RemoveOldest()
	return evicted
}

// settle ends a flight, and stores its reply if that is complete. The recording goes on holding the reply.
func (c *Cache) settle(r *Recording, ending Ending, reply *Answer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.flights[r.key] == r {
		delete(c.flights, r.key)
		if ending == Complete {
			c.stored.Remove(r.key)
			c.stored.Add(r.key, reply)
			reply.holders++
		}
	}
	r.ending = ending
	close(r.settled)
}

// MaxAnswerBytes is the size of the largest reply that is kept.
func (c *Cache) MaxAnswerBytes() int64 {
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
	c.ranges.Purge()
	clear(c.flights)
}

// Size returns the bytes held, recordings included, and the number of answers.
func (c *Cache) Size() (bytes, answers int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.bytes, int64(c.stored.Len())
}

func (c *Cache) count(read Read, result string) {
	if !read.Uncounted {
		c.metrics.CacheLookups.WithLabelValues(result).Inc()
	}
}
