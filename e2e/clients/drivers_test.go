//go:build clients

package clients

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"github.com/google/go-cmp/cmp"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

// direct is what every client sees on a direct connection.
func direct(t *testing.T) transcript {
	return transcript{
		"connect": server.Must(t, "SELECT version()"),
		"tables":  "customers,events",
		"columns": "id UInt32,country LowCardinality(String),version UInt8",
		"read":    "1000", // customers in Norway, 200 of whom have moved
		"insert":  "2",
		"error":   "60",
		"cancel":  "usable",
	}
}

const insertedRows = "1\tit\\'s\t['a','b']\n2\t\\N\t[]"

// compare runs a client's steps directly and through the proxy. The one
// difference must be that the read is exact.
func compare(t *testing.T, want transcript, steps func(chtest.Endpoint) transcript) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	stored, tokens := insertedRows, 1.0
	if want["insert"] != "2" {
		stored, tokens = "", 0
	}
	for _, to := range []chtest.Endpoint{server.Endpoint, proxy.Endpoint} {
		if to == proxy.Endpoint {
			want["read"] = "800"
		}
		server.Must(t, "TRUNCATE shop.events")
		if diff := cmp.Diff(want, steps(to)); diff != "" {
			t.Errorf("through the proxy: %v (-want +got):\n%s", to == proxy.Endpoint, diff)
		}
		if got := server.Must(t, "SELECT * FROM shop.events ORDER BY id"); got != stored {
			t.Errorf("%q is stored, want %q", got, stored)
		}
		chtest.Eventually(t, "the cancelled query has stopped", func() bool {
			return server.Must(t, "SELECT count() FROM system.processes WHERE startsWith(query, 'SELECT number')") == "0"
		})
	}
	if got := proxy.Metric(t, "inserts_total", "table=shop.events", "token=injected"); got < tokens {
		t.Errorf("%v inserts got a token, want %v", got, tokens)
	}
}

func script(t *testing.T, address string, env []string, program, file string) transcript {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		t.Fatal(err)
	}
	return parseTranscript(run(t, env, program, filepath.Join("testdata", file), host, port))
}

func TestPythonClickHouseDriver(t *testing.T) {
	python := filepath.Join(install(t, "python"), "bin", "python")
	compare(t, direct(t), func(to chtest.Endpoint) transcript { return script(t, to.Native, nil, python, "with_driver.py") })
}

func TestPythonClickHouseConnect(t *testing.T) {
	python := filepath.Join(install(t, "python"), "bin", "python")
	want := direct(t)
	want["external"], want["kill"] = "2", "394"
	compare(t, want, func(to chtest.Endpoint) transcript { return script(t, to.HTTP, nil, python, "with_connect.py") })
}

func TestNodeClient(t *testing.T) {
	env := []string{"NODE_PATH=" + filepath.Join(install(t, "node"), "node_modules")}
	compare(t, direct(t), func(to chtest.Endpoint) transcript { return script(t, to.HTTP, env, "node", "with_node.cjs") })
}

func TestJDBC(t *testing.T) {
	env := []string{"CLASSPATH=" + filepath.Join(install(t, "jdbc"), "*")}
	want := direct(t)
	want["schemas"], want["keys"], want["describe"], want["kill"] = "shop", "id", "UInt64", "394"
	compare(t, want, func(to chtest.Endpoint) transcript { return script(t, to.HTTP, env, "java", "WithJdbc.java") })
}

func TestClickHouseGoAsGrafanaSetsItUp(t *testing.T) {
	for _, protocol := range chtest.Protocols {
		for user, insert := range map[string]string{"ingest": "2", "grafana": "164"} {
			t.Run(protocol.String()+"/"+user, func(t *testing.T) {
				want := direct(t)
				want["insert"] = insert
				compare(t, want, func(to chtest.Endpoint) transcript {
					return grafanaSteps(t, chtest.Open(t, grafanaOptions(to, protocol, user)))
				})
			})
		}
	}
}

func grafanaOptions(to chtest.Endpoint, protocol clickhouse.Protocol, user string) *clickhouse.Options {
	options := to.DriverOptions(protocol, user)
	options.Auth.Database = "shop"
	options.ClientInfo.Products = []struct{ Name, Version string }{{"grafana", "12.0.0"}, {"clickhouse-datasource", "4.20.0"}}
	options.Compression = &clickhouse.Compression{Method: clickhouse.CompressionLZ4}
	if protocol == clickhouse.HTTP {
		options.Compression.Method = clickhouse.CompressionGZIP
	}
	return options
}

func grafanaSteps(t *testing.T, conn driver.Conn) transcript {
	// The driver turns a deadline into max_execution_time.
	ctx, cancel := context.WithTimeout(t.Context(), chtest.Patience)
	defer cancel()
	ctx = clickhouse.Context(ctx, clickhouse.WithClientInfo(clickhouse.ClientInfo{Comment: []string{"grafana_user:ann", "grafana_panel:2"}}))
	if err := conn.Ping(ctx); err != nil {
		t.Fatal(err)
	}
	read := func(ctx context.Context, sql string, columns int) string {
		rows, err := chtest.Rows(ctx, conn, sql)
		if err != nil {
			return codeOf(err)
		}
		var values []string
		for row := range strings.SplitSeq(rows, "\n") {
			values = append(values, strings.Join(strings.Split(row, "\t")[:columns], " "))
		}
		return strings.Join(values, ",")
	}
	inNorway := clickhouse.Context(ctx, clickhouse.WithParameters(clickhouse.Parameters{"country": "NO"}))
	return transcript{
		"connect": read(ctx, "SELECT version()", 1),
		"tables":  read(ctx, `SHOW TABLES FROM "shop"`, 1),
		"columns": read(ctx, `DESC TABLE "shop"."customers"`, 2),
		"read":    read(inNorway, "SELECT count() FROM customers WHERE country = {country:String}", 1),
		"insert":  insertBatch(ctx, conn),
		"error":   read(ctx, "SELECT * FROM missing", 1),
		"cancel":  cancelRead(ctx, conn) + read(ctx, "SELECT 'usable'", 1),
	}
}

func insertBatch(ctx context.Context, conn driver.Conn) string {
	batch, err := conn.PrepareBatch(ctx, "INSERT INTO events")
	if err != nil {
		return codeOf(err)
	}
	if err := errors.Join(batch.Append(1, "it's", []string{"a", "b"}), batch.Append(2, nil, []string{})); err != nil {
		return codeOf(err)
	}
	rows := batch.Rows()
	if err := batch.Send(); err != nil {
		return codeOf(err)
	}
	return fmt.Sprint(rows)
}

// cancelRead returns nothing if a read without end gave a row and was then cancelled.
func cancelRead(ctx context.Context, conn driver.Conn) string {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	rows, err := conn.Query(ctx, "SELECT number FROM system.numbers")
	if err != nil {
		return codeOf(err)
	}
	defer rows.Close()
	if !rows.Next() {
		return fmt.Sprint("no row: ", rows.Err())
	}
	cancel()
	return ""
}

func codeOf(err error) string {
	if exception, ok := errors.AsType[*clickhouse.Exception](err); ok {
		return fmt.Sprint(exception.Code)
	}
	return err.Error()
}
