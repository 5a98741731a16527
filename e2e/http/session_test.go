package http_test

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

const bareCount = "SELECT count() FROM customers"

func TestSessionStateSetPastTheProxyIsFollowed(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	for i, step := range []struct{ state, params, sql, want string }{
		{"USE shop", "", bareCount, "10"},
		{"USE crm", "", bareCount, "5"},
		{"SELECT 1", "&database=shop", bareCount, "10"},
		{"SET param_d = 'shop'", "", "SELECT count() FROM {d:Identifier}.customers", "10"},
		{"SELECT 1", "&param_d=system", "SELECT count() FROM {d:Identifier}.customers", "10"},
		{"SET limit = 1, output_format_tsv_crlf_end_of_line = 1", "&default_format=CSV", bareCount, "5"},
		{"CREATE TEMPORARY TABLE customers AS SELECT 1 AS id FROM numbers(3) SETTINGS limit = 0", "&default_format=CSV", bareCount, "3"},
	} {
		if got := send(t, server.Endpoint, post("/?session_id=followed", step.state)); got.code() != "" {
			t.Fatalf("step %d: %v", i, got)
		}
		expect(t, send(t, proxy.Endpoint, post("/?session_id=followed"+step.params, step.sql)), step.want)
	}
}

func TestATemporaryViewIsNeverSilentlyStale(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	const target = "/?session_id=viewing"
	expect(t, send(t, server.Endpoint, post(target, "CREATE TEMPORARY VIEW front AS SELECT * FROM shop.customers")), "")
	expectRefusal(t, send(t, proxy.Endpoint, post(target, "SELECT count() FROM front")), http.StatusNotImplemented, "temporary table")
	expect(t, send(t, proxy.Endpoint, post(target, count)), "10")
}

func TestATemporaryTableThatASettingReadsIsNeverSilentlyStale(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	const target, stale = "/?session_id=filtering", "1 IN (SELECT ver FROM staged)"
	for _, sql := range []string{
		"CREATE TEMPORARY TABLE staged (id UInt8, ver UInt8) ENGINE = ReplacingMergeTree(ver) ORDER BY id", "INSERT INTO staged VALUES (1, 2)",
	} {
		expect(t, send(t, server.Endpoint, post(target, sql)), "")
	}
	for setting, value := range map[string]string{
		"additional_result_filter": stale, "additional_table_filters": "{'shop.customers': '" + stale + "'}", "filter": stale,
	} {
		expectRefusal(t, send(t, proxy.Endpoint, post(target+"&"+setting+"="+url.QueryEscape(value), count)), http.StatusNotImplemented, "staged")
	}
	expectRefusal(t, send(t, proxy.Endpoint, post(target, count+" SETTINGS additional_result_filter = '"+stale+"'")), http.StatusNotImplemented, "staged")
	expect(t, send(t, proxy.Endpoint, post(target, count+" SETTINGS additional_table_filters = {'shop.customers': '2 IN (SELECT ver FROM staged FINAL)'}")), "10")
	nested := "1 IN (SELECT 1 SETTINGS additional_result_filter = '" + stale + "')"
	expectRefusal(t, send(t, proxy.Endpoint, post(target+"&additional_result_filter="+url.QueryEscape(nested), count)),
		http.StatusNotImplemented, "staged")
	expect(t, send(t, proxy.Endpoint, post(target, "SELECT ver FROM staged FINAL SETTINGS additional_table_filters = {'staged': 'id = 1'}")), "2")
}

func TestASessionsHiddenSettingCountsForAUserWithAConstraint(t *testing.T) {
	const set = "SET implicit_table_at_top_level = 'shop.customers', offset = 1"
	if server.Lacks(t, set) {
		return
	}
	proxy := proxytest.Start(t, rules, server.Endpoint)
	const target = "/?user=bounded&password=bounded&session_id=bounded"
	expect(t, send(t, server.Endpoint, post(target, set)), "")
	expectRefusal(t, send(t, proxy.Endpoint, post(target, "SELECT id")), http.StatusNotImplemented, "implicit_table_at_top_level")
}

func TestLearningASessionsStateLeavesItUndisturbed(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	check := post("/?session_id=calm&session_check=1", bareCount)
	expectAlike(t, send(t, proxy.Endpoint, check), send(t, server.Endpoint, check))

	expect(t, send(t, proxy.Endpoint, post("/?session_id=calm", "USE shop")), "")
	expect(t, send(t, proxy.Endpoint, check), "10")
	closing := post("/?session_id=calm&close_session=1&query_id=calm&compress=0&offset=0", bareCount, "X-ClickHouse-Format: CSV")
	expect(t, send(t, proxy.Endpoint, closing), "10")
	if got := send(t, proxy.Endpoint, check); got.code() != "372" {
		t.Errorf("the session outlived close_session: %v", got)
	}
	logged(t, "1", "calm")
	if uses := server.Must(t, "SELECT count() FROM system.query_log WHERE query_id = 'calm' AND type = 'QueryStart'"); uses != "1" {
		t.Errorf("%s queries ran under the client's id", uses)
	}

	invalid := post("/?session_id=calm&session_timeout=99999", bareCount)
	expectAlike(t, send(t, proxy.Endpoint, invalid), send(t, server.Endpoint, invalid))
}

func TestABusySessionGivesTheServersError(t *testing.T) {
	t.Parallel()
	proxy := proxytest.Start(t, rules, server.Endpoint)
	conn := open(t, proxy.Endpoint, post("/?session_id=busy", endless("busy")).String())
	awaitRunning(t, server, "busy", "1")
	second := post("/?session_id=busy", count)
	got := send(t, proxy.Endpoint, second)
	expectAlike(t, got, send(t, server.Endpoint, second))
	if got.code() != "373" {
		t.Errorf("got %v, want SESSION_IS_LOCKED", got)
	}
	conn.Close()
	awaitRunning(t, server, "busy", "0")
}

func TestEveryInstanceSendsASessionToTheSameServer(t *testing.T) {
	another := anotherServer(t)
	first := proxytest.Start(t, rules, server.Endpoint, another.Endpoint)
	second := proxytest.Start(t, rules, another.Endpoint, server.Endpoint)
	const sessions = 24
	homes := map[chtest.Endpoint]int{}
	for i := range sessions {
		target := fmt.Sprintf("/?session_id=roaming%d", i)
		expect(t, send(t, first.Endpoint, post(target, "USE crm")), "")
		expect(t, send(t, second.Endpoint, post(target, bareCount)), "5")
		for _, home := range []chtest.Endpoint{server.Endpoint, another.Endpoint} {
			if send(t, home, post(target+"&session_check=1", "SELECT 1")).code() == "" {
				homes[home]++
			}
		}
	}
	if len(homes) != 2 || homes[server.Endpoint]+homes[another.Endpoint] != sessions {
		t.Errorf("the servers hold %v sessions, want %d in all and some on each", homes, sessions)
	}
}

func TestAReadInASessionThatWasChangedElsewhereIsRight(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	plain := server.Database(t)
	server.Must(t, "CREATE TABLE "+plain+".customers ENGINE = MergeTree ORDER BY id AS SELECT 1 AS id")
	const read = "SELECT count() FROM customers"
	for change, want := range map[string]string{
		"USE crm":      "5",
		"USE " + plain: "1",
		"CREATE TEMPORARY TABLE customers AS SELECT 1 FROM numbers(3)": "3",
		"SET additional_table_filters = {'shop.customers': 'id < 2'}":  "2",
		"SET enable_analyzer = 0":                                      "10",
		"SET use_query_cache = 1":                                      "10",
		"SET max_threads = 1":                                          "10",
	} {
		if server.Lacks(t, change) {
			continue
		}
		target := "/?session_id=" + url.QueryEscape(change)
		expect(t, send(t, proxy.Endpoint, post(target, "USE shop")), "")
		for range 2 {
			expect(t, send(t, proxy.Endpoint, post(target, read)), "10")
		}
		expect(t, send(t, server.Endpoint, post(target, change)), "")
		for range 3 {
			expect(t, send(t, proxy.Endpoint, post(target, read)), want)
		}
	}
}

func TestAFailingReadInASessionRunsOnce(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	expect(t, send(t, proxy.Endpoint, post("/?session_id=failing", count)), "10")
	if got := send(t, proxy.Endpoint, post("/?session_id=failing&query_id=failing", "SELECT nothing FROM shop.customers")); got.code() != "47" {
		t.Errorf("got %v", got)
	}
	logged(t, "1", "failing")
	if runs := server.Must(t, "SELECT count() FROM system.query_log WHERE query_id = 'failing' AND type != 'QueryStart'"); runs != "1" {
		t.Errorf("the read ran %s times", runs)
	}
}
