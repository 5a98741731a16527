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
	summary:   "Run reads raw and exact: what changes, and what it costs. Exit 1 if a rewrite is wrong, or nothing was compared",
	usage:     "--config FILE [--json | --html] SQL | --since DURATION",
	takesArgs: true,
	examples: `chproxy-dedup compare --config policies.yaml 'SELECT count() FROM shop.customers'
chproxy-dedup compare --config policies.yaml --since 24h
chproxy-dedup compare --config policies.yaml --since 24h --top 50 --html > report.html`,
	define: func(flags *flag.FlagSet) action {
		var c comparison
		c.source.define(flags)
		c.caller.define(flags)
		flags.DurationVar(&c.selection.Since, "since", 0, "compare the most frequent reads in system.query_log of this `duration`")
		flags.IntVar(&c.selection.Shapes, "top", 20, "with --since: the `number` of shapes")
		flags.IntVar(&c.selection.Statements, "statements", 5, "with --since: the `number` of different statements to try of each shape")
		flags.DurationVar(&c.options.TimeLimit, "time-limit", 30*time.Second, "the `duration` that each query may take")
		flags.Int64Var(&c.memoryMiB, "memory-limit", 2048, "the `MiB` that each query may take on the server")
		flags.BoolVar(&c.options.Literals, "literals", false, "show literals, group values and the server's messages, which are masked otherwise")
		flags.BoolVar(&c.asJSON, "json", false, "print JSON")
		flags.BoolVar(&c.asHTML, "html", false, "print one HTML page, with charts")
		return c.run
	},
}

// comparison is the flags of compare.
type comparison struct {
	source         policySource
	caller         callerFlags
	options        compare.Options
	selection      compare.Selection
	memoryMiB      int64
	asJSON, asHTML bool
}

func (c *comparison) check(in invocation) error {
	switch {
	case c.asJSON && c.asHTML:
		return usageError("give either --json or --html")
	case c.selection.Since != 0 && len(in.args) > 0, c.selection.Since == 0 && len(in.args) == 0:
		return usageError("give either the SQL or --since")
	case c.selection.Since < 0 || c.selection.Shapes < 1 || c.selection.Statements < 1 || c.options.TimeLimit <= 0 || c.memoryMiB < 1:
		return usageError("--since, --top, --statements, --time-limit and --memory-limit must be above 0")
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
	c.options.Login, c.options.MemoryLimit, c.options.Progress = c.caller.login(), c.memoryMiB<<20, in.stderr
	comparer, err := compare.New(ctx, upstreams.policy, upstreams.cluster, upstreams.catalog, c.options)
	if err != nil {
		return withLoginAdvice(err)
	}
	report, stopped := c.compare(ctx, comparer, in)
	if report == nil {
		return stopped
	}
	if err := c.print(in.stdout, report); err != nil {
		return err
	}
	switch {
	case stopped != nil:
		return fmt.Errorf("the comparison stopped early: %w", stopped)
	case report.Count(compare.Fault) > 0:
		return errors.New("a rewrite disagrees with the plain exact form")
	case len(report.Reads) == 0:
		return errors.New("nothing was compared: system.query_log has no read of a table in that time. It lags by some seconds")
	case report.Count(compare.Failed) == len(report.Reads) && !c.options.Literals:
		return errors.New("nothing was compared: the server answered with an error, whose message --literals shows")
	case report.Compared() == 0:
		return errors.New("nothing was compared: the report says why")
	}
	return nil
}

func (c *comparison) compare(ctx context.Context, comparer *compare.Comparer, in invocation) (*compare.Report, error) {
	if c.selection.Since != 0 {
		return comparer.CompareLogged(ctx, c.selection)
	}
	stmt, err := c.caller.statement(in)
	if err != nil {
		return nil, err
	}
	return comparer.Compare(ctx, []compare.Candidate{{
		SQL: stmt.SQL, Database: stmt.Database, Settings: stmt.Settings, Params: stmt.Params, Runs: 1,
		User: c.caller.user(), Client: stmt.ClientName, Address: c.caller.address, Tags: c.caller.pose.Tags,
	}})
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
