//go:build cluster

package catalog_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/proxytest"
)

func TestAKeptExactAnswerEndsAtOnceWithTheRightsThatItWasReadUnder(t *testing.T) {
	withAndWithout(t, allExact, func(t *testing.T, proxy *proxytest.Proxy) {
		proxy.KeepEveryRead()
		proxy.Clock.Stop()
		for _, c := range [][2]string{
			{"REVOKE SELECT(v) ON $.t FROM @_role", "code 497"}, {"REVOKE @_role FROM @", "code 497"},
			{"SET DEFAULT ROLE NONE TO @", "code 497"}, {"ALTER USER @ IDENTIFIED BY 'another'", "code 516"},
			{"CREATE ROW POLICY p ON $.t USING k = 1 TO @", "1"}, {"CREATE ROW POLICY p ON $.* USING k = 2 TO @_role", "2"},
			{"ALTER USER @ SETTINGS additional_result_filter = '0'", ""},
		} {
			db := server.Database(t)
			user := newUser(t, db, "SELECT ON "+db+".*")
			run(t, db, append(amounts("t"), "GRANT SELECT ON system.parts TO "+user, "GRANT SELECT(k) ON $.t TO "+user)...)
			r, sql := overHTTP(t, proxy, user, nil), "SELECT sum(v) FROM "+db+".t"
			r.name = c[0]
			r.keep(t, sql, "3")
			run(t, db, strings.ReplaceAll(c[0], "@", user))
			r.expect(t, sql, c[1], false)
		}
	})
}

func TestAnswersUnderRowPoliciesAreKeptApartAndOnlyIfThoseAreDeterministic(t *testing.T) {
	db, proxy := server.Database(t), keeping(t, account+allExact)
	user := newUser(t, db, "SELECT ON "+db+".*")
	run(t, db, append(amounts("t"), "CREATE ROLE $_other", "GRANT SELECT ON $.* TO $_other", "GRANT $_other TO "+user,
		"CREATE TABLE $.allowed ENGINE = MergeTree ORDER BY k AS SELECT 1 AS k",
		"CREATE ROW POLICY p ON $.t USING k = 1 AND currentUser() != '' TO "+user+"_role", "CREATE ROW POLICY q ON $.t USING k = 2 TO $_other")...)
	sql := "SELECT sum(v) FROM " + db + ".t"
	first := overHTTP(t, proxy, user, url.Values{"role": {user + "_role"}})
	first.keep(t, sql, "1")
	overHTTP(t, proxy, user, url.Values{"role": {db + "_other"}}).keep(t, sql, "2")
	both := overNative(t, proxy, user)
	both.keep(t, sql, "3")
	run(t, db, "ALTER ROW POLICY p ON $.t USING k = 2")
	both.expect(t, sql, "2", false)
	for _, condition := range []string{"k = 1 AND now() > 0", "k IN (SELECT k FROM $.allowed)", "k IN $.allowed"} {
		run(t, db, "ALTER ROW POLICY p ON $.t USING "+condition)
		first.name = condition
		first.expect(t, sql, "1", false)
		first.expect(t, sql, "1", false)
	}
}

func TestKeptAnswersCostAQuotaNothing(t *testing.T) {
	db := schema(t, server.Database(t))
	withAndWithout(t, allExact, func(t *testing.T, proxy *proxytest.Proxy) {
		proxy.KeepEveryRead()
		user := newUser(t, server.Database(t), "SELECT ON "+db+".*, SELECT ON system.parts")
		server.Must(t, fmt.Sprintf("CREATE QUOTA %s FOR INTERVAL 100 year MAX queries = 4, errors = 1 TO %[1]s", user))
		for range 4 {
			want(t, proxy.Endpoint, user, db+".t", nil)
		}
		if hits, unkept := kept(t, proxy), proxy.Metric(t, "cache_unkept_total", "reason=quota"); hits != 3 && unkept != 4 {
			t.Errorf("%v answers were kept, and %v not for the quota", hits, unkept)
		}
	})
}

func TestNothingIsKeptForALoginFromWhichThePartsAreHidden(t *testing.T) {
	db, proxy := server.Database(t), keeping(t, allExact)
	user := newUser(t, db, "SELECT ON "+db+".*, SELECT ON system.parts")
	run(t, db, append(amounts("t"), "CREATE ROW POLICY $ ON system.parts USING database != '$' TO ALL")...)
	defer run(t, db, "DROP ROW POLICY $ ON system.parts")
	r, sql := overHTTP(t, proxy, user, nil), "SELECT sum(v) FROM "+db+".t"
	r.expect(t, sql, "3", false)
	run(t, db, "INSERT INTO $.t (k, v) VALUES (1, 5)")
	r.expect(t, sql, "7", false)
}
