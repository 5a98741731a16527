package replicas

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"chproxy-dedup/internal/proxy/journal"
	"chproxy-dedup/internal/proxy/metrics"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/pool"
)

const (
	// patience is how long a replica has to catch up.
	patience = 5 * time.Second
	// headStart is how long a replica is the only one tried. One that has lost such a race is tried last for a while.
	headStart = 100 * time.Millisecond
	// parallelChecks is for the catalog account. A caller may be limited to one query.
	parallelChecks = 8
)

// catchUp brings replicas up to date for one read. It is used by one goroutine at a time.
type catchUp struct {
	*Router
	ctx     context.Context
	stmt    *statement.Statement
	tables  []Table
	caller  *catalog.View
	arrived time.Time
	efforts map[*pool.Upstream]*effort
	ended   chan *effort
}

// effort is the work on one replica.
type effort struct {
	upstream *pool.Upstream
	done     chan struct{} // closed once the fields below are set
	err      error
	gaps     []*uncheckable // for each table, why it goes unchecked
}

func (r *Router) newCatchUp(ctx context.Context, request Request) *catchUp {
	return &catchUp{
		Router: r, ctx: ctx, stmt: request.Statement, tables: request.Latest, caller: r.catalog.For(request.Statement.Login),
		arrived: r.catalog.Now(), efforts: map[*pool.Upstream]*effort{}, ended: make(chan *effort, len(request.Upstreams)),
	}
}

// fastestFirst puts in front the first replica to catch up, if any does.
func (c *catchUp) fastestFirst(order []*pool.Upstream) []*pool.Upstream {
	if len(order) < 2 {
		return order
	}
	order = sortedBy(order, func(u *pool.Upstream) []int { return []int{flag(!u.Up()), flag(c.server(u).distrusted())} })
	for started, failed := 0, 0; failed < len(order); {
		var next <-chan time.Time
		if started < len(order) {
			c.start(order[started])
			started++
			next = time.After(headStart)
		}
		select {
		case <-next:
		case e := <-c.ended:
			if e.err != nil {
				failed++
				continue
			}
			for _, loser := range order[:slices.Index(order, e.upstream)] {
				c.server(loser).distrust()
			}
			return toFront(order, e.upstream)
		}
	}
	return order
}

func (c *catchUp) start(upstream *pool.Upstream) *effort {
	if e, started := c.efforts[upstream]; started {
		return e
	}
	e := &effort{upstream: upstream, done: make(chan struct{}), gaps: make([]*uncheckable, len(c.tables))}
	c.efforts[upstream] = e
	go func() {
		e.err = c.work(e)
		close(e.done)
		c.ended <- e
	}()
	return e
}

// checkedBy is the source of a table's gap, which depends on the grants of the login that checks.
type checkedBy struct {
	login *catalog.View
	table string
}

// admit returns nil once the read may go to upstream, and accounts for the tables that go unchecked.
func (c *catchUp) admit(upstream *pool.Upstream) error {
	e := c.start(upstream)
	<-e.done
	if e.err != nil {
		return e.err
	}
	for i, gap := range e.gaps {
		table := c.tables[i].Shown
		source := journal.SourceOf(checkedBy{c.caller.Privileged(), table})
		if gap == nil {
			c.metrics.Problems.Observe(source)
			continue
		}
		c.metrics.Problems.Observe(source, journal.Problem{Kind: journal.ReplicaUnchecked, Table: table, Cause: gap.cause, Remedy: gap.remedy})
		c.metrics.Unchecked.WithLabelValues(metrics.Label(table)).Inc()
		if known, _ := c.reported.ContainsOrAdd(table, struct{}{}); !known {
			c.log.Warn("exact reads of a table with a quorum may miss acknowledged rows", "table", table, "cause", gap)
		}
	}
	return nil
}

func (c *catchUp) work(e *effort) error {
	ctx, cancel := context.WithTimeout(c.ctx, patience)
	defer cancel()
	checks, ctx := errgroup.WithContext(ctx)
	checks.SetLimit(1)
	if c.caller.Privileged() != c.caller {
		checks.SetLimit(parallelChecks)
	}
	for i, table := range c.tables {
		checks.Go(func() error {
			err := c.check(ctx, e.upstream, table)
			if cannot, ok := errors.AsType[*uncheckable](err); ok && table.Optional {
				e.gaps[i] = cannot
				return nil
			}
			return explain(err, e.upstream, table)
		})
	}
	return checks.Wait()
}

// check brings up to date every replica that a read of table on upstream can reach.
func (c *catchUp) check(ctx context.Context, upstream *pool.Upstream, table Table) error {
	holders, err := c.holders(ctx, upstream, table.Cluster)
	if err != nil {
		return err
	}
	for _, holder := range holders {
		if err := c.sync(ctx, holder, table.Name); err != nil {
			return err
		}
		if err := c.OneServer(ctx, holder, c.stmt, c.arrived); err != nil {
			return err
		}
	}
	return nil
}

func (c *catchUp) sync(ctx context.Context, upstream *pool.Upstream, table catalog.Name) error {
	_, err := asAnyLogin(c.caller, func(view *catalog.View) (struct{}, error) {
		key := question{upstream, view, table.SQL()}
		return c.syncs.get(ctx, key, c.arrived, 0, func(ctx context.Context) (struct{}, error) {
			err := syncReplica(ctx, view, upstream, table, patience)
			c.metrics.Checks.WithLabelValues(upstream.Name(), resultOf(err)).Inc()
			return struct{}{}, err
		})
	})
	if denied(err) {
		return &uncheckable{
			cause:  "no login may run SYSTEM SYNC REPLICA on it",
			remedy: "Set a catalog account that has this grant and is not read-only",
		}
	}
	return err
}
