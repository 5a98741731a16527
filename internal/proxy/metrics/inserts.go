package metrics

import "github.com/prometheus/client_golang/prometheus"

// InsertsUnchecked adds the counter of inserts that may have been dropped unseen, by table and reason. Call it once.
func (m *Metrics) InsertsUnchecked() *prometheus.CounterVec {
	return m.counter("inserts_unchecked_total", "Inserts of which the proxy cannot tell whether the server dropped them.", "table", "reason")
}
