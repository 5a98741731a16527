package memory

import (
	"context"
	"math"
	"runtime"
	"time"
)

const (
	// collectBytes are allocated faster than the collector notices that what others gave back is garbage.
	collectBytes = 64 << 20
	// recheckInterval is how soon a waiting request notices what other users gave back. If
	// they woke it, each of their requests would pay for all that one user has waiting.
	recheckInterval = 250 * time.Millisecond
)

// Hold is a part of a budget. One goroutine at a time may call Take and Authenticate;
// the other methods are safe for concurrent use. A nil Hold grants everything.
type Hold struct {
	budget       *Budget
	cache        bool
	ctx          context.Context
	patience     time.Duration
	authenticate func() (user string, _ error) // nil once it has succeeded

	account *account
	user    *string // set while the hold counts among that user's requests
	bytes   int64
}

func (h *Hold) unlimited() bool { return h == nil || h.budget == nil }

// TryTake adds n bytes to the hold, if its share has room for them now.
func (h *Hold) TryTake(n int64) bool { return h.tryTake(n, 1) }

// TakeSpare is TryTake for memory that the request can do without, such as a
// larger buffer. It succeeds only while most of the user's share is free.
func (h *Hold) TakeSpare(n int64) bool { return h.tryTake(n, spareDivisor) }

func (h *Hold) tryTake(n, divisor int64) bool {
	if h.unlimited() {
		return true
	}
	b := h.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if h.account.used+n > h.ceiling(n, b.total.used-h.account.used)/divisor {
		return false
	}
	if h.account == &b.unauthenticated && (h.bytes+n > unauthenticatedBytes || h.account.used+n > b.limit()/unauthenticatedDivisor) {
		return false
	}
	h.add(n)
	return true
}

func (h *Hold) add(n int64) {
	h.bytes += n
	h.account.used += n
	h.budget.total.used += n
}

// ceiling is how much the account may hold once this hold has n more bytes, beside what the other accounts hold.
func (h *Hold) ceiling(n, others int64) int64 {
	share := h.budget.share(others)
	if !h.cache && h.bytes+n > ordinaryBytes {
		return share - share/ordinaryDivisor
	}
	return share
}

// Take adds n bytes to the hold, and waits for them if need be. Its error is a
// *Shortage, or that of the request's context or of its authentication.
func (h *Hold) Take(n int64) error {
	if !h.TryTake(n) {
		if err := h.Authenticate(); err != nil {
			return err
		}
		if err := h.waitFor(n); err != nil {
			return err
		}
	}
	if n >= collectBytes {
		runtime.GC()
	}
	return nil
}

// Authenticate has the request's login verified, unless it has been, and moves the hold to its user's share.
func (h *Hold) Authenticate() error {
	if h == nil || h.authenticate == nil {
		return nil
	}
	user, err := h.authenticate()
	if err != nil {
		return err
	}
	if h.authenticate = nil; h.unlimited() {
		return nil
	}
	return h.waitFor(h.join(user))
}

// join moves an emptied hold to the user's account, and returns what it held.
func (h *Hold) join(user string) (held int64) {
	b := h.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	held = h.bytes
	h.add(-held)
	if b.users[user] == nil {
		b.users[user] = new(account)
	}
	h.account, h.user = b.users[user], &user
	h.account.requests++
	return held
}

func (h *Hold) waitFor(n int64) error {
	if n == 0 || h.takeFromCaches(n) {
		return nil
	}
	deadline := time.NewTimer(h.patience)
	defer deadline.Stop()
	for {
		if err := h.await(n, deadline.C); err != nil || h.takeFromCaches(n) {
			return err
		}
	}
}

// takeFromCaches drops entries only for a request that would fit if its user were alone.
func (h *Hold) takeFromCaches(n int64) bool {
	b := h.budget
	b.mu.Lock()
	evictors, fits := b.evictors, h.account.used+n <= h.ceiling(n, 0)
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
	own, held := h.account, h.bytes
	shortage := &Shortage{Wanted: held + n, Limit: b.limit(), Lasting: held+n > h.ceiling(n, 0)}
	if own.waiting+held+n > h.ceiling(n, b.total.waiting-own.waiting) {
		return shortage
	}
	if own.used+n <= h.ceiling(n, b.total.used-own.used) {
		return nil
	}
	if own.freed == nil {
		own.freed = make(chan struct{})
	}
	freed := own.freed
	own.waiting, b.total.waiting = own.waiting+held, b.total.waiting+held
	b.mu.Unlock()
	defer func() {
		b.mu.Lock()
		own.waiting, b.total.waiting = own.waiting-held, b.total.waiting-held
	}()
	select {
	case <-freed:
	case <-time.After(recheckInterval):
	case <-deadline:
		return shortage
	case <-h.ctx.Done():
		return h.ctx.Err()
	}
	return nil
}

// Give returns n of the hold's bytes to the budget, or all if it has fewer.
func (h *Hold) Give(n int64) {
	if h.unlimited() {
		return
	}
	b := h.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	h.add(-min(n, h.bytes))
	if own := h.account; own.freed != nil {
		close(own.freed)
		own.freed = nil
	}
}

// Release gives everything back, and ends a request. It may be called again.
func (h *Hold) Release() {
	if h.unlimited() {
		return
	}
	h.Give(math.MaxInt64)
	b := h.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if h.user == nil {
		return
	}
	if h.account.requests--; h.account.requests == 0 {
		delete(b.users, *h.user)
	}
	h.user = nil
}
