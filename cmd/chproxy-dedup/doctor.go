package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"time"

	"chproxy-dedup/internal/tools/doctor"
)

var doctorCommand = command{
	name:    "doctor",
	summary: "Check a policy against the server. Exit 1 when a promise cannot be kept",
	usage:   "--config FILE [--user USER] [--only reads|inserts] [--table PATTERN] [--duplicates] [--all] [--json]",
	examples: `chproxy-dedup doctor --config policies.yaml
CLICKHOUSE_PASSWORD=... chproxy-dedup doctor --config policies.yaml --user admin --json
chproxy-dedup doctor --config policies.yaml --only reads --table 'mirror.*'
chproxy-dedup doctor --config policies.yaml --duplicates --time-limit 1m`,
	define: func(flags *flag.FlagSet) action {
		var source policySource
		source.define(flags)
		login := defineLogin(flags)
		var options doctor.Options
		flags.Func("table", "check only the tables that match this `pattern`, such as 'shop.*'; may be repeated", func(pattern string) error {
			options.Tables = append(options.Tables, pattern)
			return nil
		})
		only := flags.String("only", "", "check only one `half`: reads or inserts")
		all := flags.Bool("all", false, "list every finding, and not just the first 10 of each kind")
		asJSON := flags.Bool("json", false, "print the report as JSON")
		duplicates := flags.Bool("duplicates", false, "also count each table's duplicate rows and the keys whose current row is in doubt, by reading all of it")
		limit := flags.Duration("time-limit", 10*time.Second, "with --duplicates: the `time` allowed for each table")
		return func(ctx context.Context, in invocation) error {
			if *only != "" && *only != "reads" && *only != "inserts" {
				return usageError(fmt.Sprintf("--only is reads or inserts, not %q", *only))
			}
			options.Login, options.SkipReads, options.SkipInserts = login(), *only == "inserts", *only == "reads"
			options.Progress = func(step string) { fmt.Fprintln(in.stderr, step) }
			if *limit <= 0 {
				return usageError("--time-limit must be above 0")
			}
			if *duplicates {
				options.MeasureFor = *limit
			}
			report, err := runDoctor(ctx, source, options)
			if err != nil {
				return withLoginAdvice(err)
			}
			return printReport(in.stdout, report, *asJSON, *all)
		}
	},
}

func runDoctor(ctx context.Context, source policySource, options doctor.Options) (*doctor.Report, error) {
	upstreams, err := source.connect()
	if err != nil {
		return nil, err
	}
	defer upstreams.close()
	options.Policy, options.Cluster = upstreams.policy, upstreams.cluster
	return doctor.Run(ctx, options)
}

func printReport(out io.Writer, report *doctor.Report, asJSON, all bool) (err error) {
	if asJSON {
		err = printJSON(out, report)
	} else {
		_, err = io.WriteString(out, report.Text(all))
	}
	if err == nil && !report.OK {
		return errors.New("a promise cannot be kept: see the errors in the report")
	}
	return err
}
