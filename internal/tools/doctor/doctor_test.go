package doctor_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"testing"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/tools/doctor"
	"chproxy-dedup/policy"
	"chproxy-dedup/pool"
)

var server *chtest.Server

func TestMain(m *testing.M) {
	chtest.Main(m, &server, chtest.Options{
		Config: "<part_log><database>system</database><table>part_log</table></part_log>",
		Users:  chtest.User("narrow", "readonly", "<grants><query>GRANT SELECT ON d.*</query></grants>"),
	})
}

const windowed = " SETTINGS non_replicated_deduplication_window = 1000"

// create gives the server a database d for the length of a test. Tests do not run in parallel.
func create(t *testing.T, on *chtest.Server, statements ...string) {
	t.Helper()
	on.Must(t, "DROP DATABASE IF EXISTS d SYNC", "CREATE DATABASE d", "SYSTEM FLUSH LOGS")
	on.Must(t, statements...)
}

func optionsFor(t *testing.T, text string, upstreams ...string) doctor.Options {
	t.Helper()
	var servers []pool.Server
	text += "\nupstreams:"
	for _, native := range upstreams {
		servers = append(servers, pool.Server{Native: native})
		text += fmt.Sprintf("\n- native: %s", native)
	}
	p, err := policy.Parse("p.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	cluster := pool.NewCluster(servers, slog.New(slog.DiscardHandler))
	t.Cleanup(cluster.Close)
	return doctor.Options{Policy: p, Cluster: cluster, Login: statement.Login{User: "default"}}
}

func mustRun(t *testing.T, options doctor.Options) *doctor.Report {
	t.Helper()
	report, err := doctor.Run(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func examine(t *testing.T, on *chtest.Server, rules string) *doctor.Report {
	t.Helper()
	return mustRun(t, optionsFor(t, "tables:\n"+rules, on.Native))
}

// requireFindings compares the whole report, so it also shows what does not fire.
func requireFindings(t *testing.T, report *doctor.Report, want ...string) {
	t.Helper()
	var got []string
	for _, f := range report.Findings {
		got = append(got, strings.TrimSpace(fmt.Sprint(f.Severity, " ", f.ID, " ", f.Table)))
		if f.Problem == "" || f.Consequence == "" || f.Fix.Advice == "" {
			t.Errorf("an incomplete finding: %+v", f)
		}
	}
	if !slices.Equal(got, want) || report.OK == strings.Contains(strings.Join(want, " "), "error ") {
		t.Fatalf("got %q (ok: %v), want %q\n%s", got, report.OK, want, report.Text(true))
	}
}

const allExact = "- {match: 'd.*', freshness: exact}"

func TestAVersionThatAViewTakesFromTheClockIsFound(t *testing.T) {
	create(t, server, "CREATE TABLE d.source (k UInt8, at DateTime) ENGINE Null",
		"CREATE TABLE d.r (k UInt8, v DateTime) ENGINE ReplacingMergeTree(v) ORDER BY k"+windowed,
		"CREATE MATERIALIZED VIEW d.mv TO d.r AS SELECT k, now() AS v FROM d.source")
	requireFindings(t, examine(t, server, allExact), "warning insert_time_version d.r")
	server.Must(t, "ALTER TABLE d.mv MODIFY QUERY SELECT k, at AS v FROM d.source")
	requireFindings(t, examine(t, server, allExact))
}

func TestARuleThatMatchesNothingFailsOnlyAsALikelyTypo(t *testing.T) {
	create(t, server, "CREATE TABLE d.orders (k UInt8, v UInt8) ENGINE ReplacingMergeTree(v) ORDER BY k"+windowed)
	for wrong, right := range map[string]string{"d.ordres": "d.orders", "d.Orders": "d.orders", "dd.*": `"d.*"`, "*.order": `"*.orders"`} {
		report := examine(t, server, "- {match: '"+wrong+"', freshness: exact}")
		requireFindings(t, report, "error unmatched_rule", "warning no_rule d.orders")
		if f := report.Findings[0]; f.Line != 2 || !strings.Contains(f.Fix.Advice, "`match: "+right+"`") {
			t.Errorf("%s: %+v", wrong, f)
		}
	}
	requireFindings(t, examine(t, server, "- {match: d.next_year, freshness: exact}"), "warning no_rule d.orders", "warning unmatched_rule")
}

func TestATableThatCannotBeReadExactlyIsFound(t *testing.T) {
	create(t, server, "CREATE TABLE d.sums (k UInt8, n UInt8) ENGINE SummingMergeTree ORDER BY k",
		"CREATE TABLE d.buffer AS d.sums ENGINE Buffer(d, sums, 1, 10, 100, 10, 100, 1000, 10000)")
	requireFindings(t, examine(t, server, "- {match: 'd.*', freshness: exact, token: off}"), "error read_refused d.buffer")
	requireFindings(t, examine(t, server, "- {match: 'd.*', freshness: exact, token: off, unsupported: pass}"),
		"warning read_refused d.buffer")
	requireFindings(t, examine(t, server, "- {match: 'd.*', freshness: eventual, token: off}"))
}

func TestThePolicysOwnSettingsAreChecked(t *testing.T) {
	create(t, server, "CREATE TABLE d.t (k UInt8) ENGINE MergeTree ORDER BY k"+windowed)
	const rules = "tables:\n" + allExact + "\n"
	const account = rules + "catalog: {user: ingest, password_env: TEST_CATALOG_PASSWORD}"
	stopped, err := chtest.FreeAddress()
	if err != nil {
		t.Fatal(err)
	}
	requireFindings(t, mustRun(t, optionsFor(t, rules, stopped, server.Native)), "error upstream_down", "warning not_replicated d.t")
	requireFindings(t, mustRun(t, optionsFor(t, rules+allExact+"\ndry_run: true", server.Native)), "warning dead_rule", "note dry_run")
	requireFindings(t, mustRun(t, optionsFor(t, account, server.Native)), "note not_checked")
	t.Setenv("TEST_CATALOG_PASSWORD", "wrong")
	requireFindings(t, mustRun(t, optionsFor(t, account, server.Native)), "error catalog_login")
	t.Setenv("TEST_CATALOG_PASSWORD", "ingest")
	requireFindings(t, mustRun(t, optionsFor(t, account, server.Native)))
}

// narrowGaps are the notes for a login without system tables. From 26.9 on it is also denied the queue's log before there is one.
func narrowGaps(t *testing.T) []string {
	gaps := slices.Repeat([]string{"note not_checked"}, 4)
	if server.AtLeast(t, 26, 9) {
		gaps = append(gaps, gaps[0])
	}
	return gaps
}

func TestANarrowLoginIsToldWhatWasNotChecked(t *testing.T) {
	create(t, server, "CREATE TABLE d.r (k UInt8) ENGINE ReplacingMergeTree ORDER BY k"+windowed, "INSERT INTO d.r VALUES (1)")
	options := optionsFor(t, "tables:\n"+allExact, server.Native)
	options.Login, options.MeasureFor = statement.Login{User: "narrow", Password: "narrow"}, chtest.Patience
	report := mustRun(t, options)
	requireFindings(t, report, append([]string{"warning no_version d.r"}, narrowGaps(t)...)...)
	if want := []doctor.Share{{Table: "d.r", Stored: 1, Current: 1}}; !slices.Equal(report.Duplicates, want) {
		t.Errorf("got %+v", report.Duplicates)
	}
}

func TestProfilesThatDefeatFinalAreFound(t *testing.T) {
	withProfiles := func(fast, old string) chtest.Options {
		return chtest.Options{
			Profiles: "<fast>" + fast + "</fast><old><compatibility>26.2</compatibility>" + old + "</old>",
			Users:    chtest.User("narrow", "fast", "<grants><query>GRANT SELECT ON d.*</query></grants>"),
		}
	}
	const setting = "do_not_merge_across_partitions_select_final"
	own := chtest.New(t, withProfiles("<"+setting+">true</"+setting+">", ""))
	create(t, own, "CREATE TABLE d.t (k UInt8) ENGINE MergeTree ORDER BY k"+windowed)
	report := examine(t, own, allExact)
	requireFindings(t, report, "warning setting_defeats_final", "warning setting_defeats_final", "note not_checked")
	var elements []string
	for i, problem := range []string{"profile fast has " + setting + " = 1",
		"profile old has defer_partition_pruning_after_final = 0, through compatibility = 26.2"} {
		f := report.Findings[i]
		if !strings.Contains(f.Problem, problem) {
			t.Errorf("got %q, want %q", f.Problem, problem)
		}
		// This server keeps no profiles made by SQL, so the statement can only be parsed.
		own.Must(t, "EXPLAIN AST "+f.Fix.SQL[0])
		elements = append(elements, f.Fix.Advice[strings.Index(f.Fix.Advice, "<"):len(f.Fix.Advice)-1])
	}

	narrow := optionsFor(t, "tables:\n"+allExact, own.Native)
	narrow.Login = statement.Login{User: "narrow", Password: "narrow"}
	requireFindings(t, mustRun(t, narrow), append([]string{"warning setting_defeats_final"}, narrowGaps(t)...)...)

	if err := own.RestartWith(withProfiles(elements[0], elements[1])); err != nil {
		t.Fatal(err)
	}
	requireFindings(t, examine(t, own, allExact), "note not_checked")
}

func TestALoginThatSeesNoTableFails(t *testing.T) {
	create(t, server)
	requireFindings(t, examine(t, server, allExact), "error no_tables")
}

func TestTheChecksCanBeNarrowed(t *testing.T) {
	create(t, server, "CREATE TABLE d.a (k UInt8) ENGINE ReplacingMergeTree ORDER BY k", "CREATE TABLE d.b AS d.a")
	narrowed := func(narrow func(*doctor.Options)) *doctor.Report {
		options := optionsFor(t, "tables:\n"+allExact, server.Native)
		narrow(&options)
		return mustRun(t, options)
	}
	requireFindings(t, narrowed(func(o *doctor.Options) { o.SkipInserts = true }), "warning no_version d.a", "warning no_version d.b")
	requireFindings(t, narrowed(func(o *doctor.Options) { o.SkipReads = true }), "warning no_window d.a", "warning no_window d.b")
	requireFindings(t, narrowed(func(o *doctor.Options) { o.Tables = []string{"x.*", "*.b"} }), "warning no_version d.b",
		"warning no_window d.b")
	requireFindings(t, narrowed(func(o *doctor.Options) { o.Tables = []string{"d.(a"} }), "error no_tables")
}

func TestQueriesAndLinesDoNotGrowWithTheTables(t *testing.T) {
	create(t, server)
	var queries, lines []int
	for _, tenants := range [][]int{{0, 12}, {12, 24}} {
		for i := tenants[0]; i < tenants[1]; i++ {
			d := fmt.Sprint("tenant", i)
			t.Cleanup(func() { _, _ = server.Post(context.Background(), "default", nil, "DROP DATABASE "+d+" SYNC") })
			server.Must(t, "CREATE DATABASE "+d,
				fmt.Sprintf("CREATE TABLE %s.r (k UInt8, c%d UInt8, v UInt8, _sign Int8) ENGINE ReplacingMergeTree(v) ORDER BY k", d, i),
				"CREATE TABLE "+d+".log (k UInt8, v UInt8) ENGINE MergeTree ORDER BY k",
				"CREATE VIEW "+d+".view AS SELECT k FROM "+d+".r",
				"CREATE MATERIALIZED VIEW "+d+".mv ENGINE SummingMergeTree ORDER BY k AS SELECT k, 1 AS n FROM "+d+".r")
		}
		began := server.Must(t, "SELECT now64(6)")
		report := examine(t, server, "- {match: '*.log', key: k, version: v}\n- {match: '*.*', freshness: exact, deleted_when: '_sign = -1'}")
		count, err := strconv.Atoi(server.Must(t, "SYSTEM FLUSH LOGS query_log",
			"SELECT count() FROM system.query_log WHERE type = 'QueryStart' AND interface = 1 AND event_time_microseconds > '"+began+"'"))
		if err != nil {
			t.Fatal(err)
		}
		queries, lines = append(queries, count), append(lines, strings.Count(report.Text(false), "\n"))
	}
	if queries[0] == 0 || queries[1] != queries[0] || queries[1] > 15 || lines[1] != lines[0] {
		t.Errorf("for 60 and for 120 tables: %v queries and %v lines", queries, lines)
	}
}
