package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// WatchMemory adds the gauges of the memory budget, which are read at each scrape. Call it once.
func (m *Metrics) WatchMemory(held, budget func() int64) {
	gauge := func(name, help string, read func() int64) {
		promauto.With(m.Registry).NewGaugeFunc(prometheus.GaugeOpts{Name: m.name(name), Help: help}, func() float64 { return float64(read()) })
	}
	gauge("memory_held_bytes", "What clients make the proxy hold, as its budget counts it.", held)
	gauge("memory_budget_bytes", "Most that clients can make the proxy hold.", budget)
}
