package limits_test

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"chproxy-dedup/internal/proxy/pipeline"
	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
	"chproxy-dedup/policy"
)

// events creates a table of one String column that drops a repeated insert.
func events(t *testing.T) (table string) {
	table = server.Database(t) + ".events"
	server.Must(t, "CREATE TABLE "+table+" (s String) ENGINE = MergeTree ORDER BY s SETTINGS non_replicated_deduplication_window = 10")
	return table
}

func keepOpen(t *testing.T, p pending) { t.Cleanup(func() { p.Close() }) }

// openInsert begins an INSERT of `default`, and pauses before any row.
func openInsert(t *testing.T, d door, at chtest.Endpoint, table string) {
	t.Helper()
	if d.name == "http" {
		keepOpen(t, post(at, call{sql: "INSERT INTO " + table + " FORMAT TSV\n"}, 1000, ""))
		return
	}
	conn, in, err := query(at, call{sql: "INSERT INTO " + table + " VALUES"}, plain)
	must(t, err)
	keepOpen(t, pending{Conn: conn})
	answers(t, readReply(in, plain, true), "")
}

// A request that waits for memory does so for longer than any test, so one that is answered did not wait.
const neverGivesUp = "handshake_timeout: 1h"

func TestAUserWhoHasUsedUpItsMemoryDelaysNobodyElse(t *testing.T) {
	var start bytes.Buffer
	writer, err := zstd.NewWriter(&start, zstd.WithWindowSize(512<<10), zstd.WithEncoderConcurrency(1))
	must(t, err)
	_, _ = io.WriteString(writer, strings.Repeat("row\n", 100))
	must(t, writer.Flush())

	proxy, table := proxytest.Start(t, rules+"limits: {memory_bytes: 16MiB, "+neverGivesUp+"}", server.Endpoint), events(t)
	upload := call{sql: start.String(), settings: map[string]string{"query": "INSERT INTO " + table + " FORMAT TSV"}}
	for range 40 {
		keepOpen(t, post(proxy.Endpoint, upload, 1<<20, "Content-Encoding: zstd\r\n"))
	}
	chtest.Eventually(t, "the uploads have their user's share", func() bool { return proxy.Metric(t, "memory_held_bytes") > 11<<20 })
	read := call{user: "checkout", sql: countOf(table) + " WHERE s != '" + strings.Repeat("x", 110_000) + "'"}
	onBoth(t, func(t *testing.T, d door) {
		answers(t, d.run(proxy.Endpoint, call{user: "ingest", sql: "INSERT INTO " + table + " VALUES ('one')"}), "")
		for _, at := range []chtest.Endpoint{server.Endpoint, proxy.Endpoint} {
			answers(t, d.run(at, read), "rows=1")
		}
	})
}

func TestOneUserCanUseEveryConnection(t *testing.T) {
	defaults, err := policy.Default(server.Native, "")
	must(t, err)
	const fraction = 100
	connections, budget := defaults.Limits.MaxConnections/fraction, defaults.Limits.MemoryBytes/fraction
	limits := fmt.Sprintf("limits: {max_connections: %d, memory_bytes: %d, %s}", connections, budget, neverGivesUp)
	onBoth(t, func(t *testing.T, d door) {
		proxy := proxytest.Start(t, rules+limits, server.Endpoint)
		proxy.Clock.Stop()
		table := events(t)
		for range connections - 1 {
			openInsert(t, d, proxy.Endpoint, table)
		}
		chtest.Eventually(t, "the inserts are open", func() bool {
			return proxy.Metric(t, "memory_held_bytes") >= float64((connections-1)*pipeline.RequestBytes)
		})
		answers(t, d.run(proxy.Endpoint, call{sql: countOf(table)}), "rows=0")
		equal(t, "refusals", proxy.Metric(t, "refusals_total"), 0)
	})
}

func TestARetryKeepsItsTokenWhileAnotherUserFillsTheSpool(t *testing.T) {
	onBoth(t, func(t *testing.T, d door) {
		const total, each = 1 << 20, 64 << 10
		proxy, table := proxytest.Start(t, rules+"spool: {max_total_bytes: 1MiB}", server.Endpoint), events(t)
		row := strings.Repeat("r", 200_000)
		insert := func(at chtest.Endpoint) {
			answers(t, doors[1].run(at, call{user: "ingest", sql: "INSERT INTO " + table + " FORMAT TSV\n" + row}), "")
		}
		insert(proxy.Endpoint)
		for range total/each + 1 {
			if d.name == "http" {
				// The start of VALUES would wait in memory, to be searched for a subquery.
				rows := strings.Repeat("row\n", each/4)
				keepOpen(t, post(proxy.Endpoint, call{sql: "INSERT INTO " + table + " FORMAT TSV\n" + rows}, 2*each, ""))
			} else {
				keepOpen(t, d.upload(proxy.Endpoint, table, each))
			}
		}
		chtest.Eventually(t, "the uploads have their user's share", func() bool { return proxy.Metric(t, "spool_bytes") > total/4 })
		insert(proxy.Endpoint)
		answers(t, d.run(server.Endpoint, call{sql: countOf(table)}), "rows=1")
	})
}

func TestALargeReplyArrivesWholeThroughSmallBuffers(t *testing.T) {
	// A quarter of this user's share holds no large buffer.
	proxy := proxytest.Start(t, rules+"limits: {memory_bytes: 300KiB}", server.Endpoint)
	want := strings.Repeat("0123456789", 100_000)
	onBoth(t, func(t *testing.T, d door) {
		answers(t, d.run(proxy.Endpoint, call{user: "ingest", sql: "SELECT repeat('0123456789', 100000)"}), want)
	})
}
