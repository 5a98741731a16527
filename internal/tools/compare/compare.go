// Package compare runs reads as they are, as the proxy rewrites them, and in the
// plainest exact form, and reports what exactness changes and what it costs.
//
// Every table counts as exact here, whatever the policy gives the caller. So a
// report also tells what an eventual reader gets wrong today.
package compare

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/ClickHouse/ch-go"

	"chproxy-dedup/internal/proxy/claims"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/tools/doctor"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
	"chproxy-dedup/pool"
)

// Options bound a comparison, and say who makes it.
type Options struct {
	Login       statement.Login
	TimeLimit   time.Duration // of each query
	MemoryLimit int64         // of each query, in bytes
	Literals    bool          // show them
	Progress    io.Writer
}

// Candidate is a read, with who sends it and how often.
type Candidate struct {
	SQL, Database string
	User, Client  string
	Address       netip.Addr
	Tags          map[string]string // on top of those in the client name and the comments
	Settings      []statement.Setting
	Params        map[string]string
	// Runs counts the statements of this shape, and Repeats those that an
	// equal one had preceded within the same [window].
	Runs, Repeats uint64
	// TableFunctions are those that the server saw it use, also inside views.
	TableFunctions []string
}

// Comparer runs one query at a time. It is used by one goroutine.
type Comparer struct {
	options      Options
	policy       *policy.Policy
	cluster      *pool.Cluster
	view         *catalog.View
	usual, plain *reads.Planner
	runner       *runner
}

// New checks the login, and picks the one server on which every read runs.
func New(ctx context.Context, current *policy.Policy, cluster *pool.Cluster, tables *catalog.Catalog, options Options) (*Comparer, error) {
	view := tables.For(options.Login)
	server, err := view.Server(ctx)
	if err != nil {
		return nil, err
	}
	return &Comparer{
		options: options, policy: current, cluster: cluster, view: view,
		usual:  reads.NewPlanner(tables, reads.DefaultThresholds()),
		plain:  reads.NewPlainPlanner(tables),
		runner: &runner{upstream: cluster.ForRead()[0], server: server, options: options},
	}, nil
}

// Compare stops when ctx ends or the server cannot be reached. It then returns
// the cause, with a report of the reads that it had finished.
func (c *Comparer) Compare(ctx context.Context, candidates []Candidate) (*Report, error) {
	finished := []Read{}
	var failure error
	for i, candidate := range candidates {
		fmt.Fprintf(c.options.Progress, "Comparing read %d of %d\n", i+1, len(candidates))
		read, err := c.compare(ctx, candidate)
		if err != nil {
			failure = err
			break
		}
		finished = append(finished, read)
	}
	report := newReport(finished)
	report.Incomplete = failure != nil
	report.Notes = c.runner.unsetLimits()
	if failure == nil {
		c.addRemarks(ctx, report, candidates)
	}
	return report, failure
}

// addRemarks notes what makes all three forms of a read wrong alike, such as a tombstone
// that no rule names. That they agree is then no reason to make the table eventual.
func (c *Comparer) addRemarks(ctx context.Context, report *Report, candidates []Candidate) {
	var statements []doctor.Statement
	for i, read := range report.Reads {
		planned := doctor.Statement{SQL: candidates[i].SQL, Database: candidates[i].Database}
		for _, table := range read.Tables {
			planned.Tables = append(planned.Tables, table.Name)
		}
		if read.Verdict != Skipped {
			statements = append(statements, planned)
		}
	}
	remarks, err := doctor.Remarks(ctx, c.view, c.policy, statements...)
	if err != nil {
		report.Notes = append(report.Notes, "The tables could not be checked for wrong numbers: "+c.describe(err))
	}
	for _, remark := range remarks {
		report.Notes = append(report.Notes, "Even an exact answer may be wrong. "+remark.String())
		report.Advice = slices.DeleteFunc(report.Advice, func(advice Advice) bool {
			return advice.Table == remark.Table && advice.Freshness == policy.Eventual.String()
		})
	}
}

// compare turns what is wrong with this one read into its verdict.
func (c *Comparer) compare(ctx context.Context, candidate Candidate) (Read, error) {
	text := sqltext.Scan(candidate.SQL)
	read := Read{SQL: text.MaskLiterals(), User: candidate.User, Runs: candidate.Runs, Repeats: candidate.Repeats, Tables: []Table{}}
	if c.options.Literals {
		read.SQL = candidate.SQL
	}
	err := c.examine(ctx, candidate, text, &read)
	if ctx.Err() != nil {
		return read, context.Cause(ctx)
	}
	if refusal, ok := errors.AsType[*statement.Refusal](err); ok {
		read.Verdict, read.Detail = Refused, refusal.Cause+". "+refusal.Remedy
		if refusal.Table != "" {
			read.Tables = []Table{{Name: refusal.Table, Caller: read.Caller}}
		}
		return read, nil
	}
	if reason, ok := errors.AsType[skip](err); ok {
		read.Verdict, read.Detail = Skipped, string(reason)
		return read, nil
	}
	if ch.IsException(err) {
		read.Verdict, read.Detail = Failed, c.describe(err)
		return read, nil
	}
	return read, err
}

// describe gives only the name of the server's error, whose text may quote literals.
func (c *Comparer) describe(err error) string {
	code, message := statement.Exception(err)
	if c.options.Literals {
		return message
	}
	return fmt.Sprintf("the server answered with code %d, %s", int(code), code.String())
}

// skip is why a read is not run, or not to its end.
type skip string

func (s skip) Error() string { return string(s) }

func (c *Comparer) examine(ctx context.Context, candidate Candidate, text *sqltext.Text, read *Read) error {
	caller, _ := claims.Read(candidate.Client, text) // a mistyped hint is no reason to leave a read out
	caller.Address = candidate.Address
	caller.User = candidate.User
	caller.Tags = maps.Collect(maps.All(caller.Tags))
	maps.Copy(caller.Tags, candidate.Tags)
	today := c.policy.Identify(caller)
	read.Caller = today.Name()
	if err := checkRunnable(text, candidate.TableFunctions); err != nil {
		return err
	}
	caller.Hint = new(policy.Exact)
	t := trial{Comparer: c, candidate: candidate, exact: c.policy.Identify(caller)}
	var err error
	if t.views, err = c.viewsOf(ctx, text, cmp.Or(candidate.Database, c.runner.server.Database), map[catalog.Name]bool{}); err != nil {
		return err
	}
	if t.rewritten, err = t.plan(ctx, c.usual, candidate.SQL); err != nil {
		return err
	}
	if t.plainest, err = t.plan(ctx, c.plain, candidate.SQL); err != nil {
		return err
	}
	if waived := slices.IndexFunc(t.plainest.Tables, func(table reads.Table) bool { return table.Unsupported != "" }); waived >= 0 {
		table := t.plainest.Tables[waived]
		return &statement.Refusal{Table: table.Name, Cause: table.Reason, Remedy: "Its rule lets it pass, so it is read as it is"}
	}
	read.Tables = tablesOf(t.rewritten, t.plainest, today)
	return t.judge(ctx, read)
}
