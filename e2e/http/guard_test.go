package http_test

import (
	"fmt"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

func TestAReadInASessionIsOneQuery(t *testing.T) {
	shim := chtest.NewShim(t, server.HTTP)
	var requests atomic.Int32
	shim.SetFilter(func(c chtest.Chunk) (int, bool) {
		if c.ToServer && strings.Contains(string(c.Data), "session_id=") {
			requests.Add(1)
		}
		return len(c.Data), false
	})
	proxy := proxytest.Start(t, rules, chtest.Endpoint{Native: server.Native, HTTP: shim.Address})
	for _, user := range []string{"checkout", "viewer"} {
		target := fmt.Sprintf("/?session_id=once&user=%s&password=%[1]s&database=shop", user)
		expect(t, send(t, proxy.Endpoint, post(target, count)), "10")
		for sql, want := range map[string]string{
			count: "10",
			"SELECT count() FROM customers; -- the end":                        "10",
			"SELECT id FROM customers ORDER BY id LIMIT 2 FORMAT CSV":          "0\n1",
			"SELECT id FROM customers ORDER BY id LIMIT 1, 2":                  "1\n2",
			"SELECT id FROM customers ORDER BY id LIMIT 1 OFFSET 3":            "3",
			"SELECT count() AS format FROM customers SETTINGS final = 0":       "10",
			"SELECT 10 UNION ALL SELECT count() FROM customers FORMAT TSV":     "10\n10",
			"SELECT count() FROM (SELECT id FROM customers LIMIT 100) LIMIT 1": "10",
		} {
			for _, r := range []request{post(target, sql), get(target + "&" + query(sql))} {
				requests.Store(0)
				expect(t, send(t, proxy.Endpoint, r), want)
				if n := requests.Load(); n != 1 {
					t.Errorf("%s by %s with %s took %d requests", sql, user, r.method, n)
				}
			}
		}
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

func TestAReadInASessionFailsWithItsOwnError(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	expect(t, send(t, proxy.Endpoint, post("/?session_id=failing", count)), "10")
	got := send(t, proxy.Endpoint, post("/?session_id=failing", "SELECT nothing FROM shop.customers"))
	if got.code() != "47" || strings.Contains(got.body, "throwIf") {
		t.Errorf("got %v", got)
	}
}
