package answers

import (
	"hash/maphash"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"chproxy-dedup/internal/proxy/statement"
)

const (
	maxRepeats = 1 << 14
	// A read that is below both sizes, or takes less time, costs the server no more than a check.
	minRows, minBytes, minQueryTime = 100_000, 8 << 20, 10 * time.Millisecond
	// checkShare is the part of a read's running time that may go on checks which find a change.
	checkShare = 16
	// maxCredit and maxDebt are in runs of the read. They let it forget its past.
	maxCredit, maxDebt = 4, 16
)

// Repeats decides which reads are worth a check: those that have run before and cost more than it. Each has an
// account of time, which gains what its kept answers save and a share of what its runs take, and pays for its checks.
// It is safe for concurrent use.
type Repeats struct {
	seed maphash.Seed

	mu       sync.Mutex // guards all below
	forced   bool
	accounts *simplelru.LRU[ReadID, account]
}

// ReadID is a hash of a read, whose collisions cost only time.
type ReadID uint64

type account struct {
	queryTime, balance time.Duration
	rowsRead           uint64
	// promising is set if the last read left an answer, or gained by one. The next is checked even on credit.
	promising bool
}

func newRepeats() *Repeats {
	accounts, _ := simplelru.NewLRU[ReadID, account](maxRepeats, nil) // fails only for a size below 1
	return &Repeats{seed: maphash.MakeSeed(), accounts: accounts}
}

// Force lets a test have every read checked and kept, from its first run.
func (r *Repeats) Force() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.forced = true
}

// Forced reports whether Force was called.
func (r *Repeats) Forced() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.forced
}

// ID does not depend on the order of settings and parameters.
func (r *Repeats) ID(stmt *statement.Statement) ReadID {
	id := maphash.Comparable(r.seed, [...]string{string(stmt.Protocol), stmt.Login.User, stmt.Database, stmt.SQL})
	for _, setting := range stmt.Settings {
		id += maphash.Comparable(r.seed, setting)
	}
	for name, value := range stmt.Params {
		id += maphash.Comparable(r.seed, [...]string{name, value})
	}
	return ReadID(id)
}

// Advice says what a read can afford.
type Advice struct {
	// Check is for the one that finds a kept answer, and Keep for the second that a new answer needs.
	Check, Keep bool
	// RowsRead is what its last full run took.
	RowsRead uint64
}

// Advise is called before a read.
func (r *Repeats) Advise(id ReadID) Advice {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.forced {
		return Advice{Check: true, Keep: true}
	}
	a, known := r.accounts.Get(id)
	return Advice{Check: known && (a.promising || a.balance >= 0), Keep: known && a.balance >= 0, RowsRead: a.rowsRead}
}

// Run is a read that the server ran in full.
type Run struct {
	QueryTime, CheckTime time.Duration
	RowsRead, BytesRead  uint64
	// Fits tells that the reply was complete and within the limit for an answer, and Kept that it was kept.
	Fits, Kept bool
}

// NoteRun is called after a read that gained nothing by what is kept.
func (r *Repeats) NoteRun(id ReadID, run Run) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !run.Fits || run.QueryTime < minQueryTime || run.RowsRead < minRows && run.BytesRead < minBytes {
		r.accounts.Remove(id)
		return
	}
	a, _ := r.accounts.Peek(id)
	a.queryTime, a.rowsRead, a.promising = run.QueryTime, run.RowsRead, run.Kept
	r.accounts.Add(id, a.plus(run.QueryTime/checkShare-run.CheckTime))
}

// NoteShortcut is called after a read that was answered from what is kept, with the time that all of it took.
func (r *Repeats) NoteShortcut(id ReadID, took time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if a, known := r.accounts.Peek(id); known {
		a.promising = took < a.queryTime
		r.accounts.Add(id, a.plus(a.queryTime-took))
	}
}

func (a account) plus(gain time.Duration) account {
	a.balance = min(max(a.balance+gain, -maxDebt*a.queryTime), maxCredit*a.queryTime)
	return a
}
