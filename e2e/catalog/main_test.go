// Package catalog_test checks that the proxy's own queries are few and go unnoticed, against a real ClickHouse.
package catalog_test

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

var server *chtest.Server

// hostile are profiles under which a query of the proxy's own would fail or be cut short.
// Each has a user of its name, and one whose name ends in _readonly.
var hostile = map[string]string{
	"cached":  "<use_query_cache>1</use_query_cache>",
	"capped":  "<max_rows_to_read>100</max_rows_to_read>",
	"indexed": "<force_primary_key>1</force_primary_key>",
	"paged":   "<limit>1</limit><extremes>1</extremes><max_result_rows>2</max_result_rows>",
}

func TestMain(m *testing.M) {
	options := chtest.Options{
		Config: "<validate_tcp_client_information>1</validate_tcp_client_information>",
		Profiles: "<single><max_concurrent_queries_for_user>1</max_concurrent_queries_for_user></single>" +
			"<shallow><max_ast_depth>12</max_ast_depth><max_query_size>600</max_query_size></shallow>",
		Users: chtest.User("single", "single", "") + chtest.User("shallow", "shallow", "") +
			chtest.User("catalog", "readonly", granted("SHOW TABLES, SHOW COLUMNS, SHOW ACCESS ON *.*", "SELECT ON system.*")) +
			chtest.User("narrow", "default", granted("SELECT ON open.*", "SELECT(k) ON closed.some")),
	}
	for name, settings := range hostile {
		options.Profiles += fmt.Sprintf("<%s>%s</%[1]s><%[1]s_readonly>%[2]s<readonly>1</readonly></%[1]s_readonly>", name, settings)
		options.Users += chtest.User(name, name, "") + chtest.User(name+"_readonly", name+"_readonly", "")
	}
	chtest.Main(m, &server, options)
}

func granted(privileges ...string) string {
	return "<grants><query>GRANT " + strings.Join(privileges, "</query><query>GRANT ") + "</query></grants>"
}

const (
	allExact = `tables:
  - {match: "*.log*", key: [k], version: v}
  - {match: "*.*", freshness: exact}
`
	account = "catalog: {user: catalog, password_env: CATALOG_PASSWORD}\n"
)

func start(t *testing.T, rules string) *proxytest.Proxy {
	t.Setenv("CATALOG_PASSWORD", chtest.Password("catalog"))
	return proxytest.Start(t, rules, server.Endpoint)
}

// withAndWithout runs a test with a catalog account and without one.
func withAndWithout(t *testing.T, rules string, test func(*testing.T, *proxytest.Proxy)) {
	for name, rules := range map[string]string{"account": account + rules, "no account": rules} {
		t.Run(name, func(t *testing.T) { test(t, start(t, rules)) })
	}
}

// schema has two rows of one key in t, a ReplacingMergeTree, and in log, and a view of each.
func schema(t *testing.T, db string) string {
	for _, sql := range []string{
		"CREATE TABLE $.t (k UInt32, v UInt32) ENGINE = ReplacingMergeTree(v) ORDER BY k SETTINGS non_replicated_deduplication_window = 100",
		"CREATE TABLE $.log (k UInt32, v UInt32) ENGINE = MergeTree ORDER BY k SETTINGS index_granularity = 8",
		"SYSTEM STOP MERGES $.t", "INSERT INTO $.t VALUES (1, 1)", "INSERT INTO $.t VALUES (1, 2)",
		"INSERT INTO $.log SELECT intDiv(number, 2), number % 2 + 1 FROM numbers(1000)",
		"CREATE VIEW $.t_view AS SELECT k, v FROM $.t", "CREATE VIEW $.view_of_log AS SELECT k, v FROM $.log",
	} {
		server.Must(t, strings.ReplaceAll(sql, "$", db))
	}
	return db
}

// want checks a read of one of the schema's tables, which gives 3 without deduplication.
func want(t *testing.T, to chtest.Endpoint, user, table string, params url.Values) {
	t.Helper()
	got, err := to.Post(t.Context(), user, params, "SELECT sum(v) FROM "+table+" WHERE k = 1")
	if first, _, _ := strings.Cut(got, "\n"); first != "2" || err != nil {
		t.Errorf("%s as %s with %v: %q, %v", table, user, params, got, err)
	}
}

// ownQueries returns a function that counts the catalog's queries from now on that meet a condition.
func ownQueries(t *testing.T) func(condition string) int {
	since := server.Must(t, "SELECT now64(6)")
	return func(condition string) int {
		n, err := strconv.Atoi(server.Must(t, "SYSTEM FLUSH LOGS query_log", "SELECT count() FROM system.query_log WHERE type != 'QueryStart'"+
			" AND client_name LIKE '%chproxy-dedup catalog' AND query_start_time_microseconds > '"+since+"' AND "+condition))
		if err != nil {
			t.Fatal(err)
		}
		return n
	}
}
