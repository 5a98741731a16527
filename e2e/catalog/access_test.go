//go:build cluster

package catalog_test

import (
	"fmt"
	"net/url"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

// newUser creates a user in SQL, whose rights can change while the server runs.
func newUser(t *testing.T, db, privileges string) string {
	if err := chtest.NeedBinary(); err != nil {
		t.Fatal(err)
	}
	user := db + "_user"
	server.Must(t, fmt.Sprintf("CREATE USER %s IDENTIFIED BY '%[1]s'", user), "CREATE ROLE "+user+"_role",
		"GRANT "+privileges+" TO "+user+"_role", "GRANT "+user+"_role TO "+user)
	return user
}

func TestWithAnAccountSixtyStatementsCostAQuotaSixty(t *testing.T) {
	db := schema(t, server.Database(t))
	user := newUser(t, db, "SELECT, INSERT ON "+db+".*")
	server.Must(t, "CREATE QUOTA "+db+" FOR INTERVAL 100 year TRACKING ONLY TO "+user, "CREATE ROW POLICY p ON "+db+".log USING k < 9 TO "+user)
	proxy := start(t, account+allExact)
	for i := range 12 {
		want(t, proxy.Endpoint, user, db+".t", url.Values{"role": {user + "_role"}})
		want(t, proxy.Endpoint, user, db+".log", nil)
		want(t, proxy.Endpoint, user, db+".t", url.Values{"compatibility": {"25.1"}})
		for j := range 2 {
			if _, err := proxy.Post(t.Context(), user, nil, fmt.Sprintf("INSERT INTO %s.t VALUES (%d, %d)", db, i+2, j)); err != nil {
				t.Fatal(err)
			}
		}
	}
	if used := server.Must(t, "SELECT queries, errors FROM system.quotas_usage WHERE quota_name = '"+db+"'"); used != "60\t0" {
		t.Errorf("60 statements used, in queries and errors: %s\n%s", used, server.Must(t, "SYSTEM FLUSH LOGS",
			"SELECT DISTINCT left(query, 150) FROM system.query_log WHERE user = '"+user+"' AND query NOT LIKE 'INSERT%'"))
	}
}

func TestAChangeOfRightsPastTheProxyIsNoticed(t *testing.T) {
	db := schema(t, server.Database(t))
	user := newUser(t, db, "SELECT ON "+db+".*")
	server.Must(t, "CREATE TABLE "+db+".moved (k UInt32, v UInt32) ENGINE = ReplacingMergeTree(v) PARTITION BY v ORDER BY k",
		"INSERT INTO "+db+".moved VALUES (1, 1), (1, 2)")
	proxy, count := start(t, account+allExact), ownQueries(t)
	becomes := func(table, answer string) {
		t.Helper()
		chtest.Eventually(t, table+" gives "+answer, func() bool {
			got, err := proxy.Post(t.Context(), user, nil, "SELECT sum(v) FROM "+db+table+" WHERE k = 1")
			return got == answer || answer == "an error" && err != nil
		})
	}
	becomes(".log", "2")
	// Before deduplication this policy would bring the old row back.
	server.Must(t, "CREATE ROW POLICY p ON "+db+".log USING v = 1 TO "+user+"_role")
	becomes(".log", "an error")
	server.Must(t, "DROP ROW POLICY p ON "+db+".log")
	becomes(".log", "2")

	becomes(".moved", "2")
	profiles := func() int { return count("user = '" + user + "' AND has(tables, 'system.settings')") }
	before := profiles()
	server.Must(t, "ALTER ROLE "+user+"_role SETTINGS do_not_merge_across_partitions_select_final = 1")
	chtest.Eventually(t, "the profile is read again", func() bool { becomes(".t", "2"); return profiles() > before })
	want(t, proxy.Endpoint, user, db+".moved", nil)
}

func TestTheFirstReadAfterAGrantPastTheProxyIsExact(t *testing.T) {
	withAndWithout(t, allExact, func(t *testing.T, proxy *proxytest.Proxy) {
		for _, table := range []string{"t", "log", "t_view"} {
			db := schema(t, server.Database(t))
			user := newUser(t, db, "SELECT ON system.one")
			if got, err := proxy.Post(t.Context(), user, nil, "SELECT sum(v) FROM "+db+"."+table+" WHERE k = 1"); err == nil {
				t.Fatalf("%s without a grant: %s", table, got)
			}
			server.Must(t, "GRANT SELECT ON "+db+".* TO "+user)
			want(t, proxy.Endpoint, user, db+"."+table, nil)
		}
	})
}
