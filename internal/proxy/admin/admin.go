// Package admin serves the operator's port: metrics, health probes and a
// read-only status page.
package admin

import (
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"chproxy-dedup/internal/insert/drops"
	"chproxy-dedup/internal/proxy/audit"
	"chproxy-dedup/internal/proxy/journal"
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
	Cluster *pool.Cluster
	Policy  func() PolicyState
	Recent  func() []pipeline.Record
	Shapes  func() []journal.Shape
	// Draining reports that the proxy is stopping.
	Draining func() bool
	// Faults lists what else keeps the proxy from being ready.
	Faults  func() []Fault
	Drops   func() drops.Report
	Audit   func() audit.Report
	Replica func(*pool.Upstream) replicas.Status
}

// PolicyState is the policy in force, and how it came to be.
type PolicyState struct {
	*policy.Policy
	Loaded time.Time
	// ReloadError is why the last reload failed, or nil.
	ReloadError error
	// NeedsRestart names the keys whose new values are not in force.
	NeedsRestart []string
	// Baseline is where the page's counts begin.
	Baseline *Baseline
}

// Fault is something beside the upstreams that keeps the proxy from being ready.
type Fault struct {
	Summary string // for /readyz, which anyone may ask
	Cause   error  // with its remedy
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
