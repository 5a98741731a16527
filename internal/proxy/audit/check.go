package audit

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/reads/answerdiff"
	"chproxy-dedup/internal/reads/answers"
	"chproxy-dedup/internal/reads/trial"
	"chproxy-dedup/internal/sql/function"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/pool"
)

// limits are for each query, and checkTimeout for all those of one check.
var limits = trial.Limits{Time: 30 * time.Second, Memory: 2 << 30, Answer: answerdiff.Limits{Rows: 10_000, Bytes: 1 << 20}}

const (
	checkTimeout = 5 * time.Minute
	maxWitnesses = 16
)

// The reasons to skip a read, beside those of package answerdiff. They are metric labels.
const (
	inSession        answerdiff.Obstacle = "session"
	limitedUser      answerdiff.Obstacle = "limited_user"
	notDeterministic answerdiff.Obstacle = "not_deterministic"
	refused          answerdiff.Obstacle = "refused"
	failed           answerdiff.Obstacle = "failed"
)

// checking is the check of one sample.
type checking struct {
	*Auditor
	*Sample
	*trial.Trial
}

func (a *Auditor) check(ctx context.Context, sample *Sample) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	c := &checking{Auditor: a, Sample: sample}
	err := c.run(ctx)
	if err == nil {
		return
	}
	reason := failed
	if incomparable, ok := errors.AsType[answerdiff.Incomparable](err); ok {
		reason = incomparable.Obstacle
	} else if _, ok := statement.AsRefusal(err); ok {
		reason = refused
	}
	a.Metrics.AuditsSkipped.WithLabelValues(string(reason)).Inc()
}

func (c *checking) run(ctx context.Context) error {
	// A native connection of the audit's own could not take on the roles.
	if c.Statement == nil || len(c.Statement.Login.Roles) > 0 {
		return inSession.Because("it rests on its session's state, its roles or an external table")
	}
	view := c.Catalog.For(c.Statement.Login)
	server, err := view.Server(ctx)
	if err != nil {
		return err
	}
	request, _ := c.Statement.Context(ctx) // which without a session asks nothing
	if reads.IsLimited(ctx, view, server, request.Settings) {
		return limitedUser.Because("its queries would count against the user's quota or limits")
	}
	upstream := cmp.Or(c.Upstream, c.Cluster.Upstreams()[max(0, slices.IndexFunc(c.Cluster.Upstreams(), (*pool.Upstream).Up))])
	setup := trial.Setup{
		Runner: &trial.Runner{Name: "audit", Upstream: upstream, Login: c.Statement.Login, Server: server, Limits: limits},
		View:   view, Planner: c.plain, Statement: c.Statement, Who: c.Exact,
	}
	hasShortcut := c.Kept != nil || len(c.Forms) > 0
	if hasShortcut {
		setup.Who = c.Who
	}
	if c.Trial, err = trial.Begin(ctx, setup); err != nil {
		return err
	}
	switch {
	case !hasShortcut && len(c.staleTables()) == 0:
		return nil
	case c.Volatility() != function.Deterministic:
		return notDeterministic.Because("its answer can change while its tables do not")
	case hasShortcut:
		return c.checkShortcut(ctx)
	}
	return c.checkEventual(ctx)
}

// staleTables are those that an exact read deduplicates, and that the caller's read did not.
func (c *checking) staleTables() (names []string) {
	for _, table := range c.Plain.Tables {
		if table.Strategy == "" || slices.Contains(names, table.Name) {
			continue
		}
		isEventual := func(name catalog.Name) bool {
			return name.String() == table.Name && c.Who.Read(name.Database, name.Table).Freshness.Eventual()
		}
		if c.DryRun || slices.ContainsFunc(c.Plain.Reach(), isEventual) {
			names = append(names, table.Name)
		}
	}
	return names
}

func (c *checking) checkEventual(ctx context.Context) error {
	if c.Served.Equal(trial.FormOf(c.Plain)) {
		return nil
	}
	served, plain, err := c.runBoth(ctx)
	if err != nil {
		return err
	}
	judgement, err := c.JudgeRaw(ctx, served, plain)
	if err != nil {
		return err
	}
	verdict, size := map[trial.Judgement]Verdict{trial.Right: Same, trial.Wrong: Differs, trial.Unsettled: Unsettled}[judgement], 0.0
	if verdict == Differs {
		size = answerdiff.Compare(served.Answer, plain.Answer).Size()
	}
	for _, table := range c.staleTables() {
		c.count(table, c.kind.Caller, verdict, size)
	}
	return nil
}

func (c *checking) runBoth(ctx context.Context) (served, plain trial.Result, err error) {
	if served, err = c.Trial.Run(ctx, c.Served); err != nil || c.Served.Equal(trial.FormOf(c.Plain)) {
		return served, served, err
	}
	plain, err = c.Trial.Run(ctx, trial.FormOf(c.Plain))
	return served, plain, err
}

// uses returns the shortcut that gave the answer, on each of its tables.
func (c *checking) uses() (uses []reads.Use) {
	if c.Kept == nil {
		return c.Forms
	}
	for _, table := range c.Kept.Tables {
		if table.Traits().MergeTree {
			uses = append(uses, reads.Use{Table: table.Name, Shortcut: c.Kept.Shortcut})
		}
	}
	return uses
}

// witness is the plain answer to a read in one state of its tables.
type witness struct {
	state  answers.Validator
	answer *answerdiff.Answer
}

func (c *checking) checkShortcut(ctx context.Context) error {
	unchanged := func() bool { return c.Kept == nil || c.Kept.Unchanged(ctx) }
	if !unchanged() {
		c.conclude(c.uses(), trial.Unsettled, 0)
		return nil
	}
	served, plain, err := c.runBoth(ctx)
	if err != nil {
		return err
	}
	judgement, err := c.JudgeShortcut(ctx, served, plain)
	switch isKeptAnswer := c.Kept != nil && c.Kept.Shortcut == reads.KeptAnswer; {
	case err != nil:
		return err
	case !unchanged():
		c.conclude(c.uses(), trial.Unsettled, 0)
	case !isKeptAnswer:
		c.conclude(c.uses(), judgement, answerdiff.Compare(served.Answer, plain.Answer).Size())
	default:
		c.conclude(c.Forms, judgement, answerdiff.Compare(served.Answer, plain.Answer).Size())
		return c.checkKeptAnswer(ctx, plain)
	}
	return nil
}

// checkKeptAnswer tests what a kept answer rests on, since its bytes are opaque: that the same state gives the same answer.
// The first check of a state has nothing to compare with, and keeps a witness for the next.
func (c *checking) checkKeptAnswer(ctx context.Context, plain trial.Result) error {
	earlier, known := c.witnesses.Get(c.Kept.Key)
	if !known || earlier.state != c.Kept.State {
		c.witnesses.Add(c.Kept.Key, witness{c.Kept.State, plain.Answer})
		return nil
	}
	if earlier.answer.Equal(plain.Answer) {
		c.conclude(c.uses(), trial.Right, 0)
		return nil
	}
	// Under a LIMIT, another right answer may have other rows.
	judgement := trial.Unsettled
	if _, limited := c.WithoutLimit(); !limited {
		repeats, err := c.Repeats(ctx, plain)
		if err != nil {
			return err
		}
		if repeats && c.Kept.Unchanged(ctx) {
			judgement = trial.Wrong
		}
	}
	c.conclude(c.uses(), judgement, answerdiff.Compare(earlier.answer, plain.Answer).Size())
	return nil
}

func (c *checking) conclude(uses []reads.Use, judgement trial.Judgement, size float64) {
	verdict := map[trial.Judgement]Verdict{trial.Right: Confirmed, trial.Wrong: Fault, trial.Unsettled: Unsettled}[judgement]
	if verdict != Fault {
		size = 0
	}
	for _, use := range uses {
		if verdict == Fault {
			c.turnOff(use, size)
		}
		c.count(use.Table.String(), c.kind.Caller, verdict, size)
	}
}
