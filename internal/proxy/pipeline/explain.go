package pipeline

import (
	"context"
	"log/slog"
	"maps"
	"time"

	"chproxy-dedup/internal/insert"
	"chproxy-dedup/internal/insert/spool"
	"chproxy-dedup/internal/proxy/metrics"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
)

// Pose changes who a statement seems to come from. The server still sees its login.
type Pose struct {
	User string            // empty for the login's
	Tags map[string]string // on top of those in the client name and the comments
}

func (p *Pose) apply(caller *policy.Caller) {
	if p.User != "" {
		caller.User = p.User
	}
	tags := map[string]string{}
	maps.Copy(tags, caller.Tags)
	maps.Copy(tags, p.Tags)
	caller.Tags = tags
}

// Explanation is a decision with its reasons.
type Explanation struct {
	Caller   string
	Outcome  Outcome
	Refusal  *statement.Refusal // if set, nothing below is
	SQL      string
	Settings []statement.Setting
	Window   time.Duration
	// MovingTime is set if the answer to a slightly earlier time range will do.
	MovingTime bool
	// Keepable is set if a check can stand in for a repeat of the read, or renew its freshness window.
	Keepable bool
	// Unkept is why the answer is not kept. UnkeptCause says in words what rules a check out.
	Unkept      reads.Unkept
	UnkeptCause string
	Tables      []reads.Table
	Missing     []catalog.Name // not there, or not visible
	Insert      *insert.Plan   // nil unless the statement is one
}

// Explain decides as a running proxy would with dry_run off, and sends nothing.
// Its error is the server's, or a failure to reach it.
func Explain(ctx context.Context, current *policy.Policy, tables *catalog.Catalog, stmt *statement.Statement, pose Pose) (*Explanation, error) {
	unread, silent := metrics.New(), slog.New(slog.DiscardHandler)
	p := New(Config{Catalog: tables, Inserts: insert.NewPlanner(tables, new(spool.Store), unread, silent), Metrics: unread, Log: silent})
	enforced := *current
	enforced.DryRun = false
	j := &Job{Policy: &enforced, pipeline: p, stmt: stmt, pose: &pose}
	err := j.scan()
	if err == nil {
		err = j.plan(ctx)
	}
	if refusal, ok := statement.AsRefusal(err); ok {
		return &Explanation{Caller: j.caller, Outcome: Refused, Refusal: refusal}, nil
	}
	if err != nil {
		return nil, err
	}
	var unchecked error
	if j.mayShare() {
		if unchecked = j.explainKeeping(ctx); unchecked != nil {
			j.noteUnchecked(unchecked)
		}
	}
	explanation := &Explanation{
		Caller: j.caller, Outcome: j.outcome(), SQL: j.SQL, Settings: j.Settings, Window: j.window, Unkept: j.unkept,
		MovingTime: j.moving != nil, Tables: j.tables(), Insert: j.insert,
	}
	if explanation.Keepable = j.mayShare() && unchecked == nil; unchecked != nil {
		explanation.UnkeptCause = unchecked.Error()
	}
	if j.read != nil {
		explanation.Missing = j.read.Missing
	}
	return explanation, nil
}
