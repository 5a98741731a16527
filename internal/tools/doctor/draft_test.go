package doctor_test

import (
	"slices"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/tools/doctor"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
)

// drafted returns what init writes, and the rule that it gives a table of d.
func drafted(t *testing.T) (*doctor.Draft, func(table string) policy.Read) {
	t.Helper()
	server.Must(t, "SYSTEM FLUSH LOGS")
	options := optionsFor(t, "", server.Native)
	known := catalog.New(options.Cluster, policy.Account{})
	defer known.Close()
	draft, err := doctor.NewDraft(t.Context(), known.For(options.Login), options.Policy)
	if err != nil {
		t.Fatal(err)
	}
	p, err := policy.Parse("draft.yaml", []byte(draft.YAML))
	if err != nil {
		t.Fatal(err, draft.YAML)
	}
	return draft, func(table string) policy.Read { return p.Callers()[0].Read("d", table) }
}

func TestADraftDecidesWhatPartitionsMeanOnlyWhereSomethingSettlesIt(t *testing.T) {
	const layout = " PARTITION BY day ORDER BY k"
	create(t, server, "CREATE TABLE d.open (k UInt8, day UInt8) ENGINE ReplacingMergeTree(day)"+layout, "CREATE TABLE d.stays AS d.open",
		"CREATE TABLE d.mirror (k UInt8, day UInt8, _peerdb_is_deleted UInt8) ENGINE ReplacingMergeTree"+layout,
		"CREATE TABLE d.signs (k UInt8, day UInt8, s Int8 DEFAULT 1) ENGINE CollapsingMergeTree(s)"+layout,
		"INSERT INTO d.open VALUES (1, 1), (1, 2)", "INSERT INTO d.stays VALUES (1, 1), (2, 2)",
		"INSERT INTO d.mirror (k, day) SELECT * FROM d.open", "INSERT INTO d.signs (k, day) SELECT * FROM d.open")
	draft, ruleOf := drafted(t)
	for table, want := range map[string]policy.Partitions{"open": "undecided", "stays": "", "mirror": "together", "signs": "together"} {
		if got := ruleOf(table).Partitions; got != want {
			t.Errorf("%s: %q, want %q", table, got, want)
		}
	}
	if len(draft.Open) != 1 || !strings.HasPrefix(draft.Open[0], "d.open: ") {
		t.Errorf("open decisions: %q", draft.Open)
	}

	report := examine(t, server, "- {match: d.open, partitions: undecided}\n- {match: [d.mirror, d.signs], freshness: eventual, partitions: apart}\n"+readsOnly)
	requireFindings(t, report, "error undecided_partitions d.open", "warning no_version d.mirror", "warning key_spans_partitions d.stays", "note early_cancel d.signs")
	if fix := report.Findings[2].Fix; fix.SQL != nil {
		t.Errorf("a fix may drop rows that are meant to stay apart: %q", fix.SQL)
	}
}

func TestADraftRecomputesARollupOnlyIfItsSourceHasAllOfItsHistory(t *testing.T) {
	doubts := map[string][]string{
		"":                 nil,
		"no stored row":    {"ALTER TABLE d.orders DROP PARTITION 2"},
		"removed from its": {"DELETE FROM d.orders WHERE id = 3"},
		"directly":         {"INSERT INTO d.totals VALUES (1, 100)"},
		"TTL":              {"ALTER TABLE d.orders MODIFY TTL toDate(month) + INTERVAL 100 YEAR"},
		"several views":    {"CREATE MATERIALIZED VIEW d.other TO d.totals AS SELECT month, amount FROM d.orders"},
		"when it runs":     {"ALTER TABLE d.mv MODIFY QUERY SELECT month, amount + today() - today() AS amount FROM d.orders"},
	}
	for doubt, steps := range doubts {
		// The view is newer than the steps of the case before.
		chtest.Eventually(t, "a second has passed", func() bool {
			return server.Must(t, "SYSTEM FLUSH LOGS", "SELECT max(event_time) < now() FROM system.query_log WHERE query_kind IN ('Insert', 'Alter', 'Delete')") == "1"
		})
		create(t, server, slices.Concat([]string{
			"CREATE TABLE d.orders (id UInt8, month UInt8, amount UInt64, v UInt8) ENGINE ReplacingMergeTree(v) PARTITION BY month ORDER BY (month, id)",
			"CREATE TABLE d.totals (month UInt8, amount UInt64) ENGINE SummingMergeTree ORDER BY month",
			"CREATE MATERIALIZED VIEW d.mv TO d.totals AS SELECT month, sum(amount) AS amount FROM d.orders GROUP BY month",
			"INSERT INTO d.orders VALUES (1, 1, 10, 1), (3, 1, 5, 1)", "INSERT INTO d.orders VALUES (1, 1, 15, 2), (2, 2, 7, 1)",
			"OPTIMIZE TABLE d.orders FINAL",
		}, steps)...)
		draft, ruleOf := drafted(t)
		if recomputes := ruleOf("totals").Rollup == policy.RollupRecompute; recomputes != (doubt == "") || !strings.Contains(strings.Join(draft.Open, ""), doubt) {
			t.Errorf("after %q: recomputes: %t, open: %q", steps, recomputes, draft.Open)
		}
	}
}

func TestADraftSaysNothingOfMarksAndOfAToolsOwnTables(t *testing.T) {
	create(t, server)
	empty, _ := drafted(t)
	create(t, server, "CREATE TABLE d.mirror (k UInt8, _peerdb_is_deleted UInt8) ENGINE ReplacingMergeTree ORDER BY k",
		"CREATE TABLE d.shop____dlt_version (version UInt8, id UInt8) ENGINE MergeTree ORDER BY id",
		"CREATE TABLE d.shop_staging___orders (id UInt8, updated_at DateTime, _dlt_id String) ENGINE MergeTree ORDER BY id")
	if draft, _ := drafted(t); draft.YAML != empty.YAML {
		t.Error(draft.YAML)
	}
}
