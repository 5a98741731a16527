package bench

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"chproxy-dedup/internal/proxy/metrics"
	"chproxy-dedup/internal/proxy/pipeline"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads/answers"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/internal/upstream/failover"
	"chproxy-dedup/internal/upstream/memo"
	"chproxy-dedup/policy"
	"chproxy-dedup/pool"
)

const dashboardQuery = `SELECT toStartOfInterval(toDateTime(p.id), INTERVAL 60 SECOND) AS time, p.name AS name, count() AS orders, max(p.ver) AS newest
FROM default.points AS p WHERE p.id >= %d AND p.id < 1800000000 AND p.name IN ('old', 'new', 'something else')%s
GROUP BY time, name HAVING orders > 1 ORDER BY time ASC LIMIT 1000`

// silentClient sends nothing.
type silentClient struct{ pipeline.Client }

func (silentClient) Place() pipeline.Place { return pipeline.Place{} }

func (silentClient) Relay(context.Context, failover.Attempt, *answers.Recording) (pipeline.Result, error) {
	return pipeline.Result{}, nil
}

// BenchmarkDecision times the pipeline alone: lexing, claims, policy, plan and accounting.
func BenchmarkDecision(b *testing.B) {
	server := pointServer(b)
	rules, err := policy.Default(server.Native, "")
	check(b, err)
	log, counters := slog.New(slog.DiscardHandler), metrics.New()
	cluster := pool.NewCluster([]pool.Server{{Native: server.Native}}, log)
	tables := catalog.New(cluster, policy.Account{})
	b.Cleanup(tables.Close)
	decider := pipeline.New(pipeline.Config{
		Policy: func() *policy.Policy { return rules }, Cluster: cluster, Catalog: tables, Metrics: counters, Log: log,
		Answers: answers.New(rules.Cache, new(memo.Clock), nil, counters),
	})

	// timed returns the median time for one shape, with a new literal each time.
	timed := func(rounds int, padding string) (time.Duration, int) {
		var texts []string
		for n := range rounds {
			texts = append(texts, fmt.Sprintf(dashboardQuery, n, padding))
		}
		return alternate(rounds, func(n int) {
			job := decider.Admit(b.Context(), statement.Native, nil)
			err := job.Run(b.Context(), &statement.Statement{
				Protocol: statement.Native, SQL: texts[n], Login: statement.Login{User: "default"},
				ClientName: "grafana/12.1 clickhouse-go/2.47.0 (grafana_user:ann; grafana_panel:2)",
			}, silentClient{})
			if err != nil || len(job.SQL) <= len(texts[n]) {
				b.Fatalf("the query was not rewritten: %v", err)
			}
			job.End(nil)
		})[0], len(texts[0])
	}
	list := func(bytes int) string { return " AND p.id NOT IN (0" + strings.Repeat(", 123456", bytes/8) + ")" }

	took, size := timed(20_000, "")
	report(figure{name: "Deciding a known shape", value: took.Seconds() * 1e6, unit: "µs", limit: 20, detail: fmt.Sprintf("a query of %d bytes", size)})
	for _, bytes := range []int{16 << 10, 1 << 20, int(rules.Limits.MaxQueryBytes) - 1024} {
		took, size := timed(5, list(bytes))
		report(figure{name: fmt.Sprintf("Deciding a query of %d KiB", size>>10), value: float64(took) / float64(size), unit: "ns/byte", detail: took.Round(time.Microsecond).String()})
	}
}
