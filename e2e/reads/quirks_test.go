package reads_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2"

	"chproxy-dedup/internal/testkit/chtest"
)

func TestAKeyWithACastKeepsItsRowsUnderCastKeepNullable(t *testing.T) {
	for _, strategy := range []string{"final", "limit_by"} {
		t.Run(strategy, func(t *testing.T) {
			l := newLab(t, `  - {match: "@.*", freshness: exact, strategy: `+strategy+"}\n")
			const rows = `INSERT INTO @.t SELECT if(number %% 2, '%s', concat('{"team":"t', toString(number %% 7), '"}')), number, %d FROM numbers(100000)`
			l.on(server, "CREATE TABLE @.t (body JSON, id UInt64, v UInt8) ENGINE = ReplacingMergeTree(v) ORDER BY (CAST(body.team, 'String'), id)",
				fmt.Sprintf(rows, "{}", 1), fmt.Sprintf(rows, `{"team":""}`, 2))
			l.want("SELECT count(), sum(v) FROM t SETTINGS cast_keep_nullable = 1, max_threads = 4", "(100000,200000)")
		})
	}
}

func TestATextSearchSeesAPendingUpdate(t *testing.T) {
	l := newLab(t, allExact)
	l.on(server, "CREATE TABLE @.notes (k UInt8, s String, INDEX words s TYPE text(tokenizer = splitByNonAlpha)) ENGINE = ReplacingMergeTree ORDER BY k"+
		" SETTINGS enable_block_number_column = 1, enable_block_offset_column = 1, index_granularity = 1",
		"INSERT INTO @.notes VALUES (1, 'red fox'), (2, 'red hen'), (3, 'old owl')", "UPDATE @.notes SET s = 'red owl' WHERE k = 3")
	l.want("SELECT k FROM notes WHERE hasToken(s, 'red') ORDER BY k", "(1),(2),(3)")
}

func TestAStreamAndATemporaryTableWithDuplicatesAreRefused(t *testing.T) {
	l := newLab(t, allExact)
	l.on(server, "CREATE TABLE @.t (k UInt8) ENGINE = ReplacingMergeTree ORDER BY k")
	l.wantRefusal("SELECT * FROM t STREAM LIMIT 1", "@.t", "STREAM")

	inSession := func(sql string) read { return l.read(sql).with("session_id=" + l.db) }
	for _, sql := range []string{"CREATE TEMPORARY TABLE own (k UInt8) ENGINE = ReplacingMergeTree ORDER BY k", "INSERT INTO own VALUES (1)"} {
		wantAnswer(t, l.proxy, "checkout", inSession(sql), "")
	}
	wantRefusal(t, l.proxy, "checkout", inSession("SELECT count() FROM own"), "`own`", "FINAL")
	wantAnswer(t, l.proxy, "checkout", inSession("SELECT count() FROM own FINAL").with("session_id="+l.db, "default_format=TSV"), "1")
}

func TestATableThatARequestsParameterNamesInASessionIsExact(t *testing.T) {
	l := newLab(t, allExact)
	l.on(server, "CREATE TABLE @.t (k UInt8) ENGINE = ReplacingMergeTree ORDER BY k", "INSERT INTO @.t VALUES (1), (1)")
	named := l.read("SELECT count() FROM {name:Identifier}").with("session_id="+l.db, "param_name=t", "default_format=TSV")
	wantAnswer(t, l.proxy, "checkout", named, "1")
}

func TestRewrittenSQLGetsTheRoomThatItNeeds(t *testing.T) {
	l := newLab(t, allExact)
	l.on(server, "CREATE TABLE @.t (k UInt8) ENGINE = ReplacingMergeTree ORDER BY k", "INSERT INTO @.t VALUES (1), (1)",
		"CREATE VIEW @.long AS SELECT k FROM @.t WHERE toString(k) != '"+strings.Repeat("x", 60_000)+"'")
	fiveTimes := "SELECT count() FROM (" + strings.Repeat("SELECT k FROM long UNION ALL ", 4) + "SELECT k FROM long)"
	l.want(fiveTimes, "(5)")
	wantRefusal(t, l.proxy, "viewer", l.read(fiveTimes), "max_query_size from 262144")
}

func TestAFilterOnANullMapFindsThePartitionOfNull(t *testing.T) {
	l := newLab(t, `  - {match: "@.log", freshness: exact, key: [k], version: v}`+"\n")
	l.on(server, "CREATE TABLE @.log (k Nullable(UInt8), v UInt8) ENGINE = MergeTree PARTITION BY k ORDER BY k SETTINGS allow_nullable_key = 1",
		"INSERT INTO @.log VALUES (NULL, 1), (NULL, 2), (1, 3)")
	for _, user := range []string{"checkout", "viewer"} {
		wantAnswer(t, l.proxy, user, l.read("SELECT v FROM log WHERE k.null = 1"), "(2)")
	}
}

func TestASkipIndexBringsBackNoOldRowOfANaNKey(t *testing.T) {
	l := newLab(t, allExact)
	l.on(server, "CREATE TABLE @.t (k Float64, v UInt8, INDEX by_k k TYPE minmax) ENGINE = ReplacingMergeTree(v) ORDER BY k",
		"SYSTEM STOP MERGES @.t", "INSERT INTO @.t VALUES (1, 1), (nan, 1)", "INSERT INTO @.t VALUES (inf, 2), (nan, 2)")
	l.want("SELECT v FROM t WHERE k NOT IN (inf, 2) ORDER BY k", "(1),(2)")
}

func TestAMaterializedColumnCanBeReadWhileTheTombstoneHasAPendingUpdate(t *testing.T) {
	l := newLab(t, `  - {match: "@.t", freshness: exact, deleted: gone}`+"\n")
	l.on(server, "CREATE TABLE @.t (k UInt8, at DateTime, gone UInt8, day Date MATERIALIZED toDate(at)) ENGINE = ReplacingMergeTree ORDER BY k",
		"SYSTEM STOP MERGES @.t", "INSERT INTO @.t VALUES (1, '2026-01-01', 0), (2, '2026-01-02', 0)", "ALTER TABLE @.t UPDATE gone = 1 WHERE k = 1 SETTINGS mutations_sync = 0")
	l.want("SELECT day FROM t SETTINGS apply_mutations_on_fly = 1", "('2026-01-02')")
}

func TestASumOfZeroStaysBesideOtherSumsWhateverElseFiltersTheRows(t *testing.T) {
	l := newLab(t, allExact)
	l.on(server, "CREATE TABLE @.s (k UInt8, other Nullable(Int32), n Int32) ENGINE = SummingMergeTree ORDER BY k",
		"CREATE TABLE @.s2 (k UInt8, other Nullable(Int32), n Int32) ENGINE = SummingMergeTree(n) ORDER BY k",
		"CREATE TABLE @.both AS @.s ENGINE = Merge(@, '^s')",
		"SYSTEM STOP MERGES @.s", "INSERT INTO @.s VALUES (1, 1, 1)", "INSERT INTO @.s VALUES (1, 1, -1)")
	l.want("SELECT n FROM both", "(0)")
	l.want("SELECT n FROM s WHERE k < 5 AND _part != ''", "(0)")
}

func TestASessionThatBuildsAQueryAroundEachReadGetsExactAnswers(t *testing.T) {
	if !server.AtLeast(t, 26, 9) {
		t.Skip("the server has no such settings; make test-versions runs this")
	}
	l := newLab(t, allExact)
	l.on(server, "CREATE TABLE @.t (k UInt8, s String) ENGINE = ReplacingMergeTree ORDER BY k", "SYSTEM STOP MERGES @.t",
		"INSERT INTO @.t VALUES (1, 'old'), (2, 'two')", "INSERT INTO @.t VALUES (1, 'new')")
	const sql, readsTable = "SELECT s, k FROM t ORDER BY k", "filter = '''old'' IN (SELECT s FROM t)'"
	for set, want := range map[string]string{
		"filter = 'k < 2'": "new\t1", "filter = 's = ''old'''": "", "filter = '0'": "", "`select` = 'upper(s)'": "NEW\nTWO",
		"`order` = 'k DESC'": "two\t2\nnew\t1", "sort = '-k', limit = 1": "two\t2",
	} {
		session := "session_id=" + l.db + set
		wantAnswer(t, l.proxy, "checkout", l.read("SET "+set).with(session), "")
		wantAnswer(t, l.proxy, "checkout", l.read(sql).with(session, "default_format=TSV"), want)
	}

	session := "session_id=" + l.db
	wantAnswer(t, l.proxy, "checkout", l.read("SET "+readsTable).with(session), "")
	wantRefusal(t, l.proxy, "checkout", l.read(sql).with(session, "filter=k>1"), "filter")

	session += "implicit"
	wantAnswer(t, l.proxy, "checkout", l.read("SET implicit_table_at_top_level = 't', filter = 'k < 2'").with(session), "")
	wantRefusal(t, l.proxy, "checkout", l.read("SELECT k, s").with(session), "implicit_table_at_top_level")

	options := l.proxy.DriverOptions(clickhouse.Native, "checkout")
	options.Auth.Database, options.MaxOpenConns = l.db, 1
	conn := chtest.Open(t, options)
	var s string
	err := errors.Join(conn.Exec(t.Context(), "SET filter = 's != ''new'''"), conn.QueryRow(t.Context(), "SELECT s FROM t ORDER BY k").Scan(&s))
	if s != "two" || err != nil {
		t.Errorf("the native protocol gives %q and the error %v", s, err)
	}
}

func TestTheOperatorsOfNewerReleasesAreExactOrRefused(t *testing.T) {
	l := newLab(t, allExact)
	l.on(server, "CREATE TABLE @.t (k UInt8, s String) ENGINE = ReplacingMergeTree ORDER BY k", "SYSTEM STOP MERGES @.t",
		"INSERT INTO @.t VALUES (1, 'old')", "INSERT INTO @.t VALUES (1, 'new')")
	if server.AtLeast(t, 26, 9) {
		l.want("SELECT s FROM t WHERE s ~ 'e|o' AND s !~* 'X'", "('new')")
		l.wantRefusal("FROM t |> LIMIT 5 |> WHERE s = 'old'", "|>", "subquery")
		l.wantRefusal("FROM numbers(2) |> AS n |> JOIN merge('^t$') AS m ON n.number = m.k", "|>")
		l.wantRefusal("SELECT 1 SETTINGS filter = '1 IN (FROM numbers(2) |> AS n |> JOIN t ON n.number = t.k |> SELECT k)'", "|>")
		l.wantRefusal("INSERT INTO t VALUES (EXISTS(FROM t WHERE s = 'old'), '')", "VALUES")
		old := "'old' IN (SELECT s FROM t)"
		wantRefusal(t, l.proxy, "checkout", l.read("SELECT 1").with("filter="+old, "filter=1"), "filter")
		wantRefusal(t, l.proxy, "checkout", l.read("SELECT 1 AS n").with("http_allow_filters_as_unrecognized_url_parameters=1", "n<>("+old+")="), "filter")
		for _, shaping := range []string{"format = 'TSV'", "limit = 1, page = 1"} {
			session := "session_id=" + l.db + shaping
			wantAnswer(t, l.proxy, "checkout", l.read("SET "+shaping).with(session), "")
			wantAnswer(t, l.proxy, "checkout", l.read("SELECT s FROM t").with(session, "default_format=TSV"), "new")
		}
	} else if _, err := l.read("FROM t |> WHERE s ~ 'o'").post(t.Context(), l.proxy.Endpoint, "checkout"); err == nil {
		t.Error("a release without these operators has answered")
	}
}

func TestAStarThatAParameterQualifiesKeepsItsColumns(t *testing.T) {
	l := newLab(t, `  - {match: "@.t", freshness: exact, deleted: gone}`+"\n")
	l.on(server, "CREATE TABLE @.t (k UInt8, gone UInt8, twice UInt16 MATERIALIZED k * 2) ENGINE = ReplacingMergeTree ORDER BY k", "INSERT INTO @.t VALUES (1, 0)")
	wantAnswer(t, l.proxy, "checkout", l.read("SELECT {n:Identifier}.* FROM t WHERE twice > 0").with("param_n=t", "default_format=Values"), "(1,0)")
}
