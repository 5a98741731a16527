package compare

import (
	"context"

	"github.com/ClickHouse/ch-go"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/policy"
)

const (
	// confirmations is how often two forms that disagree run again, in turn,
	// before the rewrite is blamed. Changing data hardly keeps step with that.
	confirmations = 3
	// noiseMargin is how many times a change must exceed what the data drifted meanwhile.
	noiseMargin = 10
)

// trial is one read in its three forms.
type trial struct {
	*Comparer
	candidate           Candidate
	exact               policy.Identity
	rewritten, plainest *reads.Plan
	columns             []column
	views               []*sqltext.Text
}

func (t *trial) plan(ctx context.Context, planner *reads.Planner, sql string) (*reads.Plan, error) {
	stmt := &statement.Statement{
		Protocol: statement.Native, SQL: sql, Login: t.options.Login, Database: t.candidate.Database,
		Settings: t.runner.permitted(t.candidate.Settings), Params: t.candidate.Params,
	}
	return planner.Plan(ctx, stmt, sqltext.Scan(sql), t.exact)
}

func (t *trial) run(ctx context.Context, plan *reads.Plan) (*answer, error) {
	return t.runner.answer(ctx, t.candidate, plan, t.columns)
}

// judge runs the forms, and fills in the verdict and the costs.
func (t *trial) judge(ctx context.Context, read *Read) (err error) {
	if t.columns, err = t.runner.columns(ctx, t.candidate); err != nil {
		return err
	}
	if t.rewritten.SQL == t.candidate.SQL && t.plainest.SQL == t.candidate.SQL {
		read.Verdict, read.Detail = Same, "it needs no rewrite"
		return nil
	}
	asSent := &reads.Plan{SQL: t.candidate.SQL}
	raw, err := t.run(ctx, asSent)
	if err != nil {
		return err
	}
	plain, err := t.run(ctx, t.plainest)
	if err != nil {
		return err
	}
	rewritten := plain
	if t.rewritten.SQL != t.plainest.SQL {
		if rewritten, err = t.run(ctx, t.rewritten); err != nil {
			return err
		}
	}
	read.Cost = &Costs{Raw: raw.cost, Rewritten: rewritten.cost, Plain: plain.cost}
	if err := t.judgeRaw(ctx, read, asSent, raw, plain); err != nil {
		return err
	}
	faulty, err := t.isFaulty(ctx, plain, rewritten)
	if faulty {
		read.Verdict = Fault
		read.Detail = "beside the plain form, the rewrite has " + t.mask(measure(plain, rewritten)).String()
	}
	return err
}

// judgeRaw tells a raw answer that is wrong from one that only moves.
func (t *trial) judgeRaw(ctx context.Context, read *Read, asSent *reads.Plan, raw, plain *answer) error {
	read.Verdict = Same
	agree, err := t.agrees(ctx, raw, plain)
	if agree || err != nil {
		return err
	}
	again, err := t.run(ctx, asSent)
	if err != nil {
		return err
	}
	change, drift := measure(raw, plain), measure(raw, again)
	if !raw.equal(again) && (callsRandom(sqltext.Scan(t.candidate.SQL)) || change.Share <= noiseMargin*drift.Share) {
		read.Verdict, read.Detail = Unsettled, "its answer changes from run to run, so the data is changing or the query is not deterministic"
		return nil
	}
	read.Verdict, read.Differs, read.Change = Differs, true, t.mask(change)
	read.Detail = "the exact answer has " + read.Change.String()
	if dependsOnRowOrder(sqltext.Scan(t.candidate.SQL), t.views) {
		read.Detail += ", though its SQL may allow both answers"
	}
	return nil
}

// isFaulty reports a rewrite whose answer stays apart from the plain form's, though the SQL allows only one.
func (t *trial) isFaulty(ctx context.Context, plain, rewritten *answer) (bool, error) {
	if dependsOnRowOrder(sqltext.Scan(t.candidate.SQL), t.views) {
		return false, nil
	}
	if agree, err := t.agrees(ctx, rewritten, plain); agree || err != nil {
		return false, err
	}
	for turn := range 2 * confirmations {
		plan, first := t.plainest, plain
		if turn%2 == 1 {
			plan, first = t.rewritten, rewritten
		}
		again, err := t.run(ctx, plan)
		if err != nil || !again.equal(first) {
			return false, err
		}
	}
	return true, nil
}

// agrees reports whether an answer is the plain one, or another that the statement's LIMIT allows.
func (t *trial) agrees(ctx context.Context, other, plain *answer) (bool, error) {
	if other.equal(plain) {
		return true, nil
	}
	widened, limited := withEveryAllowedRow(sqltext.Scan(t.candidate.SQL))
	if !limited || len(other.rows) != len(plain.rows) {
		return false, nil
	}
	plan, err := t.plan(ctx, t.plain, widened)
	if err != nil {
		return false, err
	}
	allowed, err := t.run(ctx, plan)
	if ch.IsException(err) {
		return false, skip("its LIMIT allows several answers, and listing them failed: " + t.describe(err))
	}
	if err != nil {
		return false, err
	}
	return commonRows(other.rows, allowed.rows) == len(other.rows), nil
}

// mask hides the literals in a column's name, such as countIf(equals(email, 'a')).
func (t *trial) mask(change *Change) *Change {
	if !t.options.Literals {
		change.Column = sqltext.Scan(change.Column).MaskLiterals()
	}
	return change
}
