package limits_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

// faulty returns the server behind shims, and counts the requests that have the
// marker. The replies to the first n are withheld, and their connections may be cut.
func faulty(t *testing.T, marker string, n int32, cut bool) (_ chtest.Endpoint, requests *atomic.Int32) {
	requests = new(atomic.Int32)
	shim := func(target string) string {
		s, marked := chtest.NewShim(t, target), map[int]bool{}
		s.SetFilter(func(c chtest.Chunk) (int, bool) {
			if !c.ToServer && marked[c.Conn] {
				return 0, cut
			}
			if c.ToServer && bytes.Contains(c.Data, []byte(marker)) && requests.Add(1) <= n {
				marked[c.Conn] = true
			}
			return len(c.Data), false
		})
		return s.Address
	}
	return chtest.Endpoint{Native: shim(server.Native), HTTP: shim(server.HTTP)}, requests
}

func cutting(t *testing.T, marker string) chtest.Endpoint {
	upstream, _ := faulty(t, marker, 1, true)
	return upstream
}

func TestAReadOnAConnectionThatDiesIsSentAgainAndCountedOnce(t *testing.T) {
	onBoth(t, func(t *testing.T, d door) {
		proxy := proxytest.Start(t, rules, cutting(t, "marked"))
		answers(t, d.run(proxy.Endpoint, call{user: "ingest", id: "again-" + d.name, sql: "SELECT 'marked'"}), "marked")
		equal(t, "retries", proxy.Metric(t, "read_retries_total", "protocol="+d.name), 1)
		equal(t, "failures", proxy.Metric(t, "query_errors_total"), 0)
	})
}

func TestAWriteOnAConnectionThatDiesIsNotSentAgain(t *testing.T) {
	onBoth(t, func(t *testing.T, d door) {
		table := server.Database(t) + ".marked"
		proxy := proxytest.Start(t, rules, cutting(t, "CREATE TABLE"))
		got := d.run(proxy.Endpoint, call{user: "ingest", sql: "CREATE TABLE " + table + " (n UInt8) ENGINE = Memory"})
		fails(t, got, proto.ErrNetworkError, "outcome is unknown")
		equal(t, "failures", proxy.Metric(t, "query_errors_total"), 1)
		equal(t, "refusals", proxy.Metric(t, "refusals_total"), 0)
	})
}

func TestAKillThatIsCutOnOneServerIsReported(t *testing.T) {
	const kill = "KILL QUERY WHERE query_id = 'nobody'"
	onBoth(t, func(t *testing.T, d door) {
		proxy := proxytest.Start(t, rules, server.Endpoint, cutting(t, kill))
		fails(t, d.run(proxy.Endpoint, call{user: "ingest", sql: kill}), proto.ErrNetworkError, "outcome is unknown")
		answers(t, d.run(proxy.Endpoint, call{user: "ingest", sql: kill}), "")
	})
}

func TestOneWaitingReaderTakesOverWhenTheFirstLeaves(t *testing.T) {
	const waiting = 10
	onBoth(t, func(t *testing.T, d door) {
		upstream, marked := faulty(t, "withheld", 1, false)
		proxy, table := proxytest.Start(t, rules, upstream), customers(t)
		sql := countOf(table) + " /* withheld */"
		first := d.send(proxy.Endpoint, call{user: "dashboard", sql: sql})
		chtest.Eventually(t, "the first read is sent", func() bool { return marked.Load() > 0 })
		var others []pending
		for i := range waiting + 1 {
			others = append(others, d.send(proxy.Endpoint, call{user: "dashboard", sql: sql}))
			defer others[i].Close()
		}
		others[waiting].Close()
		first.Close()
		for _, p := range others[:waiting] {
			answers(t, p.await(), "rows=2")
		}
		// The reader who left may have taken over before that was noticed.
		if runs := marked.Load() - 1; runs > 2 {
			t.Errorf("the waiting readers ran %d queries", runs)
		}
		if failures := proxy.Metric(t, "query_errors_total"); failures > 0 {
			t.Errorf("%v statements count as failed, though their clients only left", failures)
		}
	})
}

func TestOnlyAStatementThatMayHaveRunRetiresKeptAnswers(t *testing.T) {
	onBoth(t, func(t *testing.T, d door) {
		proxy, table := proxytest.Start(t, rules, server.Endpoint), customers(t)
		read := call{user: "dashboard", sql: countOf(table)}
		answers(t, d.run(proxy.Endpoint, read), "rows=2")
		for what, c := range map[string]call{
			"a wrong password": {user: "ingest", password: "wrong", sql: "DROP TABLE " + table},
			"a read-only user": {user: "viewer", sql: "DROP TABLE " + table},
			"a missing grant":  {user: "ungranted", sql: "DROP TABLE " + table},
			"a typing error":   {user: "ingest", sql: "DORP TABLE " + table},
			"another table":    {user: "ingest", sql: "DROP TABLE " + table + "_other"},
		} {
			if got := d.run(proxy.Endpoint, c); got.code == 0 {
				t.Fatalf("%s was accepted", what)
			}
			answers(t, d.run(proxy.Endpoint, read), "rows=2")
			equal(t, "misses after "+what, proxy.Metric(t, "cache_lookups_total", "result=miss"), 1)
		}
		answers(t, d.run(proxy.Endpoint, call{user: "ingest", sql: "TRUNCATE TABLE " + table}), "")
		answers(t, d.run(proxy.Endpoint, read), "rows=0")
	})
}

func TestAReadThatOverlapsAnExchangeIsRightOrRefused(t *testing.T) {
	onBoth(t, func(t *testing.T, d door) {
		proxy, table := proxytest.Start(t, rules, server.Endpoint), customers(t)
		server.Must(t, "CREATE TABLE "+table+"_plain (id UInt8, v UInt8) ENGINE = MergeTree ORDER BY id",
			"INSERT INTO "+table+"_plain VALUES (1, 2), (2, 1)")
		var readers sync.WaitGroup
		var done atomic.Bool
		for range 2 {
			readers.Go(func() {
				for !done.Load() {
					got := d.run(proxy.Endpoint, call{user: "checkout", sql: countOf(table)})
					if !strings.Contains(got.text, "DDL changed a table") {
						answers(t, got, "rows=2")
					}
				}
			})
		}
		for range 8 {
			answers(t, d.run(proxy.Endpoint, call{user: "ingest", sql: "EXCHANGE TABLES " + table + " AND " + table + "_plain"}), "")
			answers(t, d.run(proxy.Endpoint, call{user: "checkout", sql: countOf(table)}), "rows=2")
		}
		done.Store(true)
		readers.Wait()
	})
}

func TestANameThatOnlyAClientHasSaidIsNoLabel(t *testing.T) {
	onBoth(t, func(t *testing.T, d door) {
		passing := rules + "    unsupported: pass"
		for policy, metric := range map[string]string{rules: "refusals_total", passing: "unsupported_passed_total"} {
			proxy := proxytest.Start(t, policy, server.Endpoint)
			d.run(proxy.Endpoint, call{user: "checkout", sql: "SELECT * FROM cluster('x', 'db', 'anything')"})
			equal(t, metric, proxy.Metric(t, metric), 1)
			equal(t, metric+" without a table", proxy.Metric(t, metric, "table="), 1)
		}
	})
}

func TestRowsAndPasswordsStayOutOfTheLogAndTheStatusPage(t *testing.T) {
	onBoth(t, func(t *testing.T, d door) {
		proxy, table := proxytest.Start(t, rules, server.Endpoint), customers(t)
		statements := []string{
			"INSERT INTO " + table + " FROMAT CSV\nsecret,secret\n",
			"INSRT INTO " + table + " FORMAT CSV\nsecret,secret\n",
			`CREATE USER u IDENTIFIED BY "secret"`,
			"CREATE USER u IDENTIFIED BY secret",
			`SELECT * FROM no_function("host", "db", "t", "user", "secret")`,
		}
		for _, sql := range statements {
			d.run(proxy.Endpoint, call{user: "ingest", sql: sql})
		}
		_, page := proxy.Get(t, "/")
		for where, text := range map[string]string{"the log": proxy.Logs(), "the status page": page} {
			if strings.Contains(text, "secret") || !strings.Contains(text, "INSERT INTO "+table) {
				t.Errorf("%s has a secret, or lacks the statement: %s", where, text)
			}
		}
	})
}

func TestARewrittenStatementCanBeTraced(t *testing.T) {
	const trace = "rule at line 6 (final, plain)"
	onBoth(t, func(t *testing.T, d door) {
		proxy, table := proxytest.Start(t, rules, server.Endpoint), customers(t)
		for i, end := range []string{"", ";", " -- a comment", " ;\n\n"} {
			id := fmt.Sprint(table, i)
			answers(t, d.run(proxy.Endpoint, call{user: "viewer", id: id, sql: countOf(table) + end}), "rows=2")
			chtest.Eventually(t, "the log has the comment", func() bool {
				return strings.Contains(logged(t, "query", "query_id = '"+id+"'"), "/* chproxy-dedup: "+trace+" */")
			})
			proxy.AwaitLog(t, "query_id="+id)
		}
	})
}

func TestAnHTTPReplyTellsWhatTheProxyDid(t *testing.T) {
	table := customers(t)
	for policy, replies := range map[string][]struct{ user, sql, want string }{
		rules: {
			{"ingest", countOf(table), "untouched"},
			{"checkout", countOf(table), "rewritten; rule at line 6 (final, plain)"},
			{"dashboard", countOf(table), "rewritten; rule at line 6 (final, plain)"},
			{"dashboard", countOf(table), "cached; rule at line 6 (final, plain)"},
			{"checkout", "SELECT 1 /* freshness: exatc */", "refused; bad_hint"},
		},
		rules + "dry_run: true": {{"checkout", countOf(table), "untouched; dry run: rewritten; rule at line 6 (final, plain)"}},
	} {
		proxy := proxytest.Start(t, policy, server.Endpoint)
		for _, r := range replies {
			response, err := http.Post(proxy.URL()+"/?user="+r.user+"&password="+r.user, "", strings.NewReader(r.sql))
			must(t, err)
			_, _ = io.Copy(io.Discard, response.Body)
			response.Body.Close()
			equal(t, "the header for "+r.user, response.Header.Get("X-Chproxy-Dedup"), r.want)
		}
	}
}

func TestADryRunRecordsWhatTheReadReallyTook(t *testing.T) {
	onBoth(t, func(t *testing.T, d door) {
		proxy := proxytest.Start(t, rules+"dry_run: true", server.Endpoint)
		answers(t, d.run(proxy.Endpoint, call{user: "checkout", sql: countOf(customers(t)) + " WHERE NOT sleepEachRow(0.1)"}), "rows=3")
		seconds, rows := proxy.Metric(t, "rewrite_seconds_total"), proxy.Metric(t, "rewrite_read_rows_total")
		if seconds < 0.1 || rows == 0 {
			t.Errorf("it took %v s and read %v rows", seconds, rows)
		}
	})
}
