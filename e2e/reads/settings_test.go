package reads_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

// defeats pairs settings with a read that they make wrong in spite of FINAL or argMax.
var defeats = []struct{ settings, sql string }{
	{"do_not_merge_across_partitions_select_final=1", "SELECT count() FROM tickets"},
	{"defer_partition_pruning_after_final=0", "SELECT count() FROM tickets WHERE due < '2025-02-01'"},
	{"compatibility=25.8", "SELECT count() FROM tickets WHERE due < '2025-02-01'"},
	{"compatibility=25.8", "SELECT count() FROM orders JOIN events USING (customer_id) WHERE amount > 420"},
	{"use_skip_indexes_if_final_exact_mode=0", "SELECT count() FROM orders WHERE amount > 420"},
	{"use_skip_indexes_if_final_exact_mode=0", "SELECT count() FROM v_paid_orders WHERE amount > 420"},
	{"max_rows_to_group_by=3 group_by_overflow_mode=any max_block_size=2", "SELECT count() FROM account_log"},
	{"aggregate_functions_null_for_empty=1", "SELECT email, plan FROM account_log ORDER BY account_id"},
	{"enable_analyzer=0", "SELECT count() FROM events JOIN customers USING (customer_id)"},
	{"enable_analyzer=0", "WITH 7 AS ver, 1 AS deleted SELECT sum(balance) FROM account_log"},
	{"final=1", "SELECT count() FROM customers"},
	{"limit=2 offset=1", "SELECT account_id, balance FROM account_log ORDER BY balance"},
	{"optimize_move_to_prewhere_if_final=1", "SELECT count() FROM page_stats WHERE url = '/home'"},
	{"query_plan_optimize_lazy_final=1", "SELECT count() FROM orders WHERE qty = 5"},
}

// word is a value that needs quotes in SQL.
var word = regexp.MustCompile(`=([a-z]+|\d+\.\d+)`)

func TestSettingsThatDefeatFinalAreNeutralisedWhereverTheyComeFrom(t *testing.T) {
	t.Parallel()
	for _, strategy := range []string{"auto", "argmax"} {
		t.Run(strategy, func(t *testing.T) {
			t.Parallel()
			proxy := startSteadyShop(t, strategy)
			for _, c := range defeats {
				if server.Lacks(t, c.settings) {
					continue
				}
				settings := strings.Fields(c.settings)
				clause := word.ReplaceAllString(strings.Join(settings, ", "), "='$1'")
				want := inShop(c.sql).with(settings...).truth(t)
				wantExact(t, proxy, "checkout", inShop(c.sql)) // a plan without the settings is now cached
				wantAnswer(t, proxy, "checkout", inShop(c.sql).with(settings...), want)
				wantExact(t, proxy, "checkout", inShop(c.sql+" SETTINGS "+clause))
				if !strings.Contains(c.settings, "analyzer") { // which cannot change within a statement
					wantExact(t, proxy, "checkout", inShop("SELECT * FROM ("+c.sql+" SETTINGS "+clause+")"))
				}
				session := "session_id=" + strategy + c.settings + c.sql
				wantAnswer(t, proxy, "checkout", inShop("SET "+clause).with(session), "")
				wantAnswer(t, proxy, "checkout", inShop(c.sql).with(session), want)
			}
		})
	}
}

func TestAProfileThatDefeatsFinalIsNeutralised(t *testing.T) {
	t.Parallel()
	proxy := startShop(t)
	for _, c := range defeats[:6] {
		for _, user := range []string{"risky", "risky_readonly", "constrained"} {
			wantExact(t, proxy, user, inShop(c.sql))
		}
		wantExact(t, proxy, "checkout", inShop(c.sql).with("profile=risky"))
		wantExact(t, proxy, "checkout", inShop(c.sql).with("profile=risky_readonly"))
	}
}

func TestAnEarlierSetOnANativeConnectionIsNeutralised(t *testing.T) {
	t.Parallel()
	options := startShop(t).DriverOptions(clickhouse.Native, "checkout")
	options.MaxOpenConns, options.MaxIdleConns = 1, 1
	conn := chtest.Open(t, options)
	if err := conn.Exec(t.Context(), "SET do_not_merge_across_partitions_select_final = 1"); err != nil {
		t.Fatal(err)
	}
	got, err := chtest.Rows(t.Context(), conn, "SELECT count(), getSetting('do_not_merge_across_partitions_select_final') FROM"+
		" shop.tickets")
	if want := server.Must(t, "SELECT count(), true FROM shop_truth.tickets"); err != nil || got != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestAUserWhoCannotChangeASettingIsRefusedOnlyWhereNoOtherFormExists(t *testing.T) {
	t.Parallel()
	proxy, db := startShop(t), server.Database(t)
	server.Must(t,
		"CREATE TABLE "+db+".moves (k UInt8, p UInt8, sign Int8) ENGINE = CollapsingMergeTree(sign) PARTITION BY p ORDER BY k",
		"INSERT INTO "+db+".moves VALUES (1, 1, 1), (1, 2, -1), (2, 1, 1)")
	count := inShop("SELECT count() FROM " + db + ".moves FORMAT CSV")
	wantAnswer(t, proxy, "risky", count, "1")
	wantRefusal(t, proxy, "constrained", count, db+".moves", "do_not_merge_across_partitions_select_final")
}

func TestAReadThatWouldStopEarlyFailsInstead(t *testing.T) {
	t.Parallel()
	proxy := startShop(t)
	for r, code := range map[*read]string{
		new(inShop("SELECT count() FROM orders SETTINGS max_rows_to_read = 70, read_overflow_mode = 'break', max_block_size =" +
			" 2")): "TOO_MANY_ROWS",
		new(inShop("SELECT count() FROM orders").with("max_rows_to_read=70", "read_overflow_mode=break",
			"max_block_size=2")): "TOO_MANY_ROWS",
		new(inShop("SELECT count() FROM v_accounts").with("max_rows_to_read=30", "read_overflow_mode=break",
			"max_block_size=2")): "TOO_MANY_ROWS",
	} {
		if got, err := r.post(t.Context(), proxy.Endpoint, "checkout"); err == nil || !strings.Contains(err.Error(), code) {
			t.Errorf("%s gave %q, %v", r.SQL, got, err)
		}
	}
	wantExact(t, proxy, "checkout", inShop("SELECT count() FROM stock_log SETTINGS max_rows_to_sort = 3, sort_overflow_mode = 'break',"+
		" max_block_size = 2"))
	wantRefusal(t, proxy, "capped", inShop("SELECT count() FROM orders"), "shop.orders", "read_overflow_mode")
	wantExact(t, proxy, "capped", inShop("SELECT count() FROM events"))
}

func TestTheQueryCacheIsOffAndAQuorumMakesNoReadSequential(t *testing.T) {
	t.Parallel()
	rules := strings.Replace(shopRules("auto"), "tables:\n", "tables:\n  - {match: shop.customers, quorum: 2}\n", 1)
	proxy := proxytest.Start(t, rules, server.Endpoint)
	for _, c := range []struct{ user, setting, from, want string }{
		{"caching", "use_query_cache", "orders", "false"},
		{"checkout", "use_query_cache", "orders SETTINGS use_query_cache, query_cache_nondeterministic_function_handling = 'ignore'",
			"false"},
		{"checkout", "select_sequential_consistency", "customers", "0"},
		{"viewer", "select_sequential_consistency", "customers", "0"},
	} {
		wantAnswer(t, proxy, c.user, inShop("SELECT DISTINCT getSetting('"+c.setting+"') FROM "+c.from).with("default_format=CSV"), c.want)
	}
}

func TestRawAndExactCallersWithOneFilterDoNotAffectEachOther(t *testing.T) {
	t.Parallel()
	proxy := startShop(t)
	r := inShop("SELECT order_id FROM orders PREWHERE status = 'new' ORDER BY order_id")
	raw, err := r.post(t.Context(), server.Endpoint, "dashboard")
	if err != nil || raw == r.truth(t) {
		t.Fatalf("the raw answer should differ: %v", err)
	}
	for range 3 {
		wantAnswer(t, proxy, "dashboard", r, raw)
		wantExact(t, proxy, "checkout", r)
	}
}

func TestAggregationInOrderLosesNoKeyOfADescendingTable(t *testing.T) {
	l := newLab(t, `  - {match: "@.log", key: [k, s], version: v, strategy: argmax}`+"\n"+allExact)
	l.on(server, "CREATE TABLE @.log "+versioned+" ENGINE = MergeTree ORDER BY (k DESC, s) SETTINGS allow_experimental_reverse_key = 1",
		"SYSTEM STOP MERGES @.log",
		"INSERT INTO @.log SELECT number % 3, toString(number % 4), 1, 0 FROM numbers(12)",
		"INSERT INTO @.log SELECT number % 3, toString(number % 4), 2, 0 FROM numbers(12)")
	l.want("SELECT count(), sum(v) FROM log SETTINGS optimize_aggregation_in_order = 1", "(12,24)")
}
