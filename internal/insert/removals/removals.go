// Package removals finds what has taken rows out of a table and left their tokens in its
// deduplication window, where they would make the server drop a reload:
//
//	INSERT INTO t VALUES (1); DELETE FROM t WHERE 1; INSERT INTO t VALUES (1) -- t is empty
//
// The server's record of the last removal goes into the token, so all instances agree.
// TRUNCATE and DROP PARTITION clear the deduplication window themselves, and change no token.
package removals

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"chproxy-dedup/internal/insert/systables"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/internal/upstream/memo"
)

const (
	// Patience is how long an insert waits to learn of removals.
	Patience   = 2 * time.Second
	maxSources = 4096
	maxTables  = 65536 // of all sources together
)

// Table is one that has a deduplication window.
type Table struct {
	*catalog.Table
	// MutationsKept is how many finished ones an unreplicated table lists, or 0 for all.
	MutationsKept int64
}

// State is what was known of some tables' removals at one time.
type State struct {
	// Marks are the token's list of removals.
	Marks string
	// InDoubt tells that the server did not answer in time. Marks then differ from any that were sure.
	InDoubt bool

	at     time.Time
	tables []tableState
}

type tableState struct {
	Table
	last
}

// last holds a table's latest removals, and how far its list of mutations has been seen.
type last struct {
	// deletion is the number of the last deleting mutation, or 0. highest stays
	// when a mutation is killed, so that an earlier token does not come back.
	deletion, highest int64
	mutation          int64 // the newest of any kind
	move              int64 // when a partition last left, in Unix microseconds
}

// Tracker is safe for concurrent use.
type Tracker struct {
	catalog *catalog.Catalog
	log     *slog.Logger
	sources *lru.Cache[systables.Source, *source]
	tables  *lru.Cache[tableKey, *history]
	lookups *memo.Memo[*lookup, struct{}]
}

type tableKey struct {
	source *source
	name   catalog.Name
	uuid   string
}

// NewTracker returns a tracker, whose lookups end when the catalog closes.
func NewTracker(c *catalog.Catalog, log *slog.Logger) *Tracker {
	t := &Tracker{catalog: c, log: log, lookups: memo.New[*lookup, struct{}](c.Lookups(), 0)}
	t.sources, _ = lru.New[systables.Source, *source](maxSources) // fails only for a size below one
	t.tables, _ = lru.New[tableKey, *history](maxTables)
	return t
}

// source is what is known of one server, as one login sees it.
type source struct {
	systables.Source
	*Tracker

	mu             sync.Mutex // guards all below, and the source's histories
	ofTables       lookup
	ofLog          lookup
	inUse          map[*history]bool
	activity       string // see activityQuery; empty if it is unknown
	activityRead   time.Time
	activityChange time.Time              // when it was last seen to differ, or was unknown
	logRead        time.Time              // when the last lookup of the log began that succeeded
	emptiedSeen    time.Time              // when a table was last seen to have lost a partition
	moves          map[catalog.Name]int64 // within logPeriod
	deniedUntil    map[string]time.Time   // by system table
	warned         time.Time
}

// lookup is one of a source's two kinds, which run apart so that neither delays the other.
type lookup struct {
	run     func(context.Context) error
	overdue time.Time // when the running one has used up an insert's patience; zero if none runs
}

// history is what is known of one table.
type history struct {
	tableState
	read     time.Time
	used     time.Time // by an insert
	changed  time.Time // by a statement through this instance
	activity string    // the source's, when the table was read
	emptied  string    // describes the parts that were emptied a moment before
}

// State returns the tables' removals up to notBefore at least. It takes no longer than Patience.
func (t *Tracker) State(ctx context.Context, at systables.Source, tables []Table, notBefore time.Time) State {
	state := State{at: t.catalog.Now()}
	if len(tables) == 0 {
		return state
	}
	s := t.source(at)
	histories := s.use(tables, state.at)
	err := s.catchUp(ctx, histories, notBefore, state.at)
	sure := err == nil
	if !sure {
		s.warnOfFailure(err)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	var marks []string
	for _, h := range histories {
		if h.highest > 0 {
			marks = append(marks, fmt.Sprintf("%s deleted %d %d", h.Name, h.deletion, h.highest))
		}
		if h.move = max(h.move, s.moves[h.Name]); h.move > 0 && !h.Traits().Replicated {
			marks = append(marks, fmt.Sprintf("%s moved %d", h.Name, h.move))
		}
		state.tables = append(state.tables, h.tableState)
	}
	if !sure {
		// Every removal changes the activity, so no reload gets the token of its load.
		activity := s.activity
		if s.activityRead.Before(notBefore) {
			activity = ""
		}
		marks = append(marks, "unknown "+cmp.Or(activity, rand.Text()))
	}
	slices.Sort(marks)
	state.Marks, state.InDoubt = strings.Join(slices.Compact(marks), "\n"), !sure
	return state
}

// Prefetch makes the lookups that State would wait for at a later time, if it may then know removals up to MaxAge late.
func (t *Tracker) Prefetch(ctx context.Context, at systables.Source, tables []Table, later time.Time) {
	s := t.source(at)
	_ = s.catchUp(ctx, s.use(tables, t.catalog.Now()), later.Add(-catalog.MaxAge), later)
}

// catchUp fails unless, within Patience, the histories were read after notBefore, and the log is current at a time.
func (s *source) catchUp(ctx context.Context, histories []*history, notBefore, at time.Time) error {
	deadline, readsLog := time.Now().Add(s.catalog.Lookups().Patience(Patience)), false
	err := s.await(ctx, &s.ofTables, deadline, func() bool {
		// A replicated table clears the deduplication window of a partition that leaves it.
		readsLog = slices.ContainsFunc(histories, func(h *history) bool { return !h.Traits().Replicated })
		return !slices.ContainsFunc(histories, func(h *history) bool { return !s.isCurrent(h, notBefore) })
	})
	if readsLog {
		err = cmp.Or(err, s.await(ctx, &s.ofLog, deadline, func() bool { return s.logIsCurrent(at) }))
	}
	return err
}

func (t *Tracker) source(at systables.Source) *source {
	if s, ok := t.sources.Get(at); ok {
		return s
	}
	s := &source{
		Source: at, Tracker: t,
		inUse: map[*history]bool{}, moves: map[catalog.Name]int64{}, deniedUntil: map[string]time.Time{},
	}
	s.ofTables.run, s.ofLog.run = s.readTables, s.readLog
	if first, ok, _ := t.sources.PeekOrAdd(at, s); ok {
		return first
	}
	return s
}

// use returns the tables' histories, and has the next lookup cover them.
func (s *source) use(tables []Table, now time.Time) (histories []*history) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, table := range tables {
		key := tableKey{s, table.Name, table.UUID}
		h, known := s.tables.Get(key)
		if !known {
			h = new(history)
			s.tables.Add(key, h)
		}
		if changed := s.catalog.ChangedAt(catalog.Reach{Names: []catalog.Name{key.name}}, h.used); changed.After(h.used) {
			h.changed = changed
		}
		h.Table, h.used, s.inUse[h] = table, now, true
		histories = append(histories, h)
	}
	return histories
}

// await runs lookups until done, which is called under mu, reports true. It gives up
// when one fails, at the deadline, or at once if the running one is overdue.
func (s *source) await(ctx context.Context, l *lookup, deadline time.Time, done func() bool) error {
	for {
		s.mu.Lock()
		current, overdue := done(), l.overdue
		s.mu.Unlock()
		if current {
			return nil
		}
		if !overdue.IsZero() && time.Now().After(overdue) {
			return context.DeadlineExceeded
		}
		waiting, cancel := context.WithDeadline(ctx, deadline)
		_, err := s.lookups.Get(waiting, l, time.Time{}, func(ctx context.Context) (struct{}, error) {
			s.setOverdue(l, time.Now().Add(s.catalog.Lookups().Patience(Patience)))
			defer s.setOverdue(l, time.Time{})
			return struct{}{}, l.run(ctx)
		})
		cancel()
		if err != nil {
			return err
		}
	}
}

func (s *source) setOverdue(l *lookup, at time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l.overdue = at
}

func (s *source) warnOfFailure(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.warned) > time.Minute {
		s.warned = time.Now()
		s.log.Warn("the proxy cannot learn in time whether rows were removed, so a retried insert may be stored twice",
			"upstream", s.Upstream.Name(), "cause", err)
	}
}
