package reads_test

import (
	"strconv"
	"testing"
)

func TestASkipIndexHidesNoRowThatTheEngineCombines(t *testing.T) {
	l := newLab(t, allExact)
	l.on(server, `CREATE TABLE @.calls (id UInt32, who Nullable(String), chat Nullable(String), shout ALIAS upper(who),
			INDEX a who TYPE bloom_filter, INDEX b chat TYPE bloom_filter) ENGINE = CoalescingMergeTree ORDER BY id`,
		"INSERT INTO @.calls VALUES (1, 'u1', NULL)", "INSERT INTO @.calls VALUES (1, NULL, 'c9')",
		"CREATE VIEW @.renamed AS SELECT id, who AS a, chat AS b FROM @.calls",
		"CREATE TABLE @.sums (id UInt32, n Int32, INDEX i n TYPE minmax) ENGINE = SummingMergeTree ORDER BY id",
		"INSERT INTO @.sums VALUES (1, 8)", "INSERT INTO @.sums VALUES (1, 8)")
	l.wantAlsoReadOnly("SELECT id FROM calls WHERE who = 'u1' AND chat = 'c9'", "(1)")
	l.wantAlsoReadOnly("SELECT id FROM renamed WHERE a = 'u1' AND b = 'c9' AND id = 1", "(1)")
	l.wantAlsoReadOnly("SELECT id FROM merge('^calls$') WHERE who = 'u1' AND chat = 'c9'", "(1)")
	l.wantAlsoReadOnly("SELECT * FROM sums WHERE n > 10", "(1,16)")
	l.want("SELECT id FROM calls SETTINGS additional_table_filters = {'calls': 'who = \\'u1\\' AND chat = \\'c9\\''}", "(1)")
}

func TestAVectorIndexPicksNoOldRow(t *testing.T) {
	l := newLab(t, allExact)
	l.on(server, `CREATE TABLE @.notes (id UInt32, ver UInt32, gone UInt8, v Array(Float32),
			INDEX near v TYPE vector_similarity('hnsw', 'L2Distance', 2))
			ENGINE = ReplacingMergeTree(ver, gone) ORDER BY id SETTINGS index_granularity = 1`,
		"INSERT INTO @.notes VALUES (1, 1, 0, [0, 0]), (2, 1, 0, [5, 0])",
		"INSERT INTO @.notes VALUES (1, 2, 1, [100, 0]), (3, 1, 0, [50, 0]), (4, 1, 0, [7, 0])",
		"CREATE VIEW @.all_notes AS SELECT * FROM @.notes")
	for _, table := range []string{"notes", "all_notes", "(SELECT * FROM notes)"} {
		l.wantAlsoReadOnly("SELECT id FROM "+table+" ORDER BY L2Distance(v, [0., 0.]) LIMIT 1", "(2)")
	}
}

func TestASubcolumnIsTakenFromItsCombinedColumn(t *testing.T) {
	l := newLab(t, allExact)
	l.on(server, `CREATE TABLE @.tanks (id UInt32, reading SimpleAggregateFunction(max, Tuple(at UInt32, litres UInt32)),
			seen SimpleAggregateFunction(groupArrayArray, Array(UInt8)), litres ALIAS reading.litres, twice ALIAS litres * 2)
			ENGINE = AggregatingMergeTree ORDER BY id`,
		"INSERT INTO @.tanks VALUES (1, (1, 10), [1])", "INSERT INTO @.tanks VALUES (1, (2, 99), [2, 3])",
		"CREATE VIEW @.levels AS SELECT reading.litres AS level FROM @.tanks",
		"CREATE TABLE @.sums (id UInt32, n UInt32, tags Array(UInt8), pair Nested(a UInt8)) ENGINE = SummingMergeTree ORDER BY id",
		"INSERT INTO @.sums VALUES (1, 1, [1], [1])", "INSERT INTO @.sums VALUES (1, 1, [1], [1])")
	for _, sql := range []string{
		"SELECT reading.litres FROM tanks", "SELECT t.reading.litres FROM tanks AS t", "SELECT `reading.litres` FROM tanks",
		"SELECT litres FROM tanks", "SELECT level FROM levels", "SELECT reading.litres FROM merge('^tanks$')",
		"WITH reading AS r SELECT r.litres FROM tanks", "SELECT seen.size0 * 33 FROM tanks",
	} {
		l.wantAlsoReadOnly(sql, "(99)")
	}
	l.want("SELECT twice FROM tanks", "(198)")
	l.want("SELECT tags.size0, pair.a.size0 FROM sums", "(1,1)")
}

func TestAnyColumnOfAGraphiteTableCanBeReadAlone(t *testing.T) {
	l := newLab(t, allExact)
	l.on(server, "CREATE TABLE @.t (Path String, Time DateTime, Value Float64, Timestamp UInt32)"+
		" ENGINE = GraphiteMergeTree('rollup') ORDER BY (Path, Time)",
		"INSERT INTO @.t VALUES ('a', 60, 1, 1)", "INSERT INTO @.t VALUES ('a', 60, 2, 2)")
	l.wantAlsoReadOnly("SELECT Value FROM t", "(2)")
}

func TestAConstraintSaysNothingOfASum(t *testing.T) {
	l := newLab(t, allExact)
	l.on(server, "CREATE TABLE @.t (k UInt8, n UInt8, CONSTRAINT c CHECK n <= 10) ENGINE = SummingMergeTree ORDER BY k",
		"INSERT INTO @.t VALUES (1, 8)", "INSERT INTO @.t VALUES (1, 8)")
	l.want("SELECT n FROM t WHERE n > 10 SETTINGS optimize_using_constraints = 1, convert_query_to_cnf = 1", "(16)")
}

func TestValuesThatTheKeyTakesAsEqualAreOneRow(t *testing.T) {
	l := newLab(t, allExact)
	l.on(server, "CREATE TABLE @.zeros (k Float64, v UInt8) ENGINE = ReplacingMergeTree(v) PARTITION BY toString(k) ORDER BY k",
		"INSERT INTO @.zeros VALUES (0, 1)", "INSERT INTO @.zeros VALUES (-0., 2)",
		`CREATE TABLE @.nulls (k Nullable(UInt8), v UInt8) ENGINE = ReplacingMergeTree(v) PARTITION BY assumeNotNull(k) ORDER BY k
			SETTINGS allow_nullable_key = 1`,
		"INSERT INTO @.nulls SELECT nullIf(materialize(1), 1), 1", "INSERT INTO @.nulls SELECT nullIf(materialize(2), 2), 2")
	l.wantAlsoReadOnly("SELECT v FROM zeros", "(2)")
	l.wantAlsoReadOnly("SELECT v FROM nulls", "(2)")
	l.wantAlsoReadOnly("SELECT count() FROM zeros WHERE toString(k) = '0'", "(0)")
	l.want("SELECT count() FROM zeros WHERE toString(k) = '0' SETTINGS optimize_move_to_prewhere_if_final = 1", "(0)")
}

func TestAJoinsColumnsKeepTheirPlacesAndNames(t *testing.T) {
	l := newLab(t, allExact)
	l.on(server,
		"CREATE TABLE @.hits (at DateTime, day Date MATERIALIZED toDate(at), d ALIAS day, n UInt32) ENGINE = SummingMergeTree ORDER BY at",
		"CREATE TABLE @.notes (at2 DateTime, day Date MATERIALIZED toDate(at2), d ALIAS day) ENGINE = MergeTree ORDER BY at2",
		"CREATE TABLE @.days (x UInt8, day Date) ENGINE = MergeTree ORDER BY x",
		"CREATE TABLE @.orders (id UInt8, customer UInt8) ENGINE = MergeTree ORDER BY id",
		"CREATE TABLE @.customer (id UInt8, spent UInt8) ENGINE = SummingMergeTree ORDER BY id")
	for _, sql := range []string{
		"SELECT * FROM hits JOIN notes USING (day)", "SELECT * FROM notes JOIN hits USING (d)", "SELECT * FROM hits JOIN days USING day",
		"SELECT * FROM days JOIN hits USING (day)", "SELECT hits.* FROM hits JOIN days USING (day)",
		"SELECT * FROM hits AS a JOIN hits AS b USING (day)", "SELECT * FROM hits JOIN notes USING (day) JOIN days ON x = n",
		"SELECT * FROM orders JOIN customer ON orders.customer = customer.id", "SELECT customer.* FROM orders, customer",
		"SELECT customer.id FROM orders, customer", "SELECT @.customer.id FROM orders, customer", "SELECT * FROM customer, orders",
		"SELECT * FROM (SELECT * FROM orders) AS o, customer", "WITH o AS (SELECT id, 1 AS customer FROM orders) SELECT * FROM o, customer",
		"SELECT *, 1 + 1 AS customer FROM (SELECT 1 AS id) AS o, customer",
		"SELECT * FROM orders, customer SETTINGS enable_analyzer = 0",
	} {
		if server.Lacks(t, sql) {
			continue
		}
		r := l.read(sql).with("default_format=TSVWithNamesAndTypes")
		want, err := r.post(t.Context(), server.Endpoint, "checkout")
		if err != nil {
			t.Fatal(err)
		}
		wantAnswer(t, l.proxy, "checkout", r, want)
	}
}

func TestALogIsReadThroughMergeBesideAnyEngine(t *testing.T) {
	l := newLab(t, `  - {match: "@.ev_b", key: [k], version: v}`+"\n"+allExact)
	l.on(server, "CREATE TABLE @.ev_a (k UInt8, v UInt8) ENGINE = Log",
		"CREATE TABLE @.ev_b (k UInt8, v UInt8) ENGINE = MergeTree ORDER BY k",
		"INSERT INTO @.ev_a VALUES (9, 1)", "INSERT INTO @.ev_b VALUES (1, 1), (1, 2)")
	l.wantAlsoReadOnly("SELECT * FROM merge('^ev_') ORDER BY k", "(1,2),(9,1)")
	l.want("SELECT v FROM merge('^ev_') WHERE k = 1", "(2)")
}

func TestTheOldSyntaxOfAnEngineIsUnderstood(t *testing.T) {
	l := newLab(t, allExact)
	const old = " SETTINGS allow_deprecated_syntax_for_merge_tree = 1"
	l.on(server, "CREATE TABLE @.v (day Date, id UInt8, sign Int8, ver UInt8) ENGINE = VersionedCollapsingMergeTree(day, id, 8192, sign,"+
		" ver)"+old,
		"INSERT INTO @.v VALUES (1, 1, 1, 1), (1, 2, -1, 1)",
		"CREATE TABLE @.s (day Date, id UInt8, a Int8, b Int8) ENGINE = SummingMergeTree(day, id, 8192, a)"+old,
		"INSERT INTO @.s VALUES (1, 1, 1, 1), (1, 2, 1, 1)", "INSERT INTO @.s VALUES (1, 2, -1, 1)")
	l.want("SELECT id FROM v", "(1)")
	l.want("SELECT id FROM s", "(1)")
}

// With the server's own moving of filters turned off, only the proxy's can reach the index.
func TestAFilterOnTheKeyReachesTheIndexInEveryStrategy(t *testing.T) {
	l := newLab(t, `  - {match: "@.by_argmax", strategy: argmax}
  - {match: "@.by_*", key: [id], version: ver}
`+allExact)
	for _, table := range []string{"by_argmax", "by_limit"} {
		l.on(server, "CREATE TABLE @."+table+" (id UInt32, ver UInt8, code ALIAS id, other ALIAS code) ENGINE = MergeTree ORDER BY id"+
			" SETTINGS index_granularity = 100", "INSERT INTO @."+table+" SELECT intDiv(number, 2), number % 2 FROM numbers(20000)")
		for i, filter := range []string{"id = 42", "code = 42", "other IN (42) AND ver = 1", "id IN (SELECT 42)", table +
			".id = toUInt32('42')"} {
			id := l.db + table + strconv.Itoa(i)
			r := l.read("SELECT id, ver FROM "+table+" WHERE "+filter).with("default_format=Values", "query_plan_filter_push_down=0",
				"query_id="+id)
			wantAnswer(t, l.proxy, "checkout", r, "(42,1)")
			if asRun(t, id, "read_rows < 500") != "1" {
				t.Errorf("%s read %s rows", r.SQL, asRun(t, id, "read_rows"))
			}
		}
	}
}
