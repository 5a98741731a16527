// Package native_test drives the native listener with real clients, and
// compares what they see with a direct connection.
package native_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/ClickHouse/ch-go"
	"go.uber.org/goleak"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

var server *chtest.Server

func TestMain(m *testing.M) {
	chtest.Main(m, &server, chtest.Options{
		Profiles: "<paged><readonly>1</readonly><limit>1</limit><offset>1</offset></paged>",
		Users:    chtest.User("pager", "paged", ""),
	})
}

// policy makes `checkout` exact. It sends every INSERT on as it comes, unless
// its table is called tokened.
const policy = `
callers:
  checkout: {user: checkout}
  alerts: {client: "alerts/*"}
tables:
  - match: "*.tokened"
    token: content
  - match: "*.*"
    token: off
    callers: {checkout: exact, alerts: exact}
`

// start also checks that the proxy leaves no goroutine behind.
func start(t *testing.T, settings string, upstreams ...chtest.Endpoint) *proxytest.Proxy {
	t.Helper()
	before := goleak.IgnoreCurrent()
	t.Cleanup(func() {
		chtest.Eventually(t, "no goroutine of the listener is left", func() bool {
			left := goleak.Find(before)
			return left == nil || !strings.Contains(left.Error(), "chproxy-dedup/internal/listen/native")
		})
	})
	if upstreams == nil {
		upstreams = []chtest.Endpoint{server.Endpoint}
	}
	return proxytest.Start(t, policy+settings, upstreams...)
}

// behindShim returns an endpoint whose native port passes through a shim.
func behindShim(t *testing.T, target chtest.Endpoint) (chtest.Endpoint, *chtest.Shim) {
	shim := chtest.NewShim(t, target.Native)
	return chtest.Endpoint{Native: shim.Address, HTTP: target.HTTP}, shim
}

// customers creates a table that has 3 rows, of which 2 are current.
func customers(t *testing.T, on ...chtest.Endpoint) (database string) {
	t.Helper()
	database = server.Database(t)
	for _, endpoint := range append(on, server.Endpoint) {
		endpoint.Must(t, "CREATE DATABASE IF NOT EXISTS "+database,
			"CREATE TABLE "+database+".customers (id UInt8, v UInt8) ENGINE = ReplacingMergeTree(v) ORDER BY id",
			"SYSTEM STOP MERGES "+database+".customers",
			"INSERT INTO "+database+".customers VALUES (1, 1), (2, 1)",
			"INSERT INTO "+database+".customers VALUES (1, 2)")
	}
	return database
}

func dialChGo(t *testing.T, at chtest.Endpoint, options ch.Options) *ch.Client {
	t.Helper()
	options.Address, options.Password, options.ReadTimeout = at.Native, chtest.Password(options.User), chtest.Patience
	client, err := ch.Dial(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	return client
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.500v, want %.500v", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// mentions checks that err is an error whose text has all the parts.
func mentions(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil {
		err = errors.New("no error")
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("got %q, want an error with %q", err, part)
		}
	}
}

// awaitRunning waits until the query with this id runs, or no longer does.
func awaitRunning(t *testing.T, on chtest.Endpoint, id string, running bool) {
	t.Helper()
	chtest.Eventually(t, fmt.Sprintf("query %s is running = %t", id, running), func() bool {
		return isRunning(t, on, id) == running
	})
}

func isRunning(t *testing.T, on chtest.Endpoint, id string) bool {
	return on.Must(t, "SELECT count() FROM system.processes WHERE query_id = '"+id+"'") == "1"
}

// endless sends next to nothing, and uses next to no CPU.
const endless = "SELECT sum(sleepEachRow(0.05)) FROM system.numbers SETTINGS max_block_size = 1"
