package reads_test

import (
	"fmt"

	"chproxy-dedup/internal/testkit/chtest"
)

func grants(privileges ...string) string {
	xml := "<grants>"
	for _, privilege := range privileges {
		xml += "<query>GRANT " + privilege + "</query>"
	}
	return xml + "</grants>"
}

// rowPolicies takes tables of shop and their filters in turn, and gives shop_truth the same.
func rowPolicies(pairs ...string) string {
	var tables string
	for i := 0; i < len(pairs); i += 2 {
		tables += fmt.Sprintf("<%s><filter>%s</filter></%[1]s>", pairs[i], pairs[i+1])
	}
	return "<databases><shop>" + tables + "</shop><shop_truth>" + tables + "</shop_truth></databases>"
}

const (
	defeatFinal = `<do_not_merge_across_partitions_select_final>1</do_not_merge_across_partitions_select_final>
<defer_partition_pruning_after_final>0</defer_partition_pruning_after_final>
<use_skip_indexes_if_final_exact_mode>0</use_skip_indexes_if_final_exact_mode>
<apply_row_policy_after_final>0</apply_row_policy_after_final>`
	readOnly = "<readonly>1</readonly>"
)

func accounts() chtest.Options {
	policies := rowPolicies("orders", "status = 'new'", "account_log", "plan = 'plus'", "stock_log", "warehouse = 'north'",
		"shipments_eu", "stage = 'packed'", "v_order_customers", "amount > 200", "v_accounts_by_plan", "balance > 100")
	onlyViews := grants("SELECT ON shop.v_orders_definer", "SELECT ON lab.*")
	return chtest.Options{
		Profiles: "<risky>" + defeatFinal + "</risky>" +
			"<risky_readonly>" + defeatFinal + readOnly + "</risky_readonly>" +
			"<constrained>" + defeatFinal + `<constraints><do_not_merge_across_partitions_select_final><readonly/></do_not_merge_across_partitions_select_final>
<final><readonly/></final></constraints></constrained>` +
			"<old><compatibility>23.8</compatibility></old>" +
			"<capped><max_rows_to_read>100000</max_rows_to_read><read_overflow_mode>break</read_overflow_mode>" + readOnly + "</capped>" +
			"<caching><use_query_cache>1</use_query_cache><query_cache_system_table_handling>ignore</query_cache_system_table_handling>" +
			"<query_cache_nondeterministic_function_handling>ignore</query_cache_nondeterministic_function_handling></caching>",
		Users: chtest.User("risky", "risky", "") + chtest.User("risky_readonly", "risky_readonly", "") +
			chtest.User("constrained", "constrained", "") + chtest.User("old", "old", "") +
			chtest.User("capped", "capped", "") + chtest.User("caching", "caching", "") +
			chtest.User("tenant", "default", policies) + chtest.User("risky_tenant", "risky", policies) +
			chtest.User("locked_tenant", "risky_readonly", policies) +
			chtest.User("outsider", "default", onlyViews) + chtest.User("outsider_readonly", "readonly", onlyViews) +
			chtest.User("no_views", "default", grants("SELECT ON shop.orders", "SHOW ON shop.*")) +
			chtest.User("some_columns", "default", grants(
				"SELECT(status) ON shop.orders", "SELECT(account_id, ver, deleted, plan) ON shop.account_log",
				"SELECT(day, product_id, units) ON shop.sales_sum", "SELECT(warehouse, on_hand) ON shop.stock_log")),
	}
}
