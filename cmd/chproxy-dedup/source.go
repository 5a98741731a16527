package main

import (
	"flag"
	"log/slog"

	"chproxy-dedup/internal/proxy/server"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
	"chproxy-dedup/pool"
)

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

// connection is a policy's servers, for a command that serves nothing.
type connection struct {
	policy  *policy.Policy
	cluster *pool.Cluster
	catalog *catalog.Catalog
}

func (s *policySource) connect() (*connection, error) {
	current, err := s.load()
	if err != nil {
		return nil, err
	}
	cluster, err := server.NewCluster(current, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	return &connection{current, cluster, catalog.New(cluster, current.Catalog)}, nil
}

func (c *connection) close() {
	c.catalog.Close()
	c.cluster.Close()
}
