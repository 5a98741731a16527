package serve

import (
	"fmt"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/ext"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

const allForAnHour = `tables: [{match: "*.*", freshness: 1h}]`

// grown is the exact count after addCustomer.
const grown = "11"

func addCustomer(t *testing.T, table string) { server.Must(t, "INSERT INTO "+table+" VALUES (99, 1)") }

// timesRun counts the reads of a table that the server has finished for a user.
func timesRun(t *testing.T, table, user string) string {
	return server.Must(t, "SYSTEM FLUSH LOGS", fmt.Sprintf(
		"SELECT count() FROM system.query_log WHERE type = 'QueryFinish' AND query_kind = 'Select'"+
			" AND user = '%s' AND has(tables, '%s') AND query NOT LIKE '%%EXPLAIN%%'", user, table))
}

func TestViewersShareOneExactAnswerPerWindow(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol clickhouse.Protocol) {
		table, count := duplicates(t, server.Endpoint)
		proxy := proxytest.Start(t, allForAnHour, server.Endpoint)
		slow := count + " WHERE NOT sleep(0.1)"
		var viewers sync.WaitGroup
		for viewer := range 8 {
			options := proxy.DriverOptions(protocol, "dashboard")
			options.ClientInfo.Comment = []string{fmt.Sprint("grafana_user:", viewer)}
			conn := chtest.Open(t, options)
			viewers.Go(func() { expect(t.Context(), t, conn, slow, exact) })
		}
		viewers.Wait()
		addCustomer(t, table)
		conn := chtest.Open(t, proxy.DriverOptions(protocol, "dashboard"))
		expect(t.Context(), t, conn, slow, exact)
		if got := timesRun(t, table, "dashboard"); got != "1" {
			t.Errorf("9 reads ran %s queries", got)
		}
		expectMetric(t, proxy, 8, "queries_total", "outcome=cached")
		expectMetric(t, proxy, 1, "rewrites_total", "table="+table)
		expectMetric(t, proxy, 1, "cache_answers")
		expect(t.Context(), t, conn, slow+" /* freshness: exact */", grown)
	})
}

func TestTheShortestWindowAppliesAndEveryTableNeedsOne(t *testing.T) {
	long, count := duplicates(t, server.Endpoint)
	short, _ := duplicates(t, server.Endpoint)
	strict, _ := duplicates(t, server.Endpoint)
	loose, _ := duplicates(t, server.Endpoint)
	proxy := proxytest.Start(t, fmt.Sprintf("tables: [{match: %s, freshness: 1h}, {match: %s, freshness: 10m}, {match: %s, freshness: exact}]",
		long, short, strict), server.Endpoint)
	with := func(other string) string { return count + " WHERE 1 IN (SELECT id FROM " + other + ")" }
	for _, other := range []string{long, short, strict, loose} {
		proxy.Must(t, with(other))
	}
	addCustomer(t, long)
	for other, want := range map[string]string{long: exact, short: exact, strict: grown, loose: grown} {
		if got := proxy.Must(t, with(other)); got != want {
			t.Errorf("%s: got %s, want %s", with(other), got, want)
		}
	}
	proxy.Clock.Advance(10 * time.Minute)
	for other, want := range map[string]string{long: exact, short: grown} {
		if got := proxy.Must(t, with(other)); got != want {
			t.Errorf("after 10 minutes, %s: got %s, want %s", with(other), got, want)
		}
	}
}

func TestAnAnswerIsReusedOnlyForTheSameRequest(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol clickhouse.Protocol) {
		table, count := duplicates(t, server.Endpoint)
		database, _, _ := strings.Cut(table, ".")
		proxy := proxytest.Start(t, allForAnHour, server.Endpoint)
		ask := func(change func(*clickhouse.Options), limit, want string) {
			t.Helper()
			options := proxy.DriverOptions(protocol, "dashboard")
			change(options)
			ctx := clickhouse.Context(t.Context(), clickhouse.WithParameters(clickhouse.Parameters{"limit": limit}))
			expect(ctx, t, chtest.Open(t, options), count+" WHERE id < {limit:UInt32}", want)
		}
		same := func(*clickhouse.Options) {}
		ask(same, "100", exact)
		addCustomer(t, table)
		ask(same, "100", exact)
		ask(same, "101", grown)
		ask(func(o *clickhouse.Options) { o.Auth = clickhouse.Auth{Username: "checkout", Password: "checkout"} }, "100", grown)
		ask(func(o *clickhouse.Options) { o.Auth.Database = database }, "100", grown)
		ask(func(o *clickhouse.Options) { o.Settings = clickhouse.Settings{"max_threads": 1} }, "100", grown)
		for range 2 {
			ask(func(o *clickhouse.Options) {
				o.Compression = &clickhouse.Compression{Method: clickhouse.CompressionLZ4}
			}, "100", grown)
		}
	})
}

func TestEachHTTPFormatGetsItsOwnAnswer(t *testing.T) {
	_, count := duplicates(t, server.Endpoint)
	proxy := proxytest.Start(t, allForAnHour, server.Endpoint)
	for range 2 {
		for format, want := range map[string]string{"TSV": exact, "JSONEachRow": `{"count()":10}`} {
			if got, err := proxy.Post(t.Context(), "dashboard", url.Values{"default_format": {format}}, count); got != want || err != nil {
				t.Errorf("%s: got %q, %v", format, got, err)
			}
		}
	}
	expectMetric(t, proxy, 2, "queries_total", "outcome=cached")
}

func TestReloadAndDDLEmptyTheCache(t *testing.T) {
	proxy := proxytest.Start(t, allForAnHour, server.Endpoint)
	eachProtocol(t, func(t *testing.T, protocol clickhouse.Protocol) {
		conn := chtest.Open(t, proxy.DriverOptions(protocol, "default"))
		table, count := duplicates(t, server.Endpoint)
		expect(t.Context(), t, conn, count, exact)
		addCustomer(t, table)
		must(t, proxy.Reload(t, allForAnHour))
		expect(t.Context(), t, conn, count, grown)
		must(t, conn.Exec(t.Context(), "TRUNCATE TABLE "+table))
		expect(t.Context(), t, conn, count, "0")
	})
}

func TestErrorsPartialResultsAndReadsWithStateAreNotCached(t *testing.T) {
	table, count := duplicates(t, server.Endpoint)
	proxy := proxytest.Start(t, allForAnHour, server.Endpoint)
	eachProtocol(t, func(t *testing.T, protocol clickhouse.Protocol) {
		conn := chtest.Open(t, proxy.DriverOptions(protocol, "default"))
		late := "SELECT throwIf(id = 9), repeat('x', 300000) FROM " + table + " SETTINGS max_block_size = 1, max_threads = 1"
		if _, err := chtest.Rows(t.Context(), conn, late); err == nil {
			t.Error("the late exception was lost")
		}
		// These may also be refused, which is no cached answer either.
		_, _ = chtest.Rows(t.Context(), conn, "SELECT id FROM "+table+" SETTINGS max_result_rows = 1, result_overflow_mode = 'break'")
		_, _ = chtest.Rows(clickhouse.Context(t.Context(), clickhouse.WithSettings(clickhouse.Settings{"timeout_overflow_mode": "break", "max_execution_time": 100})), conn, count)

		ids, err := ext.NewTable("ids", ext.Column("id", "UInt32"))
		must(t, err)
		expect(clickhouse.Context(t.Context(), clickhouse.WithExternalTable(ids)), t, conn, count, exact)

		options := proxy.DriverOptions(protocol, "default")
		options.MaxOpenConns, options.MaxIdleConns = 1, 1
		if protocol == clickhouse.HTTP {
			options.Settings = clickhouse.Settings{"session_id": t.Name()}
		}
		session := chtest.Open(t, options)
		must(t, session.Exec(t.Context(), "SET max_threads = 1"))
		expect(t.Context(), t, session, count, exact)
		expectMetric(t, proxy, 0, "cache_answers")
	})
}

func TestAnAnswerTooLargeToKeepArrivesWhole(t *testing.T) {
	table, _ := duplicates(t, server.Endpoint)
	proxy := proxytest.Start(t, "cache: {max_answer_bytes: 100KB}\n"+allForAnHour, server.Endpoint)
	eachProtocol(t, func(t *testing.T, protocol clickhouse.Protocol) {
		const sql = "SELECT id, repeat(toString(id), 200000) FROM %s ORDER BY id"
		want := server.Must(t, fmt.Sprintf(sql, table+" FINAL"))
		if got, err := chtest.Rows(t.Context(), chtest.Open(t, proxy.DriverOptions(protocol, "default")), fmt.Sprintf(sql, table)); got != want || err != nil {
			t.Errorf("got %d bytes, %v; want %d", len(got), err, len(want))
		}
		expectMetric(t, proxy, 0, "cache_bytes")
	})
}

func TestAnHTTPHitStillNeedsTheLogin(t *testing.T) {
	own := chtest.New(t, chtest.Options{Users: chtest.User("leaver", "default", "")})
	_, count := duplicates(t, own.Endpoint)
	proxy := proxytest.Start(t, allForAnHour, own.Endpoint)
	if got, err := proxy.Post(t.Context(), "leaver", nil, count); got != exact || err != nil {
		t.Fatalf("got %q, %v", got, err)
	}
	must(t, own.RestartWith(chtest.Options{}))
	if got, err := proxy.Post(t.Context(), "leaver", nil, count); !strings.Contains(fmt.Sprint(err), "AUTHENTICATION_FAILED") {
		t.Errorf("a removed user got %q, %v", got, err)
	}
}
