package reads_test

import (
	"testing"

	"chproxy-dedup/internal/upstream/catalog"
)

const (
	mirrorOfOrders = "CREATE TABLE @.o (id UInt64, shop String, amount UInt32, _peerdb_is_deleted UInt8, ver UInt64)" +
		" ENGINE = ReplacingMergeTree(ver) ORDER BY id"
	// These leave (1, 'a', 10) and (3, 'b', 7).
	firstOrders   = "INSERT INTO @.o VALUES (1, 'a', 10, 0, 1), (2, 'c', 10, 0, 1), (3, 'a', 5, 0, 1)"
	changedOrders = "INSERT INTO @.o VALUES (2, 'c', 10, 1, 2), (3, 'b', 7, 0, 2)"
)

// rollups creates views that count every inserted row of the orders.
func (l lab) rollups() {
	l.on(server, mirrorOfOrders,
		"CREATE MATERIALIZED VIEW @.roll_inner ENGINE = SummingMergeTree ORDER BY k AS SELECT 1 AS k, sum(amount) AS s FROM @.o",
		"CREATE TABLE @.roll_rows (shop LowCardinality(String), amount UInt64, n UInt64 DEFAULT 1, twice UInt64 ALIAS 2 * amount)"+
			" ENGINE = SummingMergeTree ORDER BY shop",
		"CREATE MATERIALIZED VIEW @.to_rows TO @.roll_rows AS SELECT shop, amount FROM @.o",
		"CREATE TABLE @.roll_states (k UInt8, median AggregateFunction(quantilesExact(0, 1), UInt32), most SimpleAggregateFunction(max, UInt32))"+
			" ENGINE = AggregatingMergeTree ORDER BY k",
		"CREATE MATERIALIZED VIEW @.to_states TO @.roll_states AS"+
			" SELECT 1 AS k, quantilesExactState(0, 1)(amount) AS median, max(amount) AS most FROM @.o GROUP BY shop",
		"CREATE VIEW @.over_rows AS SELECT sum(amount) AS total FROM @.roll_rows",
		firstOrders, changedOrders)
}

var readsOfRollups = map[string]string{
	"SELECT sum(s) FROM roll_inner":                                     "(17)",
	"SELECT * FROM roll_rows ORDER BY shop":                             "('a',10,1),('b',7,1)",
	"SELECT twice, toTypeName(shop) FROM roll_rows PREWHERE amount > 7": "(20,'LowCardinality(String)')",
	"SELECT * FROM over_rows":                                           "(17)",
	"SELECT count() FROM numbers(30) WHERE (1, number) IN roll_inner":   "(1)",
	"SELECT finalizeAggregation(median), most FROM roll_states":         "([7,10],10)",
}

func TestARollupThatCountsOldRowsIsRefusedWithTheWaysOut(t *testing.T) {
	l := newLab(t, allExact)
	l.rollups()
	for sql := range readsOfRollups {
		l.wantRefusal(sql, "adds up every row that is inserted into @.o", "rollup: recompute", "refreshable view", "freshness: eventual")
	}
}

func TestARecomputedRollupHasTheNumbersOfTheCurrentRows(t *testing.T) {
	l := newLab(t, `  - {match: "@.roll*", rollup: recompute, freshness: exact}`+"\n")
	l.rollups()
	for sql, want := range readsOfRollups {
		l.want(sql, want)
		wantAnswer(t, l.proxy, "viewer", l.read(sql), want)
	}
	l.wantRefusal("SELECT _part FROM roll_rows", "cannot be recomputed", "virtual column")
}

func TestARollupThatCannotBeWrongIsServed(t *testing.T) {
	l := newLab(t, allExact)
	l.on(server, "CREATE TABLE @.events (k UInt8, n UInt8) ENGINE = MergeTree ORDER BY k",
		"CREATE TABLE @.users (k UInt8, s String, v UInt8) ENGINE = ReplacingMergeTree(v) ORDER BY k",
		"CREATE MATERIALIZED VIEW @.of_events ENGINE = SummingMergeTree ORDER BY k AS SELECT k, sum(n) AS n FROM @.events GROUP BY k",
		"CREATE MATERIALIZED VIEW @.latest ENGINE = AggregatingMergeTree ORDER BY k AS"+
			" SELECT k, argMaxState(s, v) AS s, countState() AS versions FROM @.users GROUP BY k",
		"INSERT INTO @.events VALUES (1, 1), (1, 2)", "INSERT INTO @.users VALUES (1, 'old', 1), (1, 'new', 2)")
	l.want("SELECT n FROM of_events", "(3)")
	l.want("SELECT argMaxMerge(s) FROM latest", "('new')")
	l.wantRefusal("SELECT countMerge(versions) FROM latest", "@.users")
}

func TestAViewThatIsAddedLaterIsNoticed(t *testing.T) {
	l := newLab(t, allExact)
	l.on(server, mirrorOfOrders, "CREATE TABLE @.through (s UInt64) ENGINE = MergeTree ORDER BY ()", "CREATE TABLE @.past AS @.through")
	l.want("SELECT sum(s) FROM through", "(0)")
	l.want("SELECT sum(s) FROM past", "(0)")

	l.want("CREATE MATERIALIZED VIEW to_through TO through AS SELECT sum(amount) AS s FROM o", "")
	l.wantRefusal("SELECT sum(s) FROM through", "@.to_through")

	// FINAL leaves the rows that PeerDB has marked.
	l.on(server, "CREATE MATERIALIZED VIEW @.to_past REFRESH EVERY 1 YEAR TO @.past EMPTY AS SELECT sum(amount) AS s FROM @.o FINAL")
	l.proxy.Clock.Advance(catalog.MaxAge)
	l.wantRefusal("SELECT sum(s) FROM past", "@.to_past", "reads the stored rows of @.o")
}

func TestACopyUnderAKeyThatCanChangeIsRefusedUnlessItsRuleMendsThat(t *testing.T) {
	l := newLab(t, `  - {match: "@.recomputed", rollup: recompute}
  - {match: "@.keyed", key: [id], version: ver}
`+allExact)
	l.on(server, mirrorOfOrders)
	for name, key := range map[string]string{"by_shop": "shop, id", "recomputed": "shop, id", "keyed": "shop, id", "by_id": "id % 2, id"} {
		l.on(server, "CREATE TABLE @."+name+" AS @.o ENGINE = ReplacingMergeTree(ver) ORDER BY ("+key+")",
			"CREATE MATERIALIZED VIEW @.to_"+name+" TO @."+name+" AS SELECT * FROM @.o")
	}
	l.on(server, firstOrders, changedOrders)
	l.wantRefusal("SELECT count() FROM by_shop", "a key that an update can change", "`key`")
	for _, name := range []string{"recomputed", "keyed", "by_id"} {
		l.want("SELECT id, shop FROM "+name+" ORDER BY id", "(1,'a'),(3,'b')")
	}
}

func TestACopyWhoseKeyOnlyLooksLikeItsSourcesIsRefused(t *testing.T) {
	l := newLab(t, allExact)
	l.on(server, "CREATE TABLE @.o (id UInt8, at DateTime, paid DateTime, v UInt8) ENGINE = ReplacingMergeTree(v) ORDER BY (toDate(at), id)",
		"CREATE TABLE @.same AS @.o", "CREATE MATERIALIZED VIEW @.to_same TO @.same AS SELECT * FROM @.o",
		"CREATE TABLE @.renamed AS @.o", "CREATE MATERIALIZED VIEW @.to_renamed TO @.renamed AS SELECT id, paid AS at, v FROM @.o",
		"INSERT INTO @.o VALUES (1, '2026-01-01', '2026-01-02', 1)", "INSERT INTO @.o VALUES (1, '2026-01-01', '2026-01-03', 2)")
	l.want("SELECT count() FROM same", "(1)")
	l.wantRefusal("SELECT count() FROM renamed", "a key that an update can change")
}
