package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"chproxy-dedup/internal/testkit/chtest"
)

var clickhouse *chtest.Server

func TestMain(m *testing.M) { chtest.Main(m, &clickhouse, chtest.Options{}) }

func runCommand(t *testing.T, stdin string, args ...string) (status int, stdout, stderr string) {
	var out, errs strings.Builder
	status = run(t.Context(), invocation{args, strings.NewReader(stdin), &out, &errs})
	return status, out.String(), errs.String()
}

func writePolicy(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "policies.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestEachCommandLineGivesItsStatusAndSaysWhy(t *testing.T) {
	t.Parallel()
	mistyped := writePolicy(t, "version: 1\ntables:\n  - match: a.b\n    freshnes: exact\n")
	open := writePolicy(t, "version: 1\nlisten: {native: '0.0.0.0:9001'}\n")
	noPassword := writePolicy(t, "version: 1\ncatalog: {user: proxy, password_env: NEVER_SET_IN_A_TEST}\n")
	noCertificate := writePolicy(t, "version: 1\nlisten: {tls: {cert_file: gone.pem, key_file: gone.key}}\n")
	for _, test := range []struct {
		args   []string
		status int
		says   string
	}{
		{nil, 2, "Commands:"},
		{[]string{"--help"}, 0, "Examples:"},
		{[]string{"help", "serve"}, 0, "--upstream-http URL"},
		{[]string{"explain", "--help"}, 0, "--tag NAME=VALUE"},
		{[]string{"version"}, 0, "chproxy-dedup "},
		{[]string{"sevre"}, 2, `no command "sevre"`},
		{[]string{"serve"}, 2, "--config FILE or --upstream"},
		{[]string{"serve", "--config"}, 2, "needs an argument"},
		{[]string{"serve", "--config", mistyped, "--upstream", "127.0.0.1:1"}, 2, "either"},
		{[]string{"serve", "--config", open}, 1, "allow_networks"},
		{[]string{"serve", "--upstream", "127.0.0.1:1", "--listen-http", "0.0.0.0:8124"}, 2, "--listen-http is \"0.0.0.0:8124\", which other hosts can reach, so --allow-networks"},
		{[]string{"serve", "--upstream", "127.0.0.1:1", "--allow-networks", "10.0.0.0/8,office"}, 2, `--allow-networks: "office" is not`},
		{[]string{"serve", "--config", open, "--listen-admin", ":9364"}, 2, "go with --upstream"},
		{[]string{"compare", "--config", open}, 2, "either the SQL or --since"},
		{[]string{"compare", "--config", open, "--since", "-1h"}, 2, "above 0"},
		{[]string{"serve", "--config", noPassword}, 1, "NEVER_SET_IN_A_TEST"},
		{[]string{"serve", "--config", noCertificate}, 1, "gone.pem"},
		{[]string{"check", "--config", "../../policies.yaml"}, 0, "is valid"},
		{[]string{"check", "--config=" + mistyped}, 1, mistyped + ":4"},
		{[]string{"check", "--config", writePolicy(t, "upstreams:\n- native: ${CH_HOST}:9000\n")}, 1, "expands no variables"},
		{[]string{"check", "--config", writePolicy(t, "upstreams: [{native: 'ch:9000', http: 'http://$CH_HOST:8123'}]")}, 1, "expands no variables"},
		{[]string{"check", "--config", writePolicy(t, "upstreams: [{native: 'ch_1.example.:9000'}, {native: '[fe80::1%eth0]:9000'}]")}, 0, "is valid"},
		{[]string{"check", "--config", "gone.yaml"}, 1, "gone.yaml"},
		{[]string{"check", mistyped}, 2, "unexpected argument"},
		{[]string{"explain", "--config", mistyped, "SELECT", "1"}, 2, "one argument"},
		{[]string{"explain", "--tag", "a", "SELECT 1"}, 2, "name=value"},
	} {
		status, stdout, stderr := runCommand(t, "", test.args...)
		said := stderr
		if test.status == 0 {
			said = stdout
		}
		if status != test.status || !strings.Contains(said, test.says) {
			t.Errorf("%q: status %d, want %d and %q in:\n%s%s", test.args, status, test.status, test.says, stdout, stderr)
		}
	}
}

func TestExplainActsAsAnyCallerAndRunsNothing(t *testing.T) {
	t.Parallel()
	shop(t, "")
	clickhouse.Must(t, "CREATE TABLE shop.orders (id UInt8) ENGINE = ReplacingMergeTree ORDER BY id",
		"CREATE MATERIALIZED VIEW shop.totals ENGINE = SummingMergeTree ORDER BY id AS SELECT id, count() AS n FROM shop.orders GROUP BY id",
		"CREATE DICTIONARY shop.lookup (id UInt64) PRIMARY KEY id SOURCE(CLICKHOUSE(DB 'shop' TABLE 'orders')) LAYOUT(HASHED()) LIFETIME(0)")
	file := writePolicy(t, fmt.Sprintf(`version: 1
upstreams: [{native: %q}]
callers: {checkout: {user: checkout}, office: {network: 192.0.2.0/24}, alerts: {tags: {grafana_rule: "*"}}, metabase: {client: "metabase/*"}}
tables:
  - {match: shop.orders, freshness: eventual, callers: {checkout: exact, office: 30s, alerts: exact, metabase: exact}}
`, clickhouse.Native))
	const sql = "-- a report\nSELECT count() FROM orders"
	explain := func(wantStatus int, args ...string) string {
		t.Helper()
		status, stdout, stderr := runCommand(t, sql, append([]string{"explain", "--config", file, "--database", "shop"}, args...)...)
		if status != wantStatus {
			t.Fatalf("%q: status %d:\n%s%s", args, status, stdout, stderr)
		}
		return stdout + stderr
	}

	for caller, args := range map[string][]string{
		"other":    {sql},
		"checkout": {"-", "--as", "checkout"},
		"office":   {"--address", "192.0.2.1", sql},
		"alerts":   {"--tag", "grafana_rule=a", sql},
		"metabase": {"--client", "metabase/0.50", "--", sql},
	} {
		want := explained{Caller: caller, Outcome: "rewritten", SQL: sql + " FINAL",
			Tables: []explainedTable{{Table: "shop.orders", Freshness: "exact", Caller: caller, Line: 5, Strategy: "final", Form: "plain"}}}
		switch caller {
		case "other":
			want.Outcome, want.SQL, want.Tables[0] = "untouched", sql, explainedTable{Table: "shop.orders", Freshness: "eventual", Caller: caller, Line: 5}
		case "office":
			want.Window, want.Tables[0].Freshness = "30s", "30s"
		}
		var got explained
		if err := json.Unmarshal([]byte(explain(0, append([]string{"--json"}, args...)...)), &got); err != nil || len(got.Tables) != 1 || got.Tables[0].Reason == "" {
			t.Fatalf("%s: got %+v, %v", caller, got, err)
		}
		if want.Keepable = caller != "other"; want.Keepable != strings.Contains(strings.Join(got.Tables[0].WhyPlain, ""), "No top_keys: no ORDER BY") {
			t.Errorf("%s: the read is plain because %q", caller, got.Tables[0].WhyPlain)
		}
		got.Tables[0].Reason, got.Tables[0].WhyPlain = "", nil
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", caller, diff)
		}
	}

	for says, output := range map[string]string{
		"rule:      line 5, for the caller checkout":                                            explain(0, "--as", "checkout", sql),
		"shop.orders: token: auto; unprotected: no_window":                                      explain(0, "INSERT INTO orders VALUES (1)"),
		"chproxy-dedup: the freshness hint":                                                     explain(1, "/* freshness: exatc */ "+sql),
		"shop.ordres does not exist, or this login cannot see it; did you mean shop.orders?":    explain(0, "SELECT * FROM ordres"),
		"shop.order does not exist, or this login cannot see it; did you mean shop.orders?":     explain(0, "INSERT INTO order VALUES (1)"),
		"default.orders does not exist, or this login cannot see it; did you mean shop.orders?": explain(0, "SELECT * FROM default.orders"),
		"does not parse, so the server would reject it. Syntax error: failed at position 27":    explain(0, "SELECT * FROM orders WHERE"),
		"the hint eventual is ignored for shop.orders, which stays exact":                       explain(0, "--as", "checkout", "/* freshness: eventual */ "+sql),
		"hint is ignored, since the statement reads no table":                                   explain(0, "/* freshness: exact */ DROP TABLE orders"),
		"view_counts_versions":         explain(0, "SELECT sum(n) FROM totals"),
		"dictionary_reads_stored_rows": explain(0, "SELECT dictHas('shop.lookup', 1)"),
		"not kept:  volatile":          explain(0, "--address", "192.0.2.1", sql+", numbers(2) AS n"),
		"CLICKHOUSE_PASSWORD":          explain(1, "--user", "checkout", sql),
	} {
		if !strings.Contains(output, says) {
			t.Errorf("no %q in:\n%s", says, output)
		}
	}
	if rows := clickhouse.Must(t, "SELECT count() FROM shop.orders"); rows != "0" {
		t.Errorf("explaining an insert stored %s rows", rows)
	}
}
