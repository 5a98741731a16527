package doctor_test

import (
	"log/slog"
	"slices"
	"strings"
	"testing"

	"chproxy-dedup/internal/tools/doctor"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
)

// withOrders creates a mirror, then the definitions, and then sends the changes.
// In the end order 1 is paid with 15, order 2 is open with 20, and order 3 is deleted.
func withOrders(definitions ...string) []string {
	return slices.Concat([]string{
		"CREATE TABLE d.orders (id UInt64, state String, amount UInt64, v UInt8, _peerdb_is_deleted UInt8) " +
			"ENGINE ReplacingMergeTree(v) ORDER BY id",
		"SYSTEM STOP MERGES d.orders",
	}, definitions, []string{
		"INSERT INTO d.orders VALUES (1, 'open', 10, 1, 0), (2, 'open', 20, 1, 0), (3, 'open', 30, 1, 0)",
		"INSERT INTO d.orders VALUES (1, 'paid', 15, 2, 0), (3, 'open', 30, 2, 1)",
	})
}

const (
	mirrored   = "- {match: 'd.*', deleted: _peerdb_is_deleted}\n" + readsOnly
	totals     = "CREATE TABLE d.totals (state String, amount UInt64) ENGINE SummingMergeTree ORDER BY state"
	trueTotals = "open\t20\npaid\t15"
	dictionary = " (id UInt64, amount UInt64) PRIMARY KEY id LIFETIME(0) "
)

var numberFaults = []fault{
	{
		name: "sound rollups and dictionaries",
		schema: withOrders(
			"CREATE MATERIALIZED VIEW d.latest ENGINE AggregatingMergeTree ORDER BY id AS "+
				"SELECT id, argMaxState(amount, v) AS last, argMaxState(_peerdb_is_deleted, v) AS gone, maxState(v) AS newest FROM d.orders GROUP BY id",
			"CREATE MATERIALIZED VIEW d.copy ENGINE ReplacingMergeTree(v) ORDER BY id AS SELECT * FROM d.orders",
			"CREATE MATERIALIZED VIEW d.history ENGINE MergeTree ORDER BY id AS SELECT id, amount FROM d.orders",
			totals, "CREATE MATERIALIZED VIEW d.fresh REFRESH EVERY 1 HOUR TO d.totals AS "+
				"SELECT state, sum(amount) AS amount FROM d.orders FINAL WHERE NOT _peerdb_is_deleted GROUP BY state",
			"CREATE TABLE d.signs (id UInt8, n Int64, s Int8, v UInt8) ENGINE VersionedCollapsingMergeTree(s, v) ORDER BY id",
			"CREATE MATERIALIZED VIEW d.signed ENGINE SummingMergeTree ORDER BY id AS SELECT id, sum(n * s) AS total FROM d.signs GROUP BY id",
			"CREATE TABLE d.own (id UInt8, v UInt8, is_deleted UInt8, deleted_at DateTime) ENGINE ReplacingMergeTree(v, is_deleted) ORDER BY id",
			"CREATE DICTIONARY d.plain"+dictionary+"SOURCE(CLICKHOUSE(TABLE 'history')) LAYOUT(HASHED())",
			"CREATE DICTIONARY d.final"+dictionary+
				"SOURCE(CLICKHOUSE(QUERY 'SELECT id, amount FROM d.orders FINAL WHERE _peerdb_is_deleted = 0')) LAYOUT(HASHED())"),
		rules: mirrored,
	},
	{
		name: "a tool's mark needs no rule, and a guess does",
		schema: withOrders("CREATE TABLE d.people (id UInt8, v UInt8, is_deleted Bool) ENGINE ReplacingMergeTree(v) ORDER BY id",
			"CREATE TABLE d.kept AS d.people", "INSERT INTO d.people VALUES (1, 1, false), (2, 1, true)"),
		rules:      "- {match: d.kept, deleted_when: false}\n" + readsOnly,
		want:       []string{"warning unused_tombstone d.people"},
		afterwards: []string{"SELECT (SELECT sum(amount) FROM d.orders), (SELECT count() FROM d.people)"}, is: "35\t1",
	},
	{
		name:       "no rule",
		schema:     withOrders("CREATE TABLE d.waived AS d.orders"),
		rules:      "- {match: d.waived, freshness: eventual}\n- {match: 'd.*', token: off}",
		want:       []string{"warning no_rule d.orders"},
		afterwards: []string{"SELECT sum(amount) FROM d.orders"}, is: "35",
	},
	{
		name:   "a tombstone that no table has",
		schema: withOrders(),
		rules:  "- {match: 'd.*', deleted: _peerdb_is_delete}\n" + readsOnly,
		want:   []string{"error unmatched_tombstone"},
	},
	{
		name: "tombstones that do not work",
		schema: []string{
			"CREATE TABLE d.clock (id UInt8, v UInt8, _sign Int8, at DateTime) ENGINE ReplacingMergeTree(v) ORDER BY id",
			"INSERT INTO d.clock VALUES (1, 1, 1, 0), (2, 1, -1, 0)",
			"CREATE TABLE d.never_null AS d.clock", "CREATE TABLE d.sign AS d.clock", "CREATE TABLE d.type AS d.clock",
			"CREATE TABLE d.typo AS d.clock",
			"INSERT INTO d.sign SELECT * FROM d.clock",
		},
		rules: "- {match: d.clock, deleted_when: 'at < now()'}\n- {match: d.never_null, deleted_when: at IS NOT NULL}\n" +
			"- {match: d.sign, deleted: _sign}\n- {match: d.type, deleted_when: 'lower(_sign)'}\n- {match: d.typo, deleted_when: 'sing " +
			"= -1'}\n" + readsOnly,
		want: []string{
			"error bad_tombstone d.clock", "error bad_tombstone d.never_null", "error bad_tombstone d.sign",
			"error bad_tombstone d.type", "error bad_tombstone d.typo",
		},
		afterwards: []string{"SELECT (SELECT id FROM d.clock), (SELECT id FROM d.sign)"}, is: "1\t1",
	},
	{
		name: "a key that merges rows",
		schema: []string{
			"CREATE TABLE d.lines (order_id UInt8, id UInt8, v UInt8) ENGINE ReplacingMergeTree(v) ORDER BY (order_id, id)",
			"CREATE TABLE d.log AS d.lines ENGINE MergeTree ORDER BY (order_id, id, v)",
			"CREATE TABLE d.timed (at DateTime, id UInt8, v UInt8) ENGINE MergeTree ORDER BY (at, id)",
			"INSERT INTO d.log VALUES (1, 1, 1), (1, 1, 2), (2, 1, 1)", "INSERT INTO d.lines SELECT * FROM d.log",
		},
		rules:      "- {match: 'd.*', key: [id], version: v}\n" + readsOnly,
		want:       []string{"error key_merges_rows d.lines", "warning key_merges_rows d.log"},
		afterwards: []string{"SELECT (SELECT count() FROM d.lines), (SELECT count() FROM d.log)"}, is: "2\t2",
	},
	{
		name: "a guessed version log, and a mirror with no key",
		schema: []string{
			"CREATE TABLE d.log (id UInt8, _peerdb_version UInt8, _peerdb_is_deleted UInt8) ENGINE MergeTree ORDER BY id",
			"INSERT INTO d.log VALUES (1, 1, 0), (1, 2, 1), (2, 1, 0), (2, 2, 0)",
			"CREATE TABLE d.one (v UInt8) " +
				"ENGINE ReplacingMergeTree(v) ORDER BY tuple() SETTINGS index_granularity = 8192, allow_suspicious_primary_key = 1",
		},
		rules: readsOnly, want: []string{"warning empty_key d.one", "note likely_version_log d.log"},
		afterwards: []string{"SELECT id FROM d.log"}, is: "2",
	},
	{
		name: "a rollup that counts every version",
		schema: withOrders(totals,
			"CREATE MATERIALIZED VIEW d.mv TO d.totals AS SELECT state, sum(d.orders.amount) AS amount FROM d.orders GROUP BY state"),
		rules: mirrored, want: []string{"error view_counts_versions d.totals"},
		afterwards: []string{"SELECT * FROM d.totals ORDER BY state"}, is: trueTotals,
	},
	{
		name: "states in a view's own table",
		schema: withOrders("CREATE MATERIALIZED VIEW d.mv ENGINE AggregatingMergeTree ORDER BY state AS " +
			"SELECT state, uniqState(id) AS orders FROM d.orders WHERE _peerdb_is_deleted = 0 GROUP BY state"),
		rules: mirrored, want: []string{"error view_counts_versions d.mv"},
		afterwards: []string{"SELECT state, uniqMerge(orders) FROM d.mv GROUP BY state ORDER BY state"}, is: "open\t1\npaid\t1",
	},
	{
		name: "a rollup that a refresh would empty",
		schema: withOrders(totals, "CREATE TABLE d.pipe (state String, amount UInt64) ENGINE Null",
			"CREATE MATERIALIZED VIEW d.first TO d.pipe AS SELECT state, amount FROM d.orders",
			"CREATE MATERIALIZED VIEW d.second TO d.totals AS SELECT * FROM d.pipe"),
		rules: "- {match: d.totals, freshness: eventual}\n" + mirrored, want: []string{"warning view_counts_versions d.totals"},
		afterwards: []string{"SELECT sum(amount) FROM d.totals"}, is: "105", // still every version: the fix is advice, and lost nothing
	},
	{
		name: "a copy that deletes do not reach",
		schema: withOrders("CREATE MATERIALIZED VIEW d.bare ENGINE ReplacingMergeTree(v) ORDER BY id AS SELECT id, v FROM d.orders",
			"CREATE MATERIALIZED VIEW d.renamed "+
				"ENGINE ReplacingMergeTree(v, gone) ORDER BY id AS SELECT id, v, _peerdb_is_deleted AS gone FROM d.orders"),
		rules: mirrored, want: []string{"error view_counts_versions d.bare"},
		afterwards: []string{"SELECT count() FROM d.renamed"}, is: "2",
	},
	{
		name: "a refreshed view of stored rows",
		schema: append(withOrders(totals, "CREATE VIEW d.amounts AS SELECT state, amount FROM d.orders FINAL"),
			"CREATE MATERIALIZED VIEW d.mv REFRESH EVERY 1 HOUR TO d.totals AS SELECT state, sum(amount) AS amount FROM d.amounts GROUP BY state",
			"SYSTEM WAIT VIEW d.mv"),
		rules: mirrored, want: []string{"error view_counts_versions d.totals"},
		afterwards: []string{"SELECT * FROM d.totals ORDER BY state"}, is: trueTotals,
	},
	{
		name: "dictionaries of stored rows",
		schema: withOrders("CREATE TABLE d.log (id UInt64, amount UInt64, v UInt8) ENGINE MergeTree ORDER BY id",
			"INSERT INTO d.log VALUES (1, 5, 2), (1, 4, 1)",
			"CREATE DICTIONARY d.by_log"+dictionary+"SOURCE(CLICKHOUSE(DB 'd' TABLE 'log')) LAYOUT(CACHE(SIZE_IN_CELLS 8))",
			"CREATE DICTIONARY d.by_query"+dictionary+"SOURCE(CLICKHOUSE(QUERY 'SELECT o.id, amount FROM d.orders o FINAL')) LAYOUT(HASHED())",
			"CREATE DICTIONARY d.by_table"+dictionary+"SOURCE(CLICKHOUSE(TABLE orders WHERE 'state = \\'open\\'')) LAYOUT(HASHED())"),
		rules: "- {match: d.log, key: id, version: v}\n" + mirrored,
		want: []string{
			"error dictionary_reads_stored_rows d.by_log", "error dictionary_reads_stored_rows d.by_query",
			"error dictionary_reads_stored_rows d.by_table",
		},
		afterwards: []string{"SELECT dictGet('d.by_log', 'amount', 1), (SELECT sum(amount) FROM d.by_query), (SELECT " +
			"sum(amount) FROM d.by_table)"},
		is: "5\t35\t20",
	},
}

func TestAFixNeverReplacesAHiddenPassword(t *testing.T) {
	create(t, server, withOrders("CREATE DICTIONARY d.amounts"+dictionary+
		"SOURCE(CLICKHOUSE(TABLE orders USER 'ingest' PASSWORD 'ingest')) LAYOUT(HASHED())")...)
	report := examine(t, server, mirrored)
	requireFindings(t, report, "error dictionary_reads_stored_rows d.amounts")
	fix := report.Findings[0].Fix
	server.Must(t, fix.SQL...)
	got := server.Must(t, "SELECT dictGet('d.amounts', 'amount', 2), (SELECT sum(amount) FROM d.amounts_source)")
	if got != "20\t35" || !strings.Contains(fix.Advice, "TABLE 'amounts_source'") {
		t.Errorf("got %q after %+v", got, fix)
	}
}

func TestAStatementGetsRemarksOnTheRollupsAndDictionariesThatItReads(t *testing.T) {
	create(t, server, withOrders(totals, "CREATE MATERIALIZED VIEW d.mv TO d.totals AS SELECT state, amount FROM d.orders",
		"CREATE DICTIONARY d.amounts"+dictionary+"SOURCE(CLICKHOUSE(TABLE orders)) LAYOUT(HASHED())",
		"CREATE VIEW d.report AS SELECT state, dictGet('d.amounts', 'amount', 1) AS first FROM d.totals")...)
	options := optionsFor(t, "tables:\n"+mirrored, server.Native)
	known := catalog.New(options.Cluster, policy.Account{})
	defer known.Close()
	const rollup, loaded = "view_counts_versions d.totals", "dictionary_reads_stored_rows d.amounts"
	for sql, want := range map[string][]string{
		"SELECT * FROM orders":                           nil,
		"WITH totals AS (SELECT 1) SELECT * FROM totals": nil,
		"SELECT * FROM d.mv":                             {rollup},
		"SELECT * FROM amounts":                          {loaded},
		"SELECT dictHas(d.amounts, 1)":                   {loaded},
		"SELECT * FROM dictionary('amounts')":            {loaded},
		"SELECT * FROM report":                           {rollup, loaded},
	} {
		remarks, err := doctor.Remarks(t.Context(), known.For(options.Login), options.Policy, doctor.Statement{SQL: sql, Database: "d"})
		var got []string
		for _, remark := range remarks {
			got = append(got, string(remark.ID)+" "+remark.Table)
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %q, %v, want %q", sql, got, err, want)
		}
	}
}

func TestATombstoneColumnIsLoggedOnce(t *testing.T) {
	var logged strings.Builder
	see := doctor.TombstoneLog(slog.New(slog.NewTextHandler(&logged, nil)))
	for _, column := range []string{"is_deleted", "is_deleted", "files_deleted"} {
		see(&catalog.Table{Name: catalog.Name{Database: "d", Table: column}, Engine: "ReplacingMergeTree", Columns: []catalog.Column{{Name: column, Type: "UInt8"}}})
	}
	if got := logged.String(); strings.Count(got, "\n") != 1 || !strings.Contains(got,
		`table=d.is_deleted column=is_deleted rule="deleted: is_deleted"`) {
		t.Errorf("the log has %q", got)
	}
}
