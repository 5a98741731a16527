package main

import (
	"context"
	"errors"
	"flag"

	"chproxy-dedup/internal/proxy/pipeline"
)

var explainCommand = command{
	name:      "explain",
	summary:   "Print the SQL that would run, and why. Exit 1 if it would be refused",
	usage:     "--config FILE [--user USER] [--database NAME] [--json] SQL",
	takesArgs: true,
	examples: `chproxy-dedup explain --config policies.yaml 'SELECT count() FROM shop.customers'
chproxy-dedup explain --config policies.yaml --as grafana --tag grafana_rule=x --address 10.1.2.3 - < query.sql`,
	define: func(flags *flag.FlagSet) action {
		var source policySource
		var as callerFlags
		source.define(flags)
		as.define(flags)
		asJSON := flags.Bool("json", false, "print JSON")
		return func(ctx context.Context, in invocation) error {
			stmt, err := as.statement(in)
			if err != nil {
				return err
			}
			upstreams, err := source.connect()
			if err != nil {
				return err
			}
			defer upstreams.close()
			explanation, err := pipeline.Explain(ctx, upstreams.policy, upstreams.catalog, stmt, as.pose)
			if err != nil {
				return withLoginAdvice(err)
			}
			notes := notesOn(ctx, upstreams, stmt, explanation)
			if err := printExplanation(in.stdout, explanation, notes, *asJSON); err != nil {
				return err
			}
			if explanation.Refusal != nil {
				return errors.New("the statement would be refused")
			}
			return nil
		}
	},
}
