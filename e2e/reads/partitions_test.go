package reads_test

import "testing"

// streams has stream 1 on two days, twice on the first, and stream 2 on the first.
func (l lab) streams(name, engine string) {
	l.on(server, "CREATE TABLE @."+name+" (at DateTime, stream UInt8, v UInt8) ENGINE = "+engine+" PARTITION BY toDate(at) ORDER BY stream",
		"INSERT INTO @."+name+" VALUES ('2026-01-01 01:00:00', 1, 1), ('2026-01-01 02:00:00', 2, 1)",
		"INSERT INTO @."+name+" VALUES ('2026-01-01 20:00:00', 1, 2)",
		"INSERT INTO @."+name+" VALUES ('2026-01-02 01:00:00', 1, 3)")
}

func TestPartitionsMeanTheSameInEveryStrategyAndForEveryUser(t *testing.T) {
	reads := []struct{ sql, apart, together string }{
		{"SELECT stream, v FROM t ORDER BY ALL", "(1,2),(1,3),(2,1)", "(1,3),(2,1)"},
		{"SELECT stream, v FROM log ORDER BY ALL", "(1,2),(1,3),(2,1)", "(1,3),(2,1)"},
		{"SELECT stream, v FROM t FINAL ORDER BY ALL", "(1,2),(1,3),(2,1)", "(1,3),(2,1)"},
		{"SELECT stream, v FROM over_t ORDER BY ALL", "(1,2),(1,3),(2,1)", "(1,3),(2,1)"},
		{"SELECT count() FROM merge('@', '^(t|log)$')", "(6)", "(4)"},
		{"SELECT stream FROM t WHERE toDate(at) = '2026-01-01' ORDER BY ALL", "(1),(2)", "(2)"},
		{"SELECT stream FROM t WHERE at < '2026-01-01 12:00:00'", "(2)", "(2)"},
		{"SELECT stream FROM t WHERE v = 2", "(1)", ""},
		{"SELECT count() FROM numbers(5) WHERE (1, number) IN (SELECT stream, v FROM t)", "(2)", "(1)"},
	}
	for _, meaning := range []string{"apart", "together"} {
		for _, strategy := range []string{"auto", "argmax", "limit_by"} {
			t.Run(meaning+"/"+strategy, func(t *testing.T) {
				l := newLab(t, `  - {match: "@.log", key: [stream], version: v}`+"\n"+
					`  - {match: ["@.t", "@.log"], partitions: `+meaning+", strategy: "+strategy+"}\n"+allExact)
				l.streams("t", "ReplacingMergeTree(v)")
				l.streams("log", "MergeTree")
				l.on(server, "CREATE VIEW @.over_t AS SELECT * FROM @.t")
				for _, r := range reads {
					for _, user := range []string{"checkout", "viewer", "risky"} {
						want := map[string]string{"apart": r.apart, "together": r.together}[meaning]
						wantAnswer(t, l.proxy, user, l.read(r.sql), want)
					}
				}
			})
		}
	}
}

func TestARollupsPartitionsMeanTheSameWhateverItsReadUses(t *testing.T) {
	l := newLab(t, `  - {match: "@.apart", partitions: apart}
  - {match: "@.together", partitions: together}
  - {match: "@.*", partitions: undecided, freshness: exact}
`)
	for _, name := range []string{"apart", "together", "open"} {
		l.on(server, "CREATE TABLE @."+name+" (id UInt8, at Date, size SimpleAggregateFunction(max, UInt64))"+
			" ENGINE = AggregatingMergeTree PARTITION BY toYYYYMM(at) ORDER BY id",
			"INSERT INTO @."+name+" VALUES (1, '2026-01-01', 5), (1, '2026-01-02', 6), (1, '2026-02-01', 7)")
	}
	for _, filter := range []string{"", " WHERE at > '2020-01-01'"} {
		l.want("SELECT count(), sum(size) FROM apart"+filter, "(2,13)")
		l.want("SELECT count(), sum(size) FROM together"+filter, "(1,7)")
		l.wantRefusal("SELECT count() FROM open"+filter, "@.open", "partitions: apart", "partitions: together")
	}
	l.on(server, "CREATE TABLE @.settled (id UInt8) ENGINE = ReplacingMergeTree PARTITION BY id % 2 ORDER BY id")
	l.want("SELECT count() FROM settled", "(0)")
}

func TestAFilterSettingOnADimensionKeepsThePartitionsApart(t *testing.T) {
	l := newLab(t, allExact)
	l.on(server, "CREATE TABLE @.totals (tenant UInt8, site String, views UInt64) ENGINE = SummingMergeTree PARTITION BY tenant ORDER BY site",
		"INSERT INTO @.totals VALUES (1, 'a', 5), (2, 'a', 1000)")
	for tenant, want := range map[string]string{"1": "(1,5)", "2": "(1,1000)"} {
		l.want("SELECT count(), sum(views) FROM totals SETTINGS additional_table_filters = {'totals': 'tenant = "+tenant+"'}", want)
	}
	if err := l.proxy.Reload(t, "tables: [{match: '*.*', freshness: exact, partitions: together}]"); err != nil {
		t.Fatal(err)
	}
	l.want("SELECT sum(views) FROM totals", "(1005)")
	l.wantRefusal("SELECT sum(views) FROM totals SETTINGS additional_table_filters = {'totals': 'tenant = 1'}", "hides some partitions")
}
