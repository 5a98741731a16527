package statement

import (
	"fmt"
	"sync/atomic"

	"github.com/ClickHouse/ch-go/proto"
)

const (
	// ordinaryBytes is what any request may hold, so that a flood of large
	// statements never shuts out the usual ones.
	ordinaryBytes = 64 << 10
	// sharedBytes is the least that all larger ones may hold together.
	sharedBytes = 256 << 20
)

// Memory is what one listener's large statements share. It is safe for concurrent use.
type Memory struct{ used atomic.Int64 }

// Allowance is one request's share of a Memory.
type Allowance struct {
	shared       *Memory
	budget, held int64
}

// Allow begins a request. However high the limit of one is set, four of that size fit.
func (m *Memory) Allow(limit int64) *Allowance {
	return &Allowance{shared: m, budget: max(sharedBytes, 4*limit)}
}

// Take reserves room for more bytes, which stays reserved until Release. Its error is a *Refusal.
func (a *Allowance) Take(bytes int) error {
	before := a.charged()
	a.held += int64(bytes)
	if more := a.charged() - before; more > 0 && a.shared.used.Add(more) > a.budget {
		return &Refusal{
			Code:   proto.ErrMemoryLimitExceeded,
			Reason: "statement_memory",
			Cause:  fmt.Sprintf("the large statements in progress have used up the %d MiB that they share", a.budget>>20),
			Remedy: "Try again later",
		}
	}
	return nil
}

func (a *Allowance) charged() int64 { return max(0, a.held-ordinaryBytes) }

// Release gives back all that was taken.
func (a *Allowance) Release() {
	a.shared.used.Add(-a.charged())
	a.held = 0
}
