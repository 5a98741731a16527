package pipeline

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"time"

	"chproxy-dedup/internal/catalog"
	"chproxy-dedup/internal/insert"
	"chproxy-dedup/internal/metrics"
	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/spool"
	"chproxy-dedup/internal/statement"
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
	Tables   []reads.Table
	Insert   *insert.Plan // nil unless the statement is one
}

// Explain decides as a running proxy would with dry_run off, and sends nothing.
// Its error is the server's, or a failure to reach it.
func Explain(ctx context.Context, current *policy.Policy, tables *catalog.Catalog, stmt *statement.Statement, pose Pose) (*Explanation, error) {
	p := New(Config{Catalog: tables, Inserts: insert.NewPlanner(tables, new(spool.Store), metrics.New(), slog.New(slog.DiscardHandler))})
	enforced := *current
	enforced.DryRun = false
	d := &Decision{SQL: stmt.SQL, pipeline: p, stmt: stmt, pose: &pose}
	if err := p.plan(ctx, &enforced, d); err != nil {
		if refusal, ok := errors.AsType[*statement.Refusal](err); ok {
			return &Explanation{Caller: d.Caller, Outcome: Refused, Refusal: refusal}, nil
		}
		return nil, err
	}
	return &Explanation{
		Caller: d.Caller, Outcome: d.outcome(Result{}), SQL: d.SQL, Settings: d.Settings, Window: d.Window, Tables: d.tables(), Insert: d.insert,
	}, nil
}
