// Package limits_test runs one table of limits and faults on both protocols.
package limits_test

import (
	"strings"
	"testing"

	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/testkit/chtest"
)

var server *chtest.Server

// limitedUsers gives each test of a limit a user of its own on each protocol, whose name is the profile's and the door's.
func limitedUsers() (profiles, users string) {
	for name, settings := range map[string]string{
		"one_session":   "<max_sessions_for_user>1</max_sessions_for_user>",
		"five_sessions": "<max_sessions_for_user>5</max_sessions_for_user>",
		"no_idle":       "<max_sessions_for_user>1</max_sessions_for_user>",
		"held_session":  "<max_sessions_for_user>1</max_sessions_for_user>",
		"one_query":     "<max_concurrent_queries_for_user>1</max_concurrent_queries_for_user>",
	} {
		profiles += "<" + name + ">" + settings + "</" + name + ">"
		for _, d := range doors {
			users += chtest.User(name+"_"+d.name, name, "")
		}
	}
	return profiles, users
}

// handlers answer one of the server's own pages with the rows of a table.
const handlers = `<http_handlers><rule><url>/metrics</url><handler><type>predefined_query_handler</type>
<query>SELECT concat('rows=', toString(count())) FROM pages.customers</query></handler></rule><defaults/></http_handlers>`

func TestMain(m *testing.M) {
	const grants = "<grants><query>GRANT SELECT ON system.one</query></grants>"
	profiles, users := limitedUsers()
	chtest.Main(m, &server, chtest.Options{Config: handlers, Profiles: profiles, Users: users + chtest.User("ungranted", "default", grants)})
}

// rules make every read exact, but those of `dashboard` may be an hour old, and `ingest` reads raw.
const rules = `
callers:
  dashboard: {user: dashboard}
  ingest: {user: ingest}
tables:
  - match: "*.*"
    freshness: exact
    callers: {dashboard: 1h, ingest: eventual}
`

// onBoth runs a test on each protocol.
func onBoth(t *testing.T, test func(*testing.T, door)) {
	for _, d := range doors {
		t.Run(d.name, func(t *testing.T) { test(t, d) })
	}
}

// customers creates a table that has 3 rows, of which 2 are current.
func customers(t *testing.T) (table string) {
	t.Helper()
	table = server.Database(t) + ".customers"
	server.Must(t, "CREATE TABLE "+table+" (id UInt8, v UInt8) ENGINE = ReplacingMergeTree(v) ORDER BY id", "SYSTEM STOP MERGES "+table,
		"INSERT INTO "+table+" VALUES (1, 1), (2, 1)", "INSERT INTO "+table+" VALUES (1, 2)")
	return table
}

// countOf is answered with "rows=2" if it is exact.
func countOf(table string) string { return "SELECT concat('rows=', toString(count())) FROM " + table }

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.300v, want %v", what, got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func answers(t *testing.T, got reply, want string) {
	t.Helper()
	if got.code != 0 || !strings.Contains(got.text, want) {
		t.Errorf("got code %d and %.300q, want an answer with %q", got.code, got.text, want)
	}
}

// logged returns an expression over the query_log entries of the finished queries that meet a condition.
func logged(t *testing.T, expression, condition string) string {
	t.Helper()
	return server.Must(t, "SYSTEM FLUSH LOGS query_log",
		"SELECT toString("+expression+") FROM system.query_log WHERE type != 'QueryStart' AND "+condition+" FORMAT RawBLOB")
}

// fails checks for an error of the proxy's own.
func fails(t *testing.T, got reply, code proto.Error, cause string) {
	t.Helper()
	if got.code != code || !strings.Contains(got.text, "chproxy-dedup: ") || !strings.Contains(got.text, cause) {
		t.Errorf("got code %d and %.300q, want the proxy's code %d with %q", got.code, got.text, code, cause)
	}
}
