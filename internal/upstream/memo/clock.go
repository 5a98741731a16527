package memo

import (
	"sync/atomic"
	"time"
)

// Clock measures the age of all that the proxy remembers of a server. The zero
// value shows the real time. Timeouts and latencies do not follow it.
type Clock struct {
	grace     atomic.Int64
	ahead     atomic.Int64
	stoppedAt atomic.Pointer[time.Time]
}

// Now returns a time that must be compared only with others from this clock.
func (c *Clock) Now() time.Time {
	if at := c.stoppedAt.Load(); at != nil {
		return at.Add(time.Duration(c.ahead.Add(1))) // a nanosecond for each reading keeps events in order
	}
	return time.Now().Add(time.Duration(c.ahead.Load()))
}

// Advance lets a test age what is remembered, instead of waiting.
func (c *Clock) Advance(d time.Duration) { c.ahead.Add(int64(d)) }

// Patience returns how long to wait for a lookup that the proxy can do without.
func (c *Clock) Patience(usual time.Duration) time.Duration {
	return usual + time.Duration(c.grace.Load())
}

// SetGrace lengthens every Patience, so that a busy machine does not change the outcome of a test.
func (c *Clock) SetGrace(d time.Duration) { c.grace.Store(int64(d)) }

// Stop lets a test keep what is remembered from aging, except by Advance.
func (c *Clock) Stop() { c.stoppedAt.CompareAndSwap(nil, new(time.Now())) }
