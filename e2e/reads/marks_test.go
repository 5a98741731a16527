package reads_test

import (
	"testing"
)

func TestTheMarksOfKnownToolsNeedNoRule(t *testing.T) {
	l := newLab(t, `  - {match: "@.kept", deleted_when: false}
  - {match: "@.both", deleted: hidden}
`+allExact)
	for table, m := range mirrors {
		if table != "member" {
			l.mirror(table, "ReplacingMergeTree(v)", m[0], m[1], m[2])
			l.wantAlsoReadOnly("SELECT k FROM "+table+" ORDER BY k", "(1),(3)")
		}
	}
	l.mirror("kept", "ReplacingMergeTree(v)", "_peerdb_is_deleted Int8", "0", "1")
	l.mirror("signed", "MergeTree", "_sign Int8", "1", "-1")
	l.on(server, "CREATE TABLE @.copy ENGINE = MergeTree ORDER BY k AS SELECT * FROM @.peerdb FINAL",
		"CREATE TABLE @.both ENGINE = MergeTree ORDER BY k AS SELECT *, k = 3 AS hidden FROM @.peerdb FINAL",
		"CREATE TABLE @.history (_airbyte_raw_id String, _ab_cdc_deleted_at Nullable(String)) ENGINE = MergeTree ORDER BY _airbyte_raw_id",
		"INSERT INTO @.history VALUES ('a', NULL), ('b', 'today')")
	for table, count := range map[string]string{"kept": "(3)", "signed": "(5)", "copy": "(2)", "both": "(1)", "history": "(2)"} {
		l.want("SELECT count() FROM "+table, count)
	}
}

func TestHidingAMarkRevivesNoRowOfATableWithNoKey(t *testing.T) {
	l := newLab(t, `  - {match: "@.as_log", key: [k], version: v}
  - {match: "@.ops", deleted_when: "op = 'D'"}
`+allExact)
	l.mirror("log", "MergeTree", "_peerdb_is_deleted UInt8", "0", "1")
	l.mirror("ops", "MergeTree", "op String", "'U'", "'D'")
	l.on(server, "CREATE VIEW @.renamed AS SELECT k, v, _peerdb_is_deleted AS gone FROM @.log", "CREATE VIEW @.as_log AS SELECT * FROM @.log")
	for _, sql := range []string{
		"SELECT k FROM log GROUP BY k HAVING argMax(_peerdb_is_deleted, v) = 0",
		"SELECT k, max(gone) FROM renamed GROUP BY k",
		"SELECT k FROM log WHERE _peerdb_is_deleted",
		"SELECT k FROM log WHERE k NOT IN (SELECT k FROM log WHERE _peerdb_is_deleted = 1)",
		"SELECT k FROM (SELECT * FROM log ORDER BY v DESC LIMIT 1 BY k) WHERE _peerdb_is_deleted = 0",
		"SELECT k, _peerdb_is_deleted FROM log ORDER BY v DESC LIMIT 1 BY k",
		"WITH ranked AS (SELECT *, row_number() OVER (PARTITION BY k ORDER BY v DESC) AS n FROM renamed) SELECT k FROM ranked WHERE n = 1 AND NOT gone",
		"SELECT k FROM log QUALIFY row_number() OVER (PARTITION BY k ORDER BY v DESC) = 1 AND _peerdb_is_deleted = 0",
		"SELECT k FROM log WHERE _peerdb_is_deleted = 0 AND (k, v) IN (SELECT k, max(v) FROM log GROUP BY k)",
	} {
		l.wantRefusal(sql, "`_peerdb_is_deleted`", "`key`", "deleted_when: false")
	}
	l.wantRefusal("SELECT k FROM ops GROUP BY k HAVING argMax(op, v) != 'D'", "@.ops", "`key`")
	for sql, rows := range map[string]string{
		"SELECT k FROM as_log ORDER BY k":                                                                                    "(1),(3)",
		"SELECT k, _peerdb_is_deleted FROM log ORDER BY k LIMIT 1":                                                           "(1,0)",
		"SELECT count(), max(_peerdb_is_deleted) FROM log WHERE NOT _peerdb_is_deleted":                                      "(3,0)",
		"SELECT count() FROM renamed WHERE gone = 0 AND k > 1":                                                               "(2)",
		"SELECT count() FROM (SELECT * FROM log UNION ALL SELECT * FROM log) WHERE NOT _peerdb_is_deleted":                   "(6)",
		"SELECT count() FROM log a LEFT JOIN log b ON a.k = b.k AND b._peerdb_is_deleted = 0 WHERE a._peerdb_is_deleted = 0": "(3)",
		"SELECT uniq(op) FROM ops WHERE op LIKE '_'":                                                                         "(1)",
	} {
		l.want(sql, rows)
	}
}

func TestALoaderSeesTheDeletedRowsOfItsStagingTables(t *testing.T) {
	l := newLab(t, "  - {match: \"@.*\", deleted: is_deleted}\n"+allExact)
	const columns = " (id UInt8, is_deleted Nullable(Bool), _dlt_id String) ENGINE = MergeTree ORDER BY id"
	for _, dataset := range []string{"flat", "nested"} {
		l.on(server, "CREATE OR REPLACE TABLE @."+dataset+"___t"+columns, "CREATE TABLE @."+dataset+"_staging___t"+columns,
			"INSERT INTO @."+dataset+"___t VALUES (1, NULL, 'a'), (2, NULL, 'b')",
			"INSERT INTO @."+dataset+"_staging___t VALUES (2, true, 'c'), (3, false, 'd')")
	}
	l.want("DELETE FROM flat___t WHERE id IN (SELECT id FROM flat_staging___t)", "")
	l.want("CREATE OR REPLACE TABLE nested_staging___t_delete_ab12cd ENGINE = Memory AS "+
		"SELECT d._dlt_id FROM nested___t AS d JOIN nested_staging___t AS s ON d.id = s.id", "")
	l.want("DELETE FROM nested___t WHERE _dlt_id IN (SELECT * FROM nested_staging___t_delete_ab12cd)", "")
	for _, dataset := range []string{"flat", "nested"} {
		l.want("INSERT INTO "+dataset+"___t SELECT id, is_deleted, _dlt_id FROM (SELECT ROW_NUMBER() OVER (PARTITION BY id) AS n, * FROM "+
			dataset+"_staging___t) WHERE n = 1 AND (is_deleted IS NULL OR is_deleted = false)", "")
		l.want("SELECT id FROM "+dataset+"___t ORDER BY id", "(1),(3)")
	}
}

func TestAFilterWithOtherBracketsDoesNotStandInForTheTombstone(t *testing.T) {
	l := newLab(t, "  - {match: \"@.t\", deleted_when: \"a = 1 OR b = 2 AND c = 3\"}\n"+allExact)
	l.on(server, "CREATE TABLE @.t (k UInt8, a UInt8, b UInt8, c UInt8) ENGINE = ReplacingMergeTree ORDER BY k",
		"INSERT INTO @.t VALUES (1, 1, 0, 0), (2, 0, 0, 0)")
	l.want("SELECT k FROM t FINAL WHERE NOT ((a = 1 OR b = 2) AND c = 3)", "(2)")
}
