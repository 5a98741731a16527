package main

import (
	"flag"
	"strings"

	"chproxy-dedup/policy"
)

// parseFlags lets flags follow other arguments. SQL that starts with a
// comment is not taken for a flag, since no flag's name holds white space.
func parseFlags(flags *flag.FlagSet, args []string) (others []string, err error) {
	for len(args) > 0 {
		name, _, _ := strings.Cut(args[0], "=")
		switch {
		case args[0] == "--":
			return append(others, args[1:]...), nil
		case len(name) < 2 || name[0] != '-' || strings.ContainsAny(name, " \t\n"):
			others, args = append(others, args[0]), args[1:]
			continue
		}
		length := 1
		if name == args[0] && len(args) > 1 && takesValue(flags.Lookup(strings.TrimLeft(name, "-"))) {
			length = 2
		}
		if err := flags.Parse(args[:length]); err != nil {
			return nil, err
		}
		args = args[length:]
	}
	return others, nil
}

func takesValue(f *flag.Flag) bool {
	if f == nil {
		return false
	}
	value, _ := flag.UnquoteUsage(f)
	return value != ""
}

// policySource is the flags that name a policy: a file, or just a server.
type policySource struct {
	file, upstream, upstreamHTTP string
}

func (s *policySource) define(flags *flag.FlagSet) {
	flags.StringVar(&s.file, "config", "", "the policy `file`")
	flags.StringVar(&s.upstream, "upstream", "", "with no policy file: the server's native `host:port`; every table is exact")
	flags.StringVar(&s.upstreamHTTP, "upstream-http", "", "with --upstream: the server's HTTP `URL`, which HTTP clients need")
}

func (s *policySource) load() (*policy.Policy, error) {
	switch {
	case s.file != "" && s.upstream+s.upstreamHTTP != "":
		return nil, usageError("give either --config or --upstream; a policy file names its own upstreams")
	case s.file != "":
		return policy.Load(s.file)
	case s.upstream != "":
		return policy.Default(s.upstream, s.upstreamHTTP)
	}
	return nil, usageError("give --config FILE or --upstream HOST:PORT")
}
