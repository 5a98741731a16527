// Package drops learns from the server's logs which inserts it acknowledged and dropped as repeats.
// Only a native reply shows that, to a recent client, and for an insert that was not queued.
package drops

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"chproxy-dedup/internal/proxy/metrics"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/pool"
)

const (
	// checkEvery and the server's 7.5 seconds between two flushes of a log make a drop show within 15.
	checkEvery = 4 * time.Second
	// An insert is looked for until it is loggedWithin old, and until lostAfter if the log lacks it.
	loggedWithin = 10 * time.Second
	lostAfter    = 25 * time.Second
	maxWatched   = 100_000
	maxDenials   = 4096
	maxRecent    = 20
	maxQueryID   = 256
)

// The reasons of blind spots.
const (
	NotLogged  = "not_logged"
	NotCounted = "not_counted"
	notGranted = "not_granted"
	notAsked   = "not_asked"
	tooMany    = "too_many"
)

// Report tells of the inserts that the server acknowledged, and dropped in whole or in part as repeats.
type Report struct {
	Dropped int
	Recent  []Drop // the newest first
	// Unchecked inserts may have been dropped too. Cause and Remedy are the latest one's.
	Unchecked     int
	Cause, Remedy string
}

// Drop is one dropped insert.
type Drop struct {
	Time        time.Time
	Table, User string
	// QueryID is that of the queue's flush if the server dropped only some inserts of a batch. It does not say which.
	QueryID string
	// Cause and Remedy are text for an operator.
	Cause, Remedy string
}

// BlindSpot is why the proxy cannot tell whether an insert was dropped. The reason is a metric label.
type BlindSpot struct{ Reason, Cause, Remedy string }

// Log is where inserts are logged: on an upstream, or on every server of a cluster that it knows.
type Log struct {
	Upstream *pool.Upstream
	Cluster  string
}

// Insert is one that the server has acknowledged.
type Insert struct {
	Table, User, QueryID string
	Log                  Log
	Began                time.Time
	// QueuedFor is how long after its reply it may still wait in the server's queue.
	QueuedFor time.Duration
	// View may query the log in the background. It is nil if none may.
	View *catalog.View
	// Tables is how many can drop it.
	Tables int
	// Cause and Remedy are those of its Drop, if there is one.
	Cause, Remedy string
	// Dropped tells that the reply showed it.
	Dropped bool
	// BlindSpot is set if the log will not tell.
	BlindSpot *BlindSpot
}

// watched is an insert whose entry in the query log is awaited.
type watched struct {
	Insert
	ended   time.Time
	settled bool // counted as dropped or as unchecked
}

// loggableFor is how long the server has had to log the insert.
func (w *watched) loggableFor(now time.Time) time.Duration { return now.Sub(w.ended) - w.QueuedFor }

// Watcher is safe for concurrent use.
type Watcher struct {
	dropped, unchecked *metrics.ByTable
	log                *slog.Logger
	denied             *lru.Cache[deniedKey, time.Time] // until when

	mu      sync.Mutex
	arrived map[Log][]*watched // but for those that a check has taken
	held    int                // all of them
	report  Report
	warned  map[BlindSpot]bool
}

// NewWatcher returns a watcher, which asks nothing until it runs.
func NewWatcher(m *metrics.Metrics, log *slog.Logger) *Watcher {
	denied, _ := lru.New[deniedKey, time.Time](maxDenials) // fails only for a size below one
	return &Watcher{
		dropped: m.InsertsDeduplicated, unchecked: m.InsertsUnchecked, log: log, denied: denied,
		arrived: map[Log][]*watched{}, warned: map[BlindSpot]bool{},
	}
}

// Report returns what is known since the start.
func (d *Watcher) Report() Report {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.report
}

// Run looks for dropped inserts until ctx ends. It sends no query unless an insert has lately ended.
func (d *Watcher) Run(ctx context.Context) {
	var checks sync.WaitGroup
	defer checks.Wait()
	var running sync.Map // of Log: a server that hangs holds up only its own check
	ticker := time.NewTicker(checkEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		for _, key := range d.keys() {
			if _, busy := running.LoadOrStore(key, true); !busy {
				checks.Go(func() {
					defer running.Delete(key)
					d.check(ctx, key)
				})
			}
		}
	}
}

// Watch takes an insert that has just ended.
func (d *Watcher) Watch(insert Insert) {
	if insert.Log.Upstream == nil || insert.QueryID == "" || len(insert.QueryID) > maxQueryID {
		insert.BlindSpot = &BlindSpot{NotLogged, "the insert's query id is unknown or very long", "Send a short query id"}
	}
	// The names may be slices of a long request, which must not be kept alive.
	insert.User = strings.Clone(insert.User)
	insert.QueryID = strings.Clone(insert.QueryID[:min(len(insert.QueryID), maxQueryID)])
	w := &watched{Insert: insert, ended: time.Now()}
	if insert.Dropped {
		d.count(w, w.QueryID)
	}
	if insert.BlindSpot != nil {
		d.giveUp(*insert.BlindSpot, w)
	} else if !d.add(w) {
		d.giveUp(BlindSpot{tooMany, "more inserts ended than the proxy can keep track of", "Send larger inserts"}, w)
	}
}

func (d *Watcher) add(insert *watched) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.held >= maxWatched {
		return false
	}
	d.held++
	d.arrived[insert.Log] = append(d.arrived[insert.Log], insert)
	return true
}

func (d *Watcher) keys() (keys []Log) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for key := range d.arrived {
		keys = append(keys, key)
	}
	return keys
}

// check takes a log's inserts, and puts back those that it may yet tell of.
func (d *Watcher) check(ctx context.Context, key Log) {
	d.mu.Lock()
	inserts := d.arrived[key]
	delete(d.arrived, key)
	d.mu.Unlock()

	open := d.lookUp(ctx, key, inserts)

	d.mu.Lock()
	defer d.mu.Unlock()
	d.held -= len(inserts) - len(open)
	if len(open) > 0 {
		d.arrived[key] = append(open, d.arrived[key]...)
	}
}

func (d *Watcher) count(insert *watched, queryID string) {
	insert.settled = true
	d.log.Warn("the server dropped an insert as a repeat", "table", insert.Table, "user", insert.User, "query_id", queryID,
		"cause", insert.Cause, "remedy", insert.Remedy)

	d.mu.Lock()
	defer d.mu.Unlock()
	d.report.Dropped++
	drop := Drop{Time: insert.ended, Table: insert.Table, User: insert.User, QueryID: queryID, Cause: insert.Cause, Remedy: insert.Remedy}
	d.report.Recent = slices.Concat([]Drop{drop}, d.report.Recent[:min(len(d.report.Recent), maxRecent-1)])
	d.dropped.WithLabelValues(insert.Table).Inc()
}

func (d *Watcher) giveUp(spot BlindSpot, inserts ...*watched) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, insert := range inserts {
		if insert.settled {
			continue
		}
		insert.settled = true
		d.report.Unchecked++
		d.report.Cause, d.report.Remedy = spot.Cause, spot.Remedy
		if !d.warned[spot] {
			d.warned[spot] = true
			d.log.Warn("whether inserts are dropped as repeats is unknown",
				"table", insert.Table, "cause", spot.Cause, "remedy", spot.Remedy)
		}
		d.unchecked.WithLabelValues(insert.Table, spot.Reason).Inc()
	}
}
