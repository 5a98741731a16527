package replicas

import (
	"context"
	"io"
	"net/http"
	"strings"
	"time"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/pool"
)

const (
	// samples is how many new connections to each port must all reach the same server.
	samples      = 8
	sampleMaxAge = time.Minute
	identitySQL  = "SELECT concat('server ', hostName(), ' ', toString(serverUUID()))"
)

var errCrowded = &uncheckable{
	cause:  "an upstream's address leads to several servers, so that a check and a statement may reach different ones",
	remedy: "List each replica under `upstreams` by its own address",
}

// OneServer returns nil if what a query learns on upstream holds for the next statement there too.
// It never forgets a load balancer, which looks like a single server while it has only one to choose.
func (r *Router) OneServer(ctx context.Context, upstream *pool.Upstream, stmt *statement.Statement, arrived time.Time) error {
	server := r.server(upstream)
	if server.crowded.Load() {
		return errCrowded
	}
	login, protocol := stmt.Login, stmt.Protocol
	crowded, err := asAnyLogin(r.catalog.For(login), func(view *catalog.View) (bool, error) {
		key := question{upstream, view, string(protocol)}
		return r.crowds.get(ctx, key, arrived, sampleMaxAge, func(ctx context.Context) (bool, error) {
			return meetsSeveral(ctx, view, upstream, login, protocol)
		})
	})
	if crowded {
		server.crowded.Store(true)
		return errCrowded
	}
	return err
}

// meetsSeveral samples the native port, which the proxy's own queries use, and the statement's.
func meetsSeveral(ctx context.Context, view *catalog.View, upstream *pool.Upstream, login statement.Login, protocol statement.Protocol) (
	bool, error,
) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	seen := map[string]bool{}
	for i := 0; i <= samples && len(seen) < 2; i++ {
		// The first is on a connection such as the checks use.
		rows, err := view.Ask(ctx, catalog.Query{SQL: identitySQL, Upstream: upstream, Fresh: i > 0})
		if err != nil {
			return false, err
		}
		for _, row := range rows {
			seen[row[0]] = true
		}
		if protocol != statement.HTTP {
			continue
		}
		if identity, ok := identityOverHTTP(ctx, upstream, login); ok {
			seen[identity] = true
		}
	}
	return len(seen) > 1, nil
}

// identityOverHTTP is only evidence: where it fails, so will the statement.
func identityOverHTTP(ctx context.Context, upstream *pool.Upstream, login statement.Login) (string, bool) {
	if upstream.URL() == nil {
		return "", false
	}
	query := strings.NewReader(identitySQL + " FORMAT RawBLOB")
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, upstream.URL().String(), query)
	if err != nil {
		return "", false
	}
	request.SetBasicAuth(login.User, login.Password)
	request.Close = true
	response, err := upstream.RoundTrip(request)
	if err != nil {
		return "", false
	}
	defer response.Body.Close()
	identity, err := io.ReadAll(io.LimitReader(response.Body, 1<<10))
	return string(identity), err == nil && strings.HasPrefix(string(identity), "server ")
}
