package limits_test

import (
	"context"
	"database/sql"
	"io"
	"testing"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
	"chproxy-dedup/protocol"
)

// A driver whose query has timed out can send the next one on that connection. It takes a close as a reason to reconnect.
func TestARequestDuringAReadClosesTheConnectionWithoutAWord(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	const endless = "SELECT sum(sleepEachRow(0.05)) FROM system.numbers SETTINGS max_block_size = 1"
	conn, in, err := query(proxy.Endpoint, call{user: "ingest", sql: endless}, plain)
	must(t, err)
	defer conn.Close()
	equal(t, "the header's code", readReply(in, plain, true).code, 0)
	next := protocol.Query{Format: plain, Text: "SELECT 1"}
	_, err = conn.Write(next.Append(nil))
	must(t, err)
	equal(t, "the end of the reply", readReply(in, plain, false), reply{noReply, io.ErrUnexpectedEOF.Error()})
}

func TestADriverReconnectsAfterTheServerHasClosedItsIdleSession(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	db := clickhouse.OpenDB(proxy.DriverOptions(clickhouse.Native, "ingest"))
	defer db.Close()
	_, err := db.ExecContext(t.Context(), "SET idle_connection_timeout = 1, poll_interval = 1")
	must(t, err)
	must(t, scan(t.Context(), db))
	chtest.Eventually(t, "the client is closed", func() bool { return proxy.Metric(t, "client_connections") == 0 })
	equal(t, "the next answer", scan(t.Context(), db), nil)
}

func TestAQueryAfterOneThatTimedOutSucceeds(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	db := clickhouse.OpenDB(proxy.DriverOptions(clickhouse.Native, "ingest"))
	defer db.Close()
	db.SetMaxOpenConns(1)
	for range 10 {
		must(t, scan(t.Context(), db))
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		if err := db.QueryRowContext(ctx, "SELECT sleep(3)").Scan(new(uint8)); err == nil {
			t.Error("the query did not time out")
		}
		cancel()
	}
}

func scan(ctx context.Context, db *sql.DB) error {
	return db.QueryRowContext(ctx, "SELECT 1").Scan(new(uint8))
}
