package insert

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/prometheus/client_golang/prometheus"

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
	maxRecent    = 20
	maxQueryID   = 256
)

// DropReport tells of the inserts that the server acknowledged, and dropped in whole or in part as repeats.
type DropReport struct {
	Dropped int
	Recent  []Drop // the newest first
	// Unchecked inserts may have been dropped too. Cause and Remedy are the latest one's.
	Unchecked     int
	Cause, Remedy string
}

// Drop is one dropped insert.
type Drop struct {
	Time                 time.Time
	Table, User, QueryID string
	// Among is set if the server does not say which insert of a batch it dropped. QueryID is then the batch's.
	Among []string
}

// blindSpot is why the proxy cannot tell whether an insert was dropped. The reason is a metric label.
type blindSpot struct{ reason, cause, remedy string }

// watched is an acknowledged insert whose entry in the query log is awaited.
type watched struct {
	table, user, queryID string
	began, ended         time.Time
	due                  time.Time     // when a queue has flushed it at the latest
	view                 *catalog.View // that may ask in the background, if any
	stores               int
	repeat               bool
	settled              bool // counted as dropped or as unchecked
}

// logKey is where inserts are logged: on an upstream, or on the cluster of a Distributed table.
type logKey struct {
	upstream *pool.Upstream
	cluster  string
}

// drops learns from the server's logs which inserts it dropped. Only a native
// reply shows that, to a recent client, and for an insert that was not queued.
type drops struct {
	dropped, unchecked *prometheus.CounterVec
	log                *slog.Logger
	denied             *lru.Cache[deniedKey, denial]

	mu      sync.Mutex
	arrived map[logKey][]*watched // but for those that a check has taken
	held    int                   // all of them
	report  DropReport
	warned  map[blindSpot]bool
}

func newDrops(m *metrics.Metrics, log *slog.Logger) *drops {
	return &drops{
		dropped: m.InsertsDeduplicated, unchecked: m.InsertsUnchecked(), log: log, denied: newLRU[deniedKey, denial](maxPlaces),
		arrived: map[logKey][]*watched{}, warned: map[blindSpot]bool{},
	}
}

// Drops returns what is known since the start.
func (p *Planner) Drops() DropReport {
	p.drops.mu.Lock()
	defer p.drops.mu.Unlock()
	return p.drops.report
}

// Watch looks for dropped inserts until ctx ends. It sends no query unless an insert has lately ended.
func (p *Planner) Watch(ctx context.Context) {
	var checks sync.WaitGroup
	defer checks.Wait()
	var running sync.Map // of logKey: a server that hangs holds up only its own check
	ticker := time.NewTicker(checkEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		for _, key := range p.drops.keys() {
			if _, busy := running.LoadOrStore(key, true); !busy {
				checks.Go(func() {
					defer running.Delete(key)
					p.drops.check(ctx, key)
				})
			}
		}
	}
}

func (p *Plan) watchForDrop(outcome Outcome) {
	if outcome.Failed && !outcome.Deduplicated || !p.mayBeDropped() {
		return
	}
	d, now := p.planner.drops, time.Now()
	insert := &watched{
		table: p.Table, user: strings.Clone(p.stmt.Login.User), began: p.began, ended: now, due: now.Add(p.settings.queueDelay()),
		queryID: strings.Clone(outcome.QueryID[:min(len(outcome.QueryID), maxQueryID)]),
		stores:  len(p.graph.windowed()), repeat: p.verdict.repeat, view: p.backgroundView(),
	}
	if outcome.Deduplicated {
		d.count(insert, Drop{QueryID: insert.queryID})
	}
	if spot := p.unlogged(outcome); spot != nil {
		d.giveUp(*spot, insert)
		return
	}
	key := logKey{upstream: outcome.Upstream}
	if p.graph.distributed {
		key.cluster = p.graph.tables[0].Cluster
	}
	if !d.add(key, insert) {
		d.giveUp(blindSpot{"too_many", "more inserts ended than the proxy can keep track of", "Send larger inserts"}, insert)
	}
}

func (p *Plan) mayBeDropped() bool {
	return p.graph != nil && (len(p.graph.windowed()) > 0 || p.graph.isPartlyHidden())
}

// backgroundView is nil where a query of the proxy's could make the user's next one fail.
func (p *Plan) backgroundView() *catalog.View {
	if p.settings.isOn("max_concurrent_queries_for_user") && !p.asAccount {
		return nil
	}
	return p.view
}

// unlogged returns why the query log will not tell, or nil.
func (p *Plan) unlogged(outcome Outcome) *blindSpot {
	if outcome.Upstream == nil || outcome.QueryID == "" || len(outcome.QueryID) > maxQueryID {
		return &blindSpot{notLogged, "the insert's query id is unknown or very long", "Send a short query id"}
	}
	s := p.settings
	for name, hides := range map[string]bool{
		"log_queries":                       !s.isOn("log_queries"),
		"log_profile_events":                !s.isOn("log_profile_events"),
		"log_queries_min_query_duration_ms": s.isOn("log_queries_min_query_duration_ms"),
		"log_queries_probability":           strings.HasPrefix(s.value("log_queries_probability"), "0"),
		"log_queries_min_type":              strings.HasPrefix(s.value("log_queries_min_type"), "EXCEPTION"),
	} {
		if hides {
			return &blindSpot{notLogged, name + " keeps inserts out of system.query_log", "Leave " + name + " at its default for writers"}
		}
	}
	return nil
}

// queueDelay is how long after its reply an insert may still wait in the queue.
func (s settings) queueDelay() time.Duration {
	if s.isOn("wait_for_async_insert") {
		return 0
	}
	longest := max(number(s.value("async_insert_busy_timeout_max_ms")), number(s.value("async_insert_busy_timeout_ms")))
	return time.Duration(min(longest, time.Minute.Milliseconds())) * time.Millisecond
}

func (d *drops) add(key logKey, insert *watched) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.held >= maxWatched {
		return false
	}
	d.held++
	d.arrived[key] = append(d.arrived[key], insert)
	return true
}

func (d *drops) keys() (keys []logKey) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for key := range d.arrived {
		keys = append(keys, key)
	}
	return keys
}

// check takes a log's inserts, and puts back those that it may yet tell of.
func (d *drops) check(ctx context.Context, key logKey) {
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

func (d *drops) count(insert *watched, drop Drop) {
	insert.settled = true
	drop.Time, drop.Table, drop.User = insert.ended, insert.table, insert.user
	attrs := []any{"table", drop.Table, "user", drop.User, "query_id", drop.QueryID}
	if drop.Among != nil {
		attrs = append(attrs, "among", drop.Among)
	}
	d.log.Warn("the server dropped an insert as a repeat", attrs...)

	d.mu.Lock()
	defer d.mu.Unlock()
	d.report.Dropped++
	d.report.Recent = slices.Concat([]Drop{drop}, d.report.Recent[:min(len(d.report.Recent), maxRecent-1)])
	d.dropped.WithLabelValues(insert.table).Inc()
}

func (d *drops) giveUp(spot blindSpot, inserts ...*watched) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, insert := range inserts {
		if insert.settled {
			continue
		}
		insert.settled = true
		d.report.Unchecked++
		d.report.Cause, d.report.Remedy = spot.cause, spot.remedy
		if !d.warned[spot] {
			d.warned[spot] = true
			d.log.Warn("whether inserts are dropped as repeats is unknown",
				"table", insert.table, "cause", spot.cause, "remedy", spot.remedy)
		}
		d.unchecked.WithLabelValues(insert.table, spot.reason).Inc()
	}
}
