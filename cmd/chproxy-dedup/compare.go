package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"time"

	"chproxy-dedup/internal/tools/compare"
)

var compareCommand = command{
	name:      "compare",
	summary:   "Run reads raw and exact: what changes, and what it costs. Exit 1 if a rewrite is wrong",
	usage:     "--config FILE [--json | --html] SQL | --since DURATION",
	takesArgs: true,
	examples: `chproxy-dedup compare --config policies.yaml 'SELECT count() FROM shop.customers'
chproxy-dedup compare --config policies.yaml --since 24h
chproxy-dedup compare --config policies.yaml --since 24h --top 50 --html > report.html`,
	define: func(flags *flag.FlagSet) action {
		var c comparison
		c.source.define(flags)
		c.poser.define(flags)
		flags.DurationVar(&c.since, "since", 0, "compare the most frequent reads in system.query_log of this `duration`")
		flags.IntVar(&c.top, "top", 20, "with --since: the `number` of shapes")
		flags.DurationVar(&c.options.TimeLimit, "time-limit", 30*time.Second, "the `duration` that each query may take")
		flags.Int64Var(&c.memoryMiB, "memory-limit", 2048, "the `MiB` that each query may take on the server")
		flags.BoolVar(&c.options.Literals, "literals", false, "show literals and the server's messages, which are masked otherwise")
		flags.BoolVar(&c.asJSON, "json", false, "print JSON")
		flags.BoolVar(&c.asHTML, "html", false, "print one HTML page, with charts")
		return c.run
	},
}

// comparison is the flags of compare.
type comparison struct {
	source         policySource
	poser          poser
	options        compare.Options
	since          time.Duration
	top            int
	memoryMiB      int64
	asJSON, asHTML bool
}

func (c *comparison) check(in invocation) error {
	switch {
	case c.asJSON && c.asHTML:
		return usageError("give either --json or --html")
	case c.since != 0 && len(in.args) > 0, c.since == 0 && len(in.args) == 0:
		return usageError("give either the SQL or --since")
	case c.since < 0 || c.top < 1 || c.options.TimeLimit <= 0 || c.memoryMiB < 1:
		return usageError("--since, --top, --time-limit and --memory-limit must be above 0")
	}
	return nil
}

func (c *comparison) run(ctx context.Context, in invocation) error {
	if err := c.check(in); err != nil {
		return err
	}
	upstreams, err := c.source.connect()
	if err != nil {
		return err
	}
	defer upstreams.close()
	c.options.Login, c.options.MemoryLimit, c.options.Progress = c.poser.login(), c.memoryMiB<<20, in.stderr
	comparer, err := compare.New(ctx, upstreams.policy, upstreams.cluster, upstreams.catalog, c.options)
	if err != nil {
		return withLoginAdvice(err)
	}
	candidates, err := c.candidates(ctx, comparer, in)
	if err != nil {
		return err
	}
	report, stopped := comparer.Compare(ctx, candidates)
	if c.since != 0 && len(candidates) == 0 {
		report.Notes = append(report.Notes, "system.query_log has no raw read of a table in that time. "+
			"Reads that the proxy rewrote are left out, and the log lags by some seconds.")
	}
	if err := c.print(in.stdout, report); err != nil {
		return err
	}
	switch {
	case stopped != nil:
		return fmt.Errorf("the comparison stopped after %d of %d reads: %w", len(report.Reads), len(candidates), stopped)
	case report.Count(compare.Fault) > 0:
		return errors.New("a rewrite disagrees with the plain exact form")
	case c.since == 0 && report.Count(compare.Failed) > 0:
		return errors.New("the statement failed on the server; --literals shows its message")
	}
	return nil
}

func (c *comparison) candidates(ctx context.Context, comparer *compare.Comparer, in invocation) ([]compare.Candidate, error) {
	if c.since != 0 {
		return comparer.Frequent(ctx, c.since, c.top)
	}
	stmt, err := c.poser.statement(in)
	if err != nil {
		return nil, err
	}
	return []compare.Candidate{{
		SQL: stmt.SQL, Database: stmt.Database, Settings: stmt.Settings, Params: stmt.Params, Runs: 1,
		User: c.poser.user(), Client: stmt.ClientName, Address: c.poser.address, Tags: c.poser.pose.Tags,
	}}, nil
}

func (c *comparison) print(out io.Writer, report *compare.Report) error {
	switch {
	case c.asJSON:
		return printJSON(out, report)
	case c.asHTML:
		return report.WriteHTML(out)
	}
	return report.WriteText(out)
}
