package doctor_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
	"chproxy-dedup/internal/tools/doctor"
)

const readsOnly = "- {match: 'd.*', freshness: exact, token: off}"

type fault struct {
	name   string
	schema []string
	rules  string
	want   []string
	// afterwards runs through the proxy once every fix is applied. Its last answer must be the true state, is.
	afterwards []string
	is         string
}

var layoutFaults = []fault{
	{
		name: "sound tables",
		schema: []string{
			"CREATE TABLE d.r (k UInt8, day Date, v UInt8, at DateTime DEFAULT now()) " +
				"ENGINE ReplacingMergeTree(v) PARTITION BY toYYYYMM(day) ORDER BY (k, day)" + windowed,
			"CREATE TABLE d.traces (p UInt8, ts DateTime64(3), id UInt8, v UInt8) ENGINE ReplacingMergeTree(v) " +
				"PARTITION BY toYYYYMM(ts) ORDER BY (p, toDate(ts), id)" + windowed,
			"CREATE TABLE d.log (k UInt8, v UInt8, at DateTime) ENGINE MergeTree PARTITION BY toDate(at) ORDER BY k" + windowed,
			"CREATE TABLE d.events (k UInt8, at DateTime) ENGINE MergeTree ORDER BY k" + windowed,
			"CREATE TABLE d.latest (k UInt8, at SimpleAggregateFunction(max, DateTime)) ENGINE AggregatingMergeTree ORDER BY k" + windowed,
			"CREATE TABLE d.sums (k UInt8, n UInt64) ENGINE SummingMergeTree ORDER BY k" + windowed,
			"CREATE MATERIALIZED VIEW d.mv TO d.sums AS SELECT k, 1 AS n FROM d.events",
			"CREATE TABLE d.scratch (k UInt8) ENGINE MergeTree ORDER BY k",
			"CREATE VIEW d.view AS SELECT * FROM d.r",
			"CREATE VIEW d.with_parameter AS SELECT * FROM d.r WHERE k = {k:UInt8}",
			"INSERT INTO d.events VALUES (1, 0)", "SYSTEM FLUSH LOGS part_log",
		},
		rules: "- {match: d.log, key: k, version: v}\n- {match: d.scratch, token: off}\n- {match: d.view, freshness: exact}\n" + allExact,
	},
	{
		name: "no version",
		schema: []string{
			"CREATE TABLE d.`a b` (k UInt8, s String, version String, m UInt64 MATERIALIZED rand64()) " +
				"ENGINE ReplacingMergeTree PARTITION BY k % 2 ORDER BY k TTL toDate('2099-01-01') + k" + windowed,
			"SYSTEM STOP MERGES d.`a b`", "INSERT INTO d.`a b` VALUES (1, 'old', '')", "INSERT INTO d.`a b` VALUES (1, 'kept', ''), (2, 'x', '')",
		},
		rules: allExact, want: []string{"warning no_version d.a b"},
		afterwards: []string{
			"INSERT INTO d.`a b` VALUES (2, 'new', '', 9)", "INSERT INTO d.`a b` VALUES (2, 'late', '', 8)",
			"SELECT s, m IN (SELECT m FROM d.`a b_swap`) FROM d.`a b` ORDER BY k",
		},
		is: "kept\t1\nnew\t0",
	},
	{
		name: "version from the clock",
		schema: []string{
			"CREATE TABLE d.r (k UInt8, v DateTime DEFAULT now()) ENGINE ReplacingMergeTree(v) ORDER BY k" + windowed,
			"CREATE TABLE d.log (k UInt8, v Int64 MATERIALIZED toUnixTimestamp64Milli(now64())) ENGINE MergeTree ORDER BY k" + windowed,
		},
		rules:      "- {match: d.log, key: k, version: v}\n" + allExact,
		want:       []string{"warning insert_time_version d.log", "warning insert_time_version d.r"},
		afterwards: []string{"INSERT INTO d.log VALUES (1, 7)", "SELECT v FROM d.log"}, is: "7",
	},
	{
		name: "key that moves between partitions",
		schema: []string{
			"CREATE TABLE d.r (k UInt8, state String, v UInt8, gone UInt8) " +
				"ENGINE ReplacingMergeTree(v, gone) PARTITION BY state ORDER BY k" + windowed,
			"SYSTEM STOP MERGES d.r",
			"INSERT INTO d.r VALUES (1, 'old', 1, 0), (1, 'new', 2, 0), (2, 'deleted', 2, 1), (3, 'back', 1, 1), (4, 'tied', 1, 0)",
			"INSERT INTO d.r VALUES (3, 'back', 1, 0), (4, 'tied', 1, 1)",
		},
		rules: allExact, want: []string{"warning key_spans_partitions d.r"},
		afterwards: []string{"INSERT INTO d.r VALUES (2, 'replayed', 1, 0)", "OPTIMIZE TABLE d.r FINAL", "SELECT state FROM d.r ORDER BY k"},
		is:         "new\nback",
	},
	{
		name: "sums and signs that move between partitions",
		schema: []string{
			"CREATE TABLE d.sums (k UInt8, day Date, n UInt64) ENGINE SummingMergeTree PARTITION BY day ORDER BY k",
			"INSERT INTO d.sums VALUES (1, 1, 5), (1, 2, 6)",
			"CREATE TABLE d.signs (k UInt8, day Date, n UInt64, s Int8, v UInt8) " +
				"ENGINE VersionedCollapsingMergeTree(s, v) PARTITION BY day ORDER BY k",
			"INSERT INTO d.signs VALUES (1, 2, 5, 1, 1), (1, 1, 7, 1, 2), (2, 1, 9, -1, 1)", "INSERT INTO d.signs VALUES (1, 2, 5, -1, 1)",
		},
		rules: readsOnly, want: []string{"warning key_spans_partitions d.signs", "warning key_spans_partitions d.sums"},
		afterwards: []string{"INSERT INTO d.signs VALUES (2, 1, 9, 1, 1)",
			"SELECT (SELECT sum(rows) FROM system.parts WHERE database = 'd' AND table = 'sums' AND active), (SELECT n FROM d.signs)"},
		is: "2\t7",
	},
	{
		name: "windows of 0",
		schema: []string{
			"CREATE TABLE d.source (k UInt8) ENGINE MergeTree ORDER BY k",
			"CREATE TABLE d.target (k UInt8) ENGINE MergeTree ORDER BY k",
			"CREATE MATERIALIZED VIEW d.mv TO d.target AS SELECT k FROM d.source",
			"CREATE TABLE d.unruled (k UInt8) ENGINE MergeTree ORDER BY k",
		},
		rules: "- {match: d.source, token: content}",
		want:  []string{"error no_window d.source", "error view_no_window d.target", "warning no_window d.unruled"},
		afterwards: []string{
			"INSERT INTO d.source SETTINGS insert_deduplication_token = 't' VALUES (1)",
			"INSERT INTO d.source SETTINGS insert_deduplication_token = 't' VALUES (1)",
			"SELECT count() FROM merge('d', 'source|target')",
		},
		is: "2",
	},
	{
		name: "window shorter than the insert rate",
		schema: []string{
			"CREATE TABLE d.busy (k UInt8) ENGINE MergeTree PARTITION BY k ORDER BY k SETTINGS non_replicated_deduplication_window = 5",
			"CREATE TABLE d.calm AS d.busy",
			"INSERT INTO d.busy SELECT * FROM numbers(6)", "INSERT INTO d.calm SELECT * FROM numbers(5)", "SYSTEM FLUSH LOGS part_log",
		},
		rules: allExact, want: []string{"warning short_window d.busy"},
	},
	{
		name: "counters",
		schema: []string{
			"CREATE TABLE d.sums (k UInt8, n UInt64) ENGINE SummingMergeTree ORDER BY k" + windowed,
			"CREATE TABLE d.states (k UInt8, n AggregateFunction(count)) ENGINE AggregatingMergeTree ORDER BY k" + windowed,
			"CREATE TABLE d.hits (k UInt8) ENGINE Null",
			"CREATE MATERIALIZED VIEW d.mv ENGINE SummingMergeTree ORDER BY k" + windowed + " AS SELECT k, 1 AS n FROM d.hits",
		},
		rules: "- {match: d.sums, token: content}\n" + allExact,
		want:  []string{"warning counter_token d.hits", "warning counter_token d.states", "warning counter_token d.sums"},
	},
	{
		name: "tables that a token cannot protect",
		schema: []string{
			"CREATE TABLE d.clock (at DateTime DEFAULT now()) ENGINE MergeTree PARTITION BY toDate(at) ORDER BY at" + windowed,
			"CREATE TABLE d.memory (k UInt8) ENGINE Memory",
		},
		rules: "- {match: d.memory, token: content}",
		want:  []string{"error unprotected_insert d.memory", "warning unprotected_insert d.clock"},
	},
	{
		name:   "misspelt column",
		schema: []string{"CREATE TABLE d.log (account_id UInt8, ver UInt8) ENGINE MergeTree ORDER BY account_id" + windowed},
		rules:  "- {match: d.log, key: acount_id, version: Ver, freshness: exact}", want: []string{"error missing_column d.log"},
		afterwards: []string{"INSERT INTO d.log VALUES (1, 1), (1, 2)", "SELECT ver FROM d.log"}, is: "2",
	},
	{
		name:   "exact rule with no key",
		schema: []string{"CREATE TABLE d.log (id UInt8, version UInt8, is_deleted Bool) ENGINE MergeTree ORDER BY (id, version)" + windowed},
		rules:  "- {match: d.log, freshness: exact}", want: []string{"error exact_without_key d.log"},
		afterwards: []string{"INSERT INTO d.log VALUES (1, 1, 0), (1, 2, 1), (2, 1, 0)", "SELECT id FROM d.log"}, is: "2",
	},
}

func TestEachFaultIsFoundAndItsFixCuresIt(t *testing.T) {
	for _, fault := range slices.Concat(layoutFaults, numberFaults) {
		t.Run(fault.name, func(t *testing.T) {
			create(t, server, fault.schema...)
			report := examine(t, server, fault.rules)
			requireFindings(t, report, fault.want...)
			rules := fault.rules
			for _, f := range report.Findings {
				server.Must(t, f.Fix.SQL...)
				rules = f.Fix.YAML + "\n" + rules
			}
			if fault.afterwards != nil {
				if got := proxytest.Start(t, "tables:\n"+rules, server.Endpoint).Must(t, fault.afterwards...); got != fault.is {
					t.Errorf("after the fixes: got %q, want %q\n%s", got, fault.is, report.Text(true))
				}
			}
			// What remains is the old table that a fix set aside, the rule that a fix hid, and what has only advice.
			for _, f := range examine(t, server, rules).Findings {
				if !strings.HasSuffix(f.Table, "_swap") && f.ID != "dead_rule" && (f.Fix.SQL != nil || f.Fix.YAML != "") {
					t.Errorf("still there after the fixes: %+v", f)
				}
			}
		})
	}
}

func TestARebuildStopsIfItsUserCannotSeeEveryRow(t *testing.T) {
	create(t, server, "CREATE TABLE d.r (k UInt8) ENGINE ReplacingMergeTree ORDER BY k"+windowed,
		"INSERT INTO d.r VALUES (1), (2), (3)", "DELETE FROM d.r WHERE k = 3")
	first := examine(t, server, allExact).Findings[0].Fix.SQL[0]
	server.Must(t, first)
	// The filter acts as a row policy would, which this server takes only from its files.
	_, err := server.Post(t.Context(), "default", nil, first+", additional_table_filters = {'d.r': 'k = 1'}")
	if err == nil || !strings.Contains(err.Error(), "FUNCTION_THROW_IF") {
		t.Errorf("%s: got %v", first, err)
	}
}

const together = "- {match: 'd.*', partitions: together}\n"

func TestFixesForOneTableDoNotUndoEachOther(t *testing.T) {
	create(t, server, "CREATE TABLE d.r (k UInt8, state String) ENGINE ReplacingMergeTree PARTITION BY state ORDER BY k",
		"INSERT INTO d.r VALUES (1, 'a')")
	for _, want := range [][]string{
		{"warning no_version d.r", "warning key_spans_partitions d.r", "warning no_window d.r"},
		{"warning key_spans_partitions d.r"},
		nil,
	} {
		report := examine(t, server, together+allExact)
		report.Findings = slices.DeleteFunc(report.Findings, func(f doctor.Finding) bool { return f.Table != "d.r" })
		requireFindings(t, report, want...)
		for _, f := range report.Findings {
			server.Must(t, f.Fix.SQL...)
		}
	}
	if got := server.Must(t, "SELECT * FROM d.r"); got != "1\ta\t0" {
		t.Errorf("got %q", got)
	}
}

func TestNoFixPicksBetweenRowsWhoseOrderIsLost(t *testing.T) {
	const layout = " PARTITION BY toYYYYMM(due) ORDER BY id"
	create(t, server, "CREATE TABLE d.bills (id UInt32, due Date, state String) ENGINE ReplacingMergeTree"+layout,
		"CREATE TABLE d.notes AS d.bills ENGINE CoalescingMergeTree"+layout,
		"CREATE TABLE d.lasts (id UInt32, due Date, state SimpleAggregateFunction(anyLast, String)) ENGINE AggregatingMergeTree"+layout,
		"CREATE TABLE d.signs (id UInt32, due Date, state String, sign Int8 DEFAULT 1) ENGINE CollapsingMergeTree(sign)"+layout)
	tables := []string{"d.bills", "d.notes", "d.lasts", "d.signs"}
	for _, table := range tables {
		server.Must(t, "INSERT INTO "+table+" (id, due, state) VALUES (2, '2026-03-01', 'old')",
			"INSERT INTO "+table+" (id, due, state) VALUES (2, '2026-01-01', 'new')")
	}
	// The first round gives d.bills a version, in which both rows tie. The second must stop at that.
	var stopped []string
	for range 2 {
		for _, f := range examine(t, server, together+readsOnly).Findings {
			for _, sql := range f.Fix.SQL {
				if strings.HasSuffix(f.Table, "_swap") {
					break
				}
				if _, err := server.Post(t.Context(), "default", nil, sql); err != nil {
					stopped = append(stopped, f.Table+": "+err.Error())
					break
				}
			}
		}
	}
	if len(stopped) != 1 || !strings.HasPrefix(stopped[0], "d.bills: ") || !strings.Contains(stopped[0], "newest version in two places") {
		t.Errorf("the fixes that stopped: %q", stopped)
	}
	for _, table := range tables {
		if got := server.Must(t, "OPTIMIZE TABLE "+table+" FINAL", "SELECT state FROM "+table+" ORDER BY state"); got != "new\nold" {
			t.Errorf("%s holds %q", table, got)
		}
	}
}

func TestAKeyOnSeveralShardsIsFoundAndItsFixMovesTheRows(t *testing.T) {
	first, second, err := chtest.StartShards(chtest.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(first.Close)
	t.Cleanup(second.Close)
	for i, shard := range []*chtest.Server{first, second} {
		create(t, shard, "CREATE TABLE d.local (k UInt8, v UInt8) ENGINE ReplacingMergeTree(v) ORDER BY k"+windowed,
			"CREATE TABLE d.by_version AS d.local ENGINE Distributed(two, d, local, v)",
			"CREATE TABLE d.by_key AS d.local ENGINE Distributed(two, d, local, cityHash64(k))",
			fmt.Sprintf("INSERT INTO d.local SELECT number, %d FROM numbers(10)", i))
	}
	report := examine(t, first, allExact)
	requireFindings(t, report, "warning key_spans_shards d.by_version", "note not_checked")
	for _, sql := range report.Findings[0].Fix.SQL {
		local := strings.Replace(sql, " ON CLUSTER 'two'", "", 1)
		if first.Must(t, local); local != sql {
			second.Must(t, local)
		}
	}
	if got := first.Must(t, "SELECT count(), sum(v) FROM d.by_version FINAL"); got != "10\t10" {
		t.Errorf("after the fix, FINAL gives %q", got)
	}
	requireFindings(t, examine(t, first, allExact), "note not_checked")
}
