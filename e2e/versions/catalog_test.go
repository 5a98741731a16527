//go:build versions

package versions

import (
	"os/exec"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

// Each of these rests on queries of the proxy's own, whose tables and output differ between releases.
func TestTheCatalogServesInsertsRowPoliciesAndDoctor(t *testing.T) {
	binary := proxytest.Binary(t)
	const filter = "<filter>state = 'open'</filter>"
	const filters = "<databases><default><orders>" + filter + "</orders><log>" + filter + "</log></default></databases>"
	onEachRelease(t, chtest.Options{DefaultUser: filters}, func(t *testing.T, server *chtest.Server) {
		server.Must(t,
			"CREATE TABLE events (id UInt32, at DateTime DEFAULT now()) ENGINE = MergeTree ORDER BY id "+
				"SETTINGS non_replicated_deduplication_window = 1000",
			"CREATE TABLE windowless (id UInt32) ENGINE = MergeTree ORDER BY id",
			"CREATE TABLE orders (id UInt32, ver UInt32, state String) ENGINE = ReplacingMergeTree(ver) ORDER BY id",
			"CREATE TABLE log (id UInt32, ver UInt32, state String) ENGINE = MergeTree ORDER BY id",
			"SYSTEM STOP MERGES orders", "INSERT INTO orders VALUES (1, 1, 'open')", "INSERT INTO orders VALUES (1, 2, 'closed')",
			"INSERT INTO log VALUES (1, 1, 'open'), (1, 2, 'closed')")
		proxy := proxytest.Start(t, `tables:
  - {match: default.log, key: [id], version: ver}
  - {match: "default.*", freshness: exact, token: content}`, server.Endpoint)

		const insert = "INSERT INTO events (id) VALUES (1), (2)"
		proxy.Must(t, insert)
		// Only a token can tell that this is a repeat, once the default has another value.
		server.Must(t, "SELECT sleep(1)")
		if got := proxy.Must(t, insert, "SELECT count() FROM events"); got != "2" {
			t.Errorf("a repeated insert of 2 rows left %s", got)
		}

		for _, table := range []string{"orders", "log"} {
			got, err := proxy.Post(t.Context(), "default", nil, "SELECT count() FROM "+table)
			if refused := err != nil && strings.Contains(err.Error(), "chproxy-dedup:"); got != "0" && !refused {
				t.Errorf("a row policy brings back a replaced row of %s: %s %v", table, got, err)
			}
		}

		report, _ := exec.Command(binary, "doctor", "--config", proxy.PolicyFile).CombinedOutput()
		if !strings.Contains(string(report), "default.windowless") || strings.Contains(string(report), "DB::Exception") {
			t.Errorf("doctor fails, or does not name the table that has no window:\n%s", report)
		}
	})
}
