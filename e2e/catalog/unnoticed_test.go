package catalog_test

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
	"chproxy-dedup/internal/upstream/catalog"
)

// almostMaxAge is an age at which the catalog still uses an answer, and the account renews it in the background.
const almostMaxAge = catalog.MaxAge - 400*time.Millisecond

func TestAMergeTableOf200TakesAHandfulOfQueries(t *testing.T) {
	db := schema(t, server.Database(t))
	var creates []string
	for i := range 199 {
		creates = append(creates, fmt.Sprintf("CREATE TABLE %s.t%d AS %[1]s.t", db, i))
	}
	server.Must(t, append(creates, "CREATE TABLE "+db+".all AS "+db+".t ENGINE = Merge('"+db+"', '^t[0-9]*$')")...)
	withAndWithout(t, allExact, func(t *testing.T, proxy *proxytest.Proxy) {
		proxy.Clock.Stop()
		count := ownQueries(t)
		want(t, proxy.Endpoint, "dashboard", db+".all", nil)
		// Tables that were created a moment ago have the list of materialized views read again.
		if n := count("query NOT LIKE '%currentUser()%'"); n == 0 || n > 13 {
			t.Errorf("%d queries", n)
		}
	})
}

func TestUsersShareTheAccountsDefinitionsAndAreAskedAboutOnce(t *testing.T) {
	db := schema(t, server.Database(t))
	proxy, count := start(t, account+allExact), ownQueries(t)
	users := []string{"dashboard", "checkout", "viewer"}
	readAll := func() {
		for _, user := range users {
			want(t, proxy.Endpoint, user, db+".t", nil)
			want(t, proxy.Endpoint, user, db+".log", nil)
		}
	}
	chtest.Eventually(t, "the account has renewed twice", func() bool {
		proxy.Clock.Advance(almostMaxAge)
		readAll()
		return count("has(tables, 'system.grants')") >= 3
	})
	// One for its profile, and one for its grants.
	if n := count("user != 'catalog'"); n != 2*len(users) {
		t.Errorf("%d queries as the users", n)
	}
}

func TestACallerLearnsNothingFromTheAccountsCopy(t *testing.T) {
	server.Must(t, "CREATE DATABASE closed", "CREATE DATABASE open",
		"CREATE TABLE closed.some (k UInt8, secret_version UInt8) ENGINE = ReplacingMergeTree(secret_version) ORDER BY k")
	schema(t, "closed")
	schema(t, "open")
	proxy := start(t, account+strings.Replace(allExact, "exact}", "exact, strategy: argmax}", 1))
	want(t, proxy.Endpoint, "dashboard", "closed.t", nil)
	proxy.Must(t, "SELECT k FROM closed.some")
	want(t, proxy.Endpoint, "narrow", "open.t", nil)
	rewrites := proxy.Metric(t, "rewrites_total", "table=closed.t")
	for _, sql := range []string{"SELECT k FROM closed.t", "SELECT k FROM closed.some", "SELECT k FROM merge('closed', '^t$')"} {
		_, direct := server.Post(t.Context(), "narrow", nil, sql)
		_, err := proxy.Post(t.Context(), "narrow", nil, sql)
		if text := fmt.Sprint(err); (err == nil) != (direct == nil) || strings.Contains(text, "secret") || strings.Contains(text, "argMax") {
			t.Errorf("%s: %v\ndirectly: %v", sql, err, direct)
		}
	}
	if proxy.Metric(t, "rewrites_total", "table=closed.t") != rewrites {
		t.Error("a table that the caller cannot see was rewritten")
	}
}

func TestASequentialClientStaysWithinALimitOfOneQuery(t *testing.T) {
	db := schema(t, server.Database(t))
	withAndWithout(t, allExact, func(t *testing.T, proxy *proxytest.Proxy) {
		count := ownQueries(t)
		conn := chtest.Open(t, proxy.DriverOptions(clickhouse.Native, "single"))
		id := 1
		chtest.Eventually(t, "the catalog has renewed twice", func() bool {
			proxy.Clock.Advance(almostMaxAge)
			for _, table := range []string{".t", ".log", ".t_view"} {
				sql := "SELECT sum(v) FROM " + db + table + " WHERE k = 1 AND NOT sleep(0.01)"
				if got, err := chtest.Rows(t.Context(), conn, sql); got != "2" {
					t.Fatalf("%s: %q, %v", sql, got, err)
				}
			}
			id++
			if err := conn.Exec(t.Context(), fmt.Sprintf("INSERT INTO %s.t VALUES (%d, 1)", db, id)); err != nil {
				t.Fatal(err)
			}
			return count("query LIKE 'SHOW GRANTS%' AND user = 'single'") >= 3 ||
				count("has(tables, 'system.grants')") >= 3
		})
	})
}

func TestAQuestionThatCouldNotBeAskedIsNotRememberedAndMakesNoReadRaw(t *testing.T) {
	db := schema(t, server.Database(t))
	proxy := start(t, strings.Replace(allExact, "exact}", "exact, unsupported: pass}", 1))
	want(t, proxy.Endpoint, "single", db+".t", nil)
	// The user's one query is taken while the view has yet to be described.
	count := ownQueries(t)
	var busy sync.WaitGroup
	busy.Go(func() {
		const endless = "SELECT count() FROM system.numbers WHERE NOT sleep(0.1)"
		_, _ = server.Post(t.Context(), "single", url.Values{"query_id": {db}}, endless)
	})
	chtest.Eventually(t, "the limit is reached", func() bool {
		return server.Must(t, "SELECT count() FROM system.processes WHERE query_id = '"+db+"'") == "1"
	})
	_, err := proxy.Post(t.Context(), "single", nil, "SELECT sum(v) FROM "+db+".view_of_log WHERE k = 1")
	if text := fmt.Sprint(err); !strings.Contains(text, "Code: 202") || count("exception_code = 202") == 0 {
		t.Errorf("while the limit is reached: %v", err)
	}
	server.Must(t, "KILL QUERY WHERE query_id = '"+db+"' SYNC")
	busy.Wait()
	want(t, proxy.Endpoint, "single", db+".view_of_log", nil)
	if passed := proxy.Metric(t, "unsupported_passed_total"); passed != 0 {
		t.Errorf("%v reads were let through", passed)
	}
}

func TestDescribingAViewReadsNoDataOrElseHoldsUpNobodyElse(t *testing.T) {
	db := schema(t, server.Database(t))
	server.Must(t, "CREATE VIEW "+db+".slow AS SELECT k, v, (SELECT count() FROM numbers(100000) WHERE NOT sleep(0.05)) AS n FROM "+db+".log",
		"CREATE VIEW "+db+".endless AS SELECT k, v, (SELECT count() FROM system.numbers WHERE NOT sleep(0.1)) AS n FROM "+db+".log")
	proxy, count := start(t, allExact), ownQueries(t)
	want(t, proxy.Endpoint, "dashboard", db+".slow", nil)
	if explains := count("query LIKE '%EXPLAIN json%slow%'"); explains == 0 || count("query LIKE '%EXPLAIN%' AND read_rows > 10") > 0 {
		t.Errorf("%d EXPLAINs, of which some read the subquery's rows", explains)
	}

	// A read-only user cannot cut the subquery short.
	ctx, cancel := context.WithCancel(t.Context())
	var readers sync.WaitGroup
	for range 40 {
		readers.Go(func() { _, _ = proxy.Post(ctx, "viewer", nil, "SELECT count() FROM "+db+".endless") })
	}
	running := func() string {
		return server.Must(t, "SELECT count() FROM system.processes WHERE user = 'viewer' AND query LIKE '%endless%'")
	}
	chtest.Eventually(t, "the view is being described", func() bool { return running() != "0" })
	want(t, proxy.Endpoint, "checkout", db+".view_of_log", nil)
	want(t, proxy.Endpoint, "viewer", db+".t", nil)
	proxy.Must(t, "INSERT INTO "+db+".t VALUES (2, 1)")
	if n := running(); n != "1" {
		t.Errorf("40 readers have %s queries running", n)
	}
	cancel()
	readers.Wait()
	server.Must(t, "KILL QUERY WHERE user = 'viewer' SYNC")
}

func TestNoProfileFailsTheProxysOwnQueries(t *testing.T) {
	db := schema(t, server.Database(t))
	users := []string{"shallow"}
	for name := range hostile {
		users = append(users, name, name+"_readonly")
	}
	withAndWithout(t, allExact, func(t *testing.T, proxy *proxytest.Proxy) {
		for _, user := range users {
			if user == "cached_readonly" { // gets as far as the rewrite, which cannot keep an old answer out
				_, err := proxy.Post(t.Context(), user, url.Values{"session_id": {t.Name()}}, "SELECT v FROM "+db+".t")
				if !strings.Contains(fmt.Sprint(err), "the query cache can return an old answer") {
					t.Errorf("as %s: %v", user, err)
				}
				continue
			}
			want(t, proxy.Endpoint, user, db+".t", nil)
			want(t, proxy.Endpoint, user, db+".t", url.Values{"session_id": {t.Name()}})
			if user != "shallow" { // the rewritten read is deeper than this
				want(t, proxy.Endpoint, user, db+".log", nil)
			}
		}
	})
}

func TestNoSessionFailsTheProxysOwnQueries(t *testing.T) {
	db := schema(t, server.Database(t))
	proxy := start(t, allExact)
	for _, protocol := range chtest.Protocols {
		for setting, refusal := range map[string]string{
			"max_ast_depth = 8": "", "max_query_size = 300": "", "use_query_cache = 1": "", "dialect = 'kusto'": "chproxy-dedup: ",
		} {
			options := proxy.DriverOptions(protocol, "dashboard")
			options.MaxOpenConns = 1
			if protocol == clickhouse.HTTP {
				options.Settings = clickhouse.Settings{"session_id": t.Name() + setting}
			}
			conn := chtest.Open(t, options)
			if err := conn.Exec(t.Context(), "SET "+setting); err != nil {
				t.Fatal(err)
			}
			got, err := chtest.Rows(t.Context(), conn, "SELECT v FROM "+db+".t")
			if refusal == "" && got != "2" || refusal != "" && !strings.Contains(fmt.Sprint(err), refusal) {
				t.Errorf("%s after SET %s: %q, %v", protocol, setting, got, err)
			}
		}
	}
}

func TestAnAccountThatCannotLogInIsNotTheReadersError(t *testing.T) {
	db := schema(t, server.Database(t))
	t.Setenv("CATALOG_PASSWORD", "wrong")
	proxy := proxytest.Start(t, account+allExact, server.Endpoint)
	for _, table := range []string{".t", ".log", ".t_view"} {
		want(t, proxy.Endpoint, "dashboard", db+table, nil)
	}
	proxy.Must(t, "INSERT INTO "+db+".t VALUES (2, 1)")
	if got := proxy.Must(t, "SELECT sum(v) FROM merge('"+db+"', '^t$') WHERE k = 1"); got != "2" {
		t.Errorf("merge() gave %s", got)
	}
	_, err := proxy.Post(t.Context(), "narrow", nil, "SELECT * FROM "+db+".t")
	if text := fmt.Sprint(err); !strings.Contains(text, `chproxy-dedup: `) || !strings.Contains(text, `account "catalog" cannot log in`) {
		t.Errorf("a table that only the account could see: %v", err)
	}
}

func TestAServerThatIsTooOldIsRefusedByName(t *testing.T) {
	shim := chtest.NewShim(t, server.Native)
	shim.SetFilter(func(chunk chtest.Chunk) (int, bool) {
		const hello = "\x00\x0aClickHouse" // then come the major and the minor version
		if !chunk.ToServer && strings.HasPrefix(string(chunk.Data), hello) {
			copy(chunk.Data[len(hello):], []byte{24, 3})
		}
		return len(chunk.Data), false
	})
	proxy := proxytest.Start(t, allExact, chtest.Endpoint{Native: shim.Address, HTTP: server.HTTP})
	_, err := proxy.Post(t.Context(), "dashboard", nil, "SELECT 1 FROM t")
	if text := fmt.Sprint(err); !strings.Contains(text, "version 24.3") || !strings.Contains(text, "supports is 24.8") {
		t.Error(err)
	}
}

func TestAnIdleProxySendsNoQueries(t *testing.T) {
	db := schema(t, server.Database(t))
	proxy := start(t, account+allExact)
	want(t, proxy.Endpoint, "dashboard", db+".view_of_log", nil)
	chtest.Eventually(t, "no query comes for longer than an answer lasts", func() bool {
		count := ownQueries(t)
		server.Must(t, "SELECT sleep(2)", "SELECT sleep(1.5)")
		return count("1") == 0
	})
}
