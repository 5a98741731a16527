package compare

import (
	"context"
	"strings"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads/answerdiff"
	"chproxy-dedup/internal/reads/trial"
	"chproxy-dedup/policy"
)

// outcome is what came of running one statement in its three forms.
type outcome struct {
	sql     string
	verdict Verdict
	differs bool
	// raw sets the raw answer against the plain form's, unless it is unsettled. fault does so for a rewrite that is wrong.
	raw, fault *answerdiff.Difference
	tables     []Table
	costs      *Costs // nil if it needs no rewrite
	// allowsOtherAnswers is set if the SQL leaves the server a choice of rows, and picksOwnRows if it may deduplicate by itself.
	allowsOtherAnswers, picksOwnRows bool
}

// try runs one statement of a shape. today is the caller as the policy has it, and exact the same caller asking for exact reads.
func (c *Comparer) try(ctx context.Context, candidate Candidate, sql string, today, exact policy.Identity) (found outcome, err error) {
	if candidate.OnlyRewritten {
		return found, answerdiff.NotOneSelect.Because("the log has only the proxy's rewrite of it; give compare the statement itself")
	}
	if err := answerdiff.StaysOnServer(candidate.TableFunctions); err != nil {
		return found, err
	}
	t, err := trial.Begin(ctx, trial.Setup{
		Runner: c.runner, View: c.view, Planner: c.plain, Who: exact,
		Statement: &statement.Statement{SQL: sql, Database: candidate.Database, Settings: candidate.Settings, Params: candidate.Params},
	})
	if err != nil {
		return found, err
	}
	usual, err := t.Plan(ctx, c.usual, sql)
	if err != nil {
		return found, err
	}
	found = outcome{sql: sql, verdict: Same, tables: tablesOf(usual, t.Plain, today), allowsOtherAnswers: t.DependsOnRowOrder()}
	// The server logs {id:UInt8} as _CAST(5, 'UInt8'), and drops the comments that would tell a rewrite from the caller's own SQL.
	mayBeRewritten := strings.Contains(sql, "_CAST(")
	found.picksOwnRows = found.allowsOtherAnswers || t.UsesFinal() || mayBeRewritten
	raw, rewritten := trial.Form{SQL: sql}, trial.FormOf(usual)
	if rewritten.Equal(raw) && trial.FormOf(t.Plain).Equal(raw) {
		return found, nil
	}
	err = c.judge(ctx, t, &found, raw, rewritten)
	return found, err
}

func (c *Comparer) judge(ctx context.Context, t *trial.Trial, found *outcome, rawForm, rewrittenForm trial.Form) error {
	difference := func(answer, truth trial.Result) *answerdiff.Difference {
		d := answerdiff.Compare(answer.Answer, truth.Answer)
		if !c.options.Literals {
			t.Mask(d)
		}
		return d
	}
	raw, err := t.Run(ctx, rawForm)
	if err != nil {
		return err
	}
	plain, err := t.Run(ctx, trial.FormOf(t.Plain))
	if err != nil {
		return err
	}
	rewritten := plain
	if !rewrittenForm.Equal(plain.Form) {
		if rewritten, err = t.Run(ctx, rewrittenForm); err != nil {
			return err
		}
	}
	found.costs = &Costs{Raw: raw.Cost, Rewritten: rewritten.Cost, Plain: plain.Cost}

	judgement, err := t.JudgeRaw(ctx, raw, plain)
	if err != nil {
		return err
	}
	switch judgement {
	case trial.Right:
		found.raw = difference(plain, plain) // for the totals of the shape
	case trial.Wrong:
		found.verdict, found.differs, found.raw = Differs, true, difference(raw, plain)
	case trial.Unsettled:
		found.verdict = Unsettled
	}
	if judgement, err = t.JudgeShortcut(ctx, rewritten, plain); judgement == trial.Wrong {
		found.verdict, found.fault = Fault, difference(rewritten, plain)
	}
	return err
}
