package reads_test

import (
	"regexp"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

// mirror creates a table in which key 1 is alive, 2 is deleted, and 3 was deleted and came back.
func (l lab) mirror(table, engine, column, alive, gone string) {
	l.Helper()
	l.on(server, "CREATE TABLE @."+table+" (k UInt8, v UInt8, "+column+") ENGINE = "+engine+" ORDER BY k",
		"INSERT INTO @."+table+" VALUES (1, 1, "+alive+"), (2, 1, "+alive+"), (3, 1, "+gone+")",
		"INSERT INTO @."+table+" VALUES (2, 2, "+gone+"), (3, 2, "+alive+")")
}

const mirrorRules = `  - {match: "@.*", deleted: _peerdb_is_deleted}
  - {match: "@.*", deleted: _fivetran_deleted}
  - {match: "@.*", deleted: _ab_cdc_deleted_at}
  - {match: "@.*", deleted_when: "__deleted = 'true'"}
  - {match: "@.*", deleted_when: "_sign = -1"}
  - {match: "@.*", deleted_when: "lower(meta.op) IN ('d', 't')"}
`

var mirrors = map[string][3]string{
	"peerdb":   {"_peerdb_is_deleted Int8", "0", "1"},
	"fivetran": {"_fivetran_deleted Nullable(Bool)", "NULL", "true"},
	"airbyte":  {"_ab_cdc_deleted_at Nullable(DateTime64(3))", "NULL", "'2025-01-01 00:00:00'"},
	"debezium": {"__deleted LowCardinality(Nullable(String))", "NULL", "'true'"},
	"altinity": {"_sign Int8", "1", "-1"},
	"member":   {"meta Tuple(op String)", "tuple('U')", "tuple('D')"},
}

func TestDeletedRowsAreHiddenHoweverTheTableIsReached(t *testing.T) {
	t.Parallel()
	for _, strategy := range []string{"auto", "argmax", "limit_by"} {
		t.Run(strategy, func(t *testing.T) {
			l := newLab(t, mirrorRules+`  - {match: "@.*", freshness: exact, strategy: `+strategy+"}\n")
			for table, m := range mirrors {
				l.mirror(table, "ReplacingMergeTree(v)", m[0], m[1], m[2])
				l.wantAlsoReadOnly("SELECT k FROM "+table+" ORDER BY k", "(1),(3)")
			}
			l.on(server, "CREATE TABLE @.unmarked (k UInt8, v UInt8) ENGINE = ReplacingMergeTree ORDER BY k",
				"INSERT INTO @.unmarked VALUES (2, 1)",
				"CREATE VIEW @.keys AS SELECT k FROM @.debezium", "CREATE VIEW @.whole AS SELECT * FROM @.peerdb",
				"CREATE TABLE @.merged AS @.peerdb ENGINE = Merge(@, '^(peerdb|unmarked)$')",
				"CREATE TABLE @.narrow (k UInt8) ENGINE = Merge(@, '^peerdb$')")
			for _, from := range []string{"keys", "whole", "merge('^altinity$')", "peerdb FINAL", "peerdb JOIN airbyte USING (k)"} {
				l.wantAlsoReadOnly("SELECT k FROM "+from+" ORDER BY k", "(1),(3)")
			}
			l.wantAlsoReadOnly("SELECT k, v FROM merged ORDER BY k", "(1,1),(2,1),(3,2)")
			l.wantAlsoReadOnly("SELECT p.v FROM unmarked LEFT JOIN peerdb AS p FINAL USING (k) WHERE _peerdb_is_deleted = 0", "(0)")
			l.wantRefusal("SELECT k FROM narrow", "@.narrow", "_peerdb_is_deleted")
		})
	}
}

func TestATombstoneNeedsNoKey(t *testing.T) {
	l := newLab(t, `  - {match: "@.changes", deleted_when: "false"}
  - {match: "@.computed", deleted: odd}
  - {match: "@.front", deleted: own}
`+mirrorRules+allExact)
	for _, table := range []string{"plain", "changes"} {
		l.mirror(table, "MergeTree", "_sign Int8", "1", "-1")
	}
	l.mirror("coalesced", "CoalescingMergeTree", "_fivetran_deleted Nullable(Bool)", "false", "true")
	l.mirror("behind", "ReplacingMergeTree(v)", "own UInt8", "0", "1")
	l.on(server, "CREATE VIEW @.computed AS SELECT k, k % 2 AS odd FROM @.behind",
		"CREATE TABLE @.front AS @.behind ENGINE = Merge(@, '^behind$')")
	l.on(server, "CREATE TABLE @.pairs (k UInt8, _sign Int8) ENGINE = Set", "INSERT INTO @.pairs VALUES (1, 1)")
	l.want("SELECT (1, 1) IN pairs", "(1)")
	l.wantAlsoReadOnly("SELECT count() FROM plain", "(3)")
	l.wantAlsoReadOnly("SELECT count() FROM changes", "(5)")
	l.wantAlsoReadOnly("SELECT k FROM coalesced ORDER BY k", "(1),(3)")
	l.wantAlsoReadOnly("SELECT k FROM computed", "(2)")
	l.wantAlsoReadOnly("SELECT k FROM front ORDER BY k", "(1),(3)")
}

func TestATombstoneInThePartitionKeyBringsNoOldRowBack(t *testing.T) {
	l := newLab(t, mirrorRules+allExact)
	l.mirror("replacing", "ReplacingMergeTree(v) PARTITION BY _peerdb_is_deleted", "_peerdb_is_deleted UInt8", "0", "1")
	l.mirror("indexed", "CoalescingMergeTree", "_sign Nullable(Int8), INDEX i _sign TYPE set(2)", "1", "-1")
	for _, table := range []string{"replacing", "indexed"} {
		l.wantAlsoReadOnly("SELECT k FROM "+table+" ORDER BY k", "(1),(3)")
		l.want("SELECT k FROM "+table+" ORDER BY k SETTINGS compatibility = '24.8'", "(1),(3)")
	}
}

func TestDeletedRowsAreHiddenOnEveryShard(t *testing.T) {
	l := newLab(t, mirrorRules+allExact)
	l.mirror("t", "ReplacingMergeTree(v)", "_sign Int8", "1", "-1")
	l.on(otherShard, "CREATE DATABASE @", "CREATE TABLE @.t (k UInt8, v UInt8, _sign Int8) ENGINE = ReplacingMergeTree(v) ORDER BY k",
		"INSERT INTO @.t VALUES (4, 1, 1), (4, 2, -1), (5, 1, 1)")
	l.on(server, "CREATE TABLE @.by_key AS @.t ENGINE = Distributed(two, @, t, k)",
		"CREATE TABLE @.anywhere AS @.t ENGINE = Distributed(two, @, t, cityHash64(dateTimeToUUIDv7(toDateTime(k))))",
		"CREATE TABLE @.merged AS @.t ENGINE = Merge(@, '^(by_key|t)$')")
	l.wantAlsoReadOnly("SELECT k FROM by_key ORDER BY k", "(1),(3),(5)")
	l.wantAlsoReadOnly("SELECT k FROM merged ORDER BY k", "(1),(1),(3),(3),(5)")
	for s, name := range map[*chtest.Server]string{server: "first", otherShard: "second"} {
		l.on(s, "CREATE TABLE @.shard (name String) ENGINE = Memory", "INSERT INTO @.shard VALUES ('"+name+"')")
	}
	l.wantAlsoReadOnly("SELECT k, name FROM by_key, shard WHERE k = 2 OR k > 2 ORDER BY k", "(3,'first'),(5,'second')")
	l.want("FROM by_key AS b SELECT count()", "(3)")
	l.on(otherShard, "INSERT INTO @.t VALUES (1, 2, -1)")
	l.wantAlsoReadOnly("SELECT k FROM anywhere WHERE k < 9 ORDER BY k", "(3),(5)")
}

func TestATombstoneThatDoesNotFitIsRefused(t *testing.T) {
	l := newLab(t, `  - {match: "@.missing", deleted: other}
  - {match: "@.clock", deleted_when: "gone < now()"}
  - {match: "@.*", deleted: gone}
`+allExact)
	for table, c := range map[string][2]string{
		"missing": {"UInt8", "`other`"}, "clock": {"DateTime", "now"},
		"text": {"String", "deleted_when"}, "states": {"Enum8('alive' = 1, 'deleted' = 10)", "no zero"},
	} {
		l.on(server, "CREATE TABLE @."+table+" (k UInt8, gone "+c[0]+") ENGINE = ReplacingMergeTree ORDER BY k")
		l.wantRefusal("SELECT k FROM "+table, "@."+table, c[1])
	}
	rules := strings.Replace(shopRules("auto"), "tables:\n", "tables:\n  - {match: \"shop.ord*\", deleted: ver}\n", 1)
	wantRefusal(t, proxytest.Start(t, rules, server.Endpoint), "some_columns", inShop("SELECT status FROM orders"), "`ver`", "Grant")
}

func TestAnEventLogGivesOneRowOfEachKey(t *testing.T) {
	l := newLab(t, `  - {match: "@.by_argmax", strategy: argmax}
  - {match: "@.by_*", key: [partition, offset]}
`+allExact)
	for _, table := range []string{"by_argmax", "by_limit"} {
		l.on(server, "CREATE TABLE @."+table+" (partition UInt8, offset UInt32, at DateTime) ENGINE = MergeTree ORDER BY at",
			"INSERT INTO @."+table+" SELECT 0, number, 1 FROM numbers(100)", "INSERT INTO @."+table+
				" SELECT 0, number, 2 FROM numbers(150)")
		l.wantAlsoReadOnly("SELECT count(), uniqExact(offset) FROM "+table, "(150,150)")
	}
}

var printedDefinition = regexp.MustCompile(`CREATE OR REPLACE VIEW .*?;`)

func TestADefinerViewIsServedIfItHidesDeletedRowsOrAsItsRefusalSays(t *testing.T) {
	t.Parallel()
	l := lab{T: t, db: server.Database(t)}
	l.proxy = proxytest.Start(t, l.expand("catalog: {user: default}\ntables:\n  - {match: \"@.log\", key: [k], version: v}\n"+
		"  - {match: \"@.spelt\", deleted_when: \"state::UInt8 BETWEEN 3 AND 5\"}\n"+
		mirrorRules+"  - {match: \"*.*\", freshness: exact}\n"), server.Endpoint)
	for table, m := range mirrors {
		l.mirror(table, "ReplacingMergeTree(v)", m[0], m[1], m[2])
	}
	l.mirror("log", "MergeTree", "_sign Int8", "1", "-1")
	l.mirror("spelt", "ReplacingMergeTree(v)", "state String", "'1'", "'4'")
	l.on(server, "ALTER TABLE @.peerdb ADD COLUMN salary UInt8, ADD COLUMN twice UInt8 ALIAS k * 2, ADD COLUMN salary2 UInt8 MATERIALIZED 1",
		"ALTER TABLE @.log ADD COLUMN salary UInt8, ADD COLUMN twice UInt8 ALIAS k * 2")
	server.Must(t, "CREATE DATABASE IF NOT EXISTS lab")
	view := "lab." + l.db
	run := func(sql string) {
		if _, err := l.read(sql).post(t.Context(), l.proxy.Endpoint, "default"); err != nil {
			t.Fatal(err)
		}
	}
	define := func(query string) {
		run("CREATE OR REPLACE VIEW " + view + " DEFINER = default SQL SECURITY DEFINER AS " + query)
	}
	keys := inShop("SELECT k FROM " + view + " ORDER BY k").with("default_format=Values")

	for query, user := range map[string]string{
		"SELECT k FROM @.peerdb FINAL WHERE _peerdb_is_deleted = 0":                                    "outsider_readonly",
		"SELECT k FROM @.fivetran AS f FINAL WHERE v > 0 AND NOT coalesce(f._fivetran_deleted, false)": "outsider_readonly",
		"SELECT k FROM (SELECT * FROM @.airbyte FINAL) WHERE _ab_cdc_deleted_at IS NULL":               "outsider_readonly",
		"SELECT k FROM @.altinity FINAL WHERE _sign = 1":                                               "outsider_readonly",
		"SELECT k FROM (SELECT * FROM @.log ORDER BY v DESC LIMIT 1 BY k) WHERE _sign <> -1":           "outsider_readonly",
		"SELECT k FROM @.peerdb WHERE NOT _peerdb_is_deleted":                                          "outsider",
		"SELECT k FROM @.peerdb GROUP BY k HAVING argMax(_peerdb_is_deleted, v) = 0":                   "outsider",
	} {
		define(query)
		wantAnswer(t, l.proxy, user, keys, "(1),(3)")
	}
	for _, query := range []string{
		"SELECT k FROM @.peerdb", "SELECT k FROM @.peerdb FINAL WHERE _peerdb_is_deleted = 0 OR v > 0", "SELECT k FROM @.debezium FINAL",
		"SELECT k FROM @.peerdb FINAL PREWHERE _peerdb_is_deleted = 0", "SELECT k FROM @.airbyte JOIN @.member USING (k)",
		"SELECT k FROM @.log", "SELECT k FROM @.log WHERE _sign = 1 ORDER BY v DESC LIMIT 1 BY k",
		"SELECT k FROM (SELECT k, 1 AS _sign FROM @.altinity FINAL) WHERE _sign = 1",
		"SELECT k FROM @.spelt", "SELECT k FROM @.spelt FINAL WHERE NOT ifNull(state::UInt8 BETWEEN 5 AND 6, 0)",
		"SELECT k FROM @.peerdb WHERE twice > 0", "SELECT k FROM @.log WHERE twice > 0",
	} {
		define(query)
		message := wantRefusal(t, l.proxy, "outsider", keys, view, "CREATE OR REPLACE VIEW")
		widened := wantRefusal(t, l.proxy, "outsider", keys.with("asterisk_include_materialized_columns=1"), view)
		if strings.Contains(message+widened, "salary") {
			t.Errorf("a refusal names a column that the user cannot see:\n%s\n%s", message, widened)
		}
		run(printedDefinition.FindString(message))
		wantAnswer(t, l.proxy, "outsider_readonly", keys, "(1),(3)")
	}
}
