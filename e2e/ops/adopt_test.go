package ops

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
	"chproxy-dedup/internal/tools/doctor"
	"chproxy-dedup/policy"
)

// shell runs the real binary against a server of its own, since init and doctor look at all of it.
type shell struct {
	*chtest.Server
	binary, password string
}

type outcome struct {
	stdout, stderr string
	status         int
}

func (s shell) run(t *testing.T, args ...string) outcome {
	t.Helper()
	command := exec.CommandContext(t.Context(), s.binary, args...)
	var stdout, stderr strings.Builder
	command.Stdout, command.Stderr, command.Env = &stdout, &stderr, []string{"CLICKHOUSE_PASSWORD=" + s.password}
	if err := command.Run(); command.ProcessState == nil {
		t.Fatal(err)
	}
	return outcome{stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
}

// save writes a policy that must pass `check`.
func (s shell) save(t *testing.T, text string) (path string, parsed *policy.Policy) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "policies.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	checked := s.run(t, "check", "--config", path)
	parsed, err := policy.Load(path)
	if err != nil || checked.status != 0 {
		t.Fatalf("check: %+v\n%s", checked, text)
	}
	return path, parsed
}

func (s shell) draft(t *testing.T) string {
	t.Helper()
	drafted := s.run(t, "init", "--upstream", s.Native)
	if drafted.status != 0 {
		t.Fatalf("init: %+v", drafted)
	}
	return drafted.stdout
}

// serve starts a proxy with the rules of a policy, on ports of its own.
func (s shell) serve(t *testing.T, text string) *proxytest.Proxy {
	_, rules, _ := strings.Cut(text, "\ntables:")
	return proxytest.Start(t, "tables:"+rules, s.Endpoint)
}

func TestCommands(t *testing.T) {
	t.Parallel()
	binary := proxytest.Binary(t)
	for name, test := range map[string]func(*testing.T, shell){
		"init, doctor and its fixes lead to exact reads": adopt,
		"init alone gives each mirror's true count":      mirrors,
		"init covers tables of any name":                 oddNames,
		"logins and wrong addresses are explained":       failures,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, shell{Server: chtest.New(t, chtest.Options{}), binary: binary})
		})
	}
}

var suggestion = regexp.MustCompile(`(?m)^  # (- \{match)`)

func adopt(t *testing.T, s shell) {
	s.Must(t, "CREATE DATABASE shop",
		"CREATE TABLE shop.orders (id UInt8, ver UInt8) ENGINE ReplacingMergeTree(ver) ORDER BY id",
		"CREATE TABLE shop.accounts (id UInt8, updated_at DateTime, _version UInt8, is_deleted Bool) ENGINE MergeTree ORDER BY (id, _version)",
		"CREATE TABLE shop.events (id UInt8, at DateTime, version String) ENGINE MergeTree ORDER BY at",
		"CREATE MATERIALIZED VIEW shop.totals ENGINE SummingMergeTree ORDER BY id AS SELECT id, 1 AS n FROM shop.events",
		"SYSTEM STOP MERGES", "INSERT INTO shop.orders VALUES (1, 1)", "INSERT INTO shop.orders VALUES (1, 2)",
		"INSERT INTO shop.events VALUES (1, 1, '')", "INSERT INTO shop.events VALUES (1, 2, '')",
		"INSERT INTO shop.accounts VALUES (1, 0, 1, false), (1, 0, 2, false), (2, 0, 1, false), (2, 0, 2, true)")
	text := s.draft(t)
	_, drafted := s.save(t, text)
	if len(drafted.Warnings()) > 0 || drafted.Upstreams[0].HTTP != s.URL() || fmt.Sprint(drafted.Rules()) != "[*.*]" ||
		len(suggestion.FindAllString(text, -1)) != 1 {
		t.Fatalf("warnings %q in:\n%s", drafted.Warnings(), text)
	}
	text = suggestion.ReplaceAllString(text, "  $1")
	path, _ := s.save(t, text)

	if got := s.run(t, "doctor", "--config", path); got.status != 0 || !strings.Contains(got.stdout, "WARNING no_window\n  Consequence: ") ||
		!strings.Contains(got.stdout, "ALTER TABLE `shop`.`orders` MODIFY SETTING") {
		t.Fatalf("doctor: %+v", got)
	}
	if got := s.run(t, "doctor", "--config", path, "--only", "reads"); got.status != 0 || strings.Contains(got.stdout, "no_window") {
		t.Fatalf("doctor --only reads: %+v", got)
	}
	var report doctor.Report
	if got := s.run(t, "doctor", "--config", path, "--json"); json.Unmarshal([]byte(got.stdout), &report) != nil || got.status != 0 {
		t.Fatalf("doctor --json: %+v", got)
	}
	for _, finding := range report.Findings {
		s.Must(t, finding.Fix.SQL...)
	}
	if got := s.run(t, "doctor", "--config", path, "--duplicates", "--table", "shop.a*"); got.status != 0 ||
		!regexp.MustCompile(`shop.accounts +4 +1 +75.0%`).MatchString(got.stdout) ||
		got.stderr != "Counting duplicates: 1 of 1, shop.accounts\n" {
		t.Fatalf("doctor after the fixes: %+v", got)
	}

	proxy := s.serve(t, text)
	for _, table := range []string{"orders", "accounts", "totals"} {
		if got := proxy.Must(t, "SELECT count() FROM shop."+table); got != "1" {
			t.Errorf("%s has %s current rows, not 1", table, got)
		}
	}
}

func oddNames(t *testing.T, s shell) {
	s.save(t, s.draft(t)) // of an empty server
	var names [][2]string
	for _, table := range []string{
		"a.b", "a b", " padded ", "a, b", "a,b", "# no", "a: b", "{x}", "[x]", "it's", `"quoted"`, "`tick`", `back\slash`, "заказы", "😀",
		"null", "~",
		"line\n- match: x", "tab\t", "zero\u200bwidth", "next\u0085line", "para\u2028graph", "\x1b[31m", "bad\xffbyte", "star*", "&a", "!t",
	} {
		names = append(names, [2]string{"d", table})
	}
	names = append(names, [2]string{"my.db", "t"}, [2]string{"1", "5"}, [2]string{"- x", "t"})
	for _, name := range names {
		database := sqltext.QuoteName(name[0])
		s.Must(t, "CREATE DATABASE IF NOT EXISTS "+database,
			"CREATE TABLE "+database+"."+sqltext.QuoteName(name[1])+" (`k\n` UInt8, sign Int8) ENGINE ReplacingMergeTree ORDER BY `k\n`",
			"CREATE TABLE "+database+"."+sqltext.QuoteName("log"+name[1])+" ("+sqltext.QuoteName(name[1])+" UInt8, ver UInt8) "+
				"ENGINE MergeTree ORDER BY "+sqltext.QuoteName(name[1]))
	}
	text := s.draft(t)
	_, drafted := s.save(t, suggestion.ReplaceAllString(text, "  $1"))
	path, _ := s.save(t, text)
	for _, name := range names {
		if read := drafted.Identify(policy.Caller{}).Read(name[0], name[1]); read.Freshness != policy.Exact || read.DeletedWhen == "" {
			t.Errorf("%q gets %+v", name, read)
		}
	}
	got := s.run(t, "doctor", "--config", path, "--all")
	if strings.Contains(got.stdout, "unmatched_rule") || strings.Contains(got.stdout, "\x1b") || !strings.Contains(got.stdout,
		fmt.Sprint("Tables: ", 2*len(names))) {
		t.Errorf("doctor: %+v", got)
	}
	for _, fix := range regexp.MustCompile(`(?m)^      ([A-Z].*);$`).FindAllStringSubmatch(got.stdout, -1) {
		s.Must(t, fix[1])
	}
	// What remains is about the old tables that the fixes set aside.
	got = s.run(t, "doctor", "--config", path, "--all")
	if left := strings.Count(got.stdout, "window is 0"); left != strings.Count(got.stdout, "_swap: its deduplication window") ||
		got.stdout == "" {
		t.Errorf("doctor after the printed fixes: %+v", got)
	}
}

func failures(t *testing.T, s shell) {
	s.Must(t, "CREATE TABLE t (k UInt8) ENGINE MergeTree ORDER BY k")
	stopped, err := chtest.FreeAddress()
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		password, args, want string
		status               int
	}{
		{"viewer", "--user viewer --upstream " + s.Native, "", 0},
		{"wrong", "--user viewer --upstream " + s.Native, "CLICKHOUSE_PASSWORD", 1},
		{"", "--upstream " + stopped, "cannot reach ClickHouse at " + stopped, 1},
		{"", "--upstream " + s.HTTP, "native port", 1},
		{"", "--upstream " + s.URL(), "HOST:PORT", 1},
		{"", "", "--upstream HOST:PORT", 2},
	} {
		for _, command := range []string{"init", "doctor"} {
			s.password = c.password
			got := s.run(t, strings.Fields(command+" "+c.args)...)
			if got.status != c.status || !strings.Contains(got.stderr, c.want) || (got.stdout == "") != (c.status != 0) {
				t.Errorf("%s %s: %+v", command, c.args, got)
			}
		}
	}
}
