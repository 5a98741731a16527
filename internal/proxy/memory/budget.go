// Package memory is the one budget for all that clients can make the proxy hold.
//
// Each user, and each cache, has a share: three quarters of what all others
// leave. So a lone user has most of the budget, and one that has used up its share
// always leaves room for the next.
package memory

import (
	"context"
	"fmt"
	"sync"
	"time"
)

const (
	// ordinaryBytes is the most that a usual request holds. An eighth of a share
	// is kept for those, so that a user's large requests never shut out its small ones.
	ordinaryBytes   = 1 << 20
	ordinaryDivisor = 8
	// spareDivisor is the part of a share that may go to what a request can do without.
	spareDivisor = 4
	// unauthenticatedBytes is what a request may hold before its login is known to be
	// valid. All such requests together have a thirty-second of the budget.
	unauthenticatedBytes   = 128 << 10
	unauthenticatedDivisor = 32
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
	return fmt.Sprintf("this user's requests in progress have used up its share of the %d MiB that all share", s.Limit>>20)
}

// Budget is safe for concurrent use. A nil Budget grants everything.
type Budget struct {
	limit func() int64

	mu              sync.Mutex // guards the fields below and those of every account and Hold; no callback runs under it
	total           account
	unauthenticated account
	users           map[string]*account // those with a request in progress
	evictors        []func() bool
}

// account is what one user or one cache holds.
type account struct {
	used     int64
	waiting  int64 // the part of used whose holders wait for more
	requests int
	freed    chan struct{} // closed when the account gives memory back; nil while nobody waits
}

// New returns a budget that asks for its limit at each use.
func New(limit func() int64) *Budget { return &Budget{limit: limit, users: map[string]*account{}} }

// Used returns the bytes that are held now.
func (b *Budget) Used() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.total.used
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
	return &Hold{budget: b, account: new(account), cache: true}
}

// Request returns the hold of one request, which waits for memory for as long as
// patience. It can hold little until authenticate has named its user, which is
// called when it needs more. The caller must call Release.
func (b *Budget) Request(ctx context.Context, patience time.Duration, authenticate func() (user string, _ error)) *Hold {
	h := &Hold{budget: b, ctx: ctx, patience: patience, authenticate: authenticate}
	if b != nil {
		h.account = &b.unauthenticated
	}
	return h
}

// share is what one account may hold while the others hold that much.
func (b *Budget) share(others int64) int64 { return (b.limit() - others) / 4 * 3 }
