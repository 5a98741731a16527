package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"chproxy-dedup/pool"
)

// State is what the proxy holds at one moment.
type State struct {
	Upstreams                []*pool.Upstream
	PoolIdle, PoolBusy       int
	CacheBytes, CacheAnswers int64
	SpoolMemory, SpoolDisk   int64
	SpoolBudget              int64
}

type stateCollector struct {
	read                                                                   func() State
	up, running, pooled, cacheBytes, cacheAnswers, spoolBytes, spoolBudget *prometheus.Desc
}

// Watch adds the gauges that are read at each scrape. Call it once.
func (m *Metrics) Watch(read func() State) {
	m.Registry.MustRegister(&stateCollector{
		read:         read,
		up:           m.describe("upstream_up", "1 if the upstream passed its last health check.", "upstream"),
		running:      m.describe("upstream_queries", "Statements running on the upstream.", "upstream"),
		pooled:       m.describe("pool_connections", "Native connections to upstreams.", "state"),
		cacheBytes:   m.describe("cache_bytes", "Size of the cached answers."),
		cacheAnswers: m.describe("cache_answers", "Number of cached answers."),
		spoolBytes:   m.describe("spool_bytes", "Size of the inserts being held.", "medium"),
		spoolBudget:  m.describe("spool_budget_bytes", "Most that all held inserts may take together."),
	})
}

func (m *Metrics) describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(m.name(name), help, labels, nil)
}

func (c *stateCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{c.up, c.running, c.pooled, c.cacheBytes, c.cacheAnswers, c.spoolBytes, c.spoolBudget} {
		out <- desc
	}
}

func (c *stateCollector) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	state := c.read()
	for _, upstream := range state.Upstreams {
		gauge(c.up, Flag(upstream.Up()), upstream.Name())
		gauge(c.running, float64(upstream.Running()), upstream.Name())
	}
	gauge(c.pooled, float64(state.PoolIdle), "idle")
	gauge(c.pooled, float64(state.PoolBusy), "busy")
	gauge(c.cacheBytes, float64(state.CacheBytes))
	gauge(c.cacheAnswers, float64(state.CacheAnswers))
	gauge(c.spoolBytes, float64(state.SpoolMemory), "memory")
	gauge(c.spoolBytes, float64(state.SpoolDisk), "disk")
	gauge(c.spoolBudget, float64(state.SpoolBudget))
}

// Flag is a gauge's value for a yes or a no.
func Flag(on bool) float64 {
	if on {
		return 1
	}
	return 0
}
