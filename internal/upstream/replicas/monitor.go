package replicas

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"chproxy-dedup/internal/proxy/metrics"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/upstream/catalog"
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

	mu      sync.Mutex // guards the fields below
	due     time.Time
	polling chan struct{} // nil unless a poll is under way, which closes it
	// sought are the tables for which the last poll was brought forward, and that it did not find.
	sought map[catalog.Name]bool
}

var unknown = &state{}

func (r *Router) server(upstream *pool.Upstream) *server {
	if s, ok := r.servers.Peek(upstream); ok {
		return s
	}
	s := &server{sought: map[catalog.Name]bool{}}
	s.state.Store(unknown)
	if first, ok, _ := r.servers.PeekOrAdd(upstream, s); ok {
		return first
	}
	return s
}

// last is of any age, which does for facts that do not change.
func (s *server) last() *state { return s.state.Load() }

func (s *server) current() *state {
	if last := s.last(); time.Since(last.asked) < maxStateAge {
		return last
	}
	return unknown
}

func (s *server) distrust() { s.distrustedAt.Store(new(time.Now())) }

func (s *server) distrusted() bool {
	at := s.distrustedAt.Load()
	return at != nil && time.Since(*at) < patience
}

// Watch follows the replicas' state as the catalog account, until ctx ends.
// Without an account, statements ask for it in their own names as they pass.
func (r *Router) Watch(ctx context.Context) {
	var polls sync.WaitGroup
	defer polls.Wait()
	for ticks := time.Tick(pollInterval / 4); ; {
		account := r.catalog.Account()
		for _, upstream := range r.cluster.Upstreams() {
			if account != nil && !upstream.Resting() && upstream.Up() && r.server(upstream).claim(true, nil) {
				polls.Go(func() { r.poll(ctx, upstream, account) })
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

// refresh polls, and waits, where that is due and no account does it, or where an insert's tables are new.
func (r *Router) refresh(ctx context.Context, login statement.Login, stores []*catalog.Table) {
	unwatched := r.catalog.Account() == nil
	var polls sync.WaitGroup
	defer polls.Wait()
	for _, upstream := range r.cluster.Upstreams() {
		if !upstream.Up() {
			continue
		}
		server := r.server(upstream)
		missing := server.last().missing(stores)
		if len(missing) > 0 {
			server.awaitPoll()
			missing = server.last().missing(stores)
		}
		if server.claim(unwatched, missing) {
			polls.Go(func() { r.poll(ctx, upstream, r.catalog.For(login).Privileged()) })
		} else if len(missing) > 0 {
			server.awaitPoll()
		}
	}
}

func (s *state) missing(tables []*catalog.Table) (names []catalog.Name) {
	for _, table := range tables {
		if _, known := s.tables[table.ID()]; table.Replicated && !known {
			names = append(names, table.ID())
		}
	}
	return names
}

// claim reports that the caller is to poll now: as a matter of routine if that
// is due, or for a table that has not been sought in vain.
func (s *server) claim(routine bool, missing []catalog.Name) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	urgent := slices.ContainsFunc(missing, func(name catalog.Name) bool { return !s.sought[name] })
	due := time.Now().After(s.due)
	if s.polling != nil || !urgent && (!routine || !due) {
		return false
	}
	if due {
		clear(s.sought)
	}
	for _, name := range missing {
		s.sought[name] = true
	}
	s.polling = make(chan struct{})
	return true
}

func (s *server) awaitPoll() {
	s.mu.Lock()
	polling := s.polling
	s.mu.Unlock()
	if polling != nil {
		<-polling
	}
}

// None of these columns makes the server ask Keeper.
const stateQuery = `SELECT [database, table, concat(zookeeper_name, ':', zookeeper_path),
  toString(is_readonly OR is_session_expired), toString(absolute_delay)] AS fields FROM system.replicas`

// poll follows a claim.
func (r *Router) poll(ctx context.Context, upstream *pool.Upstream, view *catalog.View) {
	ctx, cancel := context.WithTimeout(ctx, pollPatience)
	defer cancel()
	server, asked := r.server(upstream), time.Now()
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
	server.mu.Lock()
	defer server.mu.Unlock()
	close(server.polling)
	server.due, server.polling = time.Now().Add(interval), nil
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
