package reads_test

import (
	"fmt"
	"testing"

	"chproxy-dedup/internal/upstream/catalog"
)

// keepsParts stops merges, and not mutations as SYSTEM STOP MERGES does.
const keepsParts = " SETTINGS max_bytes_to_merge_at_max_space_in_pool = 0, allow_nullable_key = 1"

func (l lab) fill(definition string, inserts ...string) {
	l.Helper()
	l.on(server, "CREATE OR REPLACE TABLE @.t "+definition+keepsParts)
	l.proxy.Clock.Advance(catalog.MaxAge)
	for _, rows := range inserts {
		l.on(server, "INSERT INTO @.t VALUES "+rows)
	}
}

func (l lab) wantLeft(statement, rows string) {
	l.Helper()
	l.wantStored("t", statement, rows)
}

func TestADeleteBringsNoOldRowBack(t *testing.T) {
	const one, two, three = "(1,'new',2,0),(1,'old',1,0)", "(2,'new',1,0),(2,'newer',2,0)", "(3,'',2,1),(3,'old',1,0)"
	for name, engine := range map[string]string{
		"rule": "ReplacingMergeTree(v) PARTITION BY s", "engine": "ReplacingMergeTree(v, gone)", "no version": "ReplacingMergeTree",
		"log": "MergeTree",
	} {
		t.Run(name, func(t *testing.T) {
			rule := `  - {match: "@.t", deleted: gone}`
			if name == "log" {
				rule = `  - {match: "@.t", key: [k], version: v, deleted: gone}`
			}
			l := newLab(t, rule+"\n"+allExact)
			for statement, left := range map[string]string{
				"DELETE FROM t WHERE s = 'new'": "(2,'newer',2,0)," + three,
				"ALTER TABLE t DELETE WHERE t.s = 'new', DELETE WHERE gone = 1 SETTINGS mutations_sync = 1": "(2,'newer',2,0)",
				"DELETE FROM @.t WHERE gone = 1 AND now() > 0;":                                             one + "," + two,
				"DELETE FROM t WHERE k IN (SELECT k FROM t WHERE s = 'new')":                                two + "," + three,
				"DELETE FROM t WHERE k IN (SELECT k FROM t WHERE gone)":                                     one + "," + two,
				"DELETE FROM t WHERE s = (SELECT max(s) FROM t)":                                            one + "," + three,
			} {
				l.fill(versioned+" ENGINE = "+engine+" ORDER BY k",
					"(1, 'old', 1, 0), (2, 'new', 1, 0), (3, 'old', 1, 0)", "(1, 'new', 2, 0), (2, 'newer', 2, 0), (3, '', 2, 1)")
				l.wantLeft(statement, left)
			}
		})
	}
}

func TestADeleteFindsOlderVersionsUnderAnyKey(t *testing.T) {
	l := newLab(t, `  - {match: "@.t", freshness: exact}`+"\n")
	for kind, values := range map[string][2]string{
		"Nullable(String)":          {"NULL", "''"},
		"LowCardinality(String)":    {`'it\'s \\ \0'`, "'it'"},
		"Float64":                   {"0.1 + 0.2", "0.3"},
		"Decimal(38, 20)":           {"'1.00000000000000000001'", "1"},
		"DateTime('Europe/Berlin')": {"1729992600", "1729989000"}, // both are 02:30 on the day when summer time ends
		"Tuple(UUID, Int128)":       {"('00000000-0000-0000-0000-000000000001', -1)", "('00000000-0000-0000-0000-000000000002', -1)"},
	} {
		rows := func(s string, v int) string {
			return fmt.Sprintf("(%s, '%s', %d), (%s, 'old', %[3]d)", values[0], s, v, values[1])
		}
		l.fill("(k "+kind+", s String, v UInt8) ENGINE = ReplacingMergeTree(v) ORDER BY k", rows("old", 1), rows("new", 2))
		l.want("DELETE FROM t WHERE s = 'new'", "")
		if got := server.Must(t, l.expand("SELECT count(), uniqExact(tuple(k)) FROM @.t FORMAT Values")); got != "(2,1)" {
			t.Errorf("a key of type %s left %s rows and keys, want (2,1)", kind, got)
		}
	}
}

func TestADeleteFollowsTheEngine(t *testing.T) {
	l := newLab(t, allExact)
	l.fill("(k UInt8, n UInt8) ENGINE = SummingMergeTree ORDER BY k", "(1, 1)", "(1, 2)")
	l.wantLeft("DELETE FROM t WHERE n = 2", "(1,1)")

	l.fill("(k UInt8, n UInt8, sign Int8) ENGINE = CollapsingMergeTree(sign) ORDER BY k", "(1, 5, 1), (2, 5, 1)", "(1, 0, -1)")
	l.wantLeft("DELETE FROM t WHERE n = 0", "(2,5,1)")

	l.fill("(k UInt8, a Nullable(UInt8), b Nullable(UInt8)) ENGINE = CoalescingMergeTree ORDER BY k", "(1, 1, NULL), (2, 1, 1)", "(1, NULL, 2)")
	l.wantLeft("DELETE FROM t WHERE a = 1 AND b = 2", "(2,1,1)")
}

func TestADeleteStaysInAPartitionThatIsApart(t *testing.T) {
	l := newLab(t, `  - {match: "@.t", partitions: apart}`+"\n"+allExact)
	l.fill("(day UInt8, k UInt8, s String, v UInt8) ENGINE = ReplacingMergeTree(v) PARTITION BY day ORDER BY k",
		"(1, 1, 'first', 1), (2, 1, 'old', 2)", "(2, 1, 'new', 3)")
	l.wantLeft("DELETE FROM t IN PARTITION 2 WHERE s = 'new'", "(1,1,'first',1)")
}

func TestADeleteThatCannotBeCompletedIsRefusedAndRemovesNothing(t *testing.T) {
	l := newLab(t, allExact)
	const keys = 50_001
	l.fill("(k UInt32, s String, v UInt8) ENGINE = ReplacingMergeTree(v) PARTITION BY s ORDER BY k")
	l.on(server, fmt.Sprintf("INSERT INTO @.t SELECT number, arrayJoin(['a', 'b']) AS s, ascii(s) FROM numbers(%d)", keys))
	for statement, cause := range map[string]string{
		"DELETE FROM t WHERE s = 'b'":                                        "more than 50000",
		"DELETE FROM t WHERE k IN (SELECT k FROM t)":                         "more than 50000",
		"DELETE FROM t WHERE rand() % 2":                                     "random",
		"DELETE FROM t IN PARTITION 'b' WHERE s = 'b' AND k = 1":             "other partitions",
		"DELETE FROM t IN PARTITION 'b' WHERE k = 1":                         "other partitions",
		"ALTER TABLE t DELETE IN PARTITION 'b' WHERE v < 200":                "other partitions",
		"ALTER TABLE t UPDATE v = 1 WHERE 0, DELETE WHERE s = 'b' AND k = 1": "other commands",
	} {
		l.wantRefusal(statement, "@.t", cause)
	}
	wantRows := func(statement string, rows int) {
		t.Helper()
		l.want(statement, "")
		if got := server.Must(t, l.expand("SELECT count() FROM @.t")); got != fmt.Sprint(rows) {
			t.Errorf("%s left %s rows, want %d", statement, got, rows)
		}
	}
	wantRows("DELETE FROM t WHERE s = 'b' AND k < 20000", 2*(keys-20_000))
	wantRows("DELETE FROM t WHERE (k, v) NOT IN (SELECT k, max(v) FROM t GROUP BY k)", keys-20_000)
}

func TestADeleteTakesAFloatFromItsOwnTable(t *testing.T) {
	l := newLab(t, allExact)
	for _, condition := range []string{"f < (SELECT avg(f) FROM t)", "f IN (SELECT min(f) FROM t)", "f IN (SELECT f FROM t WHERE k = 1 OR k > 5)"} {
		l.fill("(k UInt8, f Float64, v UInt8) ENGINE = ReplacingMergeTree(v) ORDER BY k", "(1, 20, 1), (2, 9, 1)", "(1, 0.1, 2)")
		l.wantLeft("DELETE FROM t WHERE "+condition, "(2,9,1)")
	}
}

func TestADeleteTakesBothZerosForOneKey(t *testing.T) {
	l := newLab(t, allExact)
	l.fill("(k Float64, s String, v UInt8) ENGINE = ReplacingMergeTree(v) ORDER BY k", "(-0., 'old', 1), (1, 'old', 1)", "(0, 'new', 2)")
	l.wantLeft("DELETE FROM t WHERE s = 'new'", "(1,'old',1)")
}

func TestADeleteMeansOneTimeZoneOrIsRefused(t *testing.T) {
	l := newLab(t, allExact)
	l.fill("(k UInt8, at DateTime, v UInt8) ENGINE = ReplacingMergeTree(v) ORDER BY k", "(1, 0, 1), (2, 0, 1)", "(1, 1767643200, 2), (2, 1767675600, 2)")
	inTokyo := func(sql string) read { return l.read(sql).with("session_timezone=Asia/Tokyo") }
	wantRefusal(t, l.proxy, "checkout", inTokyo("DELETE FROM t WHERE at = toDateTime('2026-01-06 05:00:00')"), "session_timezone")
	wantAnswer(t, l.proxy, "checkout", inTokyo("DELETE FROM t WHERE at = '2026-01-06 05:00:00'"), "")
	l.want("SELECT k, v FROM t", "(2,2)")
}

func TestADeleteTakesQueryParameters(t *testing.T) {
	l := newLab(t, allExact)
	l.fill(versioned+" ENGINE = ReplacingMergeTree(v) ORDER BY k", "(1, 'old', 1, 0), (2, 'old', 1, 0)", "(1, 'it\\'s', 2, 0)")
	wantAnswer(t, l.proxy, "checkout", l.read("DELETE FROM {table:Identifier} WHERE s = {s:String}").with("param_table=t", "param_s=it's"), "")
	l.want("SELECT k FROM t", "(2)")
}
