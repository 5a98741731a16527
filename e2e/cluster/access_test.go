//go:build cluster

package cluster_test

import (
	"net/url"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
)

// versions leaves order 1 with an old version beside its current one, on both replicas.
func versions(t *testing.T, more ...string) *fixture {
	f := newFixture(t, append([]string{orders, "SYSTEM STOP MERGES $.orders"}, more...)...)
	f.on(pair.First, "INSERT INTO $.orders VALUES (1, 1), (2, 1)", "INSERT INTO $.orders VALUES (1, 2)")
	return f
}

const createUser = "CREATE USER $ IDENTIFIED WITH plaintext_password BY '$'"

func TestARowPolicyOfARoleBringsNoOldVersionBack(t *testing.T) {
	t.Parallel()
	f := versions(t, "CREATE ROLE $_role", "GRANT SELECT ON $.* TO $_role", createUser+" DEFAULT ROLE $_role",
		"CREATE ROW POLICY first ON $.orders USING version = 1 TO $_role")
	for _, strategy := range []string{"final", "argmax", "limit_by"} {
		proxy := f.proxy(account + `tables: [{match: "$.*", freshness: exact, consistency: latest, strategy: ` + strategy + `}]`)
		for _, protocol := range chtest.Protocols {
			ask := f.connect(proxy.Endpoint, protocol, f.db)
			// Only FINAL can apply the policy after the current rows are found.
			if got, err := ask("SELECT id FROM $.orders"); got != "2" && (strategy == "final" || !isRefusal(err)) {
				t.Errorf("%s, %s: got %q, %v; want order 2 alone", strategy, protocol, got, err)
			}
		}
	}
}

func TestTheRoleOfARequestDecidesWhatItReads(t *testing.T) {
	t.Parallel()
	f := versions(t, "CREATE ROLE $_role", "GRANT SELECT ON $.* TO $_role", createUser, "GRANT $_role TO $", "SET DEFAULT ROLE NONE TO $")
	proxy := f.proxy(account + latest)
	count := f.expand("SELECT count() FROM $.orders")
	for range 2 {
		if got, err := proxy.Post(t.Context(), f.db, url.Values{"role": {f.db + "_role"}}, count); got != "2" {
			t.Errorf("with the role: got %q, %v; want 2", got, err)
		}
		if got, err := proxy.Post(t.Context(), f.db, nil, count); err == nil {
			t.Errorf("without the role: got %q", got)
		}
	}
}

func TestTheQueryCacheNeverAnswersAnExactRead(t *testing.T) {
	t.Parallel()
	f := versions(t, createUser+" SETTINGS use_query_cache = 1", "GRANT SELECT ON $.* TO $")
	proxy := f.proxy(account + latest)
	f.wantAlways(proxy, f.db, "SELECT sum(version) FROM $.orders", 3)
	f.on(pair.First, "INSERT INTO $.orders VALUES (2, 5)")
	f.wantAlways(proxy, f.db, "SELECT sum(version) FROM $.orders", 7)
}
