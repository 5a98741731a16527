// Package audit_test checks the audit inside serve, against a real ClickHouse.
package audit_test

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

var server *chtest.Server

func TestMain(m *testing.M) {
	chtest.Main(m, &server, chtest.Options{
		Profiles: "<single><max_concurrent_queries_for_user>1</max_concurrent_queries_for_user></single>",
		Quotas:   "<many><interval><duration>2000000000</duration><queries>100000</queries></interval></many>",
		Users:    chtest.User("single", "single", "") + strings.Replace(chtest.User("rationed", "default", ""), "<quota>default", "<quota>many", 1),
	})
}

// shop has orders of which 1,000 in 1,200 stored rows are current, and a proxy that audits all that it can.
type shop struct {
	*testing.T
	*proxytest.Proxy
	db string
}

func newShop(t *testing.T, rules string) shop {
	t.Parallel()
	s := shop{T: t, db: server.Database(t)}
	s.directly("CREATE TABLE $.orders (id UInt32, month UInt8, note String, ver UInt32) ENGINE = ReplacingMergeTree(ver) PARTITION BY month ORDER BY id",
		"INSERT INTO $.orders SELECT number, 1, 'private', 1 FROM numbers(1000)", "INSERT INTO $.orders SELECT number, 2, 'private', 2 FROM numbers(200)")
	if !strings.Contains(rules, "audit:") {
		rules += "\naudit: {budget: 100%}"
	}
	s.Proxy = proxytest.Start(t, strings.ReplaceAll(rules, "$", s.db), server.Endpoint)
	return s
}

func (s shop) directly(statements ...string) (answer string) {
	s.Helper()
	for _, sql := range statements {
		answer = server.Must(s.T, strings.ReplaceAll(sql, "$", s.db))
	}
	return answer
}

func (s shop) read(user, sql string, params url.Values) string {
	s.Helper()
	answer, err := s.Post(s.Context(), user, params, strings.ReplaceAll(sql, "$", s.db))
	if err != nil {
		s.Fatal(err)
	}
	return answer
}

func (s shop) verdicts(verdict string) float64 {
	return s.Metric(s.T, "audits_total", "table="+s.db+".orders", "verdict="+verdict)
}

// readUntil repeats a read until the audit has given a verdict so often.
func (s shop) readUntil(verdict string, times float64, user, sql string) {
	s.Helper()
	chtest.Eventually(s.T, "the audit says "+verdict, func() bool {
		s.read(user, sql, nil)
		return s.verdicts(verdict) >= times
	})
}

// audited returns an aggregate of the audit's own queries of the orders.
func (s shop) audited(aggregate string) string {
	return s.directly("SYSTEM FLUSH LOGS", "SELECT "+aggregate+" FROM system.query_log WHERE type = 'QueryFinish'"+
		" AND query_id LIKE 'chproxy-dedup-audit-%' AND has(tables, '$.orders')")
}

const (
	exact = `tables: [{match: "$.*", freshness: exact}]`
	count = "SELECT count() FROM $.orders WHERE note = 'private'"
)

func TestAnEventualReadIsCountedWithItsErrorAndNoValue(t *testing.T) {
	for name, rules := range map[string]string{"eventual": "", "dry run": exact + "\ndry_run: true"} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t, rules)
			s.readUntil("differs", 1, "checkout", count)
			s.readUntil("same", 1, "viewer", "SELECT max(id) FROM $.orders")
			_, page := s.Get(t, "/")
			_, metrics := s.Get(t, "/metrics")
			if !strings.Contains(page, `data-label="Worst error">20%`) || strings.Contains(page+metrics+s.Logs(), "private") {
				t.Errorf("the page lacks the error of 20%%, or a literal shows:\n%s", page)
			}
			if got := s.audited("arraySort(groupUniqArray((user, Settings['readonly'])))"); got != "[('checkout','2'),('viewer','1')]" {
				t.Errorf("the audit read as %s", got)
			}
		})
	}
}

// The rule's promise is false, so the form that trusts it counts 200 keys twice.
func TestAWrongFormIsCaughtAndTurnedOff(t *testing.T) {
	s := newShop(t, `tables: [{match: "$.*", freshness: exact, keys_stay_in_partition: true}]`)
	s.directly("INSERT INTO $.orders SELECT number + 1000, 3, '', 1 FROM numbers(500000)")
	const sql = "SELECT count() FROM $.orders WHERE month < 3 AND note != 'secret'"
	if got := s.read("checkout", sql, nil); got != "1200" {
		t.Fatalf("the planted form gives %s", got)
	}
	s.readUntil("fault", 1, "checkout", sql)
	if got := s.read("checkout", sql, nil); got != "1000" {
		t.Errorf("after the fault the read gives %s", got)
	}
	_, page := s.Get(t, "/")
	for _, want := range []string{"the audit found a wrong answer", "shortcut=partitions", "relative_error=0.2", "plain_sql=", "ReplacingMergeTree"} {
		if !strings.Contains(s.Logs(), want) {
			t.Errorf("the log lacks %s", want)
		}
	}
	if !strings.Contains(page, "orders off by 20%") || strings.Contains(page+s.Logs(), "secret") {
		t.Errorf("the page lacks the fault, or a literal shows:\n%s", page)
	}
}

// A file that is changed behind the server's back is a change that no check can see.
func TestAKeptAnswerThatIsNoLongerTrueIsCaughtAndDropped(t *testing.T) {
	s := newShop(t, exact)
	s.KeepEveryRead()
	s.directly("DROP TABLE $.orders SYNC", "CREATE TABLE $.orders (id UInt8, n UInt8) ENGINE = ReplacingMergeTree ORDER BY id"+
		" SETTINGS min_bytes_for_wide_part = 0, min_rows_for_wide_part = 0", "CREATE TABLE $.other AS $.orders",
		"INSERT INTO $.orders VALUES (1, 4)", "INSERT INTO $.other VALUES (1, 5)")
	const sql = "SELECT sum(DISTINCT n) FROM $.orders"
	s.readUntil("confirmed", 1, "checkout", sql)
	file := func(table string) string {
		return filepath.Join(s.directly("SELECT path FROM system.parts WHERE database = '$' AND table = '"+table+"'"), "n.bin")
	}
	if err := os.Rename(file("other"), file("orders")); err != nil {
		t.Fatal(err)
	}
	s.readUntil("fault", 1, "checkout", sql)
	if got := s.read("checkout", sql, nil); got != "5" || !strings.Contains(s.Logs(), "shortcut=kept_answer") {
		t.Errorf("after the fault the read gives %s", got)
	}
}

func TestKeptStatesAreConfirmed(t *testing.T) {
	s := newShop(t, exact)
	s.KeepEveryRead()
	// Each read has a literal of its own, and so no kept answer.
	for n := 0; s.verdicts("confirmed") == 0; n++ {
		if s.read("checkout", fmt.Sprintf("SELECT count(), %d FROM $.orders", n), nil); n > 500 {
			t.Fatal("no read was confirmed")
		}
	}
	if got := s.directly("SYSTEM FLUSH LOGS", "SELECT count() > 0 FROM system.query_log WHERE query_id LIKE 'chproxy-dedup-audit-%' AND query LIKE '%countMerge%'"); got != "1" {
		t.Error("the audit ran no merge of states")
	}
}

func TestConcurrentWritesRaiseNoFault(t *testing.T) {
	s := newShop(t, exact)
	s.KeepEveryRead()
	var done atomic.Bool
	var writer sync.WaitGroup
	defer writer.Wait()
	defer done.Store(true)
	writer.Go(func() {
		for id := 2000; !done.Load(); id++ {
			if _, err := server.Post(t.Context(), "default", nil, fmt.Sprintf("INSERT INTO %s.orders VALUES (%d, 1, '', 1)", s.db, id)); err != nil {
				t.Error(err)
				return
			}
		}
	})
	chtest.Eventually(t, "the audit has met the writer", func() bool {
		for _, sql := range []string{count, "SELECT max(id) FROM $.orders", "SELECT sum(id) FROM $.orders"} {
			s.read("checkout", sql, nil)
		}
		return s.verdicts("unsettled") >= 15
	})
	if faults := s.verdicts("fault"); faults > 0 {
		t.Errorf("%v faults", faults)
	}
}

func TestWhatMustNotRunAgainIsSkippedAndCounted(t *testing.T) {
	s := newShop(t, "")
	for _, c := range []struct {
		reason, user, sql string
		params            url.Values
	}{
		{"limited_user", "single", count, nil},
		{"limited_user", "rationed", count + " LIMIT 1", nil},
		{"session", "checkout", count + " LIMIT 1, 1", url.Values{"session_id": {s.db}}},
		{"not_deterministic", "checkout", count + " AND rand() > 0", nil},
		{"leaves_server", "checkout", "SELECT count() FROM remote('" + server.Native + "', $.orders)", nil},
	} {
		before := s.Metric(t, "audits_skipped_total", "reason="+c.reason)
		chtest.Eventually(t, c.sql+" is skipped", func() bool {
			s.read(c.user, c.sql, c.params)
			return s.Metric(t, "audits_skipped_total", "reason="+c.reason) > before+1
		})
	}
	if got := s.audited("groupArrayIf(query, query_kind = 'Select')"); got != "[]" {
		t.Errorf("the audit ran %s", got)
	}
}

func TestARareShapeGetsItsTurnAndTheBudgetHolds(t *testing.T) {
	s := newShop(t, "audit: {budget: 20%}")
	began := time.Now()
	s.readUntil("differs", 3, "checkout", count)
	s.read("checkout", "SELECT max(id) FROM $.orders", nil)
	s.readUntil("same", 1, "checkout", count)
	// The last check has not been paid for yet.
	busy, _ := strconv.Atoi(s.audited("sum(query_duration_ms) - 3 * max(query_duration_ms)"))
	if elapsed := time.Since(began); time.Duration(busy)*time.Millisecond > elapsed/5 {
		t.Errorf("the audit's queries ran for %d ms of %s", busy, elapsed)
	}
}

func TestANewRollupThatIsWrongShowsAmongTheFindings(t *testing.T) {
	s := newShop(t, exact+"\ncatalog: {user: default}")
	await := func(want float64) {
		chtest.Eventually(t, fmt.Sprint(want, " findings"), func() bool {
			s.Clock.Advance(time.Minute)
			s.read("checkout", "SELECT 1", nil)
			return s.Metric(t, "findings", "id=view_counts_versions", "severity=error") == want
		})
	}
	s.directly("CREATE MATERIALIZED VIEW $.totals ENGINE = SummingMergeTree ORDER BY month AS SELECT month, count() AS n FROM $.orders GROUP BY month")
	await(1)
	if _, page := s.Get(t, "/?q=totals"); !strings.Contains(page, "adds up every row that is inserted into "+s.db+".orders") {
		t.Errorf("the page lacks the finding:\n%s", page)
	}
	s.directly("DROP VIEW $.totals")
	await(0)
}
