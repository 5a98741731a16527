package reads_test

import "testing"

func TestAMutationChangesTheRowsThatItsSelectShows(t *testing.T) {
	l := newLab(t, `  - {match: "@.log", key: [k], version: v, deleted: gone}
  - {match: "@.users", deleted: gone}
`+allExact)
	l.on(server, "CREATE TABLE @.users "+versioned+" ENGINE = ReplacingMergeTree(v) PARTITION BY s ORDER BY k",
		"INSERT INTO @.users VALUES (1, 'trial', 1, 0), (2, 'trial', 1, 0), (3, 'trial', 1, 0)",
		"INSERT INTO @.users VALUES (1, 'paid', 2, 0), (3, 'trial', 2, 1)",
		"CREATE TABLE @.log "+versioned+" ENGINE = MergeTree ORDER BY k AS SELECT * FROM @.users",
		"CREATE VIEW @.trials AS SELECT k FROM @.users WHERE s = 'trial'")
	for _, statement := range []string{
		"DELETE FROM events WHERE k IN (SELECT k FROM users WHERE s = 'trial')",
		"DELETE FROM @.events WHERE k IN trials",
		"ALTER TABLE events DELETE WHERE k IN (SELECT l.k FROM log AS l JOIN users AS u USING (k) WHERE l.s = 'trial') SETTINGS" +
			" mutations_sync = 1",
		"ALTER TABLE events UPDATE n = 0 WHERE k = (SELECT count() FROM users) SETTINGS mutations_sync = 1",
		"UPDATE events SET n = 0 WHERE k IN (SELECT k FROM log WHERE s = 'trial')",
	} {
		l.on(server, "CREATE OR REPLACE TABLE @.events (k UInt8, n UInt8) ENGINE = MergeTree ORDER BY k"+
			" SETTINGS enable_block_number_column = 1, enable_block_offset_column = 1",
			"INSERT INTO @.events VALUES (1, 1), (2, 1), (3, 1)")
		l.want(statement, "")
		l.want("SELECT k FROM events WHERE n = 1 ORDER BY k", "(1),(3)")
	}
	l.wantRefusal("ALTER TABLE users UPDATE s = '' WHERE k IN trials", "@.users", "half changed")

	l.wantRefusal("DELETE FROM events WHERE k IN (SELECT k FROM users WHERE gone = 1)", "@.users", "no deleted row")
	l.want("DELETE FROM events WHERE k IN (SELECT k FROM users WHERE s = 'paid' AND gone = 0)", "")
	l.want("SELECT k FROM events ORDER BY k", "(2),(3)")
}

// stored returns a table's rows as the server has them, and empties it.
func (l lab) stored(table string) string {
	l.Helper()
	rows := server.Must(l.T, l.expand("SELECT * FROM @."+table+" ORDER BY ALL FORMAT Values"))
	l.on(server, "TRUNCATE TABLE @."+table)
	return rows
}

func (l lab) wantStored(table, statement, rows string) {
	l.Helper()
	l.want(statement, "")
	if got := l.stored(table); got != rows {
		l.Errorf("%s stored %s, want %s", statement, got, rows)
	}
}

func TestDeletedRowsTravelOnlyWhereTheTargetHidesThem(t *testing.T) {
	const carried, shown = "(1,1,0),(2,2,1),(3,2,0)", "(1,1,0),(3,2,0)"
	for name, engine := range map[string]string{"rule": "ReplacingMergeTree(v)", "engine": "ReplacingMergeTree(v, gone)", "log": "MergeTree"} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t, map[string]string{
				"rule": `  - {match: "@.mirror*", deleted: gone}` + "\n",
				"log":  `  - {match: "@.mirror*", key: [k], version: v, deleted: gone}` + "\n",
			}[name]+`  - {match: "@.mart*", deleted: dead}`+"\n"+allExact)
			l.mirror("mirror", engine, "gone UInt8", "0", "1")
			l.on(server, "CREATE VIEW @.renamed AS SELECT k, v, gone AS dead FROM @.mirror",
				"CREATE TABLE @.mart (k UInt8, v UInt8, dead Nullable(UInt8)) ENGINE = ReplacingMergeTree(v) ORDER BY k",
				"CREATE TABLE @.mart_by_v AS @.mart ENGINE = ReplacingMergeTree ORDER BY v",
				"CREATE TABLE @.unmarked (k UInt8, v UInt8, gone UInt8) ENGINE = ReplacingMergeTree(v) ORDER BY k",
				"CREATE TABLE @.report AS @.unmarked ENGINE = MergeTree ORDER BY (k, v)",
				"CREATE TABLE @.names ENGINE = Memory AS SELECT toUInt8(number) AS k FROM numbers(5)")

			for _, query := range []string{
				"SELECT * FROM mirror",
				"SELECT k, v, dead FROM renamed",
				"SELECT COLUMNS('^(k|v|go)') FROM mirror WHERE v > 0 ORDER BY rand()",
				"WITH m AS (SELECT * FROM mirror) SELECT k, v, m.gone FROM m",
				"SELECT DISTINCT k, v, gone FROM mirror",
				"SELECT * FROM mirror WHERE k = 1 UNION ALL SELECT * FROM mirror WHERE k > 1",
				"SELECT k, max(v), argMax(gone, v) FROM mirror GROUP BY 1",
				"SELECT * FROM mirror ORDER BY v DESC LIMIT 1 BY k",
				"SELECT * FROM mirror QUALIFY row_number() OVER (PARTITION BY k ORDER BY v DESC) = 1",
				"SELECT m.* FROM mirror AS m LEFT JOIN names AS n ON n.k = m.k",
				"SELECT m.* FROM names AS n JOIN mirror AS m ON n.k = m.k",
			} {
				l.wantStored("mart", "INSERT INTO mart "+query, carried)
				l.wantStored("report", "INSERT INTO report "+query, shown)
			}
			l.wantStored("mart", "INSERT INTO mart (dead, k, v) SELECT gone, k, v FROM mirror", carried)
			for _, query := range []string{
				"SELECT k, v, 0 FROM (SELECT * FROM mirror)",
				"SELECT * REPLACE (0 AS gone) FROM mirror",
				"SELECT * FROM mirror WHERE gone = 0 LIMIT 5",
				"SELECT * FROM mirror WHERE k IN (SELECT k FROM mirror)",
			} {
				l.wantStored("mart", "INSERT INTO mart "+query, shown)
			}

			for query, cause := range map[string]string{
				"mart SELECT * FROM mirror LIMIT 2":                                                  "would change",
				"mart SELECT k, count() OVER (), gone FROM mirror":                                   "would change",
				"mart SELECT k, rowNumberInAllBlocks(), gone FROM mirror":                            "would change",
				"mart SELECT any(k), v, max(gone) FROM mirror GROUP BY v":                            "would change",
				"mart SELECT n.k, m.v, m.gone FROM names AS n LEFT JOIN mirror AS m USING (k)":       "would change",
				"mart WITH m AS (SELECT * FROM mirror) SELECT * FROM m WHERE 2 IN (SELECT k FROM m)": "would change",
				"mart SELECT k, v, toUInt8(gone) FROM mirror":                                        "unchanged",
				"mart SELECT k, gone, v FROM mirror":                                                 "as a live one",
				"unmarked SELECT * FROM mirror":                                                      "as a live one",
				"mart_by_v SELECT * FROM mirror":                                                     "another key",
			} {
				l.wantRefusal("INSERT INTO "+query, "@.mirror", cause, "filter on it")
			}

			const create = "CREATE OR REPLACE TABLE "
			l.wantStored("mart2", create+"mart2 ENGINE = MergeTree ORDER BY k AS SELECT * FROM renamed", carried)
			l.wantStored("other", create+"other ENGINE = ReplacingMergeTree(v, gone) ORDER BY (k, v) AS SELECT * FROM mirror", carried)
			l.wantStored("other", create+"other ENGINE = MergeTree ORDER BY k AS SELECT k, v, gone FROM mirror", shown)
			l.wantStored("mart2", create+"mart2 ENGINE = Memory AS SELECT * FROM renamed ORDER BY k LIMIT 2", shown)
			l.wantStored("mart2", create+"mart2 ENGINE = Memory AS SELECT sum(v) FROM (SELECT k, v, gone FROM mirror)", "(3)")
			l.wantStored("mart2", create+"mart2 ENGINE = Memory AS SELECT * FROM (SELECT * FROM mirror) AS m (a, b, c)", shown)
		})
	}
}

func TestACopyOfALogKeepsItsHistoryOrIsRefused(t *testing.T) {
	const history, current = "(1,'a',1,0),(1,'b',2,0),(2,'a',1,0),(2,'',2,1)", "(1,'b',2,0)"
	const sortedHistory = "(1,'a',1,0),(1,'b',2,0),(2,'',2,1),(2,'a',1,0)"
	l := newLab(t, `  - {match: "@.log*", key: [k], version: v, deleted: gone}`+"\n"+allExact)
	l.on(server, "CREATE TABLE @.log "+versioned+" ENGINE = MergeTree ORDER BY k", "INSERT INTO @.log VALUES "+history,
		"CREATE TABLE @.log_next AS @.log", "CREATE TABLE @.n AS @.log")

	l.wantStored("log_next", "INSERT INTO log_next SELECT * FROM log WHERE k < 9", sortedHistory)
	l.wantStored("log_next", "INSERT INTO log_next SELECT * FROM log WHERE s = 'a'", "")
	l.wantRefusal("INSERT INTO n SELECT k, s, v, gone FROM log", "@.log", "old versions too")

	l.want("CREATE TABLE sorted ENGINE = MergeTree ORDER BY s AS SELECT * FROM log", "")
	l.want("SELECT * FROM sorted", current)
	for _, swap := range []string{
		"EXCHANGE TABLES log AND sorted", "EXCHANGE TABLES @.sorted AND @.log", "RENAME TABLE log TO old, sorted TO log",
		"ALTER TABLE log REPLACE PARTITION tuple() FROM sorted",
	} {
		l.wantRefusal(swap, "@.log", "no old versions")
	}

	l.want("CREATE OR REPLACE TABLE log ENGINE = MergeTree ORDER BY v AS SELECT * FROM log", "")
	l.want("INSERT INTO log_next SELECT * FROM log", "")
	l.want("EXCHANGE TABLES log AND log_next", "")
	if got := l.stored("log"); got != sortedHistory {
		t.Errorf("the log holds %s, want %s", got, sortedHistory)
	}
}

func TestADeletedRowOfOneArmRemovesNoRowOfAnother(t *testing.T) {
	l := newLab(t, allExact)
	const columns = "(id UInt8, _peerdb_is_deleted UInt8, v UInt8) ENGINE = ReplacingMergeTree(v) ORDER BY id"
	l.on(server, "CREATE TABLE @.live "+columns, "CREATE TABLE @.archive "+columns, "CREATE TABLE @.both "+columns,
		"CREATE TABLE @.labelled (origin String, id UInt8, _peerdb_is_deleted UInt8, v UInt8) ENGINE = ReplacingMergeTree(v) ORDER BY (origin, id)",
		"INSERT INTO @.archive VALUES (1, 0, 2)", "INSERT INTO @.live VALUES (1, 1, 3), (2, 0, 1)")
	const union = "SELECT * FROM live UNION ALL SELECT * FROM archive"
	l.wantRefusal("INSERT INTO both "+union, "another arm")
	l.want("CREATE TABLE made ENGINE = ReplacingMergeTree(v) ORDER BY id AS "+union, "")
	l.want("SELECT id FROM made ORDER BY id", "(1),(2)")
	l.wantStored("labelled", "INSERT INTO labelled SELECT 'l', * FROM live UNION ALL SELECT 'a', * FROM archive", "('a',1,0,2),('l',1,1,3),('l',2,0,1)")
	l.wantRefusal("INSERT INTO labelled SELECT 1, * FROM live UNION ALL SELECT 1.0, * FROM archive", "another arm")

	const shifted = "SELECT * FROM live UNION ALL SELECT toUInt8(id - 1), _peerdb_is_deleted, v FROM live"
	l.want("CREATE TABLE shifted ENGINE = ReplacingMergeTree(v) ORDER BY id AS "+shifted, "")
	l.want("SELECT id FROM shifted ORDER BY id", "(1),(2)")
}
