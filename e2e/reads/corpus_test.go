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
	if len(reads) == 0 {
		t.Fatal("the corpus is empty")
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

// truthsOverHTTP returns the right answer to each read of the corpus, by its name.
func truthsOverHTTP(t *testing.T) map[string]string {
	t.Helper()
	answers := map[string]string{}
	for _, r := range corpus(t) {
		answers[r.Name] = r.sharedTruth(t)
	}
	return answers
}

// truthsOverNative is truthsOverHTTP with the values as the driver prints them.
func truthsOverNative(t *testing.T) map[string]string {
	t.Helper()
	answers, ask := map[string]string{}, overNative(t, server.Endpoint, "default")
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

// wantFewRejected keeps a test from passing because the server rejected most of its reads.
func wantFewRejected(t *testing.T, rejected []string, limit int) {
	t.Helper()
	if len(rejected) > limit {
		t.Errorf("the server itself rejects %d reads from this user, and at most %d were expected: %s", len(rejected), limit, rejected)
	}
}

// The server rejects this many reads of the corpus from a read-only user, and under the old analyzer.
const rejectedIfReadOnly, rejectedIfOld = 16, 15

// wantCorpusReadOnly lets a read fail only if the server rejects it without the proxy too.
func wantCorpusReadOnly(t *testing.T, proxied, direct asker, want map[string]string) {
	t.Helper()
	var rejected []string
	for _, r := range corpus(t) {
		got, err := proxied(r)
		if err != nil && !isRefusal(err) {
			if _, directErr := direct(r); directErr != nil {
				rejected = append(rejected, r.Name)
				continue
			}
		}
		if err != nil || got != want[r.Name] {
			t.Errorf("%s: %s\ngot:\n%s\nerror: %v\nwant:\n%s", r.Name, r.SQL, got, err, want[r.Name])
		}
	}
	wantFewRejected(t, rejected, rejectedIfReadOnly)
}

// Both protocols share the planner, and so send the same SQL. The default strategy runs on both, and each other case on one.
func TestEveryReadOfTheCorpusIsExactAndNoneRefused(t *testing.T) {
	t.Parallel()
	t.Run("http", func(t *testing.T) {
		t.Parallel()
		want := truthsOverHTTP(t)
		for _, strategy := range []string{"auto", "argmax", "limit_by"} {
			t.Run(strategy, func(t *testing.T) {
				t.Parallel()
				proxy := startSteadyShop(t, strategy)
				wantCorpus(t, overHTTP(t, proxy.Endpoint, "checkout"), want)
				if strategy != "auto" && proxy.Metric(t, "rewrites_total", "table=shop.orders", "strategy="+strategy) == 0 {
					t.Errorf("no read of shop.orders was counted as %s", strategy)
				}
			})
		}
	})
	t.Run("native", func(t *testing.T) {
		t.Parallel()
		want, proxy := truthsOverNative(t), startSteadyShop(t, "auto")
		t.Run("auto", func(t *testing.T) {
			t.Parallel()
			wantCorpus(t, overNative(t, proxy.Endpoint, "checkout"), want)
		})
		t.Run("readonly", func(t *testing.T) {
			t.Parallel()
			wantCorpusReadOnly(t, overNative(t, proxy.Endpoint, "viewer"), overNative(t, server.Endpoint, "viewer"), want)
		})
	})
}

func TestTheCorpusIsExactAndNeverRefusedUnderSettingsThatDefeatFinal(t *testing.T) {
	t.Parallel()
	const user = "risky_readonly"
	proxy := startSteadyShop(t, "auto")
	wantCorpusReadOnly(t, overHTTP(t, proxy.Endpoint, user), overHTTP(t, server.Endpoint, user), truthsOverHTTP(t))
}

// The old analyzer names subqueries by a counter of the whole process, and a
// table after IN has become one.
var generatedName = regexp.MustCompile(`_subquery\d+|last_event\)\)`)

func unnumbered(answer string) string {
	return strings.ReplaceAll(generatedName.ReplaceAllString(answer, "_"), "_))", "_")
}

func TestTheCorpusIsExactAndNeverRefusedUnderTheOldAnalyzer(t *testing.T) {
	t.Parallel()
	proxy := startSteadyShop(t, "auto")
	var rejected []string
	for _, r := range corpus(t) {
		want, err := r.onTruth().post(t.Context(), server.Endpoint, "old")
		if err != nil {
			rejected = append(rejected, r.Name)
			continue
		}
		if got, err := r.post(t.Context(), proxy.Endpoint, "old"); err != nil || unnumbered(got) != unnumbered(fromTruth(want)) {
			t.Errorf("%s: %s\ngot:\n%s\nerror: %v\nwant:\n%s", r.Name, r.SQL, got, err, want)
		}
	}
	wantFewRejected(t, rejected, rejectedIfOld)
}

func TestAnEventualCallersCorpusReachesTheServerUnchanged(t *testing.T) {
	t.Parallel()
	// A rule for another database keeps this caller from being passed on unparsed.
	rules := strings.Replace(shopRules("auto"), "tables:\n", "tables:\n  - {match: \"other.*\", freshness: exact}\n", 1)
	proxy := startSteady(t, rules)
	reads := corpus(t)
	for i, r := range reads {
		for route, to := range map[string]chtest.Endpoint{"direct": server.Endpoint, "proxied": proxy.Endpoint} {
			got, err := r.with(fmt.Sprintf("query_id=eventual-%s-%d", route, i)).post(t.Context(), to, "dashboard")
			if err != nil {
				t.Errorf("%s, %s: %v", r.Name, route, err)
			} else if r.Differs && got == r.sharedTruth(t) {
				t.Errorf("%s, %s: right without a rewrite, so it shows nothing in the other tests", r.Name, route)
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
