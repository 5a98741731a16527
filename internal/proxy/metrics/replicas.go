package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"chproxy-dedup/internal/proxy/journal"
)

// Replicas count the checks behind `consistency: latest`.
type Replicas struct {
	Checks    *prometheus.CounterVec // upstream, result
	Unchecked *ByTable
	Problems  *journal.Problems
}

// ReplicaState sums up one upstream's replicated tables.
type ReplicaState struct {
	Upstream string
	Lag      time.Duration
	ReadOnly int
}

type replicaCollector struct {
	read          func() []ReplicaState
	lag, readOnly *prometheus.Desc
}

// WatchReplicas adds the counters, and the gauges that are read at each scrape. Call it once.
func (m *Metrics) WatchReplicas(read func() []ReplicaState) *Replicas {
	m.Registry.MustRegister(&replicaCollector{
		read:     read,
		lag:      m.describe("replica_lag_seconds", "The largest lag among the upstream's writable replicated tables.", "upstream"),
		readOnly: m.describe("replica_readonly_tables", "Replicated tables that are read-only on the upstream.", "upstream"),
	})
	return &Replicas{
		Checks:    m.counter("replica_checks_total", "Times that a replica was asked to catch up on a table.", "upstream", "result"),
		Unchecked: m.byTable("latest_unchecked_total", "Exact reads of a table with a quorum whose replica could not be checked."),
		Problems:  &m.Problems,
	}
}

func (c *replicaCollector) Describe(out chan<- *prometheus.Desc) {
	out <- c.lag
	out <- c.readOnly
}

func (c *replicaCollector) Collect(out chan<- prometheus.Metric) {
	for _, state := range c.read() {
		out <- prometheus.MustNewConstMetric(c.lag, prometheus.GaugeValue, state.Lag.Seconds(), state.Upstream)
		out <- prometheus.MustNewConstMetric(c.readOnly, prometheus.GaugeValue, float64(state.ReadOnly), state.Upstream)
	}
}
