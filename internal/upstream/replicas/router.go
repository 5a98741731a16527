// Package replicas chooses among servers that hold replicas of the same tables.
//
// By default it only expresses preferences: a client's statements go where its
// writes went, and read-only or lagging replicas come last. For tables with
// `consistency: latest` it gives a guarantee: a replica gets a read only after
// it has fetched all that was acknowledged before the read arrived.
package replicas

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"chproxy-dedup/internal/proxy/metrics"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/internal/upstream/failover"
	"chproxy-dedup/internal/upstream/memo"
	"chproxy-dedup/pool"
)

// maxRemembered bounds each of the router's memories.
const maxRemembered = 1 << 15

// Router is safe for concurrent use.
type Router struct {
	cluster *pool.Cluster
	catalog *catalog.Catalog
	metrics *metrics.Replicas
	log     *slog.Logger

	servers    *lru.Cache[*pool.Upstream, *server]
	writes     *lru.Cache[client, write]
	placements *lru.Cache[uint64, placement]
	reported   *lru.Cache[string, struct{}] // tables whose gap is in the log

	syncs   lookups[struct{}]
	layouts lookups[[]member]
	crowds  lookups[bool]
	polls   *memo.Memo[*pool.Upstream, time.Time] // each gives the time when the next is due
	missed  *lru.Cache[missedTable, time.Time]
}

// New returns a router, and adds its metrics. It starts nothing: see [Router.Watch].
func New(cluster *pool.Cluster, c *catalog.Catalog, m *metrics.Metrics, log *slog.Logger) *Router {
	r := &Router{
		cluster: cluster, catalog: c, log: log,
		servers: newCache[*pool.Upstream, *server](), writes: newCache[client, write](),
		placements: newCache[uint64, placement](), reported: newCache[string, struct{}](),
		syncs: newLookups[struct{}](c), layouts: newLookups[[]member](c), crowds: newLookups[bool](c),
		polls: memo.New[*pool.Upstream, time.Time](c.Lookups(), maxRemembered), missed: newCache[missedTable, time.Time](),
	}
	r.metrics = m.WatchReplicas(r.gauges)
	return r
}

func newCache[K comparable, V any]() *lru.Cache[K, V] {
	cache, _ := lru.New[K, V](maxRemembered) // fails only for a size below 1
	return cache
}

// Request is a statement that is about to be sent.
type Request struct {
	Statement *statement.Statement
	Text      *sqltext.Text
	// Upstreams are the servers that may get it, in the order that holds if replicas make no difference.
	Upstreams []*pool.Upstream
	// Key is the token or session by which Upstreams were ordered, if any.
	Key string
	// Bound tells that it belongs to a session, and so goes to the first server that can be reached.
	Bound bool
	// Latest are the tables that must be up to date.
	Latest []Table
	// Stores are all the tables in which an insert's rows land, or nil if they are unknown or on other servers.
	Stores []*catalog.Table
	// Replay tells that the proxy has sent the insert before, and has asked a server what became of it.
	Replay bool
}

// trip is one request's way to a server. It is used by one goroutine at a time.
type trip struct {
	*Router
	Request
	client  client
	catchUp *catchUp // nil unless a table must be up to date
	// peers hold replicas of all that an insert reaches. There are none unless that is known.
	peers []*pool.Upstream
}

// Route orders the servers. With tables in Latest, it waits until one has caught up or none can.
func (r *Router) Route(ctx context.Context, request Request) failover.Route {
	t := &trip{Router: r, Request: request, client: clientOf(request.Statement.Login)}
	order := t.order(ctx)
	if len(t.Latest) > 0 {
		t.catchUp = r.newCatchUp(ctx, request)
		if !t.Bound {
			order = t.catchUp.fastestFirst(order)
		}
	}
	return failover.Route{Upstreams: order, Peers: t.peers, Before: t.before, After: t.after}
}

func (t *trip) order(ctx context.Context) []*pool.Upstream {
	if len(t.Upstreams) < 2 {
		return t.Upstreams
	}
	if t.Bound {
		return t.wherePlaced()
	}
	t.refresh(ctx, t.Statement.Login, t.Stores)
	if t.peers = t.findPeers(); t.peers != nil {
		t.peers = t.byFitness(t.fromHome(t.peers))
		return toFront(t.Upstreams, t.peers...)
	}
	if t.Key != "" {
		return t.wherePlaced()
	}
	if t.writesReplicas() {
		return t.byFitness(t.fromHome(t.Upstreams))
	}
	return t.byFitness(t.Upstreams)
}

func (t *trip) before(ctx context.Context, upstream *pool.Upstream) error {
	if t.Replay && t.storesUnreplicated() {
		switch err := t.OneServer(ctx, upstream, t.Statement, t.catalog.Now()); {
		case errors.Is(err, errCrowded):
			return statement.ReplicaUnchecked.Because("%s", errCrowded.cause)
		case err != nil:
			return failover.PassOver(err)
		}
	}
	if t.catchUp != nil {
		err := t.catchUp.admit(upstream)
		if _, unreachable := errors.AsType[*pool.DialError](err); err != nil && (unreachable || !t.Bound) {
			return failover.PassOver(err)
		}
		if err != nil {
			return err
		}
	}
	// The client can have its reply, and send a read, before the attempt returns.
	t.noteWrite(upstream)
	return nil
}

func (t *trip) after(upstream *pool.Upstream, err error) error {
	if !failover.NothingDone(err) {
		t.noteWrite(upstream)
		t.notePlace(upstream, err)
	}
	return err
}

// toFront returns all, with those of them that are in first at its start.
func toFront(all []*pool.Upstream, first ...*pool.Upstream) []*pool.Upstream {
	rest := slices.DeleteFunc(slices.Clone(all), func(u *pool.Upstream) bool { return slices.Contains(first, u) })
	return slices.Concat(first, rest)
}
