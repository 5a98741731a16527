// Package metrics defines every Prometheus metric of the proxy. The names are
// public and never change. A label's value is a constant, or a name from the
// policy or the catalog; never text that a client chose.
package metrics

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"chproxy-dedup/internal/proxy/journal"
)

// Prefix starts the name of each of the proxy's metrics.
const Prefix = "chproxy_dedup_"

// Metrics belong to one proxy, so that several can share a process.
type Metrics struct {
	Registry *prometheus.Registry
	// Problems has the causes and remedies behind the counts, for the status page.
	Problems journal.Problems

	Queries        *prometheus.CounterVec   // protocol, caller, outcome
	QueryDuration  *prometheus.HistogramVec // protocol, caller, outcome
	QueryErrors    *prometheus.CounterVec   // protocol, caller
	Refusals       *ByTable                 // caller, reason
	Unsupported    *ByTable                 // caller, reason
	ReadPaths      *prometheus.CounterVec   // path
	Rewrites       *ByTable                 // caller, strategy
	RewriteForms   *ByTable                 // form
	RewriteSeconds *ByTable                 // caller
	RewriteRows    *ByTable                 // caller
	RewriteBytes   *ByTable                 // caller

	Inserts             *ByTable // token
	InsertsDeduplicated *ByTable
	InsertsUnprotected  *ByTable // reason
	InsertReplays       *ByTable
	InsertsUnknown      *ByTable
	InsertsUnchecked    *ByTable // reason

	Audits        *ByTable                 // caller, verdict
	AuditError    *prometheus.HistogramVec // caller
	AuditsSkipped *prometheus.CounterVec   // reason
	Findings      *prometheus.GaugeVec     // id, severity

	CacheLookups       *prometheus.CounterVec // result
	CacheUnkept        *prometheus.CounterVec // reason
	Connections        *prometheus.GaugeVec   // protocol
	ConnectionsRefused *prometheus.CounterVec // reason
	ReadRetries        *prometheus.CounterVec // protocol
	ReloadSuccessful   prometheus.Gauge
	DryRun             prometheus.Gauge

	names []string
}

// New returns metrics in a registry of their own, beside the Go runtime's.
func New() *Metrics {
	m := &Metrics{Registry: prometheus.NewRegistry()}
	m.Registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	m.Queries = m.counter("queries_total", "Statements, by what the proxy did with them.", "protocol", "caller", "outcome")
	m.QueryDuration = promauto.With(m.Registry).NewHistogramVec(prometheus.HistogramOpts{
		Name:    m.name("query_duration_seconds"),
		Help:    "Time from a statement's arrival to the end of its reply.",
		Buckets: []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300},
	}, []string{"protocol", "caller", "outcome"})
	m.QueryErrors = m.counter("query_errors_total", "Statements that ended in an error other than the proxy's refusal.", "protocol", "caller")
	m.Refusals = m.byTable("refusals_total", "Statements that the proxy refused, by cause.", "caller", "reason")
	m.Unsupported = m.byTable("unsupported_passed_total", "Exact reads that could not be made exact, and were let through by `unsupported: pass`.", "caller", "reason")
	m.ReadPaths = m.counter("read_plans_total", "Reads, by how the tables in them were established.", "path")
	m.Rewrites = m.byTable("rewrites_total", "Statements in which a table was deduplicated.", "caller", "strategy")
	m.RewriteForms = m.byTable("rewrite_forms_total", "Statements in which a table was deduplicated, by the form of the SQL.", "form")
	m.RewriteSeconds = m.byTable("rewrite_seconds_total", "Time of the statements in which a table was deduplicated.", "caller")
	m.RewriteRows = m.byTable("rewrite_read_rows_total", "Rows read by the statements in which a table was deduplicated.", "caller")
	m.RewriteBytes = m.byTable("rewrite_read_bytes_total", "Bytes read by the statements in which a table was deduplicated.", "caller")

	m.Inserts = m.byTable("inserts_total", "INSERT statements, by the origin of their deduplication token.", "token")
	m.InsertsDeduplicated = m.byTable("inserts_deduplicated_total", "Inserts that the server dropped, whole or in part, as repeats.")
	m.InsertsUnprotected = m.byTable("inserts_unprotected_total", "Inserts whose retry may be stored twice, by cause.", "reason")
	m.InsertReplays = m.byTable("insert_replays_total", "Times that the proxy sent a spooled insert again.")
	m.InsertsUnknown = m.byTable("inserts_outcome_unknown_total", "Inserts whose client was told that the outcome is unknown.")
	m.InsertsUnchecked = m.byTable("inserts_unchecked_total", "Inserts of which the proxy cannot tell whether the server dropped them.", "reason")

	m.Audits = m.byTable("audits_total", "Reads that the audit ran again, by what it found.", "caller", "verdict")
	m.AuditError = promauto.With(m.Registry).NewHistogramVec(prometheus.HistogramOpts{
		Name:    m.name("audit_relative_error"),
		Help:    "How far the answers that the audit found wrong were from the true ones, where 0.2 is 20%.",
		Buckets: []float64{.0001, .001, .01, .05, .1, .25, .5, 1, 2, 10},
	}, []string{"caller"})
	m.AuditsSkipped = m.counter("audits_skipped_total", "Reads that the audit drew and could not check, by cause.", "reason")
	m.Findings = m.gauge("findings", "How many of doctor's findings hold now.", "id", "severity")

	m.CacheLookups = m.counter("cache_lookups_total", "Reads with a freshness window or a check, by where the answer came from.", "result")
	m.CacheUnkept = m.counter("cache_unkept_total", "Reads with a freshness window, or worth a check, whose answer serves no other read, by cause.", "reason")
	m.Connections = m.gauge("client_connections", "Open client connections.", "protocol")
	m.ConnectionsRefused = m.counter("connections_refused_total", "Client connections that were turned away, by cause.", "reason")
	m.ReadRetries = m.counter("read_retries_total", "Times that a read was sent again after an upstream failed.", "protocol")
	m.ReloadSuccessful = m.gauge("config_last_reload_successful", "1 if the last attempt to load the policy succeeded.").WithLabelValues()
	m.DryRun = m.gauge("dry_run", "1 while decisions are counted but not applied.").WithLabelValues()
	return m
}

// Names lists the proxy's own metrics, including those with no series yet.
func (m *Metrics) Names() []string { return m.names }

func (m *Metrics) name(short string) string {
	m.names = append(m.names, Prefix+short)
	return Prefix + short
}

func (m *Metrics) counter(name, help string, labels ...string) *prometheus.CounterVec {
	return promauto.With(m.Registry).NewCounterVec(prometheus.CounterOpts{Name: m.name(name), Help: help}, labels)
}

func (m *Metrics) gauge(name, help string, labels ...string) *prometheus.GaugeVec {
	return promauto.With(m.Registry).NewGaugeVec(prometheus.GaugeOpts{Name: m.name(name), Help: help}, labels)
}

// Label makes a name from the catalog fit for a label. ClickHouse allows any
// bytes in a name, and Prometheus panics on those that are not UTF-8.
func Label(name string) string { return strings.ToValidUTF8(name, "\uFFFD") }
