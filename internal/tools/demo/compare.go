package main

import (
	"context"
	"io"
	"log/slog"
	"strings"
	"time"

	"chproxy-dedup/internal/proxy/server"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/tools/compare"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
)

// compare prints what the command of that name does.
func (t *tour) compare(ctx context.Context, sql string) {
	if t.err != nil {
		return
	}
	var report strings.Builder
	t.err = writeComparison(ctx, &report, t.policyFile, sql)
	for line := range strings.Lines(report.String()) {
		t.printf("   %s", line)
	}
}

func writeComparison(ctx context.Context, out io.Writer, policyFile, sql string) error {
	current, err := policy.Load(policyFile)
	if err != nil {
		return err
	}
	cluster, err := server.NewCluster(current, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	defer cluster.Close()
	tables := catalog.New(cluster, current.Catalog)
	defer tables.Close()
	options := compare.Options{Login: statement.Login{User: "default"}, TimeLimit: time.Minute, MemoryLimit: 1 << 30, Progress: io.Discard}
	comparer, err := compare.New(ctx, current, cluster, tables, options)
	if err != nil {
		return err
	}
	report, err := comparer.Compare(ctx, []compare.Candidate{{SQL: sql, User: options.Login.User, Runs: 1}})
	if err != nil {
		return err
	}
	return report.WriteText(out)
}
