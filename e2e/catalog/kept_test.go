package catalog_test

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
	"chproxy-dedup/internal/upstream/catalog"
)

// keeping starts a proxy that keeps every read, and whose catalog learns nothing by age.
func keeping(t *testing.T, rules string) *proxytest.Proxy {
	proxy := start(t, rules)
	proxy.KeepEveryRead()
	proxy.Clock.Stop()
	return proxy
}

// reader is one client of a proxy.
type reader struct {
	name  string
	proxy *proxytest.Proxy
	ask   func(sql string) (string, error)
}

func overHTTP(t *testing.T, proxy *proxytest.Proxy, user string, params url.Values) reader {
	return reader{user + " over HTTP", proxy, func(sql string) (string, error) { return proxy.Post(t.Context(), user, params, sql) }}
}

func overNative(t *testing.T, proxy *proxytest.Proxy, user string) reader {
	options := proxy.DriverOptions(clickhouse.Native, user)
	options.MaxOpenConns = 1
	conn := chtest.Open(t, options)
	return reader{user + " over native", proxy, func(sql string) (string, error) { return chtest.Rows(t.Context(), conn, sql) }}
}

func kept(t *testing.T, proxy *proxytest.Proxy) float64 {
	return proxy.Metric(t, "cache_lookups_total", "result=kept")
}

// expect checks an answer, or an error's code, and whether it was a kept one.
func (r reader) expect(t *testing.T, sql, want string, wantKept bool) {
	t.Helper()
	before := kept(t, r.proxy)
	got := answerOrCode(r.ask(sql))
	if wasKept := kept(t, r.proxy) > before; got != want || wasKept != wantKept {
		t.Errorf("%s as %s: %q, kept: %t; want %q, kept: %t", sql, r.name, got, wasKept, want, wantKept)
	}
}

// keep runs a read, and sees that its repeat is kept.
func (r reader) keep(t *testing.T, sql, want string) {
	t.Helper()
	r.expect(t, sql, want, false)
	r.expect(t, sql, want, true)
}

var errorCode = regexp.MustCompile(`(?i)code: (\d+)`)

func answerOrCode(answer string, err error) string {
	if err == nil {
		return answer
	}
	if code := errorCode.FindStringSubmatch(err.Error()); code != nil {
		return "code " + code[1]
	}
	return err.Error()
}

// run sends statements past the proxy, with $ for the database.
func run(t *testing.T, db string, statements ...string) {
	t.Helper()
	for _, sql := range statements {
		server.Must(t, strings.ReplaceAll(sql, "$", db))
	}
}

// amounts makes a table whose two rows, in a partition each, sum to 3. Its parts merge only on demand.
func amounts(name string) []string {
	return []string{
		"CREATE TABLE $." + name + " (k UInt8, v UInt32, day Date DEFAULT '2100-01-01') ENGINE = ReplacingMergeTree PARTITION BY k ORDER BY k" +
			" SETTINGS enable_block_number_column = 1, enable_block_offset_column = 1, max_bytes_to_merge_at_max_space_in_pool = 0",
		"INSERT INTO $." + name + " (k, v) VALUES (1, 1), (2, 2)",
	}
}

const sumOfAmounts = "SELECT sum(v) FROM $.t"

func TestAKeptAnswerEndsWithEveryChangePastTheProxy(t *testing.T) {
	with, without := keeping(t, account+allExact), keeping(t, allExact)
	readers := []reader{overNative(t, with, "checkout"), overHTTP(t, without, "dashboard", nil)}
	other := []string{"CREATE TABLE $.u AS $.t", "INSERT INTO $.u (k, v) VALUES (1, 10), (2, 20)"}
	const stopped, onTheFly = "SYSTEM STOP MERGES $.t", sumOfAmounts + " SETTINGS apply_mutations_on_fly = 1"
	for _, c := range []struct {
		name, read    string
		setUp, change []string
		before, after string
		// pending is set if the change leaves a mutation, so that nothing is kept afterwards.
		pending bool
	}{
		{name: "insert", change: []string{"INSERT INTO $.t (k, v) VALUES (1, 5)"}, after: "7"},
		{name: "lightweight DELETE", change: []string{"DELETE FROM $.t WHERE k = 1"}, after: "2"},
		{name: "lightweight UPDATE", change: []string{"UPDATE $.t SET v = 7 WHERE k = 1"}, after: "9"},
		{name: "mutation", change: []string{"ALTER TABLE $.t UPDATE v = 7 WHERE k = 1 SETTINGS mutations_sync = 1"}, after: "9"},
		{name: "TTL merge", setUp: []string{
			"SYSTEM STOP TTL MERGES $.t", "INSERT INTO $.t VALUES (3, 4, '2001-01-01')",
			"ALTER TABLE $.t MODIFY TTL day SETTINGS materialize_ttl_after_modify = 0",
		}, before: "7", change: []string{"SYSTEM START TTL MERGES $.t", "OPTIMIZE TABLE $.t FINAL"}, after: "3"},
		{name: "REPLACE PARTITION", setUp: other, change: []string{"ALTER TABLE $.t REPLACE PARTITION 1 FROM $.u"}, after: "12"},
		{name: "MOVE PARTITION", setUp: other, change: []string{"ALTER TABLE $.t MOVE PARTITION 1 TO TABLE $.u"}, after: "2"},
		{name: "DETACH PARTITION", change: []string{"ALTER TABLE $.t DETACH PARTITION 2"}, after: "1"},
		{name: "ATTACH PARTITION", setUp: []string{"ALTER TABLE $.t DETACH PARTITION 2"}, before: "1",
			change: []string{"ALTER TABLE $.t ATTACH PARTITION 2"}, after: "3"},
		{name: "the same files in another order", setUp: []string{"INSERT INTO $.t (k, v) VALUES (1, 5)"}, before: "7", change: []string{
			"ALTER TABLE $.t DETACH PARTITION 1", "ALTER TABLE $.t ATTACH PART '1_3_3_1'", "ALTER TABLE $.t ATTACH PART '1_1_1_1'",
		}, after: "3"},
		{name: "the same files under another name", read: "SELECT max(_part) FROM $.t", before: "2_2_2_1",
			change: []string{"ALTER TABLE $.t DETACH PARTITION 2", "ALTER TABLE $.t ATTACH PARTITION 2", "DETACH TABLE $.t SYNC", "ATTACH TABLE $.t"}, after: "2_3_3_1"},
		{name: "TRUNCATE", change: []string{"TRUNCATE $.t", "INSERT INTO $.t (k, v) VALUES (1, 3), (2, 4)"}, after: "7"},
		{name: "the same names after TRUNCATE", change: []string{
			"TRUNCATE $.t", "DETACH TABLE $.t SYNC", "ATTACH TABLE $.t", "INSERT INTO $.t (k, v) VALUES (1, 3), (2, 4)",
		}, after: "7"},
		{name: "EXCHANGE", setUp: other, change: []string{"EXCHANGE TABLES $.t AND $.u"}, after: "30"},
		{name: "DROP and CREATE", change: []string{"DROP TABLE $.t SYNC", amounts("t")[0], "INSERT INTO $.t (k, v) VALUES (1, 3), (2, 4)"}, after: "7"},
		{name: "MODIFY DEFAULT", read: "SELECT sum(w) FROM $.t", setUp: []string{"ALTER TABLE $.t ADD COLUMN w UInt32 DEFAULT v"},
			change: []string{"ALTER TABLE $.t MODIFY COLUMN w DEFAULT v * 2"}, after: "6"},
		{name: "MODIFY ALIAS", read: "SELECT sum(w) FROM $.t", setUp: []string{"ALTER TABLE $.t ADD COLUMN w UInt32 ALIAS v"},
			change: []string{"ALTER TABLE $.t MODIFY COLUMN w UInt32 ALIAS v * 2"}, after: "6"},
		{name: "MODIFY type", read: "SELECT toTypeName(max(v)) FROM $.t", before: "UInt32",
			change: []string{"ALTER TABLE $.t MODIFY COLUMN v UInt64"}, after: "UInt64"},
		{name: "view", read: "SELECT sum(v) FROM $.w", setUp: []string{"CREATE VIEW $.w AS SELECT v FROM $.t FINAL"},
			change: []string{"CREATE OR REPLACE VIEW $.w AS SELECT v * 2 AS v FROM $.t FINAL"}, after: "6"},
		{name: "table beneath a view", read: "SELECT sum(v) FROM $.w", setUp: []string{"CREATE VIEW $.w AS SELECT v FROM $.t"},
			change: []string{"INSERT INTO $.t (k, v) VALUES (1, 5)"}, after: "7"},
		{name: "table after IN", read: sumOfAmounts + " WHERE k IN $.keys",
			setUp:  []string{"CREATE TABLE $.keys ENGINE = MergeTree ORDER BY k AS SELECT 1 AS k"},
			before: "1", change: []string{"INSERT INTO $.keys VALUES (2)"}, after: "3"},
		{name: "pending mutation", read: onTheFly, setUp: []string{stopped},
			change: []string{"ALTER TABLE $.t UPDATE v = 7 WHERE k = 1 SETTINGS mutations_sync = 0"}, after: "9", pending: true},
		{name: "pending CLEAR COLUMN", setUp: []string{stopped},
			change: []string{"ALTER TABLE $.t CLEAR COLUMN v SETTINGS alter_sync = 0"}, after: "0", pending: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			db := server.Database(t)
			sql := strings.ReplaceAll(cmp.Or(c.read, sumOfAmounts), "$", db)
			run(t, db, append(amounts("t"), c.setUp...)...)
			for _, r := range readers {
				r.keep(t, sql, cmp.Or(c.before, "3"))
			}
			run(t, db, c.change...)
			for _, r := range readers {
				if c.name == "view" {
					r.proxy.Clock.Advance(catalog.MaxAge) // the plan may have the view's text in it
				}
				r.expect(t, sql, c.after, false)
				if c.pending {
					r.expect(t, sql, c.after, false)
				}
			}
		})
	}
}

func TestNothingIsKeptWhileOneMutationGivesWayToAnother(t *testing.T) {
	db, r := server.Database(t), overHTTP(t, keeping(t, account+allExact), "checkout", url.Values{"apply_mutations_on_fly": {"1"}})
	sql := strings.ReplaceAll(sumOfAmounts, "$", db)
	run(t, db, append(amounts("t"), "SYSTEM STOP MERGES $.t", "ALTER TABLE $.t UPDATE v = 7 WHERE k = 1 SETTINGS mutations_sync = 0")...)
	r.expect(t, sql, "9", false)
	run(t, db, "KILL MUTATION WHERE database = '$'", "ALTER TABLE $.t UPDATE v = 8 WHERE k = 1 SETTINGS mutations_sync = 0")
	r.expect(t, sql, "10", false)
}

func TestAnAnswerIsNotKeptIfItsTableChangedDuringTheRead(t *testing.T) {
	db := server.Database(t)
	run(t, db, amounts("t")...)
	// The insert lands after the first check, and before the query.
	proxy := proxytest.Start(t, allExact, beforeQuery(t, db, func() { run(t, db, "INSERT INTO $.t (k, v) VALUES (3, 4)") }))
	proxy.KeepEveryRead()
	r, sql := overHTTP(t, proxy, "default", url.Values{"query_id": {db}}), "SELECT sum(DISTINCT v) FROM "+db+".t" // which gets no states
	r.expect(t, sql, "7", false)
	run(t, db, "ALTER TABLE $.t DROP PARTITION 3", "DETACH TABLE $.t SYNC", "ATTACH TABLE $.t") // which clears the empty part
	r.keep(t, sql, "3")
}

func TestAReadDoesNotShareACheckThatBeganBeforeItArrived(t *testing.T) {
	db, link := server.Database(t), chtest.NewShim(t, server.Native)
	run(t, db, amounts("t")...)
	t.Setenv("CATALOG_PASSWORD", chtest.Password("catalog"))
	proxy := proxytest.Start(t, account+allExact, chtest.Endpoint{Native: link.Address, HTTP: server.HTTP})
	proxy.KeepEveryRead()
	r, sql := overHTTP(t, proxy, "checkout", nil), "SELECT sum(DISTINCT v) FROM "+db+".t"
	r.keep(t, sql, "3")

	// The first read's list of parts is held up until the second read has begun its check.
	var listed atomic.Bool
	var checks atomic.Int32
	link.SetFilter(func(chunk chtest.Chunk) (int, bool) {
		if bytes.Contains(chunk.Data, []byte("SHOW ACCESS")) {
			checks.Add(1)
		}
		if bytes.Contains(chunk.Data, []byte("2_2_2_")) && !listed.Swap(true) {
			chtest.Eventually(t, "the second read is checked", func() bool { return checks.Load() > 1 })
			server.Must(t, "SHOW ACCESS", "SHOW ACCESS") // by when it waits for the parts
		}
		return len(chunk.Data), false
	})
	var first sync.WaitGroup
	first.Go(func() { _, _ = r.ask(sql) })
	defer first.Wait()
	chtest.Eventually(t, "the first read is checked", listed.Load)
	run(t, db, "INSERT INTO $.t (k, v) VALUES (3, 4)")
	if got, err := r.ask(sql); got != "7" {
		t.Errorf("the second read got %q, %v", got, err)
	}
}

func TestAViewThatLeadsElsewhereIsNotKeptUnderItsOldTables(t *testing.T) {
	db, r := server.Database(t), overHTTP(t, keeping(t, allExact), "default", nil)
	run(t, db, append(append(amounts("t"), amounts("u")...), "CREATE VIEW $.w AS SELECT k FROM $.u FINAL", "CREATE TABLE $.m (k UInt8) ENGINE = Memory")...)
	if err := r.proxy.Reload(t, fmt.Sprintf("tables: [{match: %s.t, freshness: exact}]", db)); err != nil {
		t.Fatal(err)
	}
	sql := strings.ReplaceAll(sumOfAmounts+" WHERE k IN (SELECT k FROM $.w)", "$", db)
	r.keep(t, sql, "3")
	run(t, db, "CREATE OR REPLACE VIEW $.w AS SELECT k FROM $.m")
	r.expect(t, sql, "0", false)
	run(t, db, "INSERT INTO $.m VALUES (2)")
	r.expect(t, sql, "2", false)
}

func TestAReadThatRestsOnMoreThanItsPartsIsNeverKept(t *testing.T) {
	db, proxy := server.Database(t), keeping(t, account+allExact)
	run(t, db, append(amounts("t"),
		"CREATE TABLE $.m ENGINE = Memory AS SELECT 1::UInt64 AS k, 5 AS w",
		"CREATE DICTIONARY $.d (k UInt64, w UInt8) PRIMARY KEY k SOURCE(CLICKHOUSE(DB '$' TABLE 'm')) LAYOUT(FLAT()) LIFETIME(0)",
		"ALTER TABLE $.t ADD COLUMN looked_up UInt8 ALIAS dictGet('$.d', 'w', toUInt64(k)), ADD COLUMN doubled UInt32 ALIAS looked_up * 2",
		"ALTER TABLE $.t ADD COLUMN seen DateTime DEFAULT now()",
		"CREATE VIEW $.recent AS SELECT v FROM $.t WHERE day > today()", "CREATE FUNCTION $_twice AS x -> x * 2",
		"CREATE TABLE $.merged AS $.t ENGINE = Merge($, '^t')")...)
	t.Cleanup(func() { _, _ = server.Post(context.Background(), "default", nil, "DROP FUNCTION "+db+"_twice") })
	r := overHTTP(t, proxy, "checkout", nil)
	for sql, want := range map[string]string{
		sumOfAmounts + " WHERE day > now()": "3", sumOfAmounts + " WHERE rand() >= 0": "3", "SELECT sum(v) FROM $.recent": "3",
		sumOfAmounts + " WHERE k IN (SELECT k FROM $.m)": "1", sumOfAmounts + " WHERE k IN (SELECT dummy + 1 FROM system.one)": "1",
		"SELECT sum(doubled) FROM $.t": "10", "SELECT sum($_twice(v)) FROM $.t": "6", sumOfAmounts + " WHERE seen > 0": "3",
		"SELECT count() FROM (SELECT DISTINCT * FROM $.t)": "2", "SELECT sum(v) FROM $.merged": "3",
		sumOfAmounts + " SETTINGS additional_result_filter = 'now() > 0'":              "3",
		sumOfAmounts + " SETTINGS max_result_rows = 5, result_overflow_mode = 'break'": "3",
	} {
		before := proxy.Metric(t, "cache_unkept_total", "reason=volatile")
		for range 2 {
			r.expect(t, strings.ReplaceAll(sql, "$", db), want, false)
		}
		if counted := proxy.Metric(t, "cache_unkept_total", "reason=volatile") - before; counted != 2 {
			t.Errorf("%s was counted as volatile %v times", sql, counted)
		}
	}
	filtered := overHTTP(t, proxy, "checkout", url.Values{"additional_result_filter": {"now() > 0"}})
	for range 2 {
		filtered.expect(t, strings.ReplaceAll(sumOfAmounts, "$", db), "3", false)
	}

	// Such columns matter only to the reads that use them, and a default only until it is stored.
	r.keep(t, "SELECT count(*) FROM "+db+".t", "2")
	run(t, db, "OPTIMIZE TABLE $.t FINAL")
	r.keep(t, "SELECT sum(v) FROM "+db+".t WHERE seen > 0", "3")
}
