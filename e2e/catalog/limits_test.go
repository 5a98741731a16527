//go:build cluster

package catalog_test

import (
	"fmt"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

func TestAQuotaAdmitsAsManyReadsOfNewShapesAsDirectly(t *testing.T) {
	db := schema(t, server.Database(t))
	server.Must(t, "INSERT INTO "+db+".t SELECT number + 10, 1 FROM numbers(150000)")
	reads := []string{
		"SELECT count() FROM $ WHERE v = 2", "SELECT k FROM $ WHERE v > 1 ORDER BY k", "SELECT k FROM $ ORDER BY v DESC LIMIT 1",
		"SELECT max(k) FROM $ WHERE v IN (2, 3)", "SELECT sum(v) FROM $ WHERE k < 5", "SELECT min(v) FROM $ WHERE k < 5",
	}
	withAndWithout(t, allExact, func(t *testing.T, proxy *proxytest.Proxy) {
		for _, c := range []struct {
			limit, explains, profile string
			estimated                bool
		}{
			{limit: "queries = 5"},
			{limit: "queries = 5", profile: "readonly = 1"},
			{limit: "query_selects = 5", explains: "GRANT CREATE TEMPORARY TABLE ON *.* TO ", estimated: true},
		} {
			served := func(to chtest.Endpoint, table string) (answers string, estimates int) {
				user, count := newUser(t, server.Database(t), "SELECT ON "+db+".*"), ownQueries(t)
				server.Must(t, fmt.Sprintf("CREATE QUOTA %s FOR INTERVAL 100 year MAX %s TO %[1]s", user, c.limit))
				if c.explains != "" {
					server.Must(t, c.explains+user)
				}
				if c.profile != "" {
					server.Must(t, "ALTER USER "+user+" SETTINGS "+c.profile)
				}
				for _, sql := range reads {
					got, err := to.Post(t.Context(), user, nil, strings.ReplaceAll(sql, "$", table))
					answers += fmt.Sprintln(got, strings.Contains(fmt.Sprint(err), "QUOTA_EXCEEDED"))
				}
				return answers, count("query LIKE '%EXPLAIN ESTIMATE%' AND exception_code = 0")
			}
			direct, _ := served(server.Endpoint, db+".t FINAL")
			if got, estimates := served(proxy.Endpoint, db+".t"); got != direct || (estimates > 0) != c.estimated {
				t.Errorf("%+v, with %d estimates:\n%sdirectly:\n%s", c, estimates, got, direct)
			}
		}
	})
}
