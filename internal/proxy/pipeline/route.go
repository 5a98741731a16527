package pipeline

import (
	"cmp"
	"context"
	"slices"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/upstream/failover"
	"chproxy-dedup/internal/upstream/replicas"
	"chproxy-dedup/pool"
)

// Place is where a client's state is. The zero value is a client without any.
type Place struct {
	// Upstream holds the state, if that is known. No other server will do.
	Upstream *pool.Upstream
	// Key names a session, and picks its server.
	Key string
}

// Route returns the servers for a request that is no statement, such as a login or a query of the proxy's own.
func (p *Pipeline) Route(protocol statement.Protocol, user string, place Place) failover.Route {
	route := routeOver(protocol, p.upstreamsFor(place))
	route.After = p.retryIfCrowdedOut(user)
	return route
}

func (p *Pipeline) upstreamsFor(place Place) []*pool.Upstream {
	switch {
	case place.Upstream != nil:
		return []*pool.Upstream{place.Upstream}
	case place.Key != "":
		return p.config.Cluster.ForKey(place.Key)
	}
	return p.config.Cluster.ForRead()
}

// routeOver leaves out the servers that do not speak the protocol.
func routeOver(protocol statement.Protocol, upstreams []*pool.Upstream) failover.Route {
	lacksHTTP := func(u *pool.Upstream) bool { return u.URL() == nil }
	if protocol != statement.HTTP || !slices.ContainsFunc(upstreams, lacksHTTP) {
		return failover.Route{Upstreams: upstreams}
	}
	route := failover.Route{Upstreams: slices.DeleteFunc(slices.Clone(upstreams), lacksHTTP)}
	if len(route.Upstreams) == 0 {
		route.Refusal = statement.NoHTTPServer.Because("no upstream has an HTTP URL")
	}
	return route
}

// Route returns the servers for the statement. Unless the client has state, a key
// such as a token picks the server, so that a retry meets its first attempt.
func (j *Job) Route(key string) failover.Route {
	place := j.client.Place()
	bound := place != Place{}
	place.Key = cmp.Or(place.Key, key)
	route := routeOver(j.stmt.Protocol, j.pipeline.upstreamsFor(place))
	if route.Refusal != nil {
		return route
	}
	request := replicas.Request{Statement: j.stmt, Text: j.text, Upstreams: route.Upstreams, Key: place.Key, Bound: bound}
	if j.read != nil && !j.Policy.DryRun {
		request.Latest = j.read.Latest
	}
	if j.insert != nil {
		request.Stores, request.Replay = j.insert.Stores(), j.upstream != nil
	}
	route = j.tracked(j.pipeline.replicas.Route(j.ctx, request))
	// A session's state does not outlive its server, and unread data cannot be sent twice.
	route.Repeatable = j.ReadOnly && j.stmt.Session == nil && !j.stmt.Opaque
	return route
}

// tracked has a route note the last server that the statement may have reached.
func (j *Job) tracked(route failover.Route) failover.Route {
	before, after := route.Before, route.After
	var earlier *pool.Upstream
	route.Before = func(ctx context.Context, upstream *pool.Upstream) error {
		if err := before(ctx, upstream); err != nil {
			return err
		}
		earlier, j.upstream = j.upstream, upstream
		return nil
	}
	route.After = func(upstream *pool.Upstream, err error) error {
		if err = j.pipeline.retryIfCrowdedOut(j.stmt.Login.User)(upstream, err); failover.NothingDone(err) {
			j.upstream = earlier
		}
		return after(upstream, err)
	}
	return route
}
