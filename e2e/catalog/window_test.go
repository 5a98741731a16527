//go:build cluster

package catalog_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
	"chproxy-dedup/internal/upstream/catalog"
)

const keptForAnHour = `tables: [{match: "*.*", freshness: 1h}]`

// outcome is a read's answer, or its error's code.
func outcome(t *testing.T, to chtest.Endpoint, user, sql string) string {
	got, err := to.Post(t.Context(), user, nil, sql)
	if err != nil {
		return regexp.MustCompile(`Code: \d+`).FindString(err.Error())
	}
	return got
}

func TestAKeptAnswerEndsWithTheRightsThatItWasReadUnder(t *testing.T) {
	withAndWithout(t, keptForAnHour, func(t *testing.T, proxy *proxytest.Proxy) {
		db := server.Database(t)
		user := newUser(t, db, "SELECT ON "+db+".*")
		fill := strings.NewReplacer("$", db, "@", user).Replace
		for _, sql := range []string{
			"CREATE TABLE $.t (k UInt8, v UInt8) ENGINE = MergeTree ORDER BY k", "INSERT INTO $.t VALUES (1, 1), (2, 2), (3, 4)",
			"CREATE TABLE $.u AS $.t", "INSERT INTO $.u SELECT * FROM $.t", "CREATE VIEW $.inner AS SELECT * FROM $.t",
			"CREATE VIEW $.outer AS SELECT * FROM $.inner", "CREATE VIEW $.scalar AS SELECT (SELECT sum(v) FROM $.t) AS v",
		} {
			server.Must(t, fill(sql))
		}
		compare := func(when string) (hits float64) {
			before := proxy.Metric(t, "cache_lookups_total", "result=hit")
			for _, from := range []string{"$.t", "$.outer", "$.scalar", "$.u WHERE k IN (SELECT k FROM $.t)"} {
				sql := fill("SELECT sum(v) FROM " + from)
				if got, want := outcome(t, proxy.Endpoint, user, sql), outcome(t, server.Endpoint, user, sql); got != want {
					t.Errorf("%s after %s: %s, and directly %s", from, when, got, want)
				}
			}
			return proxy.Metric(t, "cache_lookups_total", "result=hit") - before
		}
		compare("the start")
		proxy.Clock.Advance(catalog.MaxAge)
		if hits := compare("no change"); hits != 4 {
			t.Errorf("%v hits while nothing has changed", hits)
		}
		for _, change := range []string{
			"CREATE ROW POLICY p ON $.inner USING k != 1 TO @", "CREATE ROW POLICY p ON $.t USING k < 3 TO @_role",
			"ALTER ROW POLICY p ON $.t USING k < 2", "REVOKE SELECT(v) ON $.t FROM @_role",
		} {
			server.Must(t, fill(change))
			proxy.Clock.Advance(catalog.MaxAge)
			compare(change)
		}
		// The catalog never sees this grant by its age alone.
		server.Must(t, fill("GRANT SELECT(v) ON $.t TO @_role"))
		compare("a brief grant")
		server.Must(t, fill("REVOKE SELECT(v) ON $.t FROM @_role"))
		proxy.Clock.Advance(catalog.MaxAge)
		compare("its end")
	})
}

func TestAFreshnessWindowCostsAQuotaNoMoreThanItsReads(t *testing.T) {
	db := schema(t, server.Database(t))
	withAndWithout(t, keptForAnHour, func(t *testing.T, proxy *proxytest.Proxy) {
		user := newUser(t, server.Database(t), "SELECT ON "+db+".*")
		server.Must(t, fmt.Sprintf("CREATE QUOTA %s FOR INTERVAL 100 year MAX queries = 3 TO %[1]s", user))
		for range 3 {
			want(t, proxy.Endpoint, user, db+".t", nil)
			proxy.Clock.Advance(catalog.MaxAge)
		}
	})
}
