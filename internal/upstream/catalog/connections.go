package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/upstream/failover"
	"chproxy-dedup/pool"
)

const (
	// maxBusy is for each caller, and for each lane apart.
	maxBusy = 8
	maxIdle = 256
	// A connection keeps the password and profile that it logged in with.
	maxConnectionAge = 30 * time.Second
)

// slots bound what one caller has running, so that nobody waits behind another.
type slots struct{ byLane sync.Map }

type lane struct {
	lookup   bool
	scans    bool // it may read a whole table
	upstream *pool.Upstream
}

func (s *slots) take(ctx context.Context, in lane) (release func(), err error) {
	found, ok := s.byLane.Load(in)
	if !ok {
		found, _ = s.byLane.LoadOrStore(in, make(chan struct{}, maxBusy))
	}
	busy := found.(chan struct{})
	select {
	case busy <- struct{}{}:
		return func() { <-busy }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// request says where and for how long a query of the proxy's own runs.
type request struct {
	lane
	database string // empty for the user's default
	timeout  time.Duration
	fresh    bool // on a connection that is opened for it, and closed afterwards
}

// use calls run until a server answers, be it with an exception, so run must be safe to repeat.
func (v *View) use(ctx context.Context, r request, run func(context.Context, *connection) error) error {
	release, err := v.slots.take(ctx, r.lane)
	if err != nil {
		return err
	}
	defer release()
	route := failover.Route{Upstreams: []*pool.Upstream{r.upstream}, Repeatable: true}
	if r.upstream == nil {
		route.Upstreams = v.inOrder()
	}
	return route.Try(ctx, func(ctx context.Context, attempt failover.Attempt) error {
		defer v.catalog.Occupy(v.login.User)()
		to := destination{v.identity, r.database, attempt.Upstream}
		var conn *connection
		if !r.fresh && !attempt.Again {
			conn = v.catalog.connections.take(to)
		}
		if conn == nil {
			if conn, err = to.connect(ctx); err != nil {
				return err
			}
		}
		return conn.use(ctx, r, run)
	})
}

// inOrder keeps lookups on one server while it is up, and on the one whose access
// rules the account watches. Answers from several need not fit together: a
// view's inner table has its own name on each.
func (v *View) inOrder() []*pool.Upstream {
	var up, down []*pool.Upstream
	for _, upstream := range v.catalog.cluster.ForKey(v.Privileged().login.User) {
		if upstream.Up() {
			up = append(up, upstream)
		} else {
			down = append(down, upstream)
		}
	}
	return append(up, down...)
}

func (conn *connection) use(ctx context.Context, r request, run func(context.Context, *connection) error) error {
	limited, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	err := run(limited, conn)
	// The server counts a query against max_concurrent_queries_for_user until
	// a moment after its last packet, but no longer once it has answered a ping.
	switch answers := conn.client.Ping(limited) == nil; {
	case answers && conn.who.limitsSessions():
		conn.logOut()
	case answers && !r.fresh:
		conn.who.catalog.connections.put(conn)
	default:
		conn.client.Close()
	}
	switch {
	case ch.IsErr(err, proto.ErrTooManySimultaneousQueries):
		// The same holds for the caller's own last statement.
		return fmt.Errorf("%w: %w", failover.ErrBusy, err)
	case err == nil, ch.IsException(err), errors.Is(err, errors.ErrUnsupported):
		return err
	case limited.Err() != nil:
		return failover.PassOver(fmt.Errorf("ClickHouse at %s did not answer within %s: %w", conn.upstream.Name(), r.timeout, limited.Err()))
	}
	return &failover.Lost{Upstream: conn.upstream, Cause: err, Stage: failover.Sent}
}

// connections are those that are idle.
type connections struct {
	mu     sync.Mutex // guards idle and closed
	idle   []*connection
	closed bool
}

func (p *connections) take(to destination) *connection {
	p.mu.Lock()
	defer p.mu.Unlock()
	c := to.who.catalog
	oldest := latest(c.rightsChanged.get(), c.Now().Add(-maxConnectionAge))
	for i, conn := range slices.Backward(p.idle) {
		if conn.destination == to && conn.opened.After(oldest) {
			conn.reaper.Stop()
			p.idle = slices.Delete(p.idle, i, i+1)
			return conn
		}
	}
	return nil
}

func (p *connections) put(conn *connection) {
	p.mu.Lock()
	defer p.mu.Unlock()
	conn.reaper = time.AfterFunc(conn.opened.Add(maxConnectionAge).Sub(conn.who.catalog.Now()), func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if i := slices.Index(p.idle, conn); i >= 0 {
			p.discard(i)
		}
	})
	p.idle = append(p.idle, conn)
	if p.closed || len(p.idle) > maxIdle {
		p.discard(0)
	}
}

// removeIdle hands the user's idle connections over to the caller.
func (p *connections) removeIdle(user string) (removed []*connection) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, conn := range slices.Backward(p.idle) {
		if conn.who.login.User == user {
			conn.reaper.Stop()
			removed, p.idle = append(removed, conn), slices.Delete(p.idle, i, i+1)
		}
	}
	return removed
}

// discard closes an idle connection. The caller holds mu.
func (p *connections) discard(i int) {
	p.idle[i].reaper.Stop()
	p.idle[i].client.Close()
	p.idle = slices.Delete(p.idle, i, i+1)
}

func (p *connections) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for len(p.idle) > 0 {
		p.discard(0)
	}
}
