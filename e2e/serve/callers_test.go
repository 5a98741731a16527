package serve

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

func TestClaimsAreReadPerQueryOnOneConnectionAndOnlyTighten(t *testing.T) {
	table, count := duplicates(t, server.Endpoint)
	proxy := proxytest.Start(t, `
callers:
  checkout: {user: checkout}
  alerts: {tags: {grafana_rule: "*"}}
  finance: {tags: {userID: "7"}}
  looker: {tags: {instance_slug: a1}}
  billing: {tags: {route: /billing}}
  superset: {client: "superset/*"}
  panels: {tags: {grafana_panel: "*"}}
tables:
  - match: `+table+`
    callers: {checkout: exact, alerts: exact, finance: exact, looker: exact, billing: exact, superset: exact, panels: eventual}
`, server.Endpoint)

	eachProtocol(t, func(t *testing.T, protocol clickhouse.Protocol) {
		for _, test := range []struct{ user, product, tag, comment, want string }{
			{user: "dashboard", want: stale},
			{user: "dashboard", tag: "grafana_rule:abc", want: exact},
			{user: "dashboard", product: "superset", want: exact},
			{user: "dashboard", comment: "-- Metabase:: userID: 7 queryType: MBQL\n", want: exact},
			{user: "dashboard", comment: "-- Metabase:: userID: 8 queryType: MBQL\n", want: stale},
			{user: "dashboard", comment: `-- Looker Query Context '{"user_id":1,"instance_slug":"a1"}'` + "\n", want: exact},
			{user: "dashboard", comment: "/*route='%2Fbilling'*/ ", want: exact},
			{user: "dashboard", comment: "/* freshness: exact */ ", want: exact},
			{user: "checkout", comment: "/* freshness: eventual */ ", want: exact},
			{user: "checkout", tag: "grafana_panel:2", want: exact},
		} {
			options := proxy.DriverOptions(protocol, test.user)
			options.MaxOpenConns, options.MaxIdleConns = 1, 1
			conn := chtest.Open(t, options)
			info := clickhouse.ClientInfo{Comment: []string{test.tag}, Products: []struct{ Name, Version string }{{test.product, "1"}}}
			expect(clickhouse.Context(t.Context(), clickhouse.WithClientInfo(info)), t, conn, test.comment+count, test.want)
			if test.user == "dashboard" {
				expect(t.Context(), t, conn, count, stale)
			}
		}
		expectError(t, chtest.Open(t, proxy.DriverOptions(protocol, "dashboard")), "/* freshness: exatc */ "+count, "chproxy-dedup:", "exatc")
	})
	expectMetric(t, proxy, 2, "rewrites_total", "table="+table, "caller=alerts", "strategy=final")
	expectMetric(t, proxy, 1, "queries_total", "protocol=http", "caller=superset", "outcome=rewritten")
	expectMetric(t, proxy, 2, "refusals_total", "reason=bad_hint")
}

func TestTrustedClaimsMayReadHistory(t *testing.T) {
	table, count := duplicates(t, server.Endpoint)
	proxy := proxytest.Start(t, "tables: [{match: "+table+", freshness: exact, trust_claims: true}]", server.Endpoint)
	eachProtocol(t, func(t *testing.T, protocol clickhouse.Protocol) {
		conn := chtest.Open(t, proxy.DriverOptions(protocol, "checkout"))
		expect(t.Context(), t, conn, count+" /* freshness: eventual */", stale)
		expect(t.Context(), t, conn, count, exact)
	})
}

func TestMetricsSayWhoPaysAndHoldNoClientText(t *testing.T) {
	table, count := duplicates(t, server.Endpoint)
	proxy := proxytest.Start(t, "callers: {checkout: {user: checkout}}\n"+allExact, server.Endpoint)
	eachProtocol(t, func(t *testing.T, protocol clickhouse.Protocol) {
		conn := chtest.Open(t, proxy.DriverOptions(protocol, "checkout"))
		expect(t.Context(), t, conn, count+" WHERE toString(ver) != 'private value'", exact)
		expectError(t, conn, "SELECT * FROM chosen_by_the_client", "chosen_by_the_client")
		must(t, conn.Exec(t.Context(), "INSERT INTO "+table+" VALUES (1, length('private row'))"))
		if conn.Exec(t.Context(), "INSERT INTO chosen_by_the_client VALUES (1)") == nil {
			t.Error("an insert into no table succeeded")
		}
		options := proxy.DriverOptions(protocol, "checkout")
		options.Auth.Password = "private password"
		expectError(t, chtest.Open(t, options), count, "Authentication failed")
	})
	for _, name := range []string{"rewrite_seconds_total", "rewrite_read_rows_total", "rewrite_read_bytes_total"} {
		if proxy.Metric(t, name, "table="+table, "caller=checkout") <= 0 {
			t.Errorf("%s did not count the reads", name)
		}
	}
	expectMetric(t, proxy, 2, "query_duration_seconds_count", "caller=checkout", "outcome=rewritten")
	if _, page := proxy.Get(t, "/metrics"); strings.Contains(page, "chosen_by_the_client") {
		t.Error("a label holds a client's text")
	}
	if strings.Contains(proxy.Logs(), "private") {
		t.Errorf("the log holds a password or a value:\n%s", proxy.Logs())
	}
}

func TestADryRunCountsAndLogsButChangesNothing(t *testing.T) {
	table, count := duplicates(t, server.Endpoint)
	proxy := proxytest.Start(t, `
dry_run: true
tables: [{match: "*.*", freshness: 1h, quorum: 2}]`, server.Endpoint)
	eachProtocol(t, func(t *testing.T, protocol clickhouse.Protocol) {
		conn := chtest.Open(t, proxy.DriverOptions(protocol, "checkout"))
		before := server.Must(t, count)
		expect(t.Context(), t, conn, count, before)
		expect(t.Context(), t, conn, "/* freshness: exatc */ "+count, before)
		must(t, conn.Exec(t.Context(), fmt.Sprintf("INSERT INTO %s VALUES (%d, 9)", table, protocol)))
		expect(t.Context(), t, conn, count, server.Must(t, count))
	})
	touched := server.Must(t, "SYSTEM FLUSH LOGS", `SELECT count() FROM system.query_log WHERE user = 'checkout' AND has(tables, '`+table+`')
		AND (query ILIKE '%FINAL%' OR arrayExists(name -> match(name, 'dedup|quorum|final|sequential|insert_block'), mapKeys(Settings)))`)
	if touched != "0" {
		t.Errorf("%s statements were changed", touched)
	}
	expectMetric(t, proxy, 4, "rewrites_total", "table="+table)
	expectMetric(t, proxy, 2, "queries_total", "outcome=refused")
	expectMetric(t, proxy, 2, "inserts_total", "table="+table)
	expectMetric(t, proxy, 1, "dry_run")
	proxy.AwaitLog(t, "level=INFO msg=statement outcome=rewritten dry_run=true")
}

func TestDeepNestingIsRefusedAndTheConnectionGoesOn(t *testing.T) {
	_, count := duplicates(t, server.Endpoint)
	proxy := proxytest.Start(t, allExact, server.Endpoint)
	eachProtocol(t, func(t *testing.T, protocol clickhouse.Protocol) {
		conn := chtest.Open(t, proxy.DriverOptions(protocol, "checkout"))
		expectError(t, conn, count+" WHERE "+strings.Repeat("(", 200_000), "chproxy-dedup:", "limits.max_nesting")
		expect(t.Context(), t, conn, count, exact)
	})
}

func TestLogsHoldNoPasswordsAndNoData(t *testing.T) {
	table, count := duplicates(t, server.Endpoint)
	proxy := proxytest.Start(t, allExact, server.Endpoint)
	const secret = "hunter2"
	eachProtocol(t, func(t *testing.T, protocol clickhouse.Protocol) {
		options := proxy.DriverOptions(protocol, "checkout")
		conn := chtest.Open(t, options)
		expect(t.Context(), t, conn, count+" WHERE toString(id) != '"+secret+"'", exact)
		for _, sql := range []string{
			"SELECT toUInt8('" + secret + "') FROM " + table,
			"INSERT INTO " + table + " VALUES ('" + secret + "', 1)",
			"INSERT INTO " + table + " FORMAT CSV\n" + secret,
			"CREATE USER u IDENTIFIED BY '" + secret + "'",
			count + " WHERE id = '" + secret,
		} {
			if conn.Exec(t.Context(), sql) == nil {
				t.Errorf("%s did not fail", sql)
			}
		}
		wrong := *options
		wrong.Auth.Password = secret
		expectError(t, chtest.Open(t, &wrong), count, "516")
	})
	if _, err := proxy.Post(t.Context(), "checkout", url.Values{"user": {"checkout"}, "password": {secret}}, count); err == nil {
		t.Error("a wrong password in the URL was accepted")
	}
	proxy.Stop()
	if logs := proxy.Logs(); strings.Contains(logs, secret) || !strings.Contains(logs, "msg=statement") {
		t.Errorf("the debug log is:\n%s", logs)
	}
}
