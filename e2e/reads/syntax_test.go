package reads_test

import (
	"strings"
	"testing"

	"chproxy-dedup/internal/proxytest"
)

// harderReads go further in each family than the corpus does.
var harderReads = []string{
	// Generated column names.
	"SELECT (SELECT 1), (customer_id, kind, at) IN last_event, (customer_id, kind, at) NOT IN shop.last_event, (SELECT 2) FROM last_event",
	"WITH 1 AS one SELECT (1, 150, 1, 2) IN leases, (SELECT one), (3, 300, -1, 1) IN (leases)",
	"SELECT * FROM (SELECT (SELECT max(units) FROM sales_sum), 3 IN (SELECT lease_id FROM leases) FROM v_accounts LIMIT 1)",
	"SELECT (SELECT count() FROM v_paid_by_customer), (SELECT count() FROM v_orders_by_status(st = 'new'))",
	"SELECT plan, (SELECT 2) AS two FROM account_log SETTINGS additional_result_filter = 'plan = \\'max\\''",
	"SELECT * FROM shop.customers JOIN crm.customers ON shop.customers.customer_id = crm.customers.customer_id ORDER BY 1 SETTINGS analyzer_compatibility_apply_final_to_all_joined_tables = 1",
	// Scopes.
	"WITH orders AS (SELECT 1) SELECT count() FROM view(SELECT * FROM orders)",
	"(WITH orders AS (SELECT 1) SELECT count() FROM orders UNION ALL SELECT 2) UNION ALL SELECT count() FROM orders",
	"WITH a AS (SELECT * FROM orders), orders AS (SELECT 1) SELECT count() FROM a",
	"WITH RECURSIVE orders AS (SELECT order_id FROM orders UNION ALL SELECT order_id FROM orders WHERE 0) SELECT count() FROM orders",
	"WITH 7 AS qty, 'x' AS status SELECT count(), sum(amount) FROM v_paid_orders",
	"WITH [1, 2] AS leases SELECT 1 IN leases AS found",
	"SELECT countIf('promo' IN tags) AS n FROM orders",
	"SELECT _t.ver AS _t_, 1 AS _t FROM account_log AS _t ORDER BY account_id LIMIT 3",
	"SELECT count() FROM customers c WHERE EXISTS (SELECT 1 FROM shop.account_log WHERE shop.account_log.customer_id = c.customer_id)",
	"count() FROM account_log",
	"SELECT sum(balance)FROM`account_log`WHERE(1)",
	// Columns that * leaves out.
	"SELECT a.*, a.balance_cents, c.name FROM account_log a JOIN customers c USING (customer_id) ORDER BY account_id LIMIT 3",
	"SELECT *, balance_cents FROM account_log JOIN customers USING (customer_id) ORDER BY account_id LIMIT 3",
	"SELECT * EXCEPT (attrs) APPLY toString FROM account_log WHERE plan_upper = 'MAX' ORDER BY account_id",
	"SELECT *, _partition_id FROM tickets WHERE _partition_id = '202502' ORDER BY ticket_id",
	"SELECT count() FROM (SELECT _partition_id AS p FROM tickets) WHERE p = '202501'",
	"SELECT count() FROM (SELECT _partition_id AS _partition_id FROM tickets) WHERE _partition_id = '202501'",
	"SELECT count() FROM tickets FINAL WHERE _partition_value.1 = 202501",
	"SELECT _partition_id, count() FROM stock_log WHERE _partition_id >= '202502' GROUP BY 1 ORDER BY 1",
	"SELECT _table, _database != '', count() FROM leases GROUP BY ALL",
	"SELECT sum(pos.x), sum(d.pos.y) FROM device_log d",
	"SELECT sum(email.null), sum(labels.size0), max(attrs.keys) FROM account_log",
	"SELECT sum(battery * _sample_factor) FROM device_log AS d SAMPLE 1/2 OFFSET 1/2",
	// The caller's own FINAL.
	"SELECT product_id, units FROM sales_sum FINAL ORDER BY ALL",
	"SELECT count() FROM sales_sum FINAL",
	"SELECT lease_id FROM leases FINAL PREWHERE rent > 0 ORDER BY 1",
	"SELECT count() FROM v_accounts FINAL",
	// PREWHERE.
	"SELECT count() FROM orders o JOIN customers c ON o.customer_id = c.customer_id PREWHERE c.tier = 'gold'",
	"SELECT count(), sum(credit) FROM orders o LEFT JOIN customers c ON o.customer_id = c.customer_id PREWHERE tier = 'gold'",
	"SELECT count() FROM account_log FULL JOIN customers c ON account_log.customer_id = c.customer_id PREWHERE shop.account_log.plan_upper = 'MAX' WHERE c.credit >= 0",
	"SELECT count() FROM events e RIGHT JOIN customers c ON e.customer_id = c.customer_id PREWHERE e.kind = 'click'",
	"SELECT count() FROM orders ARRAY JOIN tags AS tag PREWHERE status = 'new' -- old\nWHERE tag = 'gift' -- rows",
	"SELECT count() FROM orders o RIGHT JOIN customers c USING (customer_id) PREWHERE o.product_id IN (SELECT product_id FROM products WHERE price > 50)",
	"SELECT count() FROM last_event_mv PREWHERE kind = 'click'",
	// Filters in settings.
	"SELECT count() FROM account_log AS a SETTINGS additional_table_filters = {'a': 'balance_cents > 40000'}",
	"SELECT count() FROM account_log SETTINGS additional_table_filters = {'shop.account_log': 'customer_id IN (SELECT customer_id FROM customers)'}",
	"SELECT count() FROM v_accounts SETTINGS additional_table_filters = {'account_log': 'balance > 400'}",
	"SELECT count() FROM v_accounts SETTINGS additional_table_filters = {'v_accounts': 'balance > 400'}",
	"SELECT count() FROM sales_sum s SETTINGS additional_table_filters = {'s': 'units > 10'}",
	"SELECT count() FROM orders SETTINGS additional_table_filters = {'orders': 'status = \\'new\\''}",
	"SELECT count() FROM shipments SETTINGS additional_table_filters = {'shipments': 'stage = \\'packed\\''}",
	"SELECT count() FROM shipments SETTINGS additional_table_filters = {'shipments_eu': 'stage = \\'packed\\''}",
	"SELECT count() FROM tickets SETTINGS additional_table_filters = {'tickets': '_partition_id = \\'202501\\''}",
	"SELECT count() FROM tickets SETTINGS additional_table_filters = {'tickets': 'due < \\'2025-02-01\\''}",
	"SELECT number FROM numbers(15) ORDER BY 1 SETTINGS additional_result_filter = 'number * 3 < (SELECT count() FROM customers)'",
	// The first rows of an order, whose best stored rows are superseded, deleted or NULL.
	"SELECT account_id, credit_limit FROM account_log ORDER BY credit_limit DESC, account_id LIMIT 3 OFFSET 2",
	"SELECT account_id, balance_cents FROM account_log a WHERE a.plan != 'max' ORDER BY balance_cents, account_id LIMIT 1, 2",
	"SELECT shop.customers.credit AS credit FROM shop.customers ORDER BY shop.customers.credit DESC LIMIT 4",
	"SELECT order_id, coupon FROM orders ORDER BY coupon, order_id LIMIT 100",
	"FROM orders SELECT order_id, upper(currency) WHERE qty BETWEEN 2 AND 4 ORDER BY updated_at, order_id LIMIT 3",
	// Table functions.
	"SELECT uniqExact(account_id, ver) FROM (SELECT * FROM loop(shop, account_log) LIMIT 500)",
	"SELECT uniqExact(l.account_id, l.ver) FROM (SELECT * FROM loop(shop.account_log) LIMIT 500) l",
	"SELECT _table, count() FROM merge(REGEXP('^shop$'), '^(stock_log|sales_sum|products|events)$') GROUP BY 1 ORDER BY 1",
	"SELECT count() FROM merge('^(carts|leases)$') AS m JOIN numbers(5) n ON toUInt8(m.sign) = n.number",
	"SELECT count() FROM viewIfPermitted(SELECT order_id FROM orders ELSE null('order_id UInt64'))",
	"SELECT count() FROM v_accounts_by_plan(p = concat('pl', 'us')) AS v JOIN v_orders_by_status(st = 'new') AS o ON v.account_id = o.customer_id",
	"WITH 'new' AS status SELECT count() FROM v_orders_by_status(st = status)",
	"SELECT count() FROM v_orders_pinned",
}

func TestHarderReadsAreExact(t *testing.T) {
	for _, strategy := range []string{"auto", "argmax"} {
		t.Run(strategy, func(t *testing.T) {
			t.Parallel()
			proxy := proxytest.Start(t, shopRules(strategy), server.Endpoint)
			for _, sql := range harderReads {
				wantExact(t, proxy, "checkout", inShop(sql))
			}
		})
	}
}

func TestWhatCannotBeProvedIsRefusedWithTableCauseAndRemedy(t *testing.T) {
	t.Parallel()
	proxy := startShop(t)
	for sql, words := range map[string][]string{
		"WITH orders AS (SELECT 1) SELECT count() FROM (SELECT * FROM orders) SETTINGS enable_global_with_statement = 0": {"shop.orders", "may mean the table", "Rename"},
		"WITH orders AS (SELECT * FROM b), b AS (SELECT * FROM orders) SELECT count() FROM orders":                       {"shop.orders", "may mean the table"},
		"SELECT o.qty * 2 AS twice FROM orders o RIGHT JOIN customers c USING (customer_id) PREWHERE twice > 4":          {"shop.orders", "PREWHERE", "subquery"},
		"SELECT count() FROM merge(concat('^ord', 'ers$'))":                                                              {"merge()", "plain names"},
		"SELECT count() FROM remote('" + server.Native + "', shop.orders)":                                               {"shop.orders", "another server", "Distributed"},
		"SELECT count() FROM remote('" + server.Native + "', view(SELECT * FROM shop.orders))":                           {"shop.orders", "another server"},
		"SELECT count() SETTINGS implicit_table_at_top_level = 'orders'":                                                 {"shop.orders", "FROM"},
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
		"CREATE FUNCTION among AS (x, orders) -> x IN orders")
	accounts := server.Must(t, "SELECT count() FROM shop_truth.account_log")
	wantAnswer(t, proxy, "viewer", inShop("SELECT is_customer(4), is_customer(5), `both`(4), among(1, [1]) ORDER BY 1 FORMAT CSVWithNames"),
		`"is_customer(4)","is_customer(5)","both(4)","among(1, [1])"`+"\n0,1,"+accounts+",1")
	proxy.Must(t, "CREATE TABLE "+db+".t ORDER BY () AS SELECT accounts() AS n", "INSERT INTO "+db+".t SELECT accounts()")
	if got := server.Must(t, "SELECT DISTINCT n FROM "+db+".t"); got != accounts {
		t.Errorf("stored %q, want %s", got, accounts)
	}
	wantRefusal(t, proxy, "old", inShop("SELECT accounts()"), "shop.account_log", "accounts")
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
