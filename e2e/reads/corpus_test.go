package reads_test

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

//go:embed testdata/reads.jsonl
var corpusLines string

func corpus(t *testing.T) (reads []read) {
	t.Helper()
	for line := range strings.Lines(corpusLines) {
		var r read
		if err := json.Unmarshal([]byte(line), &r); err != nil {
			t.Fatal(err)
		}
		reads = append(reads, r)
	}
	return reads
}

// asker answers reads on one protocol, for one user at one endpoint.
type asker func(read) (string, error)

func overHTTP(t *testing.T, to chtest.Endpoint, user string) asker {
	return func(r read) (string, error) { return r.post(t.Context(), to, user) }
}

func overNative(t *testing.T, to chtest.Endpoint, user string) asker {
	conns := map[string]driver.Conn{}
	return func(r read) (string, error) {
		if conns[r.DB] == nil {
			options := to.DriverOptions(clickhouse.Native, user)
			options.Auth.Database = r.DB
			conns[r.DB] = chtest.Open(t, options)
		}
		ctx := clickhouse.Context(t.Context(), clickhouse.WithParameters(r.Params), clickhouse.WithQueryID(r.settings.Get("query_id")))
		answer, err := table(ctx, conns[r.DB], r.SQL)
		return r.settled(answer), err
	}
}

// table is chtest.Rows, beneath the columns' names and types.
func table(ctx context.Context, conn driver.Conn, sql string) (string, error) {
	headed := &headedConn{Conn: conn}
	rows, err := chtest.Rows(ctx, headed, sql)
	return headed.header + "\n" + rows, err
}

type headedConn struct {
	driver.Conn
	header string
}

func (c *headedConn) Query(ctx context.Context, sql string, args ...any) (driver.Rows, error) {
	rows, err := c.Conn.Query(ctx, sql, args...)
	if err == nil {
		for _, column := range rows.ColumnTypes() {
			c.header += column.Name() + " " + column.DatabaseTypeName() + "\t"
		}
	}
	return rows, err
}

// truths returns the right answer to each read of the corpus.
func truths(t *testing.T, ask asker) map[string]string {
	t.Helper()
	answers := map[string]string{}
	for _, r := range corpus(t) {
		answer, err := ask(r.onTruth())
		if err != nil {
			t.Fatalf("%s fails on the true state: %v", r.Name, err)
		}
		answers[r.Name] = fromTruth(answer)
	}
	return answers
}

func wantCorpus(t *testing.T, ask asker, want map[string]string) {
	t.Helper()
	for _, r := range corpus(t) {
		if got, err := ask(r); err != nil || got != want[r.Name] {
			t.Errorf("%s: %s\ngot:\n%s\nerror: %v\nwant:\n%s", r.Name, r.SQL, got, err, want[r.Name])
		}
	}
}

// wantCorpusReadOnly lets a read fail only if the server rejects it without the proxy too.
func wantCorpusReadOnly(t *testing.T, proxied, direct asker, want map[string]string) {
	t.Helper()
	rejected := 0
	for _, r := range corpus(t) {
		got, err := proxied(r)
		if err != nil && !isRefusal(err) {
			if _, directErr := direct(r); directErr != nil {
				rejected++
				continue
			}
		}
		if err != nil || got != want[r.Name] {
			t.Errorf("%s: %s\ngot:\n%s\nerror: %v\nwant:\n%s", r.Name, r.SQL, got, err, want[r.Name])
		}
	}
	t.Logf("the server itself rejects %d of %d reads from this user", rejected, len(want))
}

func TestEveryReadOfTheCorpusIsExactAndNoneRefused(t *testing.T) {
	for name, over := range map[string]func(*testing.T, chtest.Endpoint, string) asker{"http": overHTTP, "native": overNative} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			want := truths(t, over(t, server.Endpoint, "default"))
			t.Run("readonly", func(t *testing.T) {
				wantCorpusReadOnly(t, over(t, startShop(t).Endpoint, "viewer"), over(t, server.Endpoint, "viewer"), want)
			})
			strategies := []string{"auto", "argmax"}
			if name == "http" {
				strategies = append(strategies, "limit_by")
			}
			for _, strategy := range strategies {
				t.Run(strategy, func(t *testing.T) {
					proxy := proxytest.Start(t, shopRules(strategy), server.Endpoint)
					wantCorpus(t, over(t, proxy.Endpoint, "checkout"), want)
					if strategy != "auto" && proxy.Metric(t, "rewrites_total", "table=shop.orders", "strategy="+strategy) == 0 {
						t.Errorf("no read of shop.orders was counted as %s", strategy)
					}
				})
			}
		})
	}
}

// The old analyzer names subqueries by a counter of the whole process, and a
// table after IN has become one.
var generatedName = regexp.MustCompile(`_subquery\d+|last_event\)\)`)

func unnumbered(answer string) string {
	return strings.ReplaceAll(generatedName.ReplaceAllString(answer, "_"), "_))", "_")
}

func TestTheCorpusIsExactAndNeverRefusedUnderSettingsThatDefeatFinal(t *testing.T) {
	for _, user := range []string{"risky_readonly", "old"} {
		t.Run(user, func(t *testing.T) {
			t.Parallel()
			proxy := startShop(t)
			for _, r := range corpus(t) {
				want, err := r.onTruth().post(t.Context(), server.Endpoint, user)
				if err != nil {
					continue // not a read that this user can make
				}
				if got, err := r.post(t.Context(), proxy.Endpoint, user); err != nil || unnumbered(got) != unnumbered(fromTruth(want)) {
					t.Errorf("%s: %s\ngot:\n%s\nerror: %v\nwant:\n%s", r.Name, r.SQL, got, err, want)
				}
			}
		})
	}
}

func TestAnEventualCallersCorpusReachesTheServerUnchanged(t *testing.T) {
	t.Parallel()
	// A rule for another database keeps this caller from being waved through unexamined.
	rules := strings.Replace(shopRules("auto"), "tables:\n", "tables:\n  - {match: \"other.*\", freshness: exact}\n", 1)
	proxy := proxytest.Start(t, rules, server.Endpoint)
	reads := corpus(t)
	for i, r := range reads {
		for route, to := range map[string]chtest.Endpoint{"direct": server.Endpoint, "proxied": proxy.Endpoint} {
			if _, err := r.with(fmt.Sprintf("query_id=eventual-%s-%d", route, i)).post(t.Context(), to, "dashboard"); err != nil {
				t.Errorf("%s, %s: %v", r.Name, route, err)
			}
		}
	}
	// One read in eight goes over the native protocol as well.
	var runs int
	for route, to := range map[string]chtest.Endpoint{"direct": server.Endpoint, "proxied": proxy.Endpoint} {
		ask := overNative(t, to, "dashboard")
		runs = len(reads)
		for i := 0; i < len(reads); i, runs = i+8, runs+1 {
			if _, err := ask(reads[i].with(fmt.Sprintf("query_id=eventual-%s-%d", route, runs))); err != nil {
				t.Errorf("%s, %s: %v", reads[i].Name, route, err)
			}
		}
		asRun(t, fmt.Sprintf("eventual-%s-%d", route, runs-1), "1")
	}
	alike := server.Must(t, `SELECT countIf(runs = 2) FROM (
		SELECT count() AS runs FROM system.query_log WHERE type = 'QueryFinish' AND query_id LIKE 'eventual-%'
		GROUP BY splitByChar('-', query_id)[3], query, toString(mapSort(Settings)))`)
	if alike != fmt.Sprint(runs) {
		t.Errorf("%s of %d reads were logged with the text and settings of the direct one", alike, runs)
	}
}
