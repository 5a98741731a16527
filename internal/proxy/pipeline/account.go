package pipeline

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/insert"
	"chproxy-dedup/internal/proxy/journal"
	"chproxy-dedup/internal/proxy/metrics"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads"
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

func (j *Job) outcome() Outcome {
	switch {
	case j.refusal != nil:
		return Refused
	case j.cached:
		return Cached
	case j.read != nil && (j.read.SQL != j.stmt.SQL || len(j.read.Settings) > 0):
		return Rewritten
	}
	return Untouched
}

func (j *Job) tables() []reads.Table {
	if j.read == nil {
		return nil
	}
	return j.read.Tables
}

func deduplicated(table reads.Table) bool { return table.Strategy != "" }

var failures = []string{"", statement.ClientStalled.Label, statement.Unreadable.Label}

// refusalFor tells a refusal from a failure, for which it returns nil. Any
// error is a refusal until the statement is decided, and then only one with a reason.
// An upload that stalls or breaks off would fail on a direct connection too.
func (j *Job) refusalFor(err error) *statement.Refusal {
	if err != nil && !j.decided {
		return refusalOf(err)
	}
	if refusal, ok := statement.AsRefusal(err); ok && !slices.Contains(failures, refusal.Reason) {
		return refusal
	}
	return nil
}

// loginErrors are the server's answers to a login that is not valid.
var loginErrors = []proto.Error{
	proto.ErrAuthenticationFailed, proto.ErrRequiredPassword, proto.ErrWrongPassword, proto.ErrUnknownUser, proto.ErrIPAddressNotAllowed,
}

// refusalOf also gives a reason to the errors that came up while deciding.
// It returns nil for a wrong login, which fails on a direct connection too.
func refusalOf(err error) *statement.Refusal {
	if refusal, refused := statement.AsRefusal(err); refused {
		return refusal
	}
	exception, fromServer := ch.AsException(err)
	switch {
	case fromServer && slices.Contains(loginErrors, exception.Code):
		return nil
	case fromServer:
		// Its text is left out, since it may quote literals.
		return statement.ServerError.Because("ClickHouse answered a query that the proxy needs for planning with %s", exception.Code.String())
	case errors.Is(err, context.Canceled):
		return statement.ClientGone.Because("the client left")
	}
	return statement.CatalogUnavailable.Because("%s", err)
}

// resultOf notes the refusal, if err is one.
func (j *Job) resultOf(err error) Result {
	if refusal := j.refusalFor(err); refusal != nil {
		j.refusal = refusal
		return Result{}
	}
	if errors.Is(err, context.Canceled) {
		return Result{Abandoned: true}
	}
	j.failure, _ = statement.AsRefusal(err)
	result := Result{Failed: err != nil}
	if exception, ok := ch.AsException(err); ok {
		result.Code = exception.Code
	}
	return result
}

// Finish ends the statement. A listener calls it before its client gets the last
// byte of the reply, so that the client's next statement sees this one's effects.
// Calls after the first do nothing.
func (j *Job) Finish(result Result) {
	if j.finished {
		return
	}
	j.finished = true
	if j.change != nil {
		j.change.End(j.upstream != nil, result.Code)
	}
	if j.insert != nil && j.decided {
		j.insert.Finish(insert.Outcome{Upstream: j.upstream, QueryID: j.QueryID, Failed: result.Failed, Deduplicated: result.Deduplicated})
	}
	j.noteWindow()
	record := j.record(result)
	if j.read != nil && j.refusal == nil && !j.cached {
		j.countRead(record, result)
	}
	j.count(record)
	j.pipeline.recent.add(record)
	j.updateJournal(record, result)
	j.offerToAudit(record, result)
	j.log(record)
}

func (j *Job) count(record Record) {
	m := j.pipeline.config.Metrics
	protocol, outcome := string(record.Protocol), string(record.Outcome)
	m.Queries.WithLabelValues(protocol, j.caller, outcome).Inc()
	m.QueryDuration.WithLabelValues(protocol, j.caller, outcome).Observe(record.Duration.Seconds())
	if record.Failed {
		m.QueryErrors.WithLabelValues(protocol, j.caller).Inc()
	}
	if j.refusal != nil {
		m.Refusals.WithLabelValues(j.label(j.refusal.Table), j.caller, record.Reason).Inc()
	}
}

// label leaves out a name that only the client has said: cluster('x', 'db', 'anything').
func (j *Job) label(table string) string {
	if table == "" || !j.pipeline.config.Catalog.Knows(table) {
		return ""
	}
	return metrics.Label(table)
}

// countRead charges the statement's whole cost to each table that was deduplicated.
func (j *Job) countRead(record Record, result Result) {
	if !j.Policy.DryRun {
		j.read.Observe(record.Duration, result.RowsRead)
	}
	m := j.pipeline.config.Metrics
	m.ReadPaths.WithLabelValues(string(j.read.Path)).Inc()
	for i, table := range j.read.Tables {
		if table.Unsupported != "" {
			m.Unsupported.WithLabelValues(j.label(table.Name), table.Caller, table.Unsupported).Inc()
		}
		counted := func(earlier reads.Table) bool {
			return earlier.Name == table.Name && earlier.Form != "" && deduplicated(earlier) == deduplicated(table)
		}
		if table.Form == "" || slices.ContainsFunc(j.read.Tables[:i], counted) {
			continue
		}
		name := j.label(table.Name)
		m.RewriteForms.WithLabelValues(name, table.Form).Inc()
		if !deduplicated(table) {
			continue
		}
		m.Rewrites.WithLabelValues(name, table.Caller, table.Strategy).Inc()
		m.RewriteSeconds.WithLabelValues(name, table.Caller).Add(record.Duration.Seconds())
		m.RewriteRows.WithLabelValues(name, table.Caller).Add(float64(result.RowsRead))
		m.RewriteBytes.WithLabelValues(name, table.Caller).Add(float64(result.BytesRead))
	}
}

func (j *Job) record(result Result) Record {
	record := Record{
		Time:     j.began,
		Duration: time.Since(j.began),
		Protocol: j.stmt.Protocol,
		User:     journal.Clip(j.stmt.Login.User),
		Caller:   j.caller,
		QueryID:  journal.Clip(cmp.Or(j.QueryID, j.stmt.QueryID)),
		Outcome:  j.outcome(),
		RowsRead: result.RowsRead,
		Failed:   result.Failed,
		DryRun:   j.Policy.DryRun && j.decided,
	}
	if j.text != nil {
		record.SQL = journal.Clip(j.text.Redacted(j.upstream != nil && !result.Failed, journal.MaxText))
	}
	if len(j.tables()) > 0 {
		record.Line = j.decidingTable().Line
	}
	for _, table := range j.tables() {
		if table.Form != "" {
			record.Tables = append(record.Tables, TableRecord{table.Name, table.Strategy, table.Form, table.Line})
		}
	}
	if j.refusal != nil {
		record.Reason = j.refusal.Label(j.stmt.Protocol)
		record.Cause, record.Remedy = j.withoutValues(j.refusal.Cause), j.withoutValues(j.refusal.Remedy)
		if j.refusal.Table != "" {
			record.Tables = []TableRecord{{Name: journal.Clip(j.refusal.Table)}}
		}
	}
	return record
}

// withoutValues makes a message fit for the log and the status page. It leaves out the
// statement's strings, and the text of the server's exception, which may quote rows.
func (j *Job) withoutValues(message string) string {
	message, _, _ = strings.Cut(message, ": DB::Exception")
	if j.text != nil {
		message = j.text.HideStrings(message)
	}
	return journal.Clip(message)
}

func (j *Job) log(record Record) {
	level := slog.LevelDebug
	if record.Outcome == Refused || record.DryRun && record.Outcome != Untouched {
		level = slog.LevelInfo
	}
	log := j.pipeline.config.Log
	if !log.Enabled(context.Background(), level) {
		return
	}
	var tables []string
	for _, table := range record.Tables {
		tables = append(tables, table.Name)
	}
	attributes := []any{
		"outcome", record.Outcome, "dry_run", record.DryRun, "reason", record.Reason, "tables", strings.Join(tables, ","),
		"rules", j.rules(), "protocol", record.Protocol, "user", record.User, "caller", record.Caller, "query_id", record.QueryID,
		"duration", record.Duration, "failed", record.Failed, "sql", record.SQL,
	}
	if record.Outcome == Refused {
		attributes = append(attributes, "cause", record.Cause, "remedy", record.Remedy)
	}
	log.Log(context.Background(), level, "statement", attributes...)
}
