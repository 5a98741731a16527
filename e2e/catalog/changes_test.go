package catalog_test

import (
	"fmt"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
	"chproxy-dedup/internal/upstream/catalog"
)

// beforeQuery returns the server behind a relay, which calls once before it passes on the HTTP request with a query id.
func beforeQuery(t *testing.T, id string, once func()) chtest.Endpoint {
	once = sync.OnceFunc(once)
	relay := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		if r.SetURL(&url.URL{Scheme: "http", Host: server.HTTP}); r.In.URL.Query().Get("query_id") == id {
			once()
		}
	}})
	t.Cleanup(relay.Close)
	return chtest.Endpoint{Native: server.Native, HTTP: relay.Listener.Addr().String()}
}

func TestDDLOnANamesakeDoesNotRepeatARead(t *testing.T) {
	db, own := schema(t, server.Database(t)), server.Database(t)
	// The read is held on its way until all the DDL has run.
	sent, release := make(chan struct{}), make(chan struct{})
	proxy := proxytest.Start(t, allExact, beforeQuery(t, db, func() { close(sent); <-release }))
	var reading sync.WaitGroup
	reading.Go(func() { want(t, proxy.Endpoint, "dashboard", db+".t", url.Values{"query_id": {db}}) })
	<-sent
	inOwn, inTheirs := url.Values{"database": {own}}, url.Values{"database": {db}, "session_id": {t.Name()}}
	for range 2 {
		for _, step := range []struct {
			params   url.Values
			sql      string
			rejected bool
		}{
			{inOwn, "CREATE OR REPLACE TABLE t (k UInt8) ENGINE = Memory", false},
			{inOwn, "CREATE OR REPLACE VIEW v AS SELECT * FROM " + db + ".t", false},
			{inTheirs, "CREATE TEMPORARY TABLE t (k UInt8)", false},
			{inTheirs, "DROP TABLE t", false},
			{inTheirs, "CREATE TABLE t (k UInt8) ENGINE = Memory", true},
			{inTheirs, "ALTER TABLE t DROP COLUMN absent", true},
		} {
			if _, err := proxy.Post(t.Context(), "checkout", step.params, step.sql); (err != nil) != step.rejected {
				t.Errorf("%s: %v", step.sql, err)
			}
		}
	}
	close(release)
	reading.Wait()
	if runs := server.Must(t, "SYSTEM FLUSH LOGS", "SELECT count() FROM system.query_log WHERE type = 'QueryStart' AND query_id = '"+db+"'"); runs != "1" {
		t.Errorf("the read ran %s times", runs)
	}
}

func TestATableSwappedPastTheProxyGivesNoErrorOfTheOldPlan(t *testing.T) {
	proxy := start(t, allExact)
	proxy.Clock.Stop()
	for _, protocol := range chtest.Protocols {
		for _, read := range []string{"SELECT sum(v) FROM $.t", "SELECT sum(v) FROM $.t_view", "INSERT INTO $.copy SELECT * FROM $.t"} {
			db := schema(t, server.Database(t))
			server.Must(t, "CREATE TABLE "+db+".plain (k UInt32, v UInt32) ENGINE = MergeTree ORDER BY k AS SELECT 1, 7",
				"CREATE TABLE "+db+".copy AS "+db+".plain")
			conn, sql := chtest.Open(t, proxy.DriverOptions(protocol, "dashboard")), strings.ReplaceAll(read, "$", db)
			if err := conn.Exec(t.Context(), sql); err != nil {
				t.Fatal(err)
			}
			server.Must(t, "EXCHANGE TABLES "+db+".t AND "+db+".plain")
			if strings.HasPrefix(sql, "INSERT") {
				if err := conn.Exec(t.Context(), sql); err != nil {
					t.Errorf("%s: %v", protocol, err)
				}
				sql = "SELECT max(v) FROM " + db + ".copy"
			}
			if got, err := chtest.Rows(t.Context(), conn, sql); got != "7" || server.Must(t, sql) != "7" {
				t.Errorf("%s over %s: %q, %v", read, protocol, got, err)
			}
		}
	}
}

func TestATableThatTheServerHasYetToLoadIsReadExactly(t *testing.T) {
	for _, rules := range []string{allExact, account + allExact} {
		db := server.Database(t)
		server.Must(t, "DROP DATABASE "+db+" SYNC", "CREATE DATABASE "+db+" ENGINE = Atomic SETTINGS lazy_load_tables = 1",
			"CREATE TABLE "+db+".t (k UInt32, v UInt32) ENGINE = ReplacingMergeTree(v) PARTITION BY v ORDER BY k",
			"INSERT INTO "+db+".t VALUES (1, 1), (1, 2)", "DETACH DATABASE "+db+" SYNC", "ATTACH DATABASE "+db)
		if engine := server.Must(t, "SELECT engine FROM system.tables WHERE database = '"+db+"'"); engine != "TableProxy" {
			t.Fatalf("the table is loaded already, as %s", engine)
		}
		want(t, start(t, rules).Endpoint, "viewer", db+".t", nil)
	}
}

func TestARemoteEngineIsNotJudgedByTheLocalTableOfItsName(t *testing.T) {
	db := schema(t, server.Database(t))
	server.Must(t, fmt.Sprintf("CREATE TABLE %s.far (k UInt32, v UInt32) ENGINE = Remote('%s', %[1]s, t)", db, server.Native))
	if got, err := start(t, allExact).Post(t.Context(), "dashboard", nil, "SELECT v FROM "+db+".far"); !strings.Contains(fmt.Sprint(err), "another server") {
		t.Errorf("%q, %v", got, err)
	}
}

func TestViewsWithinViewsAreCheckedByOneExplain(t *testing.T) {
	db := schema(t, server.Database(t))
	view := db + ".t_view"
	for i := range 4 {
		outer := fmt.Sprint(db, ".v", i)
		server.Must(t, "CREATE VIEW "+outer+" AS SELECT k, v FROM "+view)
		view = outer
	}
	proxy := start(t, allExact)
	proxy.Clock.Stop()
	conn := chtest.Open(t, proxy.DriverOptions(clickhouse.Native, "viewer"))
	read := func() {
		if got, err := chtest.Rows(t.Context(), conn, "SELECT sum(v) FROM "+view); got != "2" {
			t.Errorf("%q, %v", got, err)
		}
	}
	read()
	count := ownQueries(t)
	proxy.Clock.Advance(catalog.MaxAge)
	read()
	if n := count("query LIKE '%EXPLAIN json%" + db + "%'"); n != 1 {
		t.Errorf("%d EXPLAINs", n)
	}
}
