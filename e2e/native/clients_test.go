package native_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"
	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/ext"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"go.opentelemetry.io/otel/trace"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/protocol"
)

// driverCases each print all that clickhouse-go shows of one feature.
var driverCases = map[string]struct {
	run  func(*testing.T, driver.Conn) string
	want string // a part of the direct answer, so that two failures do not pass as equal
}{
	"settings": {func(t *testing.T, conn driver.Conn) string {
		settings := clickhouse.Settings{"max_threads": 3, "log_comment": "x y"}
		return rows(t, conn, "SELECT toString(getSetting('max_threads')), toString(getSetting('log_comment'))", clickhouse.WithSettings(settings))
	}, "3\tx y"},
	"parameters": {func(t *testing.T, conn driver.Conn) string {
		return rows(t, conn, "SELECT {s:String}, {a:Array(UInt8)}", clickhouse.WithParameters(clickhouse.Parameters{"s": "it's", "a": "[1,2]"}))
	}, "it's"},
	"query id and trace": {func(t *testing.T, conn driver.Conn) string {
		span := trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{2}})
		id := fmt.Sprint("id-", rand.Uint64()) // the server frees an id only after its reply
		return strings.ReplaceAll(rows(t, conn, "SELECT queryID()", clickhouse.WithQueryID(id), clickhouse.WithSpan(span)), id, "my-id")
	}, "my-id"},
	"external table": {func(t *testing.T, conn driver.Conn) string {
		table, err := ext.NewTable("outside", ext.Column("n", "UInt64"))
		must(t, err)
		for n := range uint64(140_000) {
			must(t, table.Append(n))
		}
		return rows(t, conn, "SELECT count(), max(n) FROM outside", clickhouse.WithExternalTable(table))
	}, "140000\t139999"},
	"totals": {func(t *testing.T, conn driver.Conn) string {
		result, err := conn.Query(t.Context(), "SELECT number % 2 AS k, count() FROM numbers(5) GROUP BY k WITH TOTALS")
		must(t, err)
		for result.Next() {
		}
		var key uint8
		var total uint64
		must(t, errors.Join(result.Totals(&key, &total), result.Close()))
		return fmt.Sprint("total ", total)
	}, "total 5"},
	"progress, profile and logs": {func(t *testing.T, conn driver.Conn) string {
		var read, returned uint64
		var logged, counted bool
		rows(t, conn, "SELECT sum(number) FROM numbers(1000)",
			clickhouse.WithSettings(clickhouse.Settings{"send_logs_level": "trace"}),
			clickhouse.WithProgress(func(p *clickhouse.Progress) { read += p.Rows }),
			clickhouse.WithProfileInfo(func(p *clickhouse.ProfileInfo) { returned = p.Rows }),
			clickhouse.WithProfileEvents(func(events []clickhouse.ProfileEvent) { counted = counted || len(events) > 0 }),
			clickhouse.WithLogs(func(*clickhouse.Log) { logged = true }))
		return fmt.Sprint(read, returned, counted, logged)
	}, "1000 1 true"},
	"exception": {func(t *testing.T, conn driver.Conn) string {
		_, err := chtest.Rows(t.Context(), conn, "SELECT throwIf(number = 70000, 'late') FROM numbers(100000)")
		exception, ok := errors.AsType[*clickhouse.Exception](err)
		if !ok {
			t.Fatalf("got %v, want an exception", err)
		}
		return fmt.Sprintln(exception.Code, exception.Name, exception.Message)
	}, "395 DB::Exception late"},
	"ping and version": {func(t *testing.T, conn driver.Conn) string {
		must(t, conn.Ping(t.Context()))
		version, err := conn.ServerVersion()
		must(t, err)
		return fmt.Sprintln(version.Name, version.DisplayName, version.Version, version.Timezone)
	}, "ClickHouse"},
	"insert": {func(t *testing.T, conn driver.Conn) string {
		table := server.Database(t) + ".t"
		must(t, conn.Exec(t.Context(), "CREATE TABLE "+table+" (n UInt64, s String, m Map(String, UInt8)) ENGINE = MergeTree ORDER BY n"))
		must(t, conn.Exec(t.Context(), "INSERT INTO "+table+" VALUES (0, 'inline', {})"))
		batch, err := conn.PrepareBatch(t.Context(), "INSERT INTO "+table)
		must(t, err)
		for n := range uint64(8_000) {
			must(t, batch.Append(n, strings.Repeat("x", int(n%200)), map[string]uint8{"k": uint8(n)}))
			if n == 6_000 {
				must(t, batch.Flush())
			}
		}
		must(t, batch.Send())
		return rows(t, conn, "SELECT count(), sum(cityHash64(n, s, m)) FROM "+table)
	}, "8001\t"},
}

func rows(t *testing.T, conn driver.Conn, sql string, options ...clickhouse.QueryOption) string {
	t.Helper()
	answer, err := chtest.Rows(clickhouse.Context(t.Context(), options...), conn, sql)
	must(t, err)
	return answer
}

func TestClickhouseGoSeesWhatItSeesDirectly(t *testing.T) {
	proxy := start(t, "")
	for _, method := range []clickhouse.CompressionMethod{clickhouse.CompressionNone, clickhouse.CompressionLZ4, clickhouse.CompressionZSTD} {
		open := func(at chtest.Endpoint) driver.Conn {
			options := at.DriverOptions(clickhouse.Native, "dashboard")
			options.Compression = &clickhouse.Compression{Method: method}
			return chtest.Open(t, options)
		}
		direct, proxied := open(server.Endpoint), open(proxy.Endpoint)
		for name, c := range driverCases {
			t.Run(method.String()+"/"+name, func(t *testing.T) {
				want := c.run(t, direct)
				if !strings.Contains(want, c.want) {
					t.Errorf("directly: got %q, want %q in it", want, c.want)
				}
				equal(t, "through the proxy", c.run(t, proxied), want)
			})
		}
	}
}

func TestChGoInsertsAndReadsWhatItDoesDirectly(t *testing.T) {
	proxy := start(t, "")
	// ch-go puts a block in one frame, and this one is too large to be inflated.
	var numbers proto.ColUInt64
	for n := range uint64(1_100_000) {
		numbers.Append(n / 1000)
	}
	for _, compression := range []ch.Compression{ch.CompressionDisabled, ch.CompressionNone, ch.CompressionLZ4, ch.CompressionZSTD} {
		t.Run(compression.String(), func(t *testing.T) {
			roundTrip := func(at chtest.Endpoint) (sum uint64) {
				client := dialChGo(t, at, ch.Options{User: "ingest", Database: server.Database(t), Compression: compression})
				must(t, client.Do(t.Context(), ch.Query{Body: "CREATE TABLE t (n UInt64) ENGINE = Memory"}))
				must(t, client.Do(t.Context(), ch.Query{Body: "INSERT INTO t VALUES", Input: proto.Input{{Name: "n", Data: numbers}}}))
				must(t, client.Ping(t.Context()))
				var got proto.ColUInt64
				must(t, client.Do(t.Context(), ch.Query{
					Body: "SELECT n FROM t", Result: proto.Results{{Name: "n", Data: &got}},
					OnResult: func(context.Context, proto.Block) error {
						for _, n := range got {
							sum += n + 1
						}
						return nil
					},
				}))
				return sum
			}
			equal(t, "the sum of the rows", roundTrip(proxy.Endpoint), roundTrip(server.Endpoint))
		})
	}
}

func TestEveryRevisionIsServed(t *testing.T) {
	proxy := start(t, "")
	for revision := uint64(protocol.MinRevision); revision <= protocol.MaxRevision; revision++ {
		hello := helloOf("dashboard")
		hello.Revision = revision
		c := dial(t, proxy.Endpoint)
		must(t, c.greet(hello, ""))
		equal(t, fmt.Sprint("revision ", revision), c.run("SELECT 'first'", "SELECT toString(count()) FROM numbers(9)"), "9")
		c.Close()
	}
	chtest.Eventually(t, "no reply is taken for unfinished", func() bool { return proxy.Metric(t, "queries_total") == 2*32 })
	equal(t, "failed queries", proxy.Metric(t, "query_errors_total"), 0)
}

func TestTotalsAndExtremesArriveByteForByte(t *testing.T) {
	proxy := start(t, "")
	for _, compressed := range []bool{false, true} {
		for _, code := range []protocol.ServerCode{protocol.ServerTotals, protocol.ServerExtremes} {
			packet := func(at chtest.Endpoint) string {
				c := logIn(t, at, "dashboard")
				c.format.Compressed = compressed
				c.begin(proto.Query{Body: "SELECT number % 2 AS k, count() FROM numbers(5) GROUP BY k WITH TOTALS SETTINGS extremes = 1"})
				for {
					var raw strings.Builder
					c.in.Forward(&raw)
					reply, err := c.in.ReadReply(c.format)
					if err := errors.Join(err, c.in.Flush()); err != nil || reply.Last() {
						t.Fatalf("no packet with code %d: %v", code, err)
					}
					if reply.Code == code {
						return raw.String()
					}
				}
			}
			equal(t, "the packet", packet(proxy.Endpoint), packet(server.Endpoint))
		}
	}
}
