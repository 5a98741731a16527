// Package pipeline decides what happens to a statement: it identifies the
// caller, has reads made exact and inserts planned, and accounts for the
// outcome. Both listeners and `explain` ask it, and it never sends a statement.
package pipeline

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/answers"
	"chproxy-dedup/internal/catalog"
	"chproxy-dedup/internal/claims"
	"chproxy-dedup/internal/insert"
	"chproxy-dedup/internal/metrics"
	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/sqltext"
	"chproxy-dedup/internal/statement"
	"chproxy-dedup/policy"
)

// Config holds what a pipeline works with. All fields are required.
type Config struct {
	Policy  func() *policy.Policy // the current one
	Catalog *catalog.Catalog
	Answers *answers.Cache
	Inserts *insert.Planner
	Metrics *metrics.Metrics
	Log     *slog.Logger
}

// Pipeline is safe for concurrent use.
type Pipeline struct {
	config Config
	reads  *reads.Planner
	recent history
}

// New returns a pipeline. It starts nothing, and needs no closing.
func New(config Config) *Pipeline {
	return &Pipeline{config: config, reads: reads.NewPlanner(config.Catalog, reads.DefaultThresholds())}
}

// Policy returns the current policy. Ask per request, so that a reload reaches open connections.
func (p *Pipeline) Policy() *policy.Policy { return p.config.Policy() }

// Invalidate forgets all that was derived from the server or from an earlier policy.
func (p *Pipeline) Invalidate() {
	p.config.Catalog.Invalidate()
	p.reads.Reset()
	p.config.Answers.Reset(p.Policy().Cache)
}

// Decide returns what to send, and the caller must Finish that decision. An
// error is already counted, and goes to the client by [statement.Exception].
func (p *Pipeline) Decide(ctx context.Context, stmt *statement.Statement) (*Decision, error) {
	current := p.Policy()
	d := &Decision{SQL: stmt.SQL, pipeline: p, stmt: stmt, began: time.Now(), dryRun: current.DryRun}
	d.refusal = p.plan(ctx, current, d)
	if d.refusal != nil && !d.dryRun {
		d.account(Result{})
		return nil, d.refusal
	}
	if d.dryRun {
		d.SQL, d.Settings, d.Window = stmt.SQL, nil, 0
	}
	return d, nil
}

// Refuse counts a request that a listener turned away before it became a statement.
func (p *Pipeline) Refuse(protocol statement.Protocol, cause error) {
	d := Decision{pipeline: p, stmt: &statement.Statement{Protocol: protocol}, began: time.Now(), Caller: "other", refusal: cause}
	d.account(Result{})
}

func (p *Pipeline) plan(ctx context.Context, current *policy.Policy, d *Decision) error {
	text := sqltext.Scan(d.stmt.SQL)
	d.Text, d.KeepsState, d.Broadcast = text, text.KeepsState, text.Kind == sqltext.Kill
	d.Retryable = text.Kind.ReadOnly()

	caller, badHint := claims.Read(d.stmt.ClientName, text)
	caller.User, caller.Address = d.stmt.Login.User, d.stmt.Login.Address.Addr()
	if d.pose != nil {
		d.pose.apply(&caller)
	}
	who := current.Identify(caller)
	d.Caller, d.MayNeedExact = who.Name(), !d.dryRun && !who.AlwaysEventual()

	if badHint != nil && text.Reads {
		return &statement.Refusal{Code: proto.ErrBadArguments, Reason: "bad_hint", Cause: badHint.Error(), Remedy: "Correct or remove the comment"}
	}
	if limit := current.Limits.MaxNesting; text.Depth > limit {
		return &statement.Refusal{
			Code:   proto.ErrTooDeepAst,
			Reason: "nesting_limit",
			Cause:  fmt.Sprintf("the statement nests %d brackets, and the limit is %d", text.Depth, limit),
			Remedy: "Flatten it, or raise limits.max_nesting in the policy",
		}
	}
	// Only an explanation needs the tables of a caller for whom none can matter.
	if text.Reads && (!who.AlwaysEventual() || d.pose != nil) {
		if err := p.planRead(ctx, who, d); err != nil {
			return err
		}
	}
	if text.Kind == sqltext.Insert {
		return p.planInsert(ctx, current, d)
	}
	return ctx.Err()
}

func (p *Pipeline) planRead(ctx context.Context, who policy.Identity, d *Decision) error {
	plan, err := p.reads.Plan(ctx, d.stmt, d.Text, who)
	if err != nil {
		return err
	}
	d.read, d.SQL, d.Settings = plan, plan.SQL, slices.Clip(plan.Settings)
	if len(plan.Tables) > 0 {
		// The caller is the entry that asked for the first deduplication, if there is one.
		d.Caller = plan.Tables[max(0, slices.IndexFunc(plan.Tables, deduplicated))].Caller
	}
	if d.Text.Kind == sqltext.Select && d.stmt.Session == nil && len(d.stmt.ExternalTables) == 0 {
		d.Window = plan.Window
	}
	return nil
}

func (p *Pipeline) planInsert(ctx context.Context, current *policy.Policy, d *Decision) error {
	plan, err := p.config.Inserts.Plan(ctx, d.stmt, d.Text, current)
	if err != nil {
		return err
	}
	d.insert, d.Settings = plan, append(d.Settings, plan.Settings...)
	if plan.WantsToken {
		d.Insert = plan
	}
	if !current.DryRun {
		d.Affinity = plan.ClientToken
	}
	return nil
}
