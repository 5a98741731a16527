package chtest

import (
	"context"
	"fmt"
	"log"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

const (
	pollInterval    = 10 * time.Millisecond
	maxPollInterval = 100 * time.Millisecond
	// Patience is how long a test waits for an event before it fails.
	Patience = time.Minute
)

// Main is a TestMain whose tests share one server. Without one they fail.
func Main(m *testing.M, shared **Server, options Options) {
	server, err := Start(options)
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	*shared = server
	m.Run()
}

// New starts a server for one test, such as one that kills it.
func New(t testing.TB, options Options) *Server {
	t.Helper()
	if _, measures := t.(*testing.B); measures {
		options.StockSettings = true
	}
	server, err := Start(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	return server
}

// Must runs each statement over HTTP as `default`, and returns the last answer as TSV.
func (e Endpoint) Must(t testing.TB, statements ...string) (answer string) {
	t.Helper()
	for _, sql := range statements {
		var err error
		if answer, err = e.Post(t.Context(), "default", nil, sql); err != nil {
			t.Fatalf("%.500s: %v", sql, err)
		}
	}
	return answer
}

var databases atomic.Int64

// Database creates an empty database, and returns its name. It is dropped at the end of the test if the server
// still answers, since each table that stays costs background work, and slows the lookups of other tests.
func (e Endpoint) Database(t testing.TB) string {
	t.Helper()
	name := fmt.Sprintf("test%d", databases.Add(1))
	e.createDatabase(t, name)
	return name
}

func (e Endpoint) createDatabase(t testing.TB, name string) {
	t.Helper()
	e.Must(t, "CREATE DATABASE "+name)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_, _ = e.Post(ctx, "default", nil, "DROP DATABASE "+name)
	})
}

// Open connects clickhouse-go until the test ends.
func Open(t testing.TB, options *clickhouse.Options) driver.Conn {
	t.Helper()
	conn, err := clickhouse.Open(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

// Rows runs a read, and prints its values with tabs between them and newlines
// between rows. NULL is \N.
func Rows(ctx context.Context, conn driver.Conn, sql string) (string, error) {
	rows, err := conn.Query(ctx, sql)
	if err != nil {
		return "", err
	}
	defer rows.Close()
	var lines []string
	for rows.Next() {
		var targets []any
		for _, column := range rows.ColumnTypes() {
			targets = append(targets, reflect.New(column.ScanType()).Interface())
		}
		if err := rows.Scan(targets...); err != nil {
			return "", err
		}
		fields := make([]string, len(targets))
		for i, target := range targets {
			fields[i] = `\N`
			if value := reflect.Indirect(reflect.ValueOf(target).Elem()); value.IsValid() {
				fields[i] = fmt.Sprint(value)
			}
		}
		lines = append(lines, strings.Join(fields, "\t"))
	}
	return strings.Join(lines, "\n"), rows.Err()
}

// Eventually polls until happened returns true, for events that nothing announces.
func Eventually(t testing.TB, what string, happened func() bool) {
	t.Helper()
	for began := time.Now(); !happened(); {
		waited := time.Since(began)
		if waited > Patience {
			t.Fatalf("gave up waiting until %s", what)
		}
		// Most polls are queries, which would keep a core busy through a long wait.
		time.Sleep(min(pollInterval+waited/4, maxPollInterval))
	}
}
