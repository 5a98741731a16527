package httpproxy

import (
	"context"
	"net/http"
	"path"
	"slices"
	"strings"

	"chproxy-dedup/internal/proxy/pipeline"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/upstream/failover"
)

// The server's built-in pages run no SQL themselves. Any other path may be a
// custom handler, whose SQL the proxy cannot see.
var (
	pages = []string{
		"/", "/ping", "/replicas_status", "/metrics",
		"/play", "/dashboard", "/merges", "/binary", "/schema", "/jemalloc", "/processors-profile", "/docs", "/clickstack",
	}
	assetFolders = []string{"/js/", "/clickstack/"}
)

func isPage(requested string) bool {
	if strings.Contains(requested, "%") || requested != "/" && path.Clean(requested) != strings.TrimSuffix(requested, "/") {
		return false
	}
	return slices.Contains(pages, path.Clean(requested)) ||
		slices.ContainsFunc(assetFolders, func(folder string) bool { return strings.HasPrefix(requested, folder) })
}

// ranQuery tells rows from a page. A custom handler can take over any page's path, and from 26.9
// on so can a table, as with GET /metrics. Only the reply to a query has that query's id.
func (r *reply) ranQuery() bool {
	return !r.failed() && r.response.Header["X-Clickhouse-Query-Id"] != nil
}

// servePage relays health checks, web pages and CORS preflights, always
// without a body or a statement.
func (x *exchange) servePage() error {
	r := x.request
	if !slices.Contains([]string{http.MethodGet, http.MethodHead, http.MethodPost, http.MethodOptions}, r.method) {
		return statement.Unsupported.Because("the method %.20s is not served", r.method).Advise("Use GET or POST")
	}
	if preflight := r.method == http.MethodOptions; r.method == http.MethodPost || !isPage(r.path) && (!preflight || r.path != "/query") {
		return statement.UnknownPath.Because("%s %.100q is not served, because the proxy cannot see what SQL a custom handler runs",
			r.method, r.path)
	}
	c := call{method: r.method, path: r.path, params: r.params.without("query"), hasQuery: r.hasQuery, header: r.header}
	route := x.Pipeline.Route(statement.HTTP, "", pipeline.Place{})
	route.Repeatable = true
	err := route.Try(x.ctx, func(ctx context.Context, attempt failover.Attempt) error {
		reply, err := c.do(ctx, attempt.Upstream)
		if err != nil {
			return err
		}
		if reply.ranQuery() && (r.describe() != nil || !x.job.NeverExact(&r.statement)) {
			reply.Close()
			return statement.UnknownPath.Because(
				"%s %.100q is not served, because the server answers it with a query that the proxy cannot make exact", r.method, r.path)
		}
		x.relay(reply, nil)
		return nil
	})
	if refusal, ok := statement.AsRefusal(err); ok && refusal.Reason == statement.UnknownPath.Label {
		return err
	}
	if err != nil {
		x.fail(err) // a page that fails is no refused statement
	}
	return nil
}
