// Package audit runs a sample of live reads again, to prove exact answers right and to measure how wrong the others are.
//
// A check starts only as a client's statement ends, so an idle proxy sends nothing. One runs at a time,
// and the next waits until the time that it took is within the policy's budget.
package audit

import (
	"context"
	"log/slog"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"chproxy-dedup/internal/proxy/metrics"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/reads/answers"
	"chproxy-dedup/internal/reads/trial"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
	"chproxy-dedup/pool"
)

const (
	// firstCost is what the first check must have saved up, and leastCost what any is charged.
	firstCost, leastCost = 50 * time.Millisecond, time.Millisecond
	// maxSampleAge is how long a read waits for its turn, before any newer one takes its place.
	maxSampleAge = time.Minute
	maxKinds     = 1 << 14
	// MaxSQLBytes bounds the reads that are sampled.
	MaxSQLBytes = 256 << 10
)

// Config holds what the audit works with. All fields are required.
type Config struct {
	Policy  func() *policy.Policy
	Cluster *pool.Cluster
	Catalog *catalog.Catalog
	// Planner and Answers are those that serve the clients.
	Planner *reads.Planner
	Answers *answers.Cache
	Metrics *metrics.Metrics
	Log     *slog.Logger
}

// Kind is what makes reads alike for the audit, which favours the kinds that it has checked least.
type Kind struct {
	Shape  uint64
	Caller string
	// Treatment names the forms, and where the answer came from.
	Treatment string
}

// Sample is a read that has been answered. It is immutable.
type Sample struct {
	// Statement has no session. It is nil if the read cannot be repeated outside its own.
	Statement *statement.Statement
	// Who is the caller as it is served, and Exact the same caller asking for exact reads.
	Who, Exact policy.Identity
	// Upstream may be nil.
	Upstream *pool.Upstream
	// Served is the SQL that gave the answer.
	Served trial.Form
	// Forms are the cheaper forms in it. A read with none, and without Kept, is checked for its eventual tables.
	Forms []reads.Use
	Kept  *Kept
	// DryRun says that no table was read exactly, whatever the policy asks.
	DryRun bool

	kind    Kind
	offered time.Time
}

// Kept is for an answer that was kept, or merged from kept states.
type Kept struct {
	Shortcut reads.Shortcut
	Tables   []*catalog.Table
	// Key and State are those that the answer holds for. Unchanged asks the server whether that is still the state.
	Key       answers.Key
	State     answers.Validator
	Unchanged func(context.Context) bool
}

// Auditor is safe for concurrent use.
type Auditor struct {
	Config
	plain   *reads.Planner
	checked *lru.Cache[Kind, int]
	// witnesses are the plain answers to reads with kept ones. Only Run uses them.
	witnesses *lru.Cache[answers.Key, witness]
	due       chan struct{}
	results   results

	mu      sync.Mutex // guards the fields below
	pending *Sample
	// rank is how often pending's kind has been checked.
	rank    int
	running bool
	// reading is the last work of any kind, and findings the last run of doctor, which began at findingsRead on the catalog's clock.
	reading, findings effort
	findingsRead      time.Time
}

// effort is the last run of one kind of work.
type effort struct {
	ended time.Time
	cost  time.Duration
}

// isDue reports whether the run is within a share of the time since it began.
func (e effort) isDue(now time.Time, share float64) bool {
	return share > 0 && now.Sub(e.ended).Seconds() >= e.cost.Seconds()*(1/share-1)
}

// New returns an auditor, which checks nothing until it runs.
func New(config Config) *Auditor {
	a := &Auditor{Config: config, plain: reads.NewPlainPlanner(config.Catalog), due: make(chan struct{}, 1)}
	// lru.New fails only for a size below one.
	a.checked, _ = lru.New[Kind, int](maxKinds)
	a.witnesses, _ = lru.New[answers.Key, witness](maxWitnesses)
	a.reading = effort{time.Now(), firstCost}
	return a
}

// Offer takes note of a read. It calls describe only if the read is to be the next that is checked.
func (a *Auditor) Offer(kind Kind, describe func() Sample) {
	rank, _ := a.checked.Peek(kind)
	now := time.Now()
	a.mu.Lock()
	// Of one kind the newest is best, since its table is the most likely to be unchanged.
	wanted := a.pending == nil || rank < a.rank || now.Sub(a.pending.offered) > maxSampleAge || kind == a.pending.kind && a.isDueLocked(now)
	a.mu.Unlock()
	if !wanted {
		return
	}
	sample := describe()
	sample.kind, sample.offered = kind, now
	a.mu.Lock()
	defer a.mu.Unlock()
	a.pending, a.rank = &sample, rank
}

func (a *Auditor) isDueLocked(now time.Time) bool {
	return !a.running && a.reading.isDue(now, a.Policy().Audit.Budget)
}

// Wake is called as any statement ends. It starts a check, if the budget allows one.
func (a *Auditor) Wake() {
	now := time.Now()
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.isDueLocked(now) && (a.pending != nil || a.findingsAreDueLocked(now)) {
		a.running = true
		a.due <- struct{}{}
	}
}

// Run makes the checks until ctx ends.
func (a *Auditor) Run(ctx context.Context) {
	for {
		select {
		case <-a.due:
			a.work(ctx)
		case <-ctx.Done():
			return
		}
	}
}

func (a *Auditor) work(ctx context.Context) {
	began := time.Now()
	a.mu.Lock()
	sample, forFindings := a.pending, a.findingsAreDueLocked(began)
	if !forFindings {
		a.pending = nil
	}
	a.mu.Unlock()

	if forFindings {
		a.refreshFindings(ctx)
	} else if sample != nil {
		times, _ := a.checked.Get(sample.kind)
		a.checked.Add(sample.kind, times+1)
		a.check(ctx, sample)
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	a.running, a.reading = false, effort{time.Now(), max(time.Since(began), leastCost)}
	if forFindings {
		a.findings = a.reading
	}
	if a.pending != nil {
		a.rank, _ = a.checked.Peek(a.pending.kind)
	}
}
