package replicas

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"chproxy-dedup/internal/proxy/metrics"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/internal/upstream/memo"
	"chproxy-dedup/pool"
)

const (
	pollInterval = time.Second
	// intervalPerTable keeps the cost of polling level as tables grow in number.
	intervalPerTable = 2 * time.Millisecond
	// quietInterval is for a server that has no replicas to report, or a login that it does not tell.
	quietInterval = 5 * time.Second
	// pollPatience bounds a poll, for which a statement may be waiting.
	pollPatience = 2 * time.Second
)

// server is what the router knows of one upstream.
type server struct {
	state        atomic.Pointer[state]
	distrustedAt atomic.Pointer[time.Time]
	crowded      atomic.Bool // its address has led to more than one server
	clock        *memo.Clock
}

var unknown = &state{}

func (r *Router) server(upstream *pool.Upstream) *server {
	if s, ok := r.servers.Peek(upstream); ok {
		return s
	}
	s := &server{clock: r.catalog.Lookups().Clock}
	s.state.Store(unknown)
	if first, ok, _ := r.servers.PeekOrAdd(upstream, s); ok {
		return first
	}
	return s
}

// last is of any age, which does for facts that do not change.
func (s *server) last() *state { return s.state.Load() }

func (s *server) current() *state {
	if last := s.last(); s.clock.Now().Sub(last.asked) < maxStateAge {
		return last
	}
	return unknown
}

func (s *server) distrust() { s.distrustedAt.Store(new(s.clock.Now())) }

func (s *server) distrusted() bool {
	at := s.distrustedAt.Load()
	return at != nil && s.clock.Now().Sub(*at) < patience
}

// Watch follows the replicas' state as the catalog account, until ctx ends.
// Without an account, statements ask for it in their own names as they pass.
func (r *Router) Watch(ctx context.Context) {
	for ticks := time.Tick(pollInterval / 4); ; {
		account := r.catalog.Account()
		for _, upstream := range r.cluster.Upstreams() {
			if account != nil && !upstream.Resting() && upstream.Up() && r.pollIsDue(upstream) {
				r.polls.Start(upstream, r.catalog.Now(), r.poll(upstream, account))
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

// refresh waits for a poll where one is due and no account makes it, or where an insert's tables are new.
func (r *Router) refresh(ctx context.Context, login statement.Login, stores []*catalog.Table) {
	var waits sync.WaitGroup
	defer waits.Wait()
	for _, upstream := range r.cluster.Upstreams() {
		notBefore := r.missedAt(upstream, stores)
		if notBefore.IsZero() && r.catalog.Account() == nil && r.pollIsDue(upstream) {
			notBefore = r.catalog.Now().Add(-pollInterval)
		}
		if upstream.Up() && !notBefore.IsZero() {
			// Without the poll, the statement is routed by what was known before.
			waits.Go(func() {
				_, _ = r.polls.Get(ctx, upstream, notBefore, r.poll(upstream, r.catalog.For(login).Privileged()))
			})
		}
	}
}

func (r *Router) pollIsDue(upstream *pool.Upstream) bool {
	last, _ := r.polls.Last(upstream)
	return r.catalog.Now().After(last.Value) && !r.polls.Running(upstream)
}

// missedTable is a replicated table that an insert needed, and that a server had not listed.
type missedTable struct {
	upstream *pool.Upstream
	name     catalog.Name
}

// missedAt returns when a poll must have begun to list all the replicated tables, or the zero time if the last
// one did. A table that the server does not have brings a poll forward only once in each quietInterval.
func (r *Router) missedAt(upstream *pool.Upstream, tables []*catalog.Table) (latest time.Time) {
	listed, now := r.server(upstream).last().tables, r.catalog.Now()
	for _, table := range tables {
		if _, known := listed[table.Name]; known || !table.Traits().Replicated {
			continue
		}
		key := missedTable{upstream, table.Name}
		at, _ := r.missed.Get(key)
		if now.Sub(at) > quietInterval {
			at = now
			r.missed.Add(key, at)
		}
		if at.After(latest) {
			latest = at
		}
	}
	return latest
}

// None of these columns makes the server ask Keeper.
const stateQuery = `SELECT [database, table, concat(zookeeper_name, ':', zookeeper_path),
  toString(is_readonly OR is_session_expired), toString(absolute_delay)] AS fields FROM system.replicas`

// poll returns the lookup that stores a server's state.
func (r *Router) poll(upstream *pool.Upstream, view *catalog.View) memo.Lookup[time.Time] {
	return func(ctx context.Context) (due time.Time, _ error) {
		ctx, cancel := context.WithTimeout(ctx, pollPatience)
		defer cancel()
		server, asked := r.server(upstream), r.catalog.Now()
		rows, err := view.Rows(ctx, upstream, stateQuery)
		if err == nil {
			server.state.Store(server.last().with(replicasIn(rows, view, asked), view, asked))
		} else {
			r.log.Debug("could not read system.replicas", "upstream", upstream.Name(), "cause", err)
		}
		interval := quietInterval
		if tables := len(server.last().tables); tables > 0 && err == nil {
			interval = pollInterval + time.Duration(tables)*intervalPerTable
		}
		return r.catalog.Now().Add(interval), nil
	}
}

func replicasIn(rows [][]string, witness *catalog.View, seen time.Time) map[catalog.Name]replica {
	listed := make(map[catalog.Name]replica, len(rows))
	for _, row := range rows {
		table := replica{path: row[2], seen: seen, witness: witness}
		table.readOnly = row[3] == "1"
		if !table.readOnly {
			seconds, _ := strconv.Atoi(row[4]) // the server printed it from an integer
			table.lag = time.Duration(seconds) * time.Second
		}
		listed[catalog.Name{Database: row[0], Table: row[1]}] = table
	}
	return listed
}

// Status sums up a server's replicated tables.
type Status struct {
	// Known is false if the server has not said within the last minute.
	Known            bool
	Tables, ReadOnly int
	Lag              time.Duration // the largest among those that are writable
}

// Status does no I/O.
func (r *Router) Status(upstream *pool.Upstream) Status {
	state := r.server(upstream).current()
	status := Status{Known: state.known(), Tables: len(state.tables), Lag: state.worst.lag}
	for _, table := range state.tables {
		status.ReadOnly += flag(table.readOnly)
	}
	return status
}

func (r *Router) gauges() (all []metrics.ReplicaState) {
	for _, upstream := range r.cluster.Upstreams() {
		if status := r.Status(upstream); status.Known {
			all = append(all, metrics.ReplicaState{Upstream: upstream.Name(), Lag: status.Lag, ReadOnly: status.ReadOnly})
		}
	}
	return all
}
