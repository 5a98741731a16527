package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"chproxy-dedup/internal/proxy/server"
	"chproxy-dedup/policy"
)

var serveCommand = command{
	name:    "serve",
	summary: "Run the proxy. SIGHUP or a change of the file reloads; SIGTERM drains",
	usage:   "--config FILE | --upstream HOST:PORT [--upstream-http URL]",
	examples: `chproxy-dedup serve --config policies.yaml
chproxy-dedup serve --config policies.yaml --dry-run
chproxy-dedup serve --upstream 127.0.0.1:9000 --upstream-http http://127.0.0.1:8123
chproxy-dedup serve --upstream ch1:9000 --listen-native 0.0.0.0:9001 --allow-networks 10.0.0.0/8`,
	define: func(flags *flag.FlagSet) action {
		var source policySource
		var listen listenFlags
		var level slog.Level
		source.define(flags)
		listen.define(flags)
		flags.TextVar(&level, "log-level", slog.LevelInfo, "the `level`: debug (every statement), info, warn or error")
		dryRun := flags.Bool("dry-run", false, "decide, count and log, but change nothing, whatever the policy says")
		format := flags.String("log-format", "text", "the `format`: text or json")
		return func(ctx context.Context, in invocation) error {
			log, err := newLogger(in.stderr, *format, level)
			if err != nil {
				return err
			}
			first, err := firstPolicy(source, listen)
			if err != nil {
				return err
			}
			return serve(ctx, server.Options{
				Policy: first, PolicyFile: source.file, DryRun: *dryRun, OwnsProcess: true, Version: version(), Log: log,
			})
		}
	},
}

func newLogger(out io.Writer, format string, level slog.Level) (*slog.Logger, error) {
	options := &slog.HandlerOptions{Level: level}
	switch format {
	case "text":
		return slog.New(slog.NewTextHandler(out, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(out, options)), nil
	}
	return nil, usageError(fmt.Sprintf("--log-format is text or json, not %q", format))
}

func firstPolicy(source policySource, listen listenFlags) (*policy.Policy, error) {
	if listen.given() && source.file != "" {
		return nil, usageError("the --listen flags and --allow-networks go with --upstream; a policy file has them under listen")
	}
	first, err := source.load()
	if err == nil && listen.given() {
		first.Listen, err = listen.parse()
	}
	return first, err
}

func serve(ctx context.Context, options server.Options) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	proxy, err := server.Listen(options)
	if err != nil {
		return err
	}
	stopped := make(chan error)
	go func() { stopped <- proxy.Run(ctx) }()
	for {
		select {
		case <-hangups:
			_ = proxy.Reload() // logged and counted there
		case err := <-stopped:
			return err
		}
	}
}
