package main

import (
	"context"
	"flag"
	"fmt"

	"chproxy-dedup/policy"
)

var checkCommand = command{
	name:     "check",
	summary:  "Validate a policy file, without a server",
	usage:    "--config FILE",
	examples: "chproxy-dedup check --config policies.yaml",
	define: func(flags *flag.FlagSet) action {
		file := flags.String("config", "", "the policy `file`")
		return func(_ context.Context, in invocation) error {
			if *file == "" {
				return usageError("give --config FILE")
			}
			checked, err := policy.Load(*file)
			if err != nil {
				return err
			}
			for _, warning := range checked.Warnings() {
				fmt.Fprintln(in.stderr, "warning:", warning)
			}
			_, err = fmt.Fprintf(in.stdout, "%s is valid (upstreams: %d, table rules: %d)\n", *file, len(checked.Upstreams), len(checked.Rules()))
			return err
		}
	},
}
