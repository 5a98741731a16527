//go:build cluster

package catalog_test

import (
	"testing"
	"time"

	"chproxy-dedup/internal/testkit/proxytest"
)

func TestANameThatAQueryStandsInForIsDeniedOnceItIsRevoked(t *testing.T) {
	withAndWithout(t, `tables: [{match: "*.*", freshness: exact, rollup: recompute}]`, func(t *testing.T, proxy *proxytest.Proxy) {
		proxy.Clock.Stop()
		for _, name := range []string{"view", "rollup"} {
			db := server.Database(t)
			user := newUser(t, db, "SELECT ON "+db+".*")
			run(t, db, append(amounts("t"), "CREATE VIEW $.view AS SELECT v FROM $.t",
				"CREATE MATERIALIZED VIEW $.rollup ENGINE = SummingMergeTree ORDER BY () AS SELECT sum(v) AS v FROM $.t")...)
			r, sql := overHTTP(t, proxy, user, nil), "SELECT sum(v) FROM "+db+"."+name
			r.expect(t, sql, "3", false)
			run(t, db, "REVOKE SELECT ON $."+name+" FROM "+user+"_role")
			r.expect(t, sql, "code 497", false)
		}
	})
}

func TestARowPolicyOnADimensionGetsOnlyItsOwnTotals(t *testing.T) {
	withAndWithout(t, allExact, func(t *testing.T, proxy *proxytest.Proxy) {
		db := server.Database(t)
		user := newUser(t, db, "SELECT ON "+db+".*")
		run(t, db, "CREATE TABLE $.totals (tenant UInt8, site String, views UInt64) ENGINE = SummingMergeTree PARTITION BY tenant ORDER BY site",
			"INSERT INTO $.totals VALUES (1, 'a', 5), (2, 'a', 1000)", "CREATE ROW POLICY own ON $.totals USING tenant = 1 TO "+user)
		proxy.Clock.Advance(time.Minute)
		overHTTP(t, proxy, user, nil).expect(t, "SELECT count(), sum(views) FROM "+db+".totals", "1\t5", false)
	})
}
