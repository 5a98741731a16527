package main

import (
	"flag"
	"fmt"
	"io"
	"strings"
)

func printOverview(out io.Writer) {
	fmt.Fprint(out, `chproxy-dedup is a proxy for ClickHouse: exact reads for the callers who need
them, and retried inserts stored once.

Usage: chproxy-dedup COMMAND [flags]

Commands:
`)
	for _, c := range commands {
		fmt.Fprintf(out, "  %-8s %s\n", c.name, c.summary)
	}
	fmt.Fprint(out, `
Examples:
  chproxy-dedup serve --upstream 127.0.0.1:9000 --upstream-http http://127.0.0.1:8123
  chproxy-dedup init --upstream 127.0.0.1:9000 > policies.yaml
  chproxy-dedup doctor --config policies.yaml
  chproxy-dedup serve --config policies.yaml

Run 'chproxy-dedup COMMAND --help' for a command's flags.
`)
}

func (c command) printHelp(out io.Writer, flags *flag.FlagSet) {
	fmt.Fprintf(out, "%s.\n\nUsage: %s\n", c.summary, strings.TrimSpace("chproxy-dedup "+c.name+" "+c.usage))
	heading := "\nFlags:\n"
	flags.VisitAll(func(f *flag.Flag) {
		value, usage := flag.UnquoteUsage(f)
		if value != "" && f.DefValue != "" {
			usage += " (default " + f.DefValue + ")"
		}
		fmt.Fprintf(out, "%s  %-24s %s\n", heading, "--"+f.Name+" "+strings.ToUpper(value), usage)
		heading = ""
	})
	if c.examples != "" {
		fmt.Fprintf(out, "\nExamples:\n  %s\n", strings.ReplaceAll(c.examples, "\n", "\n  "))
	}
}
