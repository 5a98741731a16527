package catalog_test

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

func TestKeptAnswersAreNotSharedAcrossUsersSettingsOrCallers(t *testing.T) {
	db := server.Database(t)
	run(t, db, append(amounts("t"), "CREATE TABLE $.u AS $.t", "INSERT INTO $.u (k, v) VALUES (1, 1)", "INSERT INTO $.u (k, v) VALUES (1, 2)")...)
	proxy := keeping(t, account+"callers: {loose: {client: loose}}\n"+
		fmt.Sprintf("tables: [{match: %s.u, freshness: exact, callers: {loose: eventual}, trust_claims: true}, {match: %[1]s.t, freshness: exact}]", db))
	sql := "SELECT currentUser(), sum(v) * {n:UInt8} FROM " + db + ".t WHERE k > 2"
	overHTTP(t, proxy, "checkout", url.Values{"param_n": {"1"}}).keep(t, sql, "checkout\t0")
	overHTTP(t, proxy, "dashboard", url.Values{"param_n": {"1"}}).keep(t, sql, "dashboard\t0")
	overHTTP(t, proxy, "checkout", url.Values{"param_n": {"2"}}).keep(t, sql, "checkout\t0")
	overHTTP(t, proxy, "checkout", url.Values{"param_n": {"1"}, "aggregate_functions_null_for_empty": {"1"}}).keep(t, sql, "checkout\t\\N")

	// One user, whose two programs have different rules for one of the tables.
	sql = fmt.Sprintf("SELECT count() FROM %s.u WHERE k IN (SELECT k FROM %[1]s.t)", db)
	for _, c := range [][2]string{{"loose", "2"}, {"strict", "1"}} {
		if got, _ := get(t, proxy, sql, "User-Agent", c[0]); got != c[1] {
			t.Errorf("%s got %q", c[0], got)
		}
	}
}

// get returns a read's answer as checkout, and the proxy's header.
func get(t *testing.T, proxy *proxytest.Proxy, sql string, header ...string) (answer, trace string) {
	t.Helper()
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, proxy.URL()+"/?query="+url.QueryEscape(sql), nil)
	request.SetBasicAuth("checkout", chtest.Password("checkout"))
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return strings.TrimSpace(string(body)), response.Header.Get("X-Chproxy-Dedup")
}

func TestTheHeaderTellsKeptFromFreshAndNoCacheRunsTheReadAnew(t *testing.T) {
	db, proxy := server.Database(t), keeping(t, allExact)
	run(t, db, amounts("t")...)
	for _, c := range []struct{ cacheControl, outcome, end string }{{"", "rewritten", "; fresh"}, {"", "cached", "; kept"}, {"no-cache", "rewritten", ")"}} {
		got, trace := get(t, proxy, "SELECT sum(DISTINCT v) FROM "+db+".t", "Cache-Control", c.cacheControl)
		if got != "3" || !strings.HasPrefix(trace, c.outcome) || !strings.HasSuffix(trace, c.end) {
			t.Errorf("%+v: %q with %q", c, got, trace)
		}
	}
	if runs := server.Must(t, "SYSTEM FLUSH LOGS", "SELECT count() FROM system.query_log WHERE type = 'QueryFinish'"+
		" AND query LIKE 'SELECT sum(DISTINCT v) FROM "+db+"%'"); runs != "2" {
		t.Errorf("the server ran the read %s times", runs)
	}
}

func TestOnlySessionsWithoutStateShareKeptAnswers(t *testing.T) {
	db, proxy := server.Database(t), keeping(t, allExact)
	run(t, db, amounts("t")...)
	sql := "SELECT v * {n:UInt8} FROM " + db + ".t ORDER BY k"
	session := func(id string) reader {
		return overHTTP(t, proxy, "checkout", url.Values{"session_id": {db + id}, "param_n": {"1"}})
	}
	session("first").keep(t, sql, "1\n2")
	session("second").expect(t, sql, "1\n2", true)
	for i, c := range [][2]string{
		{"SET limit = 1", "1"}, {"SET offset = 1", "2"}, {"SET extremes = 1", "1\n2\n\n1\n2"}, {"SET max_rows_to_read = 1", "code 158"},
		{"SET param_n = 3", "3\n6"}, {"SET max_threads = 1", "1\n2"}, {"CREATE TEMPORARY TABLE other (k UInt8)", "1\n2"},
	} {
		r := session(strconv.Itoa(i))
		if _, err := r.ask(c[0]); err != nil {
			t.Fatal(err)
		}
		r.name = c[0]
		r.expect(t, sql, c[1], false)
	}
	session("second").expect(t, sql, "1\n2", true)
	if r := session("format"); server.AtLeast(t, 26, 9) {
		r.expect(t, "SET default_format = 'Values'", "", false)
		r.expect(t, sql, "(1),(2)", false)
	}
}

func TestACheckRenewsAFreshnessWindow(t *testing.T) {
	db := server.Database(t)
	run(t, db, amounts("t")...)
	r, sql := overNative(t, keeping(t, account+`tables: [{match: "*.*", freshness: 1m}]`), "checkout"), "SELECT sum(v) FROM "+db+".t"
	r.expect(t, sql, "3", false)
	r.proxy.Clock.Advance(2 * time.Minute)
	r.expect(t, sql, "3", true)
	run(t, db, "INSERT INTO $.t (k, v) VALUES (3, 4)")
	r.expect(t, sql, "3", false) // within the new freshness window
	r.proxy.Clock.Advance(2 * time.Minute)
	r.expect(t, sql, "7", false)
}

func TestOnlyAReadThatRepeatsAndIsLargeIsChecked(t *testing.T) {
	db, proxy := schema(t, server.Database(t)), start(t, account+allExact)
	run(t, db, "INSERT INTO $.t SELECT number + 10, 1 FROM numbers(150000)")
	r, count := overHTTP(t, proxy, "checkout", nil), ownQueries(t)
	// Hashing 200 MB takes longer than a check on any machine.
	large := "SELECT sum(v), max(cityHash64(repeat(toString(k), 250))) > 0 FROM " + db + ".t"
	for i := range 3 {
		r.expect(t, "SELECT sum(v) FROM "+db+".t WHERE k = 1", "2", false)
		r.expect(t, fmt.Sprintf("%s WHERE k != %d", large, i+2), "150002\t1", false)
	}
	if n := count("query LIKE '%hash_of_all_files%'"); n > 0 {
		t.Errorf("%d checks", n)
	}
	r.expect(t, large, "150002\t1", false)
	r.keep(t, large, "150002\t1")
}

func TestKeptAnswersNeverLagBehindAConcurrentWriter(t *testing.T) {
	db, proxy := server.Database(t), keeping(t, account+allExact)
	run(t, db, "CREATE TABLE $.t (k UInt8, v UInt32) ENGINE = ReplacingMergeTree(v) ORDER BY k", "INSERT INTO $.t VALUES (1, 0)")
	const last = 12
	var acknowledged, served atomic.Int64
	var readers sync.WaitGroup
	for _, r := range []reader{overNative(t, proxy, "checkout"), overHTTP(t, proxy, "checkout", nil), overHTTP(t, proxy, "checkout", nil)} {
		readers.Go(func() {
			for oldest := int64(0); oldest < last && t.Context().Err() == nil; served.Add(1) {
				oldest = acknowledged.Load()
				answer, err := r.ask("SELECT sum(v) FROM " + db + ".t")
				if got, _ := strconv.ParseInt(answer, 10, 64); err != nil || got < oldest || got > acknowledged.Load()+1 {
					t.Errorf("%s got %q, %v after version %d", r.name, answer, err, oldest)
				}
			}
		})
	}
	for v := range int64(last) {
		// The pauses run from none to a few reads, so that inserts meet every step of one.
		awaited := served.Load() + v%4*3
		chtest.Eventually(t, "reads are served", func() bool { return served.Load() >= awaited })
		run(t, db, fmt.Sprintf("INSERT INTO $.t VALUES (1, %d)", v+1))
		acknowledged.Store(v + 1)
	}
	readers.Wait()
	if kept(t, proxy) == 0 {
		t.Error("no answer was kept")
	}
}
