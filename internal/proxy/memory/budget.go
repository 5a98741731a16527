// Package memory is the one budget for all that clients can make the proxy hold.
package memory

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"sync"
	"time"
)

const (
	// ordinaryBytes is the most that a usual request holds. An eighth of the
	// budget is kept for those, so that large ones never shut them out.
	ordinaryBytes = 1 << 20
	ordinaryShare = 8
	// strangerBytes is what a request may hold before its login is known to be
	// valid. All such requests together have a thirty-second of the budget.
	strangerBytes = 128 << 10
	strangerShare = 32
	// collectBytes are allocated faster than the collector notices that what others gave back is garbage.
	collectBytes = 64 << 20
)

// Shortage is the error for memory that could not be had.
type Shortage struct {
	Wanted, Limit int64
	// Lasting tells that the request would not fit into an idle proxy either.
	Lasting bool
}

func (s *Shortage) Error() string {
	if s.Lasting {
		return fmt.Sprintf("the request needs %d MiB, more than one may have of the %d MiB that all share", s.Wanted>>20, s.Limit>>20)
	}
	return fmt.Sprintf("the requests in progress have used up the %d MiB that they share", s.Limit>>20)
}

// Budget is safe for concurrent use. A nil Budget grants everything.
type Budget struct {
	limit func() int64

	mu        sync.Mutex // guards the fields below and those of every Hold; no callback runs under it
	used      int64
	strangers int64         // the part of used without a valid login
	waiting   int64         // the part of used whose holders wait for more
	freed     chan struct{} // closed when memory is given back; nil while nobody waits
	evictors  []func() bool
}

// New returns a budget that asks for its limit at each use.
func New(limit func() int64) *Budget { return &Budget{limit: limit} }

// Used returns the bytes that are held now.
func (b *Budget) Used() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}

// Cache returns the hold of something that can do without memory, and so only
// uses TryTake. Before a request has to wait, evict is called until it returns
// false: it drops one entry and gives its bytes back. It may be nil.
func (b *Budget) Cache(evict func() bool) *Hold {
	if b != nil && evict != nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.evictors = append(b.evictors, evict)
	}
	return &Hold{budget: b, cache: true}
}

// Request returns the hold of one request, which waits for memory for as long
// as patience. Until verify has returned nil it can hold little; verify is
// called when it needs more, and is nil if the login is known to be valid.
func (b *Budget) Request(ctx context.Context, patience time.Duration, verify func() error) *Hold {
	return &Hold{budget: b, ctx: ctx, patience: patience, verify: verify}
}

// Hold is a part of a budget. One goroutine at a time may Take; the other methods are safe for concurrent use.
type Hold struct {
	budget   *Budget
	cache    bool
	ctx      context.Context
	patience time.Duration
	verify   func() error // nil once the login is known to be valid
	bytes    int64
}

// TryTake adds n bytes to the hold, if they are free now.
func (h *Hold) TryTake(n int64) bool {
	if h == nil || h.budget == nil {
		return true
	}
	h.budget.mu.Lock()
	defer h.budget.mu.Unlock()
	return h.takeLocked(n)
}

func (h *Hold) takeLocked(n int64) bool {
	b := h.budget
	if b.used+n > h.ceiling(n) {
		return false
	}
	if h.verify != nil {
		if h.bytes+n > strangerBytes || b.strangers+n > b.limit()/strangerShare {
			return false
		}
		b.strangers += n
	}
	b.used += n
	h.bytes += n
	return true
}

// ceiling is how full the budget may be once the hold has n more bytes.
func (h *Hold) ceiling(n int64) int64 {
	limit := h.budget.limit()
	if h.cache || h.bytes+n > ordinaryBytes {
		return limit - limit/ordinaryShare
	}
	return limit
}

// Take adds n bytes to the hold, and waits for them if need be. Its error is a
// *Shortage, or that of the request's context or of verify.
func (h *Hold) Take(n int64) error {
	err := h.take(n)
	if err == nil && n >= collectBytes {
		runtime.GC()
	}
	return err
}

func (h *Hold) take(n int64) error {
	if h.TryTake(n) {
		return nil
	}
	if err := h.Prove(); err != nil {
		return err
	}
	deadline := time.NewTimer(h.patience)
	defer deadline.Stop()
	for !h.takeFromCaches(n) {
		if err := h.await(n, deadline.C); err != nil {
			return err
		}
	}
	return nil
}

// Prove has the request's login verified, unless it has been.
func (h *Hold) Prove() error {
	if h == nil || h.verify == nil {
		return nil
	}
	if err := h.verify(); err != nil || h.budget == nil {
		return err
	}
	h.budget.mu.Lock()
	defer h.budget.mu.Unlock()
	h.budget.strangers -= h.bytes
	h.verify = nil
	return nil
}

func (h *Hold) takeFromCaches(n int64) bool {
	b := h.budget
	b.mu.Lock()
	evictors, fits := b.evictors, h.bytes+n <= h.ceiling(n)
	b.mu.Unlock()
	for !h.TryTake(n) {
		if !fits || len(evictors) == 0 {
			return false
		}
		if !evictors[0]() {
			evictors = evictors[1:]
		}
	}
	return true
}

// await returns nil when it is worth trying again. A request waits only if it
// fits beside all that the other waiting ones hold, so they cannot block each other.
func (h *Hold) await(n int64, deadline <-chan time.Time) error {
	b := h.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	held, ceiling := h.bytes, h.ceiling(n)
	shortage := &Shortage{Wanted: held + n, Limit: b.limit(), Lasting: held+n > ceiling}
	if b.waiting+held+n > ceiling {
		return shortage
	}
	b.waiting += held
	defer func() { b.waiting -= held }()
	for b.used+n > ceiling {
		if b.freed == nil {
			b.freed = make(chan struct{})
		}
		freed := b.freed
		b.mu.Unlock()
		var err error
		select {
		case <-freed:
		case <-deadline:
			err = shortage
		case <-h.ctx.Done():
			err = h.ctx.Err()
		}
		b.mu.Lock()
		if err != nil {
			return err
		}
	}
	return nil
}

// Give returns n of the hold's bytes to the budget, or all if it has fewer.
func (h *Hold) Give(n int64) {
	if h == nil || h.budget == nil {
		return
	}
	b := h.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	n = min(n, h.bytes)
	h.bytes -= n
	b.used -= n
	if h.verify != nil {
		b.strangers -= n
	}
	if b.freed != nil {
		close(b.freed)
		b.freed = nil
	}
}

// Release gives everything back.
func (h *Hold) Release() { h.Give(math.MaxInt64) }
