package pipeline

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/ClickHouse/ch-go"

	"chproxy-dedup/internal/metrics"
	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/statement"
)

// Outcome is what the proxy did with a statement. It is a metric label.
type Outcome string

// The outcomes. A dry run reports the one that it would have brought about.
const (
	Untouched Outcome = "untouched"
	Rewritten Outcome = "rewritten"
	Cached    Outcome = "cached"
	Refused   Outcome = "refused"
)

func (d *Decision) outcome(result Result) Outcome {
	switch {
	case d.refusal != nil:
		return Refused
	case result.Cached:
		return Cached
	case d.read != nil && (d.read.SQL != d.stmt.SQL || len(d.read.Settings) > 0):
		return Rewritten
	}
	return Untouched
}

func (d *Decision) tables() []reads.Table {
	if d.read == nil {
		return nil
	}
	return d.read.Tables
}

func deduplicated(table reads.Table) bool { return table.Strategy != "" }

// account counts, remembers and logs a statement that has ended.
func (d *Decision) account(result Result) {
	record := d.record(result)
	m := d.pipeline.config.Metrics
	protocol, outcome := string(record.Protocol), string(record.Outcome)
	m.Queries.WithLabelValues(protocol, d.Caller, outcome).Inc()
	m.QueryDuration.WithLabelValues(protocol, d.Caller, outcome).Observe(record.Duration.Seconds())
	if result.Failed {
		m.QueryErrors.WithLabelValues(protocol, d.Caller).Inc()
	}
	if d.refusal != nil {
		m.Refusals.WithLabelValues(metrics.Label(refusalOf(d.refusal).Table), d.Caller, record.Reason).Inc()
	}
	if d.read != nil && d.refusal == nil && !result.Cached {
		d.countRead(result, record.Duration)
	}
	d.pipeline.recent.add(record)
	d.log(record)
}

// countRead charges the statement's whole cost to each table that was deduplicated.
func (d *Decision) countRead(result Result, duration time.Duration) {
	m := d.pipeline.config.Metrics
	m.ReadPaths.WithLabelValues(string(d.read.Path)).Inc()
	for i, table := range d.read.Tables {
		name := metrics.Label(table.Name)
		if table.Unsupported != "" {
			m.Unsupported.WithLabelValues(name, table.Caller, table.Unsupported).Inc()
		}
		counted := func(earlier reads.Table) bool { return earlier.Name == table.Name && deduplicated(earlier) }
		if !deduplicated(table) || slices.ContainsFunc(d.read.Tables[:i], counted) {
			continue
		}
		m.Rewrites.WithLabelValues(name, table.Caller, table.Strategy).Inc()
		m.RewriteForms.WithLabelValues(name, table.Form).Inc()
		if !d.dryRun {
			m.RewriteSeconds.WithLabelValues(name, table.Caller).Add(duration.Seconds())
			m.RewriteRows.WithLabelValues(name, table.Caller).Add(float64(result.RowsRead))
			m.RewriteBytes.WithLabelValues(name, table.Caller).Add(float64(result.BytesRead))
		}
	}
}

func (d *Decision) record(result Result) Record {
	record := Record{
		Time:     d.began,
		Duration: time.Since(d.began),
		Protocol: d.stmt.Protocol,
		User:     clip(d.stmt.Login.User),
		Caller:   d.Caller,
		Outcome:  d.outcome(result),
		Failed:   result.Failed,
		DryRun:   d.dryRun,
	}
	if d.Text != nil {
		record.SQL = clip(d.Text.MaskLiterals())
	}
	for _, table := range d.tables() {
		if deduplicated(table) {
			record.Tables = append(record.Tables, TableRecord{table.Name, table.Strategy, table.Form})
		}
	}
	if d.refusal != nil {
		refusal := refusalOf(d.refusal)
		record.Reason = refusal.Reason
		if refusal.Table != "" {
			record.Tables = []TableRecord{{Name: refusal.Table}}
		}
	}
	return record
}

// refusalOf also gives a reason to the errors that came up while deciding.
func refusalOf(err error) *statement.Refusal {
	if refusal, ok := errors.AsType[*statement.Refusal](err); ok {
		return refusal
	}
	if ch.IsException(err) {
		return &statement.Refusal{Reason: "server_error"}
	}
	if errors.Is(err, context.Canceled) {
		return &statement.Refusal{Reason: "client_gone"}
	}
	return &statement.Refusal{Reason: "catalog_unavailable"}
}

// log leaves out the text of errors, in which the server may quote literals.
func (d *Decision) log(record Record) {
	level := slog.LevelDebug
	if record.Outcome == Refused || d.dryRun && record.Outcome != Untouched {
		level = slog.LevelInfo
	}
	log := d.pipeline.config.Log
	if !log.Enabled(context.Background(), level) {
		return
	}
	log.Log(context.Background(), level, "statement",
		"outcome", record.Outcome, "dry_run", record.DryRun, "reason", record.Reason, "tables", record.Tables,
		"protocol", record.Protocol, "user", record.User, "caller", record.Caller, "query_id", clip(d.stmt.QueryID),
		"duration", record.Duration, "failed", record.Failed, "sql", record.SQL)
}
