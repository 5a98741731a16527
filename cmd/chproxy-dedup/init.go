package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log/slog"

	"chproxy-dedup/internal/proxy/server"
	"chproxy-dedup/internal/tools/doctor"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
)

var initCommand = command{
	name:    "init",
	summary: "Print a commented policy for a server's tables",
	usage:   "--upstream HOST:PORT [--upstream-http URL] [--secure] [--user USER]",
	examples: `chproxy-dedup init --upstream 127.0.0.1:9000 > policies.yaml
CLICKHOUSE_PASSWORD=... chproxy-dedup init --upstream ch1:9440 --secure --user admin > policies.yaml`,
	define: func(flags *flag.FlagSet) action {
		native := flags.String("upstream", "", "the server's native `host:port`")
		httpURL := flags.String("upstream-http", "", "the server's HTTP `URL`; without it, the server is asked for its port")
		secure := flags.Bool("secure", false, "connect with TLS, verified against the system's roots")
		login := defineLogin(flags)
		return func(ctx context.Context, in invocation) error {
			if *native == "" {
				return usageError("give --upstream HOST:PORT")
			}
			start, err := policy.Default(*native, *httpURL)
			if err != nil {
				return err
			}
			if *secure {
				start.Upstreams[0].TLS = &policy.TLS{}
			}
			cluster, err := server.NewCluster(start, slog.New(slog.DiscardHandler))
			if err != nil {
				return err
			}
			defer cluster.Close()
			tables := catalog.New(cluster, policy.Account{})
			defer tables.Close()
			draft, err := doctor.NewDraft(ctx, tables.For(login()), start)
			if err != nil {
				return withLoginAdvice(err)
			}
			for _, open := range draft.Open {
				fmt.Fprintln(in.stderr, "To decide:", open)
			}
			_, err = io.WriteString(in.stdout, draft.YAML)
			return err
		}
	},
}
