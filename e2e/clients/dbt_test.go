//go:build clients

package clients

import (
	"net"
	"os"
	"path/filepath"
	"testing"

	"chproxy-dedup/internal/testkit/proxytest"
)

// dbtRules are those of the recipe in docs/cdc.md.
const dbtRules = `
tables:
  - match: ["mirror.*", "marts.*"]
    freshness: exact

`

// The mirror's current rows are worked out from its changes with plain aggregates, past the proxy.
const trueCustomers = `(SELECT id, argMax(plan, _peerdb_version) AS plan FROM mirror.customers
	GROUP BY id HAVING NOT argMax(_peerdb_is_deleted, _peerdb_version))`

func TestDbtBuildsTrueMartsFromAMirrorWithDeletes(t *testing.T) {
	dbt, project := filepath.Join(install(t, "dbt"), "bin", "dbt"), t.TempDir()
	if err := os.CopyFS(project, os.DirFS("testdata/dbt")); err != nil {
		t.Fatal(err)
	}
	server.Must(t, "CREATE DATABASE mirror",
		`CREATE TABLE mirror.customers (id UInt32, plan String, _peerdb_is_deleted UInt8, _peerdb_version UInt64)
			ENGINE = ReplacingMergeTree(_peerdb_version) ORDER BY id`,
		"SYSTEM STOP MERGES mirror.customers",
		"INSERT INTO mirror.customers SELECT number, 'trial', 0, 1 FROM numbers(1000)")
	proxy := proxytest.Start(t, dbtRules, server.Endpoint)

	// The first build creates each model, and the second updates it. Each uses one of dbt's two drivers.
	for _, build := range []struct {
		driver, address string
		changes         []string
		closed          string // rows of the snapshot that are no longer valid
	}{
		{"native", proxy.Native, []string{"number, 'paid', 0, 2 FROM numbers(300)", "number, '', 1, 3 FROM numbers(250, 100)"}, "0"},
		{"http", proxy.HTTP, []string{"number, 'paid', 0, 4 FROM numbers(950, 100)", "number, '', 1, 5 FROM numbers(20)"}, "70"},
	} {
		for _, change := range build.changes {
			server.Must(t, "INSERT INTO mirror.customers SELECT "+change)
		}
		host, port, _ := net.SplitHostPort(build.address)
		// A failed model or data test fails the command.
		run(t, []string{"DRIVER=" + build.driver, "HOST=" + host, "PORT=" + port}, dbt, "build", "--project-dir", project,
			"--profiles-dir", project)

		everyone := "SELECT id, plan FROM " + trueCustomers
		for mart, truth := range map[string]string{
			"SELECT * FROM marts.plans":                                     "SELECT plan, count() FROM " + trueCustomers + " GROUP BY plan",
			"SELECT * FROM marts.paying":                                    "SELECT id FROM " + trueCustomers + " WHERE plan = 'paid'",
			"SELECT id, plan FROM marts.current_customers":                  everyone,
			"SELECT id, plan FROM marts.replaced_customers":                 everyone,
			"SELECT id, plan FROM marts.rebuilt_customers":                  everyone,
			"SELECT id, plan FROM marts.history WHERE dbt_valid_to IS NULL": everyone,
		} {
			digest := func(query string) string { return "SELECT count(), sum(cityHash64(*)) FROM (" + query + ")" }
			if got, want := proxy.Must(t, digest(mart)), server.Must(t, digest(truth)); got != want {
				t.Errorf("after the %s build, %s has the count and hash %s, want %s", build.driver, mart, got, want)
			}
		}
		if got := proxy.Must(t, "SELECT count(dbt_valid_to) FROM marts.history"); got != build.closed {
			t.Errorf("after the %s build, the snapshot has closed %s rows, want %s", build.driver, got, build.closed)
		}
	}
}
