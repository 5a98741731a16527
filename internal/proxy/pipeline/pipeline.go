// Package pipeline owns a statement from its admission to its end. It holds it
// to the limits, identifies the caller, has reads made exact and inserts planned,
// chooses the servers, and accounts for the outcome. A listener only moves bytes:
// see [Client]. `explain` gets the same decision, and sends nothing.
package pipeline

import (
	"log/slog"

	"chproxy-dedup/internal/insert"
	"chproxy-dedup/internal/proxy/audit"
	"chproxy-dedup/internal/proxy/journal"
	"chproxy-dedup/internal/proxy/memory"
	"chproxy-dedup/internal/proxy/metrics"
	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/reads/answers"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/internal/upstream/replicas"
	"chproxy-dedup/policy"
	"chproxy-dedup/pool"
)

// Config holds what a pipeline works with. All fields are required.
type Config struct {
	Policy  func() *policy.Policy // the current one
	Cluster *pool.Cluster
	Catalog *catalog.Catalog
	Answers *answers.Cache
	Inserts *insert.Planner
	Memory  *memory.Budget
	Metrics *metrics.Metrics
	Log     *slog.Logger
}

// Pipeline is safe for concurrent use.
type Pipeline struct {
	config   Config
	reads    *reads.Planner
	replicas *replicas.Router
	auditor  *audit.Auditor
	recent   history
	shapes   journal.Shapes
}

// New returns a pipeline. It starts nothing, and needs no closing.
func New(config Config) *Pipeline {
	planner := reads.NewPlanner(config.Catalog, reads.DefaultThresholds())
	planner.Charge(config.Memory)
	return &Pipeline{
		config:   config,
		reads:    planner,
		replicas: replicas.New(config.Cluster, config.Catalog, config.Metrics, config.Log),
		auditor: audit.New(audit.Config{
			Policy: config.Policy, Cluster: config.Cluster, Catalog: config.Catalog, Planner: planner,
			Answers: config.Answers, Metrics: config.Metrics, Log: config.Log,
		}),
	}
}

// Replicas returns what chooses among replicas, and knows their state.
func (p *Pipeline) Replicas() *replicas.Router { return p.replicas }

// Upstreams returns all servers, in the order of the policy.
func (p *Pipeline) Upstreams() []*pool.Upstream { return p.config.Cluster.Upstreams() }

// Policy returns the current policy. Ask per request, so that a reload reaches open connections.
func (p *Pipeline) Policy() *policy.Policy { return p.config.Policy() }

// Invalidate forgets all that was derived from the server or from an earlier policy.
func (p *Pipeline) Invalidate() {
	p.config.Catalog.Invalidate()
	p.reads.Reset()
	p.config.Answers.Reset(p.Policy().Cache)
}
