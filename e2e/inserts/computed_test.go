package inserts

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"chproxy-dedup/internal/testkit/chtest"
)

const stamped = "CREATE TABLE $.stamped (id UInt64, at DateTime64(9) DEFAULT now64(9))" + windowed

func TestOmittedClockFieldIsANewWriteUnlessTheModeIsContent(t *testing.T) {
	t.Parallel()
	sql := "INSERT INTO $.stamped FORMAT JSONEachRow\n"
	for id := range 100 {
		sql += fmt.Sprintf("{\"id\":%d}\n", id)
	}
	for mode, want := range map[string]int{"content": 100, "auto": 200} {
		onBoth(t, func(f *fixture) {
			f.exec(stamped)
			f.serve(rule("token: " + mode))
			f.run(sql, sql)
			f.expectRows("stamped", want)
		})
	}
}

func TestAutoKeepsExactlyTheRepeatsThatClickHouseKeeps(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.exec("CREATE FUNCTION $_clock AS () -> now64(9)", stamped,
			"CREATE TABLE $.chained (id UInt64, at String DEFAULT toString(seed), seed UInt64 MATERIALIZED rand64())"+windowed,
			"CREATE TABLE $.wrapped (id UInt64, at DateTime64(9) DEFAULT $_clock())"+windowed,
			"CREATE TABLE $.fleeting (id UInt64, seed UInt64 EPHEMERAL rand64(), at UInt64 MATERIALIZED seed)"+windowed,
			"CREATE TABLE $.steady (id UInt64, at String DEFAULT lower(toString(id)))"+windowed)
		f.serve("")
		for _, insert := range []string{
			"stamped (id) VALUES (1)", "stamped VALUES (1, '2026-01-01')", "stamped VALUES (1, NULL)", "stamped VALUES (1, DEFAULT)",
			"stamped FORMAT TSV\n1\t2026-01-01\n", "stamped FORMAT TSV\n1\t\\N\n", "stamped FORMAT TSV\nid\n1\n",
			"stamped SETTINGS input_format_tsv_empty_as_default = 1 FORMAT TSV\n1\t\n",
			"stamped FORMAT CSV\n1,2026-01-01\r\n", "stamped FORMAT CSV\n1,\n", "stamped FORMAT CSV\n1, ", "stamped FORMAT CSV\n\"id\"\n1\n",
			"stamped FORMAT CSVWithNames\nid\n1\n", "stamped FORMAT TSKV\nid=1\n", "stamped FORMAT JSONCompactEachRow\n[1, null]\n",
			"stamped (* EXCEPT (id)) FORMAT JSONEachRow {}", "stamped (stamped.id, stamped.at) VALUES (1, NULL)", "stamped FORMAT TSV\n\\x69d\n1\n",
			"stamped FORMAT JSONEachRow {\"id\":1,\"at\":null}", "stamped FORMAT JSONEachRow {\"at\":7}", "stamped FORMAT CSV\n,2026-01-01\n",
			"stamped FORMAT Native\n\x01\x01\x02id\x05UInt8\x01", "stamped FORMAT Native\n\x01\x01\x02at\x17Nullable(DateTime64(9))\x0177777777",
			"stamped FORMAT RowBinaryWithNames\n\x01\x02id77777777", "stamped VALUES (abs(1), NULL)", "stamped VALUES (abs(1), 7)",
			"fleeting FORMAT JSONEachRow {\"id\":1}",
			"chained FORMAT JSONEachRow {\"id\":1}", "wrapped FORMAT JSONEachRow {\"id\":1}", "steady FORMAT JSONEachRow {\"id\":1}",
		} {
			table, sql := "$."+strings.Fields(insert)[0], "INSERT INTO $."+insert
			alone := f.exec("TRUNCATE "+table, sql, sql, "SELECT count() FROM "+table)
			f.exec("TRUNCATE " + table)
			f.run(sql, sql)
			if got := f.exec("SELECT count() FROM " + table); got != alone {
				f.Errorf("%q twice gives %s rows, and %s without the proxy", insert, got, alone)
			}
		}
	})
}

func TestWhatItsTextDoesNotIdentifyGetsNoContentToken(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.exec("CREATE TABLE $.source (id UInt64) ENGINE = Memory")
		f.serve(rule("token: content"))
		for _, sql := range []string{
			"INSERT INTO $.t VALUES (rand64())",
			"INSERT INTO $.t FORMAT Values (1), /* 'x */ (toUnixTimestamp64Nano(now64(9)))",
			"INSERT INTO $.t VALUES ((SELECT max(id) FROM $.source))",
			"INSERT INTO $.t SELECT max(id) FROM $.source",
			"INSERT INTO $.t SELECT id + rand64() FROM input('id UInt64') FORMAT TSV\n1\n",
		} {
			if f.native && strings.Contains(sql, "input(") {
				continue // the native protocol takes its data in blocks
			}
			f.exec("TRUNCATE $.t")
			for range 2 {
				f.exec("INSERT INTO $.source SELECT count() + 2 FROM $.source")
				f.run(sql)
			}
			f.expect("SELECT count() FROM $.t WHERE id != 1", "2")
		}
		if slices.ContainsFunc(f.sent("insert_deduplication_token"), func(token string) bool { return strings.HasPrefix(token, "chproxy-dedup-v1") }) {
			f.Error("a content token was sent")
		}
		f.expectMetric(6, "inserts_unprotected_total", "reason=not_constant")
	})
}

func TestExpressionLateInALargeBodyIsFound(t *testing.T) {
	t.Parallel()
	f := newFixture(t, false, server)
	f.exec("CREATE TABLE $.texts (id UInt64, s String)" + windowed)
	f.serve("")
	sql := "INSERT INTO $.texts VALUES (0, '" + strings.Repeat("x", 9<<20) + "'), (rand64(), '')"
	f.run(sql, sql)
	f.expectRows("texts", 4)
}

func TestRetryWithEveryFieldIsStoredOnceDespiteAClockDefault(t *testing.T) {
	t.Parallel()
	withDriver(t, "", func(f *fixture, conn driver.Conn) {
		f.exec("CREATE TABLE $.stamped (id UInt64, note Nullable(String), at DateTime DEFAULT now())" + windowed)
		for range 2 {
			rows, err := conn.PrepareBatch(t.Context(), f.named("INSERT INTO $.stamped"))
			if err != nil {
				f.Fatal(err)
			}
			if err := errors.Join(rows.Append(uint64(1), nil, time.Unix(7, 0)), rows.Send()); err != nil {
				f.Fatal(err)
			}
			f.run("INSERT INTO $.stamped VALUES (2, NULL, 7)", `INSERT INTO $.stamped FORMAT JSONEachRow {"id":3,"at":7}`,
				"INSERT INTO $.stamped FORMAT TSV\n4\t\\N\t1700000000\n", "INSERT INTO $.stamped FORMAT CSVWithNames\nat,id,note\n1700000000,5,\n")
		}
		f.expectRows("stamped", 5)
		f.expectMetric(0, "inserts_unprotected_total")
	})
}

func TestRepeatThroughADistributedTableThatStampsItIsANewWrite(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		shard.Must(f.T, f.named("CREATE DATABASE IF NOT EXISTS $"), f.named(stamped))
		f.exec(stamped, "CREATE TABLE $.spread AS $.stamped ENGINE = Distributed(two, $, stamped, id)")
		for _, step := range []struct {
			mode string
			want int
		}{{"auto", 200}, {"content", 300}} {
			f.serve(rule("token: " + step.mode))
			f.insert(hundred.into("spread"), hundred.into("spread"))
			f.expectSpread(step.want)
		}
	})
}

func TestRetryOfValuesWithSteadyExpressionsIsStoredOnce(t *testing.T) {
	t.Parallel()
	withDriver(t, "", func(f *fixture, conn driver.Conn) {
		f.exec("CREATE TABLE $.prices (id UInt64, price Float64)" + windowed)
		for range 2 {
			// The driver writes a float as a call of cast.
			if err := conn.Exec(t.Context(), f.named("INSERT INTO $.prices VALUES (?, ?)"), 1, 1.5); err != nil {
				f.Fatal(err)
			}
			f.run("INSERT INTO $.prices VALUES (2, sqrt(2))")
		}
		f.expectRows("prices", 2)
		f.serve(rule("token: request"))
		f.run("INSERT INTO $.prices VALUES (3, sqrt(3))", "INSERT INTO $.prices VALUES (3, sqrt(3))")
		f.expectRows("prices", 4)
	})
}

func TestIdentifierParameterGetsNoContentToken(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.serve("")
		const sql = "INSERT INTO $.t VALUES ({clock:Identifier})"
		f.run("SET param_clock = 'current_timestamp'", sql)
		chtest.Eventually(f.T, "the clock has moved on", func() bool { return f.exec("SELECT toUInt64(now()) > max(id) FROM $.t") == "1" })
		f.run("SET param_clock = 'current_timestamp'", sql)
		f.expectRows("t", 2)
	})
}

func TestFilesThatTheServerReadsShareNoToken(t *testing.T) {
	t.Parallel()
	f := newFixture(t, false, server)
	f.serve("")
	for _, id := range []string{"1", "2"} {
		path := filepath.Join(t.TempDir(), "rows.csv")
		if err := os.WriteFile(path, []byte(id), 0o600); err != nil {
			t.Fatal(err)
		}
		f.run("INSERT INTO $.t FROM INFILE '" + path + "' FORMAT CSV")
	}
	f.expectRows("t", 2)
}
