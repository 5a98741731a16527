package reads_test

import (
	_ "embed"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/proxytest"
)

//go:embed testdata/harder.sql
var harderLines string

func harderReads() (reads []read) {
	for line := range strings.Lines(harderLines) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "--") {
			reads = append(reads, inShop(strings.ReplaceAll(line, "¶", "\n")))
		}
	}
	return reads
}

func TestHarderReadsAreExact(t *testing.T) {
	t.Parallel()
	for _, strategy := range []string{"auto", "argmax"} {
		t.Run(strategy, func(t *testing.T) {
			t.Parallel()
			proxy := startSteadyShop(t, strategy)
			for _, r := range harderReads() {
				if !server.Lacks(t, r.SQL) {
					wantAnswer(t, proxy, "checkout", r, r.sharedTruth(t))
				}
			}
		})
	}
}

func TestWhatCannotBeProvedIsRefusedWithTableCauseAndRemedy(t *testing.T) {
	t.Parallel()
	proxy := startShop(t)
	for sql, words := range map[string][]string{
		"WITH orders AS (SELECT 1) SELECT count() FROM (SELECT * FROM orders) SETTINGS enable_global_with_statement = 0": {"shop.orders", "may mean the table", "Rename"},
		"WITH orders AS (SELECT * FROM b), b AS (SELECT * FROM orders) SELECT count() FROM orders, b":                    {"shop.orders", "may mean the table"},
		"SELECT o.qty * 2 AS twice FROM orders o RIGHT JOIN customers c USING (customer_id) PREWHERE twice > 4":          {"shop.orders", "PREWHERE", "subquery"},
		"WITH a AS (SELECT * FROM leases) SELECT * FROM (WITH leases AS (SELECT 1) SELECT * FROM a)":                     {"shop.leases", "may mean the table"},
		"SELECT count() FROM leases AS orders JOIN orders AS o USING ver":                                                {"shop.orders", "may mean the table"},
		"SELECT (1, 100, 1, 1) IN leases AS leases":                                                                      {"shop.leases", "may mean the table"},
		"SELECT rent FROM leases AS b JOIN leases ON b.lease_id + 1 = leases.lease_id":                                   {"shop.leases", "either side", "Qualify"},
		"SELECT count() FROM account_log SETTINGS parallel_replicas_custom_key = 'ver'":                                  {"shop.account_log", "parallel_replicas_custom_key"},
		"CREATE TEMPORARY VIEW hiding AS SELECT * FROM orders":                                                           {"shop.orders", "temporary view"},
		"SELECT count() FROM merge(concat('^ord', 'ers$'))":                                                              {"merge()", "plain names"},
		"SELECT count() FROM remote('" + server.Native + "', shop.orders)":                                               {"shop.orders", "another server", "Distributed"},
		"SELECT count() FROM remote('" + server.Native + "', view(SELECT * FROM shop.orders))":                           {"shop.orders", "another server"},
		"SELECT count() SETTINGS implicit_table_at_top_level = 'orders'":                                                 {"shop.orders", "FROM"},
		"SELECT count() SETTINGS implicit_table_at_top_level = 'crm.orders'":                                             {"crm.orders", "FROM"},
		"SELECT count() FROM tickets SETTINGS profile = 'risky'":                                                         {"shop.tickets", "profile"},
		"INSERT INTO FUNCTION null('n UInt64') VALUES ((SELECT count() FROM orders))":                                    {"shop.orders", "VALUES"},
	} {
		wantRefusal(t, proxy, "checkout", inShop(sql), append(words, "unsupported: pass")...)
	}
	wantRefusal(t, proxy, "checkout", inShop("orders | count").with("dialect=kusto", "allow_experimental_kusto_dialect=1"), "dialect")
}

func TestUnsupportedPassSendsTheReadAndCountsIt(t *testing.T) {
	t.Parallel()
	rules := strings.Replace(shopRules("auto"), "tables:\n", "tables:\n  - {match: shop.orders, unsupported: pass}\n", 1)
	proxy := proxytest.Start(t, rules, server.Endpoint)
	const remote = "SELECT (SELECT count() FROM remote('%s', shop.orders)) AS raw, count() AS exact FROM customers FORMAT CSV"
	want := server.Must(t, "SELECT (SELECT count() FROM shop.orders), count() FROM shop_truth.customers FORMAT CSV")
	wantAnswer(t, proxy, "checkout", inShop(strings.Replace(remote, "%s", server.Native, 1)), want)
	wantRefusal(t, proxy, "checkout", inShop("SELECT count() FROM remote('"+server.Native+"', shop.customers)"), "shop.customers")
}

func TestTheServersOwnErrorsComeThroughUnchanged(t *testing.T) {
	t.Parallel()
	proxy := startShop(t)
	for _, sql := range []string{
		"SELECT count() FROM no_such_table",
		"SELECT count() FROM no_such_database.orders",
		"SELECT count() FROM orders WHERE",
		"SELECT count( FROM account_log",
		"SELECT count() FROM orders FINAL FINAL",
		"SELECT 'unclosed FROM orders",
		"SELECT count() FROM orders; SELECT count() FROM account_log",
		"SELECT count() FROM {t:Identifier}",
	} {
		_, want := inShop(sql).post(t.Context(), server.Endpoint, "checkout")
		_, got := inShop(sql).post(t.Context(), proxy.Endpoint, "checkout")
		if want == nil || got == nil || got.Error() != want.Error() {
			t.Errorf("%s\ngot:  %v\nwant: %v", sql, got, want)
		}
	}
}

func TestOnlyTablesThatNeedItAreTouched(t *testing.T) {
	t.Parallel()
	rules := strings.Replace(shopRules("auto"), "tables:\n", "tables:\n  - {match: shop.customers, freshness: eventual}\n  - {match: shop.shipments_us, freshness: eventual}\n", 1)
	proxy := proxytest.Start(t, rules, server.Endpoint)
	for id, sql := range map[string]string{
		"append-only": "SELECT  count() /* kept */ FROM events PREWHERE kind = 'click' SETTINGS do_not_merge_across_partitions_select_final = 1",
		"eventual":    "SELECT count() FROM customers PREWHERE tier = 'gold'",
		"has-final":   "SELECT count() FROM v_orders_current, orders FINAL",
		"plain-view":  "SELECT count() FROM v_clicks",
	} {
		if _, err := inShop(sql).with("query_id="+id).post(t.Context(), proxy.Endpoint, "checkout"); err != nil {
			t.Fatal(err)
		}
		if got := asRun(t, id, "query"); got != sql {
			t.Errorf("%s\nran as %s", sql, got)
		}
	}
	for sql, want := range map[string]string{
		"SELECT count() FROM orders, customers FORMAT CSV": "SELECT count() FROM shop_truth.orders, shop.customers",
		"SELECT count() FROM shipments FORMAT CSV":         "SELECT (SELECT count() FROM shop_truth.shipments_eu) + count() FROM shop.shipments_us",
	} {
		wantAnswer(t, proxy, "checkout", inShop(sql), server.Must(t, want))
	}
}

func TestTheSelectInsideOtherStatementsIsExactAndStoredQueriesAreNot(t *testing.T) {
	t.Parallel()
	proxy, db := startShop(t), server.Database(t)
	want := server.Must(t, "SELECT count() FROM shop_truth.account_log")
	proxy.Must(t,
		"CREATE TABLE "+db+".created ORDER BY account_id AS SELECT * FROM shop.account_log",
		"CREATE TABLE "+db+".inserted AS "+db+".created",
		"INSERT INTO "+db+".inserted SETTINGS max_threads = 1 SELECT * FROM shop.account_log",
		"CREATE TABLE "+db+".with AS "+db+".created",
		"WITH c AS (SELECT * FROM shop.account_log) INSERT INTO "+db+".with SELECT * FROM c",
		"CREATE VIEW "+db+".stored AS SELECT order_id FROM shop.orders")
	for _, table := range []string{"created", "inserted", "with"} {
		if got := server.Must(t, "SELECT count() FROM "+db+"."+table); got != want {
			t.Errorf("%s has %s rows, want %s", table, got, want)
		}
	}
	if stored := server.Must(t, "SHOW CREATE VIEW "+db+".stored"); strings.Contains(stored, "FINAL") {
		t.Errorf("the view was stored as %s", stored)
	}
	if plan := proxy.Must(t, "EXPLAIN SYNTAX SELECT count() FROM shop.orders"); !strings.Contains(plan, "FINAL") {
		t.Errorf("EXPLAIN shows %s", plan)
	}
}

func TestSQLFunctionsAreExactAndKeepTheirNames(t *testing.T) {
	t.Parallel()
	proxy, db := startShop(t), server.Database(t)
	proxy.Must(t,
		"CREATE FUNCTION is_customer AS id -> id IN (SELECT customer_id FROM shop.customers)",
		"CREATE FUNCTION accounts AS () -> (SELECT count() FROM shop.account_log)",
		"CREATE FUNCTION both AS id -> is_customer(id) + accounts()",
		"CREATE FUNCTION among AS (x, orders) -> x IN orders",
		"CREATE FUNCTION hasany AS id -> is_customer(id)",
		"CREATE FUNCTION cents AS () -> balance_cents",
		"CREATE FUNCTION partition_of AS () -> _partition_id")
	for _, sql := range []string{"SELECT sum(cents()) FROM account_log", "SELECT count() FROM tickets WHERE partition_of() = '202501'"} {
		wantExact(t, proxy, "checkout", inShop(sql))
	}
	for _, sql := range []string{ // customer 4 is deleted
		"SELECT hasany(4)",
		"SELECT * APPLY is_customer FROM (SELECT 4)",
		"SELECT arrayMap(is_customer, [4])[1]",
		"SELECT count() FILTER (WHERE is_customer(4))",
	} {
		wantAnswer(t, proxy, "checkout", inShop(sql+" FORMAT CSV"), "0")
	}
	accounts := server.Must(t, "SELECT count() FROM shop_truth.account_log")
	wantAnswer(t, proxy, "viewer", inShop("SELECT is_customer(4), is_customer(5), `both`(4), among(1, [1]) ORDER BY 1 FORMAT CSVWithNames"),
		`"is_customer(4)","is_customer(5)","both(4)","among(1, [1])"`+"\n0,1,"+accounts+",1")
	proxy.Must(t, "CREATE TABLE "+db+".t ORDER BY () AS SELECT accounts() AS n", "INSERT INTO "+db+".t SELECT accounts()")
	if got := server.Must(t, "SELECT DISTINCT n FROM "+db+".t"); got != accounts {
		t.Errorf("stored %q, want %s", got, accounts)
	}
	if !server.Lacks(t, "enable_analyzer = 0") {
		wantRefusal(t, proxy, "old", inShop("SELECT accounts()"), "shop.account_log", "accounts")
	}
}

func TestATemporaryTableHidesTheRealOne(t *testing.T) {
	t.Parallel()
	proxy := startShop(t)
	inSession := func(sql string) read { return inShop(sql).with("session_id=temporary") }
	wantAnswer(t, proxy, "checkout", inSession("SELECT count() FROM account_log FORMAT CSV"), server.Must(t, "SELECT count() FROM shop_truth.account_log"))
	wantAnswer(t, proxy, "checkout", inSession("CREATE TEMPORARY TABLE account_log AS SELECT number FROM numbers(3)"), "")
	wantAnswer(t, proxy, "checkout", inSession("SELECT count() FROM account_log FORMAT CSV"), "3")
	wantAnswer(t, proxy, "checkout", inSession("USE crm"), "")
}

// remote() sends its own spelling of the query, and expects a partial result under its own names.
func TestQueriesFromTheServersRemoteFunctionAreExact(t *testing.T) {
	t.Parallel()
	proxy := startShop(t)
	for _, sql := range []string{
		"SELECT status, count() FROM %s(shop, orders) GROUP BY status ORDER BY status",
		"SELECT plan, sum(balance_cents) FROM %s(shop, account_log) WHERE ver > 0 GROUP BY plan ORDER BY plan",
		"SELECT * FROM %s(shop, sales_sum) ORDER BY day, product_id LIMIT 20",
		"SELECT count() FROM %s(shop, v_accounts)",
	} {
		at := func(address string) string {
			return strings.Replace(sql, "%s(", "remote('"+address+"', ", 1) + " SETTINGS prefer_localhost_replica = 0"
		}
		if got, want := server.Must(t, at(proxy.Native)), server.Must(t, toTruth(at(server.Native))); got != want {
			t.Errorf("%s\ngot:\n%s\nwant:\n%s", sql, got, want)
		}
	}
}
