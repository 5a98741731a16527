package reads_test

import (
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/proxytest"
)

// wantAsOnTruth compares with what the same user is given on the true state.
func wantAsOnTruth(t *testing.T, proxy *proxytest.Proxy, user, sql string) {
	t.Helper()
	want, err := inShop(sql).onTruth().post(t.Context(), server.Endpoint, user)
	if err != nil {
		t.Fatal(err)
	}
	wantAnswer(t, proxy, user, inShop(sql), fromTruth(want))
}

func TestARowPolicyNeverBringsAnOldRowBack(t *testing.T) {
	t.Parallel()
	proxy := startShop(t)
	for _, user := range []string{"tenant", "risky_tenant"} {
		for _, sql := range []string{
			"SELECT order_id FROM orders ORDER BY 1",
			"SELECT count() FROM v_paid_orders",
			"SELECT count() FROM v_order_customers",
			"SELECT count() FROM v_orders_definer",
			"SELECT sum(on_hand) FROM stock_log", // the policy is on a key column
			"SELECT count() FROM shipments_eu",
			"SELECT count() FROM shipments",
		} {
			wantAsOnTruth(t, proxy, user, sql)
		}
	}
	wantRefusal(t, proxy, "tenant", inShop("SELECT count() FROM account_log"), "shop.account_log", "row policy")
	wantRefusal(t, proxy, "tenant", inShop("SELECT count() FROM merge('^account_log$')"), "shop.account_log", "row policy")
	wantRefusal(t, proxy, "tenant", inShop("SELECT count() FROM v_accounts"), "shop.account_log", "row policy")
	wantRefusal(t, proxy, "locked_tenant", inShop("SELECT count() FROM orders"), "shop.orders", "apply_row_policy_after_final")
	wantAsOnTruth(t, proxy, "locked_tenant", "SELECT count() FROM customers")

	wantAsOnTruth(t, proxytest.Start(t, shopRules("argmax"), server.Endpoint), "tenant", "SELECT order_id FROM orders ORDER BY 1")
}

func TestAUserWithSomeColumnsNeedsNoOthersUnlessTheyDecideTheRow(t *testing.T) {
	t.Parallel()
	for _, strategy := range []string{"auto", "argmax"} {
		t.Run(strategy, func(t *testing.T) {
			t.Parallel()
			proxy := startSteadyShop(t, strategy)
			wantExact(t, proxy, "some_columns", inShop("SELECT status, count() FROM orders GROUP BY 1 ORDER BY 1"))
			wantExact(t, proxy, "some_columns", inShop("SELECT plan, count() FROM account_log GROUP BY 1 ORDER BY 1"))
			wantExact(t, proxy, "some_columns", inShop("SELECT (SELECT count() FROM account_log)"))
			wantRefusal(t, proxy, "some_columns", inShop("SELECT sum(on_hand) FROM stock_log"), "shop.stock_log", "product_id", "Grant")
			wantRefusal(t, proxy, "some_columns", inShop("SELECT count() FROM sales_sum"), "shop.sales_sum", "revenue")
			wantDenied(t, proxy, "some_columns", "SELECT email FROM account_log")
			wantDenied(t, proxy, "some_columns", "SELECT * FROM account_log")
		})
	}
}

func wantDenied(t *testing.T, proxy *proxytest.Proxy, user, sql string) {
	t.Helper()
	if got, err := inShop(sql).post(t.Context(), proxy.Endpoint, user); err == nil || !strings.Contains(err.Error(), "ACCESS_DENIED") {
		t.Errorf("%s as %s gave %q, %v", sql, user, got, err)
	}
}

func TestExpandingAViewGivesNoRightToIt(t *testing.T) {
	t.Parallel()
	proxy := startShop(t)
	wantExact(t, proxy, "no_views", inShop("SELECT count() FROM orders"))
	wantDenied(t, proxy, "no_views", "SELECT count() FROM v_paid_orders")
	wantDenied(t, proxy, "no_views", "SELECT count() FROM account_log")
	wantDenied(t, proxy, "outsider", "SELECT count() FROM orders")
}

func TestAUserWhoSeesOnlyADefinerView(t *testing.T) {
	t.Parallel()
	const definer = " DEFINER = default SQL SECURITY DEFINER AS "
	server.Must(t, "CREATE DATABASE IF NOT EXISTS lab",
		"CREATE VIEW lab.inner AS SELECT ticket_id FROM shop.tickets",
		"CREATE VIEW lab.nested"+definer+"SELECT * FROM lab.inner",
		"CREATE VIEW lab.already"+definer+"SELECT order_id FROM shop.orders FINAL",
		"CREATE VIEW lab.appended"+definer+"SELECT event_id FROM shop.events",
		"CREATE VIEW lab.log"+definer+"SELECT plan FROM shop.account_log",
		"CREATE VIEW lab.sums"+definer+"SELECT units FROM shop.sales_sum",
		"CREATE VIEW lab.pinned"+definer+"SELECT order_id FROM shop.orders SETTINGS final = 0",
		"CREATE VIEW lab.early"+definer+"SELECT order_id FROM shop.orders PREWHERE status = 'new'",
		"CREATE VIEW lab.among"+definer+"SELECT event_id FROM shop.events WHERE (customer_id, kind, at) IN shop.last_event")
	count := func(view string) read { return inShop("SELECT count() FROM " + view + " FORMAT CSV") }
	rows := func(table string) string { return server.Must(t, "SELECT count() FROM shop_truth."+table) }

	wantRefusal(t, startShop(t), "outsider", count("v_orders_definer"), "shop.v_orders_definer", "catalog account")

	proxy := proxytest.Start(t, shopRules("auto")+"catalog: {user: default}\n", server.Endpoint)
	wantAnswer(t, proxy, "outsider", count("v_orders_definer"), rows("orders"))
	wantAnswer(t, proxy, "outsider", count("lab.nested").with("do_not_merge_across_partitions_select_final=1"), rows("tickets"))
	wantAnswer(t, proxy, "outsider_readonly", count("lab.already"), rows("orders"))
	wantAnswer(t, proxy, "outsider_readonly", count("lab.appended"), rows("events"))
	wantDenied(t, proxy, "outsider", "SELECT count() FROM lab.inner")
	wantRefusal(t, proxy, "outsider_readonly", count("v_orders_definer"), "shop.v_orders_definer", "cannot set final")
	for _, view := range []string{"lab.log", "lab.sums", "lab.pinned", "lab.early", "lab.among"} {
		// A definition that is offered repeats the view's own text, which the user can see.
		message := printedDefinition.ReplaceAllString(wantRefusal(t, proxy, "outsider", count(view), view), "")
		if strings.Contains(message, "shop.") || strings.Contains(message, "revenue") {
			t.Errorf("the refusal shows what the user cannot see: %s", message)
		}
	}
	wantAnswer(t, proxy, "viewer", count("lab.log"), rows("account_log"))
}
