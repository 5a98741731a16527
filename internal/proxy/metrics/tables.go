package metrics

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

const (
	// MaxTables is how many tables have series of their own in one metric. Tenants and the
	// temporary tables of loaders would otherwise add series, and memory, without an end.
	MaxTables = 500
	// OtherTables is the label of all tables after those. A table's own has a dot.
	OtherTables = "other"
)

// ByTable is a counter whose first label is a table. It is safe for concurrent use.
type ByTable struct {
	*prometheus.CounterVec

	mu     sync.Mutex // guards tables
	tables map[string]bool
}

func (m *Metrics) byTable(name, help string, labels ...string) *ByTable {
	return &ByTable{CounterVec: m.counter(name, help, append([]string{"table"}, labels...)...), tables: map[string]bool{}}
}

// WithLabelValues returns the series of a table, or past MaxTables that of OtherTables.
func (c *ByTable) WithLabelValues(values ...string) prometheus.Counter {
	if !c.admits(values[0]) {
		return c.CounterVec.WithLabelValues(append([]string{OtherTables}, values[1:]...)...)
	}
	return c.CounterVec.WithLabelValues(values...)
}

func (c *ByTable) admits(table string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.tables) < MaxTables && table != "" {
		c.tables[table] = true
	}
	return c.tables[table] || table == ""
}
