package replicas

import (
	"errors"
	"hash/maphash"
	"math/bits"
	"net/netip"
	"slices"
	"time"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/internal/upstream/failover"
	"chproxy-dedup/pool"
)

const (
	// FarBehind is the lag from which a replica is passed over.
	FarBehind = 10 * time.Second
	// stayFor is how long after a write a client prefers that server to an equally good one.
	stayFor = time.Minute
	// doubtFor is how long the retry of an insert whose outcome is unknown goes to no other server.
	doubtFor = 5 * time.Minute
)

// client takes in all the connections of a driver's pool.
type client struct {
	user    string
	address netip.Addr
}

func clientOf(login statement.Login) client { return client{login.User, login.Address.Addr()} }

// write is the last that a client made to replicated tables.
type write struct {
	upstream *pool.Upstream
	at       time.Time
}

// writesReplicas takes a write whose tables are unknown for one that does, if there are any such tables.
func (t *trip) writesReplicas() bool {
	if t.Stores != nil {
		return slices.ContainsFunc(t.Stores, func(table *catalog.Table) bool { return table.Traits().Replicated })
	}
	writes := t.Text.Kind == sqltext.Insert || t.Text.Kind.ChangesSchema()
	hasReplicas := func(u *pool.Upstream) bool { return len(t.server(u).last().tables) > 0 }
	return writes && slices.ContainsFunc(t.cluster.Upstreams(), hasReplicas)
}

// storesUnreplicated reports that only the server which took an insert would drop its repeat.
func (t *trip) storesUnreplicated() bool {
	return slices.ContainsFunc(t.Stores, func(table *catalog.Table) bool { return !table.Traits().Replicated })
}

func (t *trip) noteWrite(upstream *pool.Upstream) {
	if len(t.cluster.Upstreams()) > 1 && t.writesReplicas() {
		t.writes.Add(t.client, write{upstream, t.catalog.Now()})
	}
}

// fromHome orders servers by the client, so that its writes go to one replica through any instance.
func (t *trip) fromHome(upstreams []*pool.Upstream) []*pool.Upstream {
	home := t.cluster.ForKey(t.client.user + "@" + t.client.address.String())
	return sortedBy(upstreams, func(u *pool.Upstream) []int { return []int{slices.Index(home, u)} })
}

// findPeers returns the servers that share an insert's tables with the one that it would go to.
// Any of them drops a retry. A server of another shard has tables of the same names, and does not.
func (t *trip) findPeers() []*pool.Upstream {
	if len(t.Stores) == 0 {
		return nil
	}
	for _, first := range t.Upstreams {
		paths := t.server(first).last().paths(t.Stores)
		if paths != nil {
			return slices.DeleteFunc(slices.Clone(t.Upstreams), func(u *pool.Upstream) bool {
				return u != first && !slices.Equal(t.server(u).last().paths(t.Stores), paths)
			})
		}
		if first.Up() {
			break
		}
	}
	return nil
}

// byFitness keeps the order of servers that are equally fit for the statement.
func (t *trip) byFitness(upstreams []*pool.Upstream) []*pool.Upstream {
	own, wrote := t.writes.Peek(t.client)
	writes := t.writesReplicas()
	return sortedBy(upstreams, func(u *pool.Upstream) []int {
		server := t.server(u)
		state := server.current()
		trouble := state.troubleFor(t.Text, t.Stores)
		elsewhere := wrote && u != own.upstream
		recent := wrote && t.catalog.Now().Sub(own.at) < stayFor
		mayLackOwn := elsewhere && (recent || state.known()) && !state.completeUntil().After(own.at)
		return []int{
			flag(!u.Up()),
			flag(writes && trouble.readOnly),
			flag(mayLackOwn),
			flag(trouble.readOnly),
			bits.Len(uint(trouble.lag / FarBehind)),
			flag(elsewhere && recent),
		}
	})
}

// placement is where a key last went.
type placement struct {
	upstream *pool.Upstream
	// doubtedAt is set if it is unknown whether the insert was stored there.
	doubtedAt time.Time
}

var keySeed = maphash.MakeSeed()

func (t *trip) notePlace(upstream *pool.Upstream, err error) {
	if t.Key == "" || len(t.cluster.Upstreams()) < 2 {
		return
	}
	place := placement{upstream: upstream}
	if _, lost := errors.AsType[*failover.Lost](err); lost && !t.Bound && t.storesUnreplicated() {
		place.doubtedAt = t.catalog.Now()
	}
	t.placements.Add(maphash.String(keySeed, t.Key), place)
}

// wherePlaced keeps a key on the server that took it while its first choice was
// down. Only that server has the session, or would drop the retry.
func (t *trip) wherePlaced() []*pool.Upstream {
	place, ok := t.placements.Peek(maphash.String(keySeed, t.Key))
	switch {
	case !ok || !slices.Contains(t.Upstreams, place.upstream):
		return t.Upstreams
	case t.catalog.Now().Sub(place.doubtedAt) < doubtFor:
		return []*pool.Upstream{place.upstream}
	case place.upstream.Up():
		return toFront(t.Upstreams, place.upstream)
	default:
		return t.Upstreams
	}
}

// sortedBy is stable, and ranks each server once, since its state moves during a sort.
func sortedBy(upstreams []*pool.Upstream, rankOf func(*pool.Upstream) []int) []*pool.Upstream {
	ranks := make(map[*pool.Upstream][]int, len(upstreams))
	for _, upstream := range upstreams {
		ranks[upstream] = rankOf(upstream)
	}
	return slices.SortedStableFunc(slices.Values(upstreams), func(a, b *pool.Upstream) int {
		return slices.Compare(ranks[a], ranks[b])
	})
}

func flag(on bool) int {
	if on {
		return 1
	}
	return 0
}
