package main

import (
	"context"
	"errors"
	"flag"
	"io"
	"log/slog"
	"net/netip"
	"strings"

	"chproxy-dedup/internal/catalog"
	"chproxy-dedup/internal/pipeline"
	"chproxy-dedup/internal/server"
	"chproxy-dedup/internal/statement"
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
		source.define(flags)
		login := defineLogin(flags)
		stmt := statement.Statement{Protocol: statement.Native, Params: map[string]string{}}
		pose := pipeline.Pose{Tags: map[string]string{}}
		address := netip.AddrFrom4([4]byte{127, 0, 0, 1})
		flags.StringVar(&stmt.Database, "database", "", "the connection's database `name`")
		flags.StringVar(&pose.User, "as", "", "match the policy as this `user`, while logged in as --user")
		flags.StringVar(&stmt.ClientName, "client", "", "the client's `name` or User-Agent")
		flags.TextVar(&address, "address", address, "the client's `IP` address")
		definePairs(flags, "tag", "a tag", func(name, value string) { pose.Tags[name] = value })
		definePairs(flags, "param", "a query parameter", func(name, value string) { stmt.Params[name] = value })
		definePairs(flags, "setting", "a setting of the request", func(name, value string) {
			stmt.Settings = append(stmt.Settings, statement.Setting{Name: name, Value: value})
		})
		asJSON := flags.Bool("json", false, "print JSON")
		return func(ctx context.Context, in invocation) (err error) {
			if stmt.SQL, err = sqlOf(in); err != nil {
				return err
			}
			stmt.Login = login()
			stmt.Login.Address = netip.AddrPortFrom(address, 0)
			explanation, err := explain(ctx, source, &stmt, pose)
			if err != nil {
				return withLoginAdvice(err)
			}
			if err := printExplanation(in.stdout, explanation, *asJSON); err != nil {
				return err
			}
			if explanation.Refusal != nil {
				return errors.New("the statement would be refused")
			}
			return nil
		}
	},
}

func definePairs(flags *flag.FlagSet, flagName, what string, add func(name, value string)) {
	flags.Func(flagName, what+", as `name=value`; may be repeated", func(pair string) error {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			return errors.New("write name=value")
		}
		add(name, value)
		return nil
	})
}

func sqlOf(in invocation) (string, error) {
	if len(in.args) != 1 {
		return "", usageError("give the SQL as one argument in quotes, or - to read it from standard input")
	}
	if in.args[0] != "-" {
		return in.args[0], nil
	}
	sql, err := io.ReadAll(in.stdin)
	return string(sql), err
}

func explain(ctx context.Context, source policySource, stmt *statement.Statement, pose pipeline.Pose) (*pipeline.Explanation, error) {
	current, err := source.load()
	if err != nil {
		return nil, err
	}
	cluster, err := server.NewCluster(current, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	defer cluster.Close()
	tables := catalog.New(cluster, current.Catalog)
	defer tables.Close()
	return pipeline.Explain(ctx, current, tables, stmt, pose)
}
