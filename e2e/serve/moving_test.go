package serve

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

const movingForAnHour = `tables: [{match: "*.*", freshness: 1h, moving_time: true}]`

// lastHours is a time filter as Grafana writes it. Every row passes it.
func lastHours(hours int, end time.Time) string {
	return fmt.Sprintf(" WHERE toDateTime(id) < fromUnixTimestamp64Milli(%d) AND now() + 1e6 >= fromUnixTimestamp64Milli(%d)",
		end.UnixMilli(), end.Add(-time.Duration(hours)*time.Hour).UnixMilli())
}

func TestARangeThatMovesWithTheClockSharesAnAnswer(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol clickhouse.Protocol) {
		table, count := duplicates(t, server.Endpoint)
		proxy := proxytest.Start(t, movingForAnHour, server.Endpoint)
		conn := chtest.Open(t, proxy.DriverOptions(protocol, "dashboard"))
		start := time.Now()
		for i := range 40 {
			expect(t.Context(), t, conn, count+lastHours(6+i%2*18, start.Add(time.Duration(i)*137*time.Millisecond)), exact)
		}
		if got := timesRun(t, table, "dashboard"); got != "2" {
			t.Errorf("40 reads of two ranges ran %s queries", got)
		}
		addCustomer(t, table)
		expect(t.Context(), t, conn, count+lastHours(6, start.Add(59*time.Minute)), exact)
		expect(t.Context(), t, conn, count+lastHours(6, start.Add(-59*time.Minute))+" AND 1", grown)
		addRow := "INSERT INTO " + table + " VALUES (100, 1)"
		server.Must(t, addRow)
		// Both end about now, but one is more than the window from the other.
		expect(t.Context(), t, conn, count+lastHours(6, start.Add(59*time.Minute))+" AND 1", "12")

		past := start.Add(-48 * time.Hour)
		expect(t.Context(), t, conn, count+lastHours(6, past), "12")
		server.Must(t, strings.Replace(addRow, "100", "101", 1))
		expect(t.Context(), t, conn, count+lastHours(6, past.Add(time.Second)), "13")
	})
}

func TestAWriterGetsItsOwnRowsWhileOthersKeepTheAnswer(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol clickhouse.Protocol) {
		table, count := duplicates(t, server.Endpoint)
		other, _ := duplicates(t, server.Endpoint)
		server.Must(t, "CREATE TABLE "+table+"_in AS "+table+" ENGINE = Null",
			"CREATE MATERIALIZED VIEW "+table+"_feed TO "+table+" AS SELECT * FROM "+table+"_in")
		proxy := proxytest.Start(t, movingForAnHour, server.Endpoint)
		writer, viewer := chtest.Open(t, proxy.DriverOptions(protocol, "checkout")), chtest.Open(t, proxy.DriverOptions(protocol, "dashboard"))
		read := func() string { return count + lastHours(1, time.Now()) }
		insert := func(into string, id int) {
			if err := writer.Exec(t.Context(), fmt.Sprintf("INSERT INTO %s VALUES (%d, 1)", into, id)); err != nil {
				t.Fatal(err)
			}
		}
		expect(t.Context(), t, writer, read(), exact)
		expect(t.Context(), t, viewer, read(), exact)
		addCustomer(t, table)
		insert(other, 100)
		expect(t.Context(), t, writer, read(), exact)
		insert(table, 100)
		expect(t.Context(), t, writer, read(), "12")
		insert(table+"_in", 101)
		expect(t.Context(), t, writer, read(), "13")
		expect(t.Context(), t, viewer, read(), exact)
	})
}

func TestNoCacheGetsAFreshAnswerWhichOthersThenShare(t *testing.T) {
	table, count := duplicates(t, server.Endpoint)
	proxy := proxytest.Start(t, movingForAnHour, server.Endpoint)
	get := func(header http.Header, want string) {
		t.Helper()
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, proxy.URL()+"/?query="+url.QueryEscape(count+lastHours(1, time.Now())), nil)
		request.Header = header
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		if body, _ := io.ReadAll(response.Body); strings.TrimSpace(string(body)) != want {
			t.Errorf("with %v: got %s, want %s", header, body, want)
		}
	}
	get(http.Header{}, exact)
	addCustomer(t, table)
	get(http.Header{}, exact)
	get(http.Header{"Cache-Control": {"no-cache"}}, grown)
	get(http.Header{}, grown)
}

func TestTheMetricsSayWhyAnAnswerServesNobodyElse(t *testing.T) {
	kept, count := duplicates(t, server.Endpoint)
	strict, _ := duplicates(t, server.Endpoint)
	proxy := proxytest.Start(t, fmt.Sprintf("cache: {max_answer_bytes: 1KiB}\ntables: [{match: %s, freshness: 1h}, {match: %s, freshness: exact}]",
		kept, strict), server.Endpoint)
	for reason, sql := range map[string]string{
		"other_table":     count + ", " + strict + " AS b",
		"volatile":        count + ", numbers(2) AS n",
		"moving_time_off": count + lastHours(1, time.Now()),
		"session":         count,
		"too_large":       "SELECT repeat('x', 1000) FROM " + kept,
		"incomplete":      count + " WHERE throwIf(id = 3)",
	} {
		params := url.Values{}
		if reason == "session" {
			params.Set("session_id", t.Name())
			if _, err := proxy.Post(t.Context(), "dashboard", params, "SET max_threads = 1"); err != nil {
				t.Fatal(err)
			}
		}
		if _, err := proxy.Post(t.Context(), "dashboard", params, sql); (err != nil) != (reason == "incomplete") {
			t.Errorf("%s: %v", sql, err)
		}
		chtest.Eventually(t, reason+" is counted", func() bool { return proxy.Metric(t, "cache_unkept_total", "reason="+reason) == 1 })
	}
	proxy.Must(t, count, "SELECT count() FROM "+strict)
	expectMetric(t, proxy, 6, "cache_unkept_total")
}
