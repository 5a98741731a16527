package catalog_test

import (
	"fmt"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"chproxy-dedup/internal/testkit/proxytest"
)

const (
	salesColumns = "(tenant LowCardinality(String), at DateTime('Europe/Berlin'), id UInt32, status LowCardinality(String)," +
		" amount Decimal(12, 2), tip Nullable(Int32), gone UInt8, ver UInt32)"
	stillParts = " SETTINGS max_bytes_to_merge_at_max_space_in_pool = 0, enable_block_number_column = 1, enable_block_offset_column = 1, index_granularity = 16"
	salesRules = `tables:
  - {match: "*.log", key: [id], version: ver}
  - {match: "*.*", deleted: gone, freshness: exact}
`
)

// sales returns an insert of a version of some ids. Their times span the hour that Berlin has twice.
func sales(table, ids string, version int) string {
	return fmt.Sprintf("INSERT INTO $.%s SELECT toString(id %% 3), 1729980000 + id * 60, id, ['new', 'paid'][(id + %d) %% 2 + 1], id / 4 + %[2]d,"+
		" if(id %% 5 = 0, NULL, id - 99), (id + %[2]d) %% 11 = 0, %[2]d FROM (SELECT number AS id FROM numbers(900) WHERE %s)", table, version, ids)
}

// current is a table's current rows, found without the proxy.
var current = map[string]string{
	"t":      "(SELECT * FROM $.t FINAL WHERE NOT gone)",
	"nested": "(SELECT * FROM $.nested FINAL WHERE NOT gone)",
	"log":    "(SELECT * FROM (SELECT * FROM $.log ORDER BY ver DESC LIMIT 1 BY id) WHERE NOT gone)",
}

func createSales(t *testing.T) (db string) {
	db = server.Database(t)
	run(t, db, "CREATE TABLE $.t "+salesColumns+" ENGINE = ReplacingMergeTree(ver) PARTITION BY intDiv(id, 300) ORDER BY id"+stillParts,
		"CREATE TABLE $.nested "+salesColumns+" ENGINE = ReplacingMergeTree(ver) ORDER BY (tenant, at, id)"+stillParts,
		"CREATE TABLE $.log "+salesColumns+" ENGINE = MergeTree ORDER BY (id, ver)"+stillParts)
	for table := range current {
		run(t, db, sales(table, "1", 1), sales(table, "id % 7 = 0", 2))
	}
	return db
}

func updated(t *testing.T, proxy *proxytest.Proxy) float64 {
	return proxy.Metric(t, "cache_lookups_total", "result=updated")
}

// wantTrue compares a read of @ with the same SQL on current rows, and reports whether its answer was an updated one.
func (r reader) wantTrue(t *testing.T, db, table, sql string, direct reader) (wasUpdated bool) {
	t.Helper()
	on := func(source string) string { return strings.ReplaceAll(strings.ReplaceAll(sql, "@", source), "$", db) }
	before := updated(t, r.proxy)
	got, err := r.ask(on("$." + table))
	want, directErr := direct.ask(on(current[table]))
	if err != nil || directErr != nil || got != want {
		t.Errorf("%s on %s, as %s:\n%s %v\nwant:\n%s %v", sql, table, r.name, got, err, want, directErr)
	}
	return updated(t, r.proxy) > before
}

func directly(t *testing.T, params url.Values) reader {
	return reader{ask: func(sql string) (string, error) { return server.Post(t.Context(), "default", params, sql) }}
}

func TestKeptStatesGiveTheTrueAnswerWithItsNamesAndTypes(t *testing.T) {
	db, proxy := createSales(t), keeping(t, account+salesRules)
	params := url.Values{"default_format": {"TSVWithNamesAndTypes"}, "param_least": {"3"}}
	for version, table := range []string{"t", "nested", "log"} {
		for i, sql := range []string{
			"SELECT count() FROM @",
			"SELECT status, count(*), SUM(amount), avg(tip), min(at), max(status), count(tip) FROM @ GROUP BY status ORDER BY status",
			"SELECT sumIf(amount, status = 'paid') / countIf(tip > 0) AS ratio, minIf(tip, id > 5000) FROM @ WHERE tip != {least:Int8}",
			"SELECT toDate(at) AS day, status = 'new', sum(tip) AS tip FROM @ GROUP BY 1, 2 HAVING tip > 0 OR count() > 3 ORDER BY tip DESC, 1 LIMIT 3 OFFSET 1",
			"SELECT `o`.`tenant` AS `tenant`, count(*) AS `count` FROM @ AS `o` WHERE `o`.`tenant` IN ('0', '2') GROUP BY `o`.`tenant` ORDER BY `o`.`tenant` ASC",
			"WITH amount * 2 AS twice SELECT upper(status), tip IS NULL AS bare, round(sum(twice), 1) FROM @ WHERE twice > 9 GROUP BY ALL ORDER BY ALL",
			"SELECT source.s, max(source.a) FROM (SELECT status AS s, amount AS a FROM @ WHERE id > 10) AS source GROUP BY source.s ORDER BY 2",
			"SELECT * FROM (SELECT tip % 3 AS k, count() AS n FROM (SELECT * FROM (SELECT * FROM @)) GROUP BY k) ORDER BY k LIMIT 1000 FORMAT JSONEachRow",
			"SELECT status FROM @ WHERE id > 5000 GROUP BY status",
			"SELECT avg(amount), sum(tip), count() FROM @ WHERE status = 'none';",
		} {
			for user, r := range []reader{overHTTP(t, proxy, "viewer", params), overHTTP(t, proxy, "checkout", params)}[i%2:] {
				r.wantTrue(t, db, table, sql, directly(t, params))
				run(t, db, sales(table, fmt.Sprint("id % 300 = ", i), 10+version+2*i+user))
				if !r.wantTrue(t, db, table, sql, directly(t, params)) {
					t.Errorf("%s on %s was not updated for %s", sql, table, r.name)
				}
			}
		}
	}
}

func TestKeptStatesFollowEveryChange(t *testing.T) {
	db, proxy := createSales(t), keeping(t, salesRules)
	const sql = "SELECT status, count(), toString(sum(amount)) FROM @ GROUP BY status ORDER BY status"
	r := overNative(t, proxy, "dashboard")
	r.wantTrue(t, db, "t", sql, directly(t, nil))
	for _, change := range [][]string{
		{sales("t", "id = 7", 1)}, // late, and older
		{sales("t", "id = 8", 1), "ALTER TABLE $.t UPDATE amount = 5 WHERE id = 14 SETTINGS mutations_sync = 1"},
		{"OPTIMIZE TABLE $.t PARTITION 0 FINAL"},
		{"DELETE FROM $.t WHERE ver = 2 AND id = 308"}, // which brings its first version back
		{"UPDATE $.t SET amount = 1000 WHERE id = 601"},
		{sales("t", "id = 602", 3)},
		{"ALTER TABLE $.t DETACH PARTITION 1"},
		{"ALTER TABLE $.t ATTACH PARTITION 1"},
		{"CREATE TABLE $.u AS $.t", sales("u", "id < 20", 9), "ALTER TABLE $.t REPLACE PARTITION 0 FROM $.u"},
		{"ALTER TABLE $.t DROP PARTITION 2"},
		{"TRUNCATE $.t"},
		{"DETACH TABLE $.t SYNC", "ATTACH TABLE $.t", sales("t", "id < 500", 4)},
		{"TRUNCATE $.t", "DETACH TABLE $.t SYNC", "ATTACH TABLE $.t", sales("t", "id < 500", 5)}, // under the same names
	} {
		run(t, db, change...)
		if !r.wantTrue(t, db, "t", sql, directly(t, nil)) {
			t.Errorf("after %s the answer was not an updated one", change)
		}
	}
}

func TestKeptStatesSeeTheSameRowsInAnotherOrder(t *testing.T) {
	db, r := server.Database(t), overHTTP(t, keeping(t, allExact), "checkout", nil)
	const off, on = "INSERT INTO $.t VALUES (1, 0)", "INSERT INTO $.t VALUES (1, 1)"
	run(t, db, "CREATE TABLE $.t (k UInt8, lit UInt8) ENGINE = ReplacingMergeTree ORDER BY k"+stillParts, "INSERT INTO $.t SELECT number + 2, 0 FROM numbers(50)", on, off)
	sql := "SELECT sum(lit) FROM " + db + ".t"
	r.expect(t, sql, "0", false)
	run(t, db, "OPTIMIZE TABLE $.t FINAL", on)
	r.expect(t, sql, "1", false)
	if updated(t, r.proxy) != 1 {
		t.Error("the answer was not an updated one")
	}
}

func TestKeptStatesKeepAnInvariantUnderAConcurrentWriter(t *testing.T) {
	db, proxy := server.Database(t), keeping(t, account+allExact)
	run(t, db, "CREATE TABLE $.t (k UInt16, mark UInt8, ver UInt32) ENGINE = ReplacingMergeTree(ver) ORDER BY k SETTINGS index_granularity = 16",
		"INSERT INTO $.t SELECT number, number = 0, 0 FROM numbers(1000)")
	var done atomic.Bool
	var writer sync.WaitGroup
	defer writer.Wait()
	defer done.Store(true)
	// Each insert moves the one mark to a key in another range.
	writer.Go(func() {
		for i := 1; !done.Load(); i++ {
			if _, err := server.Post(t.Context(), "default", nil, fmt.Sprintf("INSERT INTO %s.t VALUES (%d, 0, %d), (%d, 1, %[3]d)", db, (i-1)*337%1000, i, i*337%1000)); err != nil {
				t.Error(err)
				return
			}
		}
	})
	r := overNative(t, proxy, "checkout")
	for reads := 0; updated(t, proxy) < 20; reads++ {
		if got, err := r.ask("SELECT sum(mark), count() FROM " + db + ".t"); got != "1\t1000" || reads > 500 {
			t.Fatalf("read %d gave %q, %v", reads, got, err)
		}
	}
}

func TestKeptStatesStopWhereTheyDoNotPay(t *testing.T) {
	db := server.Database(t)
	run(t, db, "CREATE TABLE $.t (k UInt32, v UInt32) ENGINE = ReplacingMergeTree(v) ORDER BY k"+strings.Replace(stillParts, "= 16", "= 8192", 1),
		"INSERT INTO $.t SELECT number, 1 FROM numbers(3000000)", "INSERT INTO $.t SELECT number * 1000, 2 FROM numbers(3000)")
	for keys, pays := range map[string]bool{"2999000 + number": true, "intHash32(number) % 3000000": false} {
		r := overHTTP(t, start(t, account+allExact), "checkout", nil)
		for round := range 8 {
			run(t, db, fmt.Sprintf("INSERT INTO $.t SELECT %s, %d FROM numbers(1000)", keys, round+3))
			if got, err := r.ask("SELECT count(), min(v) FROM " + db + ".t"); got != "3000000\t1" {
				t.Fatal(got, err)
			}
		}
		if got := updated(t, r.proxy); got > 0 != pays {
			t.Errorf("with the keys %s, %v answers were updated", keys, got)
		}
	}
}

func TestKeptStatesTakeAnyNameForAColumn(t *testing.T) {
	db, r := server.Database(t), overHTTP(t, keeping(t, allExact), "checkout", nil)
	run(t, db, "CREATE TABLE $.t (p String, d UInt8, r UInt8, h UInt8, g UInt8, f UInt8, row UInt8, range_text UInt8, group_bytes UInt8)"+
		" ENGINE = ReplacingMergeTree ORDER BY (p, d)"+stillParts, "INSERT INTO $.t SELECT toString(number % 5), number, 1, 1, 1, 1, 1, 1, 1 FROM numbers(50)")
	sql := "SELECT g, count(), sum(r + h + f + row + range_text + group_bytes) FROM " + db + ".t GROUP BY g"
	r.expect(t, sql, "1\t50\t300", false)
	for i, column := range []string{"r", "h", "f", "row", "range_text", "group_bytes"} {
		run(t, db, "ALTER TABLE $.t UPDATE "+column+" = 2 WHERE d = 7 SETTINGS mutations_sync = 1")
		r.expect(t, sql, fmt.Sprint("1\t50\t", 301+i), false)
	}
	if updated(t, r.proxy) == 0 {
		t.Error("no answer was an updated one")
	}
}
