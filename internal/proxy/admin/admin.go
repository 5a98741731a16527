// Package admin serves the operator's port: metrics, health probes and a
// read-only status page.
package admin

import (
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"chproxy-dedup/internal/insert/drops"
	"chproxy-dedup/internal/proxy/metrics"
	"chproxy-dedup/internal/proxy/pipeline"
	"chproxy-dedup/internal/upstream/replicas"
	"chproxy-dedup/policy"
	"chproxy-dedup/pool"
)

// Config is what the handler reports on. Its functions are called per request.
type Config struct {
	Version string
	Metrics *metrics.Metrics
	Policy  func() *policy.Policy
	Recent  func() []pipeline.Record
	// ReloadError returns why the last reload failed, or nil.
	ReloadError func() error
	Cluster     *pool.Cluster
	// Draining reports that the proxy is stopping.
	Draining func() bool
	// Faults lists what else keeps the proxy from being ready.
	Faults  func() []string
	Drops   func() drops.Report
	Replica func(*pool.Upstream) replicas.Status
}

// New returns the handler of the admin port.
func New(config Config) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(config.Metrics.Registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", config.serveReady)
	mux.HandleFunc("GET /{$}", config.serveStatus)
	return mux
}
