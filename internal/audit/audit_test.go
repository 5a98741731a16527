package audit

import (
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"chproxy-dedup/internal/catalog"
	"chproxy-dedup/internal/chtest"
	"chproxy-dedup/internal/insert"
	"chproxy-dedup/internal/statement"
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
	on.Must(t, "DROP DATABASE IF EXISTS d SYNC", "CREATE DATABASE d")
	on.Must(t, statements...)
}

func optionsFor(t *testing.T, text string, upstreams ...string) Options {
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
	return Options{Policy: p, Cluster: cluster, Login: statement.Login{User: "default"}}
}

func mustRun(t *testing.T, options Options) *Report {
	t.Helper()
	report, err := Run(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func examine(t *testing.T, on *chtest.Server, rules string) *Report {
	t.Helper()
	return mustRun(t, optionsFor(t, "tables:\n"+rules, on.Native))
}

// requireFindings compares the whole report, so it also shows what does not fire.
func requireFindings(t *testing.T, report *Report, want ...string) {
	t.Helper()
	var got []string
	for _, f := range report.Findings {
		got = append(got, strings.TrimSpace(fmt.Sprint(f.Severity, " ", f.ID, " ", f.Table)))
		if f.Problem == "" || f.Consequence == "" || f.Fix.Advice == "" {
			t.Errorf("an incomplete finding: %+v", f)
		}
	}
	if !slices.Equal(got, want) || report.OK == strings.Contains(strings.Join(want, " "), "error ") {
		t.Fatalf("got %q (ok: %v), want %q\n%s", got, report.OK, want, report.Text())
	}
}

const allExact = "- {match: 'd.*', freshness: exact}"

var faults = []struct {
	name   string
	schema []string
	rules  string
	want   []string
	// afterwards runs once every fix is applied, and its last answer must be is.
	afterwards []string
	is         string
}{
	{
		name: "sound tables",
		schema: []string{
			"CREATE TABLE d.r (k UInt8, day Date, v UInt8, at DateTime DEFAULT now()) ENGINE ReplacingMergeTree(v) PARTITION BY toYYYYMM(day) ORDER BY (k, day)" + windowed,
			"CREATE TABLE d.log (k UInt8, v UInt8, at DateTime) ENGINE MergeTree PARTITION BY toDate(at) ORDER BY k" + windowed,
			"CREATE TABLE d.events (k UInt8, at DateTime) ENGINE MergeTree ORDER BY k" + windowed,
			"CREATE TABLE d.latest (k UInt8, at SimpleAggregateFunction(max, DateTime)) ENGINE AggregatingMergeTree ORDER BY k" + windowed,
			"CREATE TABLE d.sums (k UInt8, n UInt64) ENGINE SummingMergeTree ORDER BY k" + windowed,
			"CREATE MATERIALIZED VIEW d.mv TO d.sums AS SELECT k, 1 AS n FROM d.events",
			"CREATE TABLE d.scratch (k UInt8) ENGINE MergeTree ORDER BY k",
			"CREATE VIEW d.view AS SELECT * FROM d.r",
			"CREATE VIEW d.with_parameter AS SELECT * FROM d.r WHERE k = {k:UInt8}",
			"INSERT INTO d.events VALUES (1, 0)", "SYSTEM FLUSH LOGS part_log",
		},
		rules: "- {match: d.log, key: k, version: v}\n- {match: d.scratch, token: off}\n- {match: d.view, freshness: exact}\n" + allExact,
	},
	{
		name: "no version",
		schema: []string{
			"CREATE TABLE d.`a b` (k UInt8, s String, version String, m UInt64 MATERIALIZED rand64()) ENGINE ReplacingMergeTree PARTITION BY k % 2 ORDER BY k TTL toDate('2099-01-01') + k" + windowed,
			"SYSTEM STOP MERGES d.`a b`", "INSERT INTO d.`a b` VALUES (1, 'old', '')", "INSERT INTO d.`a b` VALUES (1, 'kept', ''), (2, 'x', '')",
		},
		rules: allExact, want: []string{"warning no_version d.a b"},
		afterwards: []string{
			"INSERT INTO d.`a b` VALUES (2, 'new', '', 9)", "INSERT INTO d.`a b` VALUES (2, 'late', '', 8)",
			"SELECT s, m IN (SELECT m FROM d.`a b_swap`) FROM d.`a b` FINAL ORDER BY k",
		},
		is: "kept\t1\nnew\t0",
	},
	{
		name: "version from the clock",
		schema: []string{
			"CREATE TABLE d.r (k UInt8, v DateTime DEFAULT now()) ENGINE ReplacingMergeTree(v) ORDER BY k" + windowed,
			"CREATE TABLE d.log (k UInt8, v Int64 MATERIALIZED toUnixTimestamp64Milli(now64())) ENGINE MergeTree ORDER BY k" + windowed,
		},
		rules:      "- {match: d.log, key: k, version: v}\n" + allExact,
		want:       []string{"warning insert_time_version d.log", "warning insert_time_version d.r"},
		afterwards: []string{"INSERT INTO d.log VALUES (1, 7)", "SELECT v FROM d.log"}, is: "7",
	},
	{
		name: "key that moves between partitions",
		schema: []string{
			"CREATE TABLE d.r (k UInt8, state String, v UInt8, gone UInt8) ENGINE ReplacingMergeTree(v, gone) PARTITION BY state ORDER BY k" + windowed,
			"INSERT INTO d.r VALUES (1, 'old', 1, 0), (1, 'new', 2, 0), (2, 'deleted', 2, 1)",
		},
		rules: allExact, want: []string{"warning key_spans_partitions d.r"},
		afterwards: []string{"OPTIMIZE TABLE d.r FINAL", "SELECT state FROM d.r ORDER BY k"}, is: "new\ndeleted",
	},
	{
		name: "windows of 0",
		schema: []string{
			"CREATE TABLE d.source (k UInt8) ENGINE MergeTree ORDER BY k",
			"CREATE TABLE d.target (k UInt8) ENGINE MergeTree ORDER BY k",
			"CREATE MATERIALIZED VIEW d.mv TO d.target AS SELECT k FROM d.source",
			"CREATE TABLE d.unruled (k UInt8) ENGINE MergeTree ORDER BY k",
		},
		rules: "- {match: d.source, token: content}",
		want:  []string{"error no_window d.source", "error view_no_window d.target", "warning no_window d.unruled"},
		afterwards: []string{
			"INSERT INTO d.source SETTINGS insert_deduplication_token = 't' VALUES (1)", "INSERT INTO d.source SETTINGS insert_deduplication_token = 't' VALUES (1)",
			"SELECT count() FROM merge('d', 'source|target')",
		},
		is: "2",
	},
	{
		name: "window shorter than the insert rate",
		schema: []string{
			"CREATE TABLE d.busy (k UInt8) ENGINE MergeTree PARTITION BY k ORDER BY k SETTINGS non_replicated_deduplication_window = 5",
			"CREATE TABLE d.calm AS d.busy",
			"INSERT INTO d.busy SELECT * FROM numbers(6)", "INSERT INTO d.calm SELECT * FROM numbers(5)", "SYSTEM FLUSH LOGS part_log",
		},
		rules: allExact, want: []string{"warning short_window d.busy"},
	},
	{
		name: "counters",
		schema: []string{
			"CREATE TABLE d.sums (k UInt8, n UInt64) ENGINE SummingMergeTree ORDER BY k" + windowed,
			"CREATE TABLE d.states (k UInt8, n AggregateFunction(count)) ENGINE AggregatingMergeTree ORDER BY k" + windowed,
			"CREATE TABLE d.hits (k UInt8) ENGINE Null",
			"CREATE MATERIALIZED VIEW d.mv ENGINE SummingMergeTree ORDER BY k" + windowed + " AS SELECT k, 1 AS n FROM d.hits",
		},
		rules: "- {match: d.sums, token: content}\n" + allExact,
		want:  []string{"warning counter_token d.hits", "warning counter_token d.states", "warning counter_token d.sums"},
	},
	{
		name: "tables that a token cannot protect",
		schema: []string{
			"CREATE TABLE d.clock (at DateTime DEFAULT now()) ENGINE MergeTree PARTITION BY toDate(at) ORDER BY at" + windowed,
			"CREATE TABLE d.memory (k UInt8) ENGINE Memory",
		},
		rules: "- {match: d.memory, token: content}",
		want:  []string{"error unprotected_insert d.memory", "warning unprotected_insert d.clock"},
	},
	{
		name:   "misspelt column",
		schema: []string{"CREATE TABLE d.log (account_id UInt8, ver UInt8) ENGINE MergeTree ORDER BY account_id" + windowed},
		rules:  "- {match: d.log, key: acount_id, version: Ver}", want: []string{"error missing_column d.log"},
	},
	{
		name:   "exact rule with no key",
		schema: []string{"CREATE TABLE d.log (id UInt8, version UInt8, is_deleted Bool) ENGINE MergeTree ORDER BY (id, version)" + windowed},
		rules:  "- {match: d.log, freshness: exact}", want: []string{"error exact_without_key d.log"},
	},
}

func TestEachFaultIsFoundAndItsFixCuresIt(t *testing.T) {
	for _, fault := range faults {
		t.Run(fault.name, func(t *testing.T) {
			create(t, server, fault.schema...)
			report := examine(t, server, fault.rules)
			requireFindings(t, report, fault.want...)
			rules := fault.rules
			for _, f := range report.Findings {
				server.Must(t, f.Fix.SQL...)
				rules = f.Fix.YAML + "\n" + rules
			}
			if got := server.Must(t, fault.afterwards...); got != fault.is {
				t.Errorf("after the fixes: got %q, want %q", got, fault.is)
			}
			// What remains is the old table that a fix set aside, and the rule that a fix hid.
			for _, f := range examine(t, server, rules).Findings {
				if !strings.HasSuffix(f.Table, spareSuffix) && f.ID != deadRule {
					t.Errorf("still there after the fixes: %+v", f)
				}
			}
		})
	}
}

func TestFixesForOneTableDoNotUndoEachOther(t *testing.T) {
	create(t, server, "CREATE TABLE d.r (k UInt8, state String) ENGINE ReplacingMergeTree PARTITION BY state ORDER BY k", "INSERT INTO d.r VALUES (1, 'a')")
	for _, want := range [][]string{
		{"error no_window d.r", "warning key_spans_partitions d.r", "warning no_version d.r"},
		{"warning key_spans_partitions d.r"},
		nil,
	} {
		report := examine(t, server, allExact)
		report.Findings = slices.DeleteFunc(report.Findings, func(f Finding) bool { return f.Table != "d.r" })
		requireFindings(t, report, want...)
		for _, f := range report.Findings {
			server.Must(t, f.Fix.SQL...)
		}
	}
	if got := server.Must(t, "SELECT * FROM d.r"); got != "1\ta\t0" {
		t.Errorf("got %q", got)
	}
}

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
		requireFindings(t, report, "error unmatched_rule")
		if f := report.Findings[0]; f.Line != 2 || !strings.Contains(f.Fix.Advice, "`match: "+right+"`") {
			t.Errorf("%s: %+v", wrong, f)
		}
	}
	requireFindings(t, examine(t, server, "- {match: d.next_year, freshness: exact}"), "warning unmatched_rule")
}

func TestATableThatCannotBeReadExactlyIsFound(t *testing.T) {
	create(t, server, "CREATE TABLE d.sums (k UInt8, n UInt8) ENGINE SummingMergeTree ORDER BY k",
		"CREATE TABLE d.buffer AS d.sums ENGINE Buffer(d, sums, 1, 10, 100, 10, 100, 1000, 10000)")
	requireFindings(t, examine(t, server, "- {match: 'd.*', freshness: exact, token: off}"), "error read_refused d.buffer")
	requireFindings(t, examine(t, server, "- {match: 'd.*', freshness: exact, token: off, unsupported: pass}"), "warning read_refused d.buffer")
	requireFindings(t, examine(t, server, "- {match: 'd.*', token: off}"))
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

func TestANarrowLoginIsToldWhatWasNotChecked(t *testing.T) {
	create(t, server, "CREATE TABLE d.r (k UInt8) ENGINE ReplacingMergeTree ORDER BY k"+windowed, "INSERT INTO d.r VALUES (1)")
	options := optionsFor(t, "tables:\n"+allExact, server.Native)
	options.Login, options.MeasureFor = statement.Login{User: "narrow", Password: "narrow"}, chtest.Patience
	report := mustRun(t, options)
	requireFindings(t, report, "warning no_version d.r", "note not_checked", "note not_checked")
	if want := []Share{{Table: "d.r", Stored: 1, Current: 1}}; !slices.Equal(report.Duplicates, want) {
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
	for i, problem := range []string{"profile fast has " + setting + " = 1", "profile old has defer_partition_pruning_after_final = 0, through compatibility = 26.2"} {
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
	requireFindings(t, mustRun(t, narrow), "warning setting_defeats_final", "note not_checked", "note not_checked")

	if err := own.RestartWith(withProfiles(elements[0], elements[1])); err != nil {
		t.Fatal(err)
	}
	requireFindings(t, examine(t, own, allExact), "note not_checked")
}

func TestAKeyOnSeveralShardsIsFoundAndItsFixMovesTheRows(t *testing.T) {
	first, second, err := chtest.StartShards(chtest.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(first.Close)
	t.Cleanup(second.Close)
	for i, shard := range []*chtest.Server{first, second} {
		create(t, shard, "CREATE TABLE d.local (k UInt8, v UInt8) ENGINE ReplacingMergeTree(v) ORDER BY k"+windowed,
			"CREATE TABLE d.by_version AS d.local ENGINE Distributed(two, d, local, v)",
			"CREATE TABLE d.by_key AS d.local ENGINE Distributed(two, d, local, cityHash64(k))",
			fmt.Sprintf("INSERT INTO d.local SELECT number, %d FROM numbers(10)", i))
	}
	report := examine(t, first, allExact)
	requireFindings(t, report, "warning key_spans_shards d.by_version", "note not_checked")
	for _, sql := range report.Findings[0].Fix.SQL {
		local := strings.Replace(sql, " ON CLUSTER 'two'", "", 1)
		if first.Must(t, local); local != sql {
			second.Must(t, local)
		}
	}
	if got := first.Must(t, "SELECT count(), sum(v) FROM d.by_version FINAL"); got != "10\t10" {
		t.Errorf("after the fix, FINAL gives %q", got)
	}
	requireFindings(t, examine(t, first, allExact), "note not_checked")
}

// The test server cannot replicate, so these tables are only described.
func TestReplicatedTablesNeedAQuorumAndAWindowOfSomeAge(t *testing.T) {
	for _, c := range []struct {
		engine, rule, profile string
		age                   time.Duration
		want                  []string
	}{
		{"ReplicatedMergeTree", "token: auto", "0", time.Hour, []string{"warning no_quorum d.t"}},
		{"ReplicatedMergeTree", "quorum: auto", "0", time.Hour, nil},
		{"ReplicatedMergeTree", "token: auto", "2", time.Hour, nil},
		{"SharedMergeTree", "token: auto", "0", time.Hour, nil},
		{"ReplicatedMergeTree", "quorum: 2", "0", time.Minute, []string{"warning short_window d.t"}},
	} {
		table := &catalog.Table{Database: "d", Name: "t", Engine: c.engine, Family: "MergeTree", Replicated: true}
		store := insert.Store{Table: table, Window: catalog.Window{Blocks: 100, Age: c.age, Setting: "replicated_deduplication_window"}}
		p := optionsFor(t, "tables: {match: d.t, "+c.rule+"}", server.Native).Policy
		a := &audit{policy: p, server: &catalog.Server{Settings: map[string]catalog.Setting{"insert_quorum": {Value: c.profile}}}}
		a.checkQuorum(table, p.Insert("d", "t"), &insert.Graph{Stores: []insert.Store{store}})
		a.checkWindowLength(store)
		requireFindings(t, a.report(), c.want...)
		// A plain table takes the replicated engines' settings too.
		create(t, server, "CREATE TABLE d.t (k UInt8) ENGINE MergeTree ORDER BY k")
		for _, f := range a.found {
			server.Must(t, f.Fix.SQL...)
			if f.ID == noQuorum && optionsFor(t, "tables:\n"+f.Fix.YAML, server.Native).Policy.Insert("d", "t").Quorum == "" {
				t.Errorf("%s sets no quorum", f.Fix.YAML)
			}
		}
	}
}

func TestDuplicatesAreMeasuredWithinTheTimeLimit(t *testing.T) {
	create(t, server,
		"CREATE TABLE d.r (k UInt8, v UInt8) ENGINE ReplacingMergeTree(v) ORDER BY k", "SYSTEM STOP MERGES d.r",
		"INSERT INTO d.r VALUES (1, 1), (2, 1), (3, 1)", "INSERT INTO d.r VALUES (1, 2)",
		"CREATE TABLE d.log (k UInt8, v UInt8) ENGINE MergeTree ORDER BY k", "INSERT INTO d.log VALUES (1, 1), (1, 2)",
		"CREATE TABLE d.empty AS d.r", "CREATE TABLE d.plain AS d.log")
	options := optionsFor(t, "tables: {match: d.log, key: k, version: v}", server.Native)
	if got := mustRun(t, options).Duplicates; got != nil {
		t.Errorf("measured without being asked: %+v", got)
	}
	options.MeasureFor = chtest.Patience
	want := []Share{{Table: "d.empty"}, {Table: "d.log", Stored: 2, Current: 1, Share: 0.5}, {Table: "d.r", Stored: 4, Current: 3, Share: 0.25}}
	if got := mustRun(t, options).Duplicates; !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}

	create(t, server, "CREATE TABLE d.slow (k UInt8, v UInt8, gone UInt8 ALIAS sleepEachRow(1)) ENGINE MergeTree ORDER BY k SETTINGS index_granularity = 1",
		"INSERT INTO d.slow VALUES (1, 1), (2, 1), (3, 1)")
	options = optionsFor(t, "tables: {match: d.slow, key: k, version: v, deleted: gone}", server.Native)
	options.MeasureFor = 300 * time.Millisecond
	if got := mustRun(t, options).Duplicates; !slices.Equal(got, []Share{{Table: "d.slow", Error: "it takes longer than 300ms"}}) {
		t.Errorf("got %+v", got)
	}
}

func TestOperationsPageListsEveryKindOfFinding(t *testing.T) {
	page, err := os.ReadFile("../../docs/operations.md")
	if err != nil {
		t.Fatal(err)
	}
	for kind := range consequences {
		if !strings.Contains(string(page), "| `"+string(kind)+"` |") {
			t.Errorf("docs/operations.md has no row for %s", kind)
		}
	}
}
