package ddl

import (
	"maps"
	"slices"
	"testing"
)

func TestATableIsTakenApartEvenIfItsColumnsAreNamedLikeKeywords(t *testing.T) {
	c := Parse("CREATE TABLE d.engine (`ttl` UInt8 STATISTICS(uniq), `a` UInt8 ALIAS ttl + comment COMMENT 'x', " +
		"`d` Date DEFAULT today() CODEC(ZSTD(1)) TTL d + 1, `e` UInt8 EPHEMERAL COMMENT 'y', " +
		"INDEX i type TYPE text(tokenizer = 'array') GRANULARITY 1, CONSTRAINT c ASSUME ttl > 0, PROJECTION p (SELECT * ORDER BY d)) " +
		"ENGINE = ReplicatedReplacingMergeTree('/t', '{replica}', ttl) PARTITION BY partition ORDER BY (ttl, d DESC) " +
		"TTL d + ttl TO VOLUME 'cold' WHERE settings = 1 SETTINGS mode = 'drop' COMMENT 'z'")
	columns := []Column{
		{Name: "ttl", Type: "UInt8", Statistics: "(uniq)"}, {Name: "a", Type: "UInt8", Kind: "ALIAS", Expression: "ttl + comment"},
		{Name: "d", Type: "Date", Kind: "DEFAULT", Expression: "today()", TTL: "d + 1"}, {Name: "e", Type: "UInt8", Kind: "EPHEMERAL"},
	}
	if !slices.Equal(c.Columns, columns) {
		t.Errorf("got the columns %+v", c.Columns)
	}
	e, index := c.Engine, c.Indexes[0]
	got := []string{
		index.Expression, index.Type, index.Options[0].Value, c.Constraints[0], c.Projections[0],
		e.Name, e.KeeperPath, e.Replica, e.Args[0].SQL, e.PartitionBy, e.OrderBy, e.TTL, c.ToTable,
	}
	want := []string{
		"type", "text", "array", "ASSUME ttl > 0", "(SELECT * ORDER BY d)",
		"ReplicatedReplacingMergeTree", "/t", "{replica}", "ttl", "partition", "(ttl, d DESC)", "d + ttl TO VOLUME 'cold' WHERE settings = 1", "",
	}
	if !slices.Equal(got, want) || !e.Descends || !maps.Equal(e.Settings, map[string]string{"mode": "drop"}) {
		t.Errorf("got %q and %+v", got, e)
	}
}

func TestWhatFollowsTheNameOfAViewIsTold(t *testing.T) {
	type view struct {
		to, engine, security, query, function string
		refreshed, appends, definer           bool
	}
	for sql, want := range map[string]view{
		"CREATE VIEW d.refresh (`k` UInt8) AS SELECT (1) AS k COMMENT 'c'": {query: "SELECT (1) AS k"},
		"CREATE VIEW d.v SQL SECURITY INVOKER AS (SELECT 1) UNION ALL (SELECT 2)": {
			security: "SQL SECURITY INVOKER", query: "(SELECT 1) UNION ALL (SELECT 2)",
		},
		"CREATE MATERIALIZED VIEW d.v REFRESH EVERY 1 YEAR DEPENDS ON d.to SETTINGS refresh_retries = 1 APPEND TO engine.as (`k` UInt8) " +
			"DEFINER = ann SQL SECURITY DEFINER AS SELECT 1": {
			to: "engine.as", security: "DEFINER = ann SQL SECURITY DEFINER", query: "SELECT 1", refreshed: true, appends: true, definer: true,
		},
		"CREATE MATERIALIZED VIEW d.v (`k` UInt8) ENGINE = Memory SQL SECURITY NONE COMMENT 'c' AS WITH 1 AS k SELECT k": {
			engine: "Memory", security: "SQL SECURITY NONE", query: "WITH 1 AS k SELECT k", definer: true,
		},
		"CREATE TABLE d.t (`k` UInt8) AS merge('d', '^t')":                                {function: "merge('d', '^t')"},
		"create or replace table t engine MergeTree order by tuple() as select 1":         {engine: "MergeTree", query: "select 1"},
		"create table if not exists {db:Identifier}.t as d.other engine = Log comment ''": {engine: "Log"},
	} {
		c := Parse(sql)
		got := view{"", c.Engine.Name, c.Security, c.Query, c.Function, c.Refreshed, c.Appends, c.Definer}
		if c.ToTable != "" {
			got.to = c.ToDatabase + "." + c.ToTable
		}
		if got != want {
			t.Errorf("%s: got %+v", sql, got)
		}
	}
}

func TestADictionarysSourceKeepsItsPlaceInTheText(t *testing.T) {
	const sql = "CREATE DICTIONARY d.names (`k` UInt64) PRIMARY KEY k SOURCE(CLICKHOUSE(db 'd' TABLE 'it\\'s')) LAYOUT(FLAT())"
	c := Parse(sql)
	if table := c.Source["TABLE"]; c.Source["DB"].Value != "d" || table.Value != "it's" || sql[table.Start:table.End] != `'it\'s'` ||
		sql[:c.NameEnd] != "CREATE DICTIONARY d.names" {
		t.Errorf("got %+v", c)
	}
}

func TestEveryPrefixOfAStatementParses(t *testing.T) {
	const sql = "CREATE MATERIALIZED VIEW d.v TO d.t (`k` UInt8 ALIAS 1, INDEX i k TYPE set(1)) ENGINE = X(a) ORDER BY k DEFINER = a AS f(1)"
	for end := range len(sql) {
		if c := Parse(sql[:end]); len(c.Columns) > 1 || c.NameEnd > end {
			t.Errorf("%s: got %+v", sql[:end], c)
		}
	}
}
