package inserts

import (
	"os/exec"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/proxytest"
)

func TestExplainSaysWhatAnInsertGetsAndWhy(t *testing.T) {
	t.Parallel()
	f := newFixture(t, true, server)
	f.exec(stamped, "CREATE TABLE $.counts AS $.t", counter, "CREATE TABLE $.bare (id UInt64) ENGINE = MergeTree ORDER BY id")
	f.serve("tables: [{match: $.counts, token: request}]\n")
	for sql, parts := range map[string][]string{
		"t FORMAT TSV":               {"token content", "$.t has a window of 1000"},
		"counts VALUES (1)":          {"token request", "(line "},
		"counter FORMAT TSV":         {"token request", "fewer than 100 rows"},
		"bare FORMAT TSV":            {"unprotected (no_window)", "MODIFY SETTING"},
		"stamped FORMAT JSONEachRow": {"token content", "may leave out at"},
		"stamped VALUES (1, NULL)":   {"token none", "unprotected (omitted_default)"},
		"t VALUES (rand())":          {"token none", "unprotected (not_constant)"},
		"t SELECT 1 ORDER BY ALL":    {"token none", "the server drops a repeat"},
		"t SETTINGS insert_deduplication_token = 'a' VALUES (1)": {"token client"},
	} {
		out, err := exec.Command(proxytest.Binary(t), "explain", "--config", f.proxy.PolicyFile, f.named("INSERT INTO $."+sql)).CombinedOutput()
		for _, part := range parts {
			if err != nil || !strings.Contains(string(out), f.named(part)) {
				t.Errorf("%s: %v; the explanation lacks %q:\n%s", sql, err, part, out)
			}
		}
	}
	f.expectRows("counts", 0)
}
