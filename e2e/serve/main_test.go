// Package serve tests the running proxy as a whole: who may connect, callers'
// claims, TLS, freshness windows, reloads, the drain and the commands.
package serve

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

var server *chtest.Server

func TestMain(m *testing.M) {
	chtest.Main(m, &server, chtest.Options{})
}

// The answers to a count of a table made by duplicates.
const stale, exact = "12", "10"

const allExact = `tables: [{match: "*.*", freshness: exact}]`

// duplicates creates a table of 10 keys in 12 rows, and returns its name and the SQL that counts it.
func duplicates(t *testing.T, on chtest.Endpoint) (table, count string) {
	table = on.Database(t) + ".customers"
	on.Must(t,
		"CREATE TABLE "+table+" (id UInt32, ver UInt32) ENGINE = ReplacingMergeTree(ver) ORDER BY id SETTINGS non_replicated_deduplication_window = 100",
		"SYSTEM STOP MERGES "+table,
		"INSERT INTO "+table+" SELECT number, 1 FROM numbers(10)",
		"INSERT INTO "+table+" SELECT number, 2 FROM numbers(2)")
	return table, "SELECT count() FROM " + table
}

func eachProtocol(t *testing.T, test func(t *testing.T, protocol clickhouse.Protocol)) {
	for _, protocol := range chtest.Protocols {
		t.Run(protocol.String(), func(t *testing.T) { test(t, protocol) })
	}
}

func expect(ctx context.Context, t *testing.T, conn driver.Conn, sql, want string) {
	t.Helper()
	if got, err := chtest.Rows(ctx, conn, sql); got != want || err != nil {
		t.Errorf("%s: got %q, %v; want %q", sql, got, err, want)
	}
}

func expectError(t *testing.T, conn driver.Conn, sql string, parts ...string) {
	t.Helper()
	got, err := chtest.Rows(t.Context(), conn, sql)
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(err), part) {
			t.Errorf("%.100s: got %q, %v; want an error with %q", sql, got, err, part)
		}
	}
}

func expectMetric(t *testing.T, proxy *proxytest.Proxy, want float64, name string, labels ...string) {
	t.Helper()
	if got := proxy.Metric(t, name, labels...); got != want {
		t.Errorf("%s%v is %v, want %v", name, labels, got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// awaitRunning returns once the server runs a statement that holds marker.
func awaitRunning(t *testing.T, marker string) {
	t.Helper()
	chtest.Eventually(t, "the server runs "+marker, func() bool {
		return server.Must(t, "SELECT count() FROM system.processes WHERE query_id != queryID() AND position(query, '"+marker+"') > 0") != "0"
	})
}
