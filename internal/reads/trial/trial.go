// Package trial runs one read in several forms, and judges each against the plain exact form.
// `compare` and the audit share it.
package trial

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/ClickHouse/ch-go"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/reads/answerdiff"
	"chproxy-dedup/internal/schema"
	"chproxy-dedup/internal/sql/function"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
)

const (
	// confirmations is how many more runs must repeat a disagreement. A coin picks the form of each,
	// so changing data keeps step with them less than once in a million times, however it changes.
	confirmations = 20
	// noiseMargin is how many times a difference must exceed what the data drifted meanwhile.
	noiseMargin = 10
)

// Judgement is how an answer stands to the plain form's.
type Judgement uint8

// The judgements.
const (
	Right Judgement = iota
	Wrong
	// Unsettled is a difference that changing data, or the SQL itself, may explain.
	Unsettled
)

// Setup is a read, and the means to try it.
type Setup struct {
	Runner *Runner
	// View is that of the runner's login.
	View *catalog.View
	// Planner is one of [reads.NewPlainPlanner].
	Planner *reads.Planner
	// Statement gives the SQL, the database, the settings and the parameters.
	Statement *statement.Statement
	// Who says which tables are to be exact.
	Who policy.Identity
}

// Form is one way to ask for a read's answer.
type Form struct {
	SQL      string
	Settings []statement.Setting
}

// FormOf returns what a plan sends.
func FormOf(plan *reads.Plan) Form { return Form{plan.SQL, plan.Settings} }

// Equal reports whether two forms send the same.
func (f Form) Equal(other Form) bool {
	return f.SQL == other.SQL && slices.Equal(f.Settings, other.Settings)
}

// Result is a form's answer, with what it cost.
type Result struct {
	*answerdiff.Answer
	Form Form
	Cost Cost
}

// Trial is used by one goroutine. Its errors are an [answerdiff.Incomparable], a
// *statement.Refusal, the server's own, or a failure to reach the server.
type Trial struct {
	*answerdiff.Read
	// Plain is the plan of the plain form.
	Plain *reads.Plan

	setup Setup
}

// Begin checks that the read may be run again, and plans its plain form.
func Begin(ctx context.Context, setup Setup) (t *Trial, err error) {
	t = &Trial{setup: setup}
	stmt, runner := setup.Statement, setup.Runner
	t.Read, err = answerdiff.NewRead(ctx, answerdiff.Request{
		SQL: stmt.SQL, Database: cmp.Or(stmt.Database, runner.Server.Database),
		Send:  func(ctx context.Context, query ch.Query) error { return runner.send(ctx, stmt, nil, query) },
		Table: func(name schema.Name) (*schema.Table, error) { return setup.View.Table(ctx, name.Database, name.Table) },
	})
	if err != nil {
		return nil, err
	}
	if t.Plain, err = t.Plan(ctx, setup.Planner, stmt.SQL); err != nil {
		return nil, err
	}
	for _, table := range t.Plain.Tables {
		if table.Unsupported != "" {
			return nil, &statement.Refusal{Table: table.Name, Cause: table.Reason, Remedy: "Its rule lets it pass, so it is read as it is"}
		}
	}
	return t, nil
}

// Plan plans a statement as the read's caller, with the read's settings.
func (t *Trial) Plan(ctx context.Context, planner *reads.Planner, sql string) (*reads.Plan, error) {
	read, runner := t.setup.Statement, t.setup.Runner
	return planner.Plan(ctx, &statement.Statement{
		Protocol: statement.Native, SQL: sql, Login: runner.Login, Database: read.Database,
		Settings: runner.permitted(read.Settings), Params: read.Params,
	}, sqltext.Scan(sql), t.setup.Who)
}

// Run fetches a form's answer.
func (t *Trial) Run(ctx context.Context, form Form) (result Result, err error) {
	result.Form = form
	began := time.Now()
	result.Answer, err = t.Fetch(ctx, func(ctx context.Context, query ch.Query) error {
		result.Cost.measure(&query)
		return t.setup.Runner.send(ctx, t.setup.Statement, form.Settings, query)
	}, form.SQL, t.setup.Runner.Limits.Answer)
	result.Cost.Seconds, result.Cost.CPUSeconds = time.Since(began).Seconds(), max(result.Cost.CPUSeconds, cpuResolution)
	return result, err
}

// JudgeRaw tells a raw answer that is wrong from one that only moves. The raw form must have run first.
func (t *Trial) JudgeRaw(ctx context.Context, raw, plain Result) (Judgement, error) {
	if agree, err := t.agrees(ctx, raw, plain); agree || err != nil {
		return Right, err
	}
	again, err := t.Run(ctx, raw.Form)
	if err != nil || raw.Equal(again.Answer) {
		return Wrong, err
	}
	difference, drift := answerdiff.Compare(raw.Answer, plain.Answer), answerdiff.Compare(again.Answer, raw.Answer)
	if t.Volatility() == function.Random || difference.Size() <= noiseMargin*drift.Size() {
		return Unsettled, nil
	}
	return Wrong, nil
}

// JudgeShortcut finds a shortcut wrong only if its answer stays apart from the plain form's, though the SQL allows only one.
func (t *Trial) JudgeShortcut(ctx context.Context, shortcut, plain Result) (Judgement, error) {
	if agree, err := t.agrees(ctx, shortcut, plain); agree || err != nil {
		return Right, err
	}
	if repeats, err := t.Repeats(ctx, shortcut, plain); !repeats {
		return Unsettled, err
	}
	return Wrong, nil
}

// Repeats reports whether each form keeps giving its answer, whatever the order in which the rows are read.
func (t *Trial) Repeats(ctx context.Context, results ...Result) (bool, error) {
	if t.DependsOnRowOrder() {
		return false, nil
	}
	for range confirmations {
		first := results[rand.IntN(len(results))]
		// A sum of floats is added up by block, so other blocks show what rounding alone can change.
		blocks := statement.Setting{Name: "max_block_size", Value: strconv.Itoa(1_000 + rand.IntN(64_000))}
		again, err := t.Run(ctx, Form{first.Form.SQL, append(slices.Clip(first.Form.Settings), blocks)})
		if err != nil || !again.Equal(first.Answer) {
			return false, err
		}
	}
	return true, nil
}

// agrees reports whether an answer is the plain one, or another that the statement's LIMIT allows.
func (t *Trial) agrees(ctx context.Context, other, plain Result) (bool, error) {
	if other.Equal(plain.Answer) {
		return true, nil
	}
	widened, limited := t.WithoutLimit()
	if !limited || other.Rows() != plain.Rows() {
		return false, nil
	}
	plan, err := t.Plan(ctx, t.setup.Planner, widened)
	if err != nil {
		return false, err
	}
	allowed, err := t.Run(ctx, FormOf(plan))
	if exception, ok := ch.AsException(err); ok {
		return false, answerdiff.OverLimit.Because("its LIMIT allows several answers, and listing them failed with " + exception.Code.String())
	}
	return err == nil && other.PicksFrom(allowed.Answer), err
}
