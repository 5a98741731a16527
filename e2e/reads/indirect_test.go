package reads_test

import (
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
	"chproxy-dedup/internal/upstream/catalog"
)

// lab is a database of one test's own. In its SQL and rules, @ stands for its name.
type lab struct {
	*testing.T
	db    string
	proxy *proxytest.Proxy
}

func newLab(t *testing.T, rules string) lab {
	t.Helper()
	t.Parallel()
	l := lab{T: t, db: server.Database(t)}
	l.proxy = startSteady(t, l.expand("tables:\n"+rules))
	return l
}

const allExact = `  - {match: "@.*", freshness: exact}` + "\n"

func (l lab) expand(text string) string { return strings.ReplaceAll(text, "@", l.db) }

// on runs statements past the proxy, and keeps what they insert unmerged.
func (l lab) on(s *chtest.Server, statements ...string) {
	l.Helper()
	for _, sql := range statements {
		sql = strings.Replace(l.expand(sql), " VALUES ", " SETTINGS optimize_on_insert = 0, distributed_foreground_insert = 1 VALUES ", 1)
		s.Must(l.T, sql)
		if name, created := strings.CutPrefix(sql, "CREATE TABLE "); created && strings.Contains(sql, "MergeTree") {
			s.Must(l.T, "SYSTEM STOP MERGES "+strings.Fields(name)[0])
		}
	}
}

func (l lab) read(sql string) read {
	return read{DB: l.db, SQL: l.expand(sql)}.with("default_format=Values")
}

func (l lab) want(sql, answer string) {
	l.Helper()
	wantAnswer(l.T, l.proxy, "checkout", l.read(sql), answer)
}

func (l lab) wantRefusal(sql string, words ...string) {
	l.Helper()
	for i := range words {
		words[i] = l.expand(words[i])
	}
	wantRefusal(l.T, l.proxy, "checkout", l.read(sql), words...)
}

const versioned = "(k UInt8, s String, v UInt8, gone UInt8)"

func TestARuleThatNamesAViewOrMergeTableBindsTheTablesBeneath(t *testing.T) {
	l := newLab(t, `  - {match: "@.named", freshness: exact}
  - {match: "@.named_merge", freshness: exact}
  - {match: "@.as_log", freshness: exact, key: [s], version: v}
  - {match: "@.wild*", freshness: exact}
  - {match: "@.loose", freshness: eventual}
  - {match: "@.strict", freshness: exact}
`)
	l.on(server,
		"CREATE TABLE @.r "+versioned+" ENGINE = ReplacingMergeTree(v) ORDER BY k",
		"CREATE TABLE @.strict AS @.r ENGINE = ReplacingMergeTree(v) ORDER BY k",
		"INSERT INTO @.r VALUES (1, 'a', 1, 0), (1, 'a', 2, 0)",
		"INSERT INTO @.strict VALUES (1, 'a', 1, 0), (1, 'a', 2, 0)",
		"CREATE VIEW @.wildcard AS SELECT * FROM @.r",
		"CREATE VIEW @.named AS SELECT * FROM @.wildcard",
		"CREATE VIEW @.loose AS SELECT * FROM @.strict",
		"CREATE VIEW @.as_log AS SELECT 'x' AS s, number AS v FROM numbers(3)",
		"CREATE TABLE @.named_merge AS @.r ENGINE = Merge(@, '^r$')")
	l.want("SELECT count() FROM wildcard", "(2)")
	l.want("SELECT count() FROM named", "(1)")
	l.want("SELECT count() FROM named_merge", "(1)")
	l.want("SELECT count() FROM loose", "(1)")
	l.want("SELECT * FROM as_log", "('x',2)")
}

func TestBufferAliasAndMaterializedViewsFollowTheirTable(t *testing.T) {
	l := newLab(t, `  - {match: "@.log", key: [k], version: v, deleted: gone}
  - {match: "@.inner_log", key: [k], version: v}
  - {match: "@.inner*", deleted: gone}
`+allExact)
	const hours = ", 1, 36000, 36000, 1000, 1000, 1000000, 1000000)"
	l.on(server,
		"CREATE TABLE @.r "+versioned+" ENGINE = ReplacingMergeTree(v, gone) ORDER BY k",
		"CREATE TABLE @.log "+versioned+" ENGINE = MergeTree ORDER BY k",
		"CREATE TABLE @.sums "+versioned+" ENGINE = SummingMergeTree ORDER BY k",
		"CREATE TABLE @.r_buffer AS @.r ENGINE = Buffer(@, r"+hours,
		"CREATE TABLE @.log_buffer AS @.r ENGINE = Buffer(@, log"+hours,
		"CREATE TABLE @.sums_buffer AS @.r ENGINE = Buffer(@, sums"+hours,
		"CREATE TABLE @.alias ENGINE = Alias(@, log) SETTINGS allow_experimental_alias_table_engine = 1",
		"CREATE TABLE @.dotted_alias ENGINE = Alias(@.log) SETTINGS allow_experimental_alias_table_engine = 1",
		"CREATE MATERIALIZED VIEW @.inner_r ENGINE = ReplacingMergeTree(v) ORDER BY k AS SELECT * FROM @.log",
		"CREATE MATERIALIZED VIEW @.inner_log ENGINE = MergeTree ORDER BY k AS SELECT * FROM @.log",
		"CREATE MATERIALIZED VIEW @.narrow TO @.log AS SELECT k, s FROM @.sums",
		"INSERT INTO @.r VALUES (1, 'old', 1, 0), (2, 'old', 1, 0), (3, 'kept', 1, 0)",
		"INSERT INTO @.log VALUES (1, 'old', 1, 0), (2, 'old', 1, 0), (3, 'kept', 1, 0), (3, 'older', 0, 0)",
		"INSERT INTO @.r_buffer VALUES (1, 'new', 2, 0), (2, 'gone', 2, 1)",
		"INSERT INTO @.log_buffer VALUES (1, 'new', 2, 0), (2, 'gone', 2, 1)")
	l.want("SELECT s FROM r_buffer ORDER BY k", "('new'),('kept')")
	l.want("SELECT s FROM log_buffer ORDER BY k", "('new'),('kept')")
	for _, table := range []string{"alias", "dotted_alias", "inner_r", "inner_log"} {
		l.want("SELECT s FROM "+table+" ORDER BY k", "('old'),('old'),('kept')")
	}
	l.wantRefusal("SELECT count() FROM sums_buffer", "@.sums_buffer", "Buffer")
	l.wantRefusal("SELECT count() FROM narrow", "@.narrow", "gone")
}

func TestAStrategyChangesTheFormAndNeverTheRows(t *testing.T) {
	l := newLab(t, `  - {match: "@.log", key: [k], version: v, strategy: final}
  - {match: "@.memory", key: [k], version: v, deleted: gone, strategy: argmax}
  - {match: "@.keyed", key: [k], strategy: final, version: v}
  - {match: "@.marked", key: [k], version: v, deleted: dead}
  - {match: "@.sampled", key: [k], version: v}
  - {match: "@.sums", strategy: argmax}
  - {match: "@.wrong", key: [nothing], version: v}
`+allExact)
	const rows = " VALUES (1, 'new', 2, 0), (1, 'old', 1, 0), (2, 'old', 1, 0), (2, 'gone', 2, 1)"
	for table, definition := range map[string]string{
		"log":    versioned + " ENGINE = MergeTree ORDER BY s",
		"memory": versioned + " ENGINE = Memory",
		"keyed":  versioned + " ENGINE = ReplacingMergeTree(v, gone) ORDER BY (k, s)",
		"marked": "(k UInt8, s String, v UInt8, gone UInt8, dead Nullable(UInt8) MATERIALIZED nullIf(gone, 0)) ENGINE = MergeTree ORDER" +
			" BY k",
		"sampled": versioned + " ENGINE = MergeTree ORDER BY intHash32(v) SAMPLE BY intHash32(v)",
		"sums":    versioned + " ENGINE = SummingMergeTree(v) ORDER BY k",
		"wrong":   versioned + " ENGINE = MergeTree ORDER BY k",
	} {
		l.on(server, "CREATE TABLE @."+table+" "+definition, "INSERT INTO @."+table+rows)
	}
	l.want("SELECT s FROM log ORDER BY k", "('new'),('gone')")
	for _, table := range []string{"memory", "keyed", "marked"} {
		l.want("SELECT * FROM "+table, "(1,'new',2,0)")
	}
	l.want("SELECT k, v FROM sums ORDER BY k", "(1,3),(2,3)")
	l.wantRefusal("SELECT count() FROM sampled SAMPLE 0.5", "@.sampled", "SAMPLE")
	l.wantRefusal("SELECT count() FROM wrong", "@.wrong", "nothing")
}

func TestUnusedColumnsStayUnreadAndKeyFiltersReachTheIndex(t *testing.T) {
	l := newLab(t, `  - {match: "@.by_argmax", strategy: argmax}
  - {match: "@.by_*", key: [k], version: v, deleted: gone}
`+allExact)
	for _, table := range []string{"by_argmax", "by_limit"} {
		l.on(server, "CREATE TABLE @."+table+" (k UInt32, v UInt8, gone UInt8, wide String) ENGINE = MergeTree ORDER BY k SETTINGS"+
			" index_granularity = 128",
			"INSERT INTO @."+table+" SELECT intDiv(number, 2), number % 2, 0, repeat('x', 200) FROM numbers(100000)")
		for _, c := range []struct{ id, sql, answer, within string }{
			{"point", "SELECT v FROM " + table + " WHERE k = 777", "(1)", "read_rows < 1000"},
			{"narrow", "SELECT sum(v) FROM " + table, "(50000)", "read_bytes < 100000 * 200 / 4"},
			{"unnamed", "SELECT (SELECT v FROM " + table + " WHERE k = 777)", "(1)", "read_rows < 1000"},
		} {
			id := l.db + table + c.id
			wantAnswer(t, l.proxy, "checkout", l.read(c.sql).with("default_format=Values", "query_id="+id), c.answer)
			if asRun(t, id, c.within) != "1" {
				t.Errorf("%s: not %s", asRun(t, id, "query, read_rows, read_bytes"), c.within)
			}
		}
	}
}

func TestAChangedTableIsPlannedAnew(t *testing.T) {
	l := newLab(t, allExact)
	const count = "SELECT count() FROM t"
	if _, err := l.read(count).post(t.Context(), l.proxy.Endpoint, "checkout"); err == nil {
		t.Fatal("a missing table was read")
	}
	create := func(to chtest.Endpoint, engine string) {
		to.Must(t, l.expand("CREATE OR REPLACE TABLE @.t (k UInt8, p UInt8) ENGINE = "+engine+" PARTITION BY p ORDER BY k"),
			l.expand("INSERT INTO @.t VALUES (1, 1), (1, 2)"))
	}
	create(server.Endpoint, "ReplacingMergeTree")
	l.want(count, "(1)")
	create(l.proxy.Endpoint, "MergeTree")
	l.want(count, "(2)")
	create(server.Endpoint, "ReplacingMergeTree")
	l.proxy.Clock.Advance(catalog.MaxAge)
	l.want(count, "(1)")
}
