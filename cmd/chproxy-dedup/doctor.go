package main

import (
	"context"
	"errors"
	"flag"
	"io"
	"log/slog"
	"time"

	"chproxy-dedup/internal/audit"
	"chproxy-dedup/internal/server"
)

var doctorCommand = command{
	name:    "doctor",
	summary: "Audit a policy against the server. Exit 1 when a promise cannot be kept",
	usage:   "--config FILE [--user USER] [--duplicates] [--json]",
	examples: `chproxy-dedup doctor --config policies.yaml
CLICKHOUSE_PASSWORD=... chproxy-dedup doctor --config policies.yaml --user admin --json
chproxy-dedup doctor --config policies.yaml --duplicates --time-limit 1m`,
	define: func(flags *flag.FlagSet) action {
		var source policySource
		source.define(flags)
		login := defineLogin(flags)
		asJSON := flags.Bool("json", false, "print the report as JSON")
		duplicates := flags.Bool("duplicates", false, "also measure each table's share of duplicate rows, by reading all of it")
		limit := flags.Duration("time-limit", 10*time.Second, "with --duplicates: the `time` allowed for each table")
		return func(ctx context.Context, in invocation) error {
			options := audit.Options{Login: login()}
			if *limit <= 0 {
				return usageError("--time-limit must be above 0")
			}
			if *duplicates {
				options.MeasureFor = *limit
			}
			report, err := doctor(ctx, source, options)
			if err != nil {
				return withLoginAdvice(err)
			}
			return printReport(in.stdout, report, *asJSON)
		}
	},
}

func doctor(ctx context.Context, source policySource, options audit.Options) (report *audit.Report, err error) {
	if options.Policy, err = source.load(); err != nil {
		return nil, err
	}
	if options.Cluster, err = server.NewCluster(options.Policy, slog.New(slog.DiscardHandler)); err != nil {
		return nil, err
	}
	defer options.Cluster.Close()
	return audit.Run(ctx, options)
}

func printReport(out io.Writer, report *audit.Report, asJSON bool) (err error) {
	if asJSON {
		err = printJSON(out, report)
	} else {
		_, err = io.WriteString(out, report.Text())
	}
	if err == nil && !report.OK {
		return errors.New("a promise cannot be kept: see the errors in the report")
	}
	return err
}
