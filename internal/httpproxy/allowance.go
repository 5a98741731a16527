package httpproxy

import "sync/atomic"

const (
	// ordinaryTextBytes is what any request may hold, so that a flood of large
	// statements never shuts out the usual ones.
	ordinaryTextBytes = 64 << 10
	// sharedTextBytes is what all larger ones may hold together. A few
	// compressed kilobytes are enough to ask for the whole limit of one request.
	sharedTextBytes = 256 << 20
)

// allowance is one request's share of the memory for statements and for decoding them.
type allowance struct {
	limit  int // of the statement
	shared *atomic.Int64
	held   int
	window window
}

// take reserves room for more bytes, which stays reserved until release.
func (a *allowance) take(bytes int) error {
	before := a.charged()
	a.held += bytes
	budget := max(sharedTextBytes, 4*int64(a.limit))
	if more := a.charged() - before; more > 0 && a.shared.Add(more) > budget {
		return tooManyLarge(budget)
	}
	return nil
}

func (a *allowance) charged() int64 { return int64(max(0, a.held-ordinaryTextBytes)) }

func (a *allowance) release() {
	a.shared.Add(-a.charged())
	a.held = 0
	a.window.release()
}
