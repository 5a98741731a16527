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
	"strconv"
	"time"

	"github.com/ClickHouse/ch-go"

	"chproxy-dedup/internal/proxy/claims"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/reads/answerdiff"
	"chproxy-dedup/internal/reads/trial"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/tools/doctor"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
	"chproxy-dedup/pool"
)

// answerLimits bound an answer, which is held in memory. A larger one is skipped.
var answerLimits = answerdiff.Limits{Rows: 200_000, Bytes: 64 << 20}

// Options bound a comparison, and say who makes it.
type Options struct {
	Login       statement.Login
	TimeLimit   time.Duration // of each query
	MemoryLimit int64         // of each query, in bytes
	Literals    bool          // show them, and the values of a result that are not numbers
	Progress    io.Writer
}

// Candidate is a read, with who sends it and how often.
type Candidate struct {
	SQL, Database string
	// Others are statements of the same shape, with other literals.
	Others       []string
	User, Client string
	Address      netip.Addr
	Tags         map[string]string // on top of those in the client name and the comments
	Settings     []statement.Setting
	Params       map[string]string
	// Runs counts the statements of this shape. Rewritten are those that the proxy made exact, and
	// Repeats those that an equal one had preceded within [freshnessWindow].
	Runs, Rewritten, Repeats uint64
	// TableFunctions are those that the server saw it use, also inside views.
	TableFunctions []string
	// OnlyRewritten says that SQL is what the proxy sent, since the log does not tell what the caller did.
	OnlyRewritten bool
}

// Comparer runs one query at a time. It is used by one goroutine.
type Comparer struct {
	options      Options
	policy       *policy.Policy
	cluster      *pool.Cluster
	view         *catalog.View
	usual, plain *reads.Planner
	runner       *trial.Runner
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
		usual: reads.NewPlanner(tables, reads.DefaultThresholds()),
		plain: reads.NewPlainPlanner(tables),
		runner: &trial.Runner{
			Name: "compare", Upstream: cluster.ForRead()[0], Login: options.Login, Server: server,
			Limits: trial.Limits{Time: options.TimeLimit, Memory: options.MemoryLimit, Answer: answerLimits},
		},
	}, nil
}

// Compare stops when ctx ends or the server cannot be reached. It then returns
// the cause, with a report of the reads that it had finished.
func (c *Comparer) Compare(ctx context.Context, candidates []Candidate) (*Report, error) {
	began := time.Now().UTC().Truncate(time.Second)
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
	report.Coverage = Coverage{Time: began, Server: c.runner.Upstream.Name(), ServerVersion: c.runner.Server.Version}
	if !c.runner.Server.Accepts("max_memory_usage", strconv.FormatInt(c.options.MemoryLimit, 10)) {
		report.Notes = append(report.Notes, "This login may not set max_memory_usage, so the limit of its profile applied.")
	}
	if c.policy.DryRun {
		report.Notes = append(report.Notes, "The policy is a dry run, so every caller gets the raw answer today.")
	}
	if failure == nil {
		c.addRemarks(ctx, report, candidates)
	}
	return report, failure
}

// addRemarks notes what makes all three forms of a read wrong alike, such as a mark of deleted rows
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

// compare tries each statement of a shape. Its error is one that ends the whole comparison.
func (c *Comparer) compare(ctx context.Context, candidate Candidate) (Read, error) {
	text := sqltext.Scan(candidate.SQL)
	today, exact := c.identify(candidate, text)
	read := Read{
		SQL: text.MaskLiterals(), User: candidate.User, Caller: today.Name(), Tables: []Table{},
		Runs: candidate.Runs, Rewritten: candidate.Rewritten, Repeats: candidate.Repeats,
	}
	var obstacle error
	for _, sql := range slices.Concat([]string{candidate.SQL}, candidate.Others) {
		found, err := c.try(ctx, candidate, sql, today, exact)
		if err == nil {
			read.add(found)
			continue
		}
		obstacle = cmp.Or(obstacle, err)
		if !ch.IsException(err) { // which other literals would hardly change
			obstacle = err
			break
		}
	}
	if c.options.Literals {
		read.SQL = cmp.Or(read.worstSQL, candidate.SQL)
	}
	if ctx.Err() != nil {
		return read, context.Cause(ctx)
	}
	return read, c.conclude(&read, obstacle)
}

// identify returns who the policy takes a read's sender for, and the same caller asking for exact reads.
func (c *Comparer) identify(candidate Candidate, text *sqltext.Text) (today, exact policy.Identity) {
	caller, _ := claims.Read(candidate.Client, text) // a mistyped hint is no reason to leave a read out
	caller.Address = candidate.Address
	caller.User = candidate.User
	caller.Tags = maps.Collect(maps.All(caller.Tags))
	maps.Copy(caller.Tags, candidate.Tags)
	today = c.policy.Identify(caller)
	caller.Hint = new(policy.Exact)
	return today, c.policy.Identify(caller)
}

// conclude words the verdict. What kept a statement from being compared decides it only if none of the shape was.
func (c *Comparer) conclude(read *Read, obstacle error) error {
	refusal, refused := errors.AsType[*statement.Refusal](obstacle)
	reason, skipped := errors.AsType[answerdiff.Incomparable](obstacle)
	switch {
	case obstacle != nil && !refused && !skipped && !ch.IsException(obstacle):
		return obstacle
	case read.Tried > 0:
		read.Detail = read.describe()
	case refused:
		read.Verdict, read.Detail = Refused, refusal.Cause+". "+refusal.Remedy
		if refusal.Table != "" {
			read.Tables = []Table{{Name: refusal.Table, Caller: read.Caller}}
		}
	case skipped:
		read.Verdict, read.Detail = Skipped, reason.Error()
	default:
		read.Verdict, read.Detail = Failed, c.describe(obstacle)
	}
	return nil
}

// describe gives only the name of the server's error, whose text may quote literals.
func (c *Comparer) describe(err error) string {
	code, message := statement.Exception(err)
	if c.options.Literals {
		return message
	}
	return fmt.Sprintf("the server answered with code %d, %s", int(code), code.String())
}
