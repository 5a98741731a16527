package doctor_test

import (
	"os"
	"slices"
	"testing"
	"time"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/tools/doctor"
)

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
	want := []doctor.Share{{Table: "d.empty"}, {Table: "d.log", Stored: 2, Current: 1, Share: 0.5}, {Table: "d.r", Stored: 4,
		Current: 3, Share: 0.25}}
	if got := mustRun(t, options).Duplicates; !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}

	create(t, server, "CREATE TABLE d.slow (k UInt8, v UInt8, gone UInt8 ALIAS sleepEachRow(1)) "+
		"ENGINE MergeTree ORDER BY k SETTINGS index_granularity = 1",
		"INSERT INTO d.slow VALUES (1, 1), (2, 1), (3, 1)")
	options = optionsFor(t, "tables: {match: d.slow, key: k, version: v, deleted: gone}", server.Native)
	options.MeasureFor = 300 * time.Millisecond
	if got := mustRun(t, options).Duplicates; !slices.Equal(got, []doctor.Share{{Table: "d.slow", Error: "it takes longer than 300ms"}}) {
		t.Errorf("got %+v", got)
	}
}

func TestDuplicatesCountTheKeysThatAreAffectedNow(t *testing.T) {
	const layout = " PARTITION BY month ORDER BY id"
	create(t, server, "CREATE TABLE d.bills (id UInt8, month UInt8, v UInt8) ENGINE ReplacingMergeTree"+layout,
		"CREATE TABLE d.kept AS d.bills ENGINE ReplacingMergeTree(v)"+layout, "CREATE TABLE d.promised AS d.kept",
		"CREATE TABLE d.signs (id UInt8, sign Int8) ENGINE CollapsingMergeTree(sign) ORDER BY id",
		"CREATE TABLE d.sums (id UInt8, n UInt64) ENGINE SummingMergeTree ORDER BY id",
		"SYSTEM STOP MERGES d.signs", "SYSTEM STOP MERGES d.sums",
		"INSERT INTO d.bills VALUES (1, 3, 1), (1, 1, 2), (2, 1, 1), (2, 2, 2), (3, 1, 1)",
		"INSERT INTO d.promised SELECT * FROM d.bills WHERE id = 1", "INSERT INTO d.kept VALUES (1, 1, 1), (2, 2, 1)",
		"INSERT INTO d.signs VALUES (1, -1), (2, 1), (3, 1)", "INSERT INTO d.signs VALUES (1, 1), (2, -1)",
		"INSERT INTO d.sums VALUES (1, 1)", "INSERT INTO d.sums VALUES (1, 2)")
	options := optionsFor(t, "tables:\n- {match: [d.kept, d.promised], keys_stay_in_partition: true}\n"+readsOnly, server.Native)
	options.MeasureFor = chtest.Patience
	report := mustRun(t, options)
	want := []doctor.Share{
		{Table: "d.bills", Stored: 5, Current: 3, Share: 0.4, SpreadKeys: 2, UndecidedKeys: 2},
		{Table: "d.kept", Stored: 2, Current: 2},
		{Table: "d.promised", Stored: 2, Current: 1, Share: 0.5, SpreadKeys: 1},
		{Table: "d.signs", Stored: 5, Current: 2, Share: 0.6, UndecidedKeys: 1},
		{Table: "d.sums", Stored: 2, Current: 1, Rollup: true},
	}
	if !slices.Equal(report.Duplicates, want) {
		t.Errorf("got %+v, want %+v", report.Duplicates, want)
	}
	requireFindings(t, report, "error undecided_keys d.bills", "error undecided_keys d.signs", "error keys_leave_partition d.promised",
		"warning no_version d.bills", "warning key_spans_partitions d.bills", "note early_cancel d.signs")
	for i, listed := range []string{"(1)\n(2)", "(1)"} {
		if got := server.Must(t, "SELECT * FROM ("+report.Findings[i].Fix.SQL[0]+") ORDER BY 1"); got != listed {
			t.Errorf("the fix for %s lists %q", report.Findings[i].Table, got)
		}
	}
	withdrawn := optionsFor(t, "tables:\n"+report.Findings[2].Fix.YAML+"\n- {match: 'd.*', keys_stay_in_partition: true}",
		server.Native).Policy
	if withdrawn.Callers()[0].Read("d", "promised").KeysStayInPartition {
		t.Errorf("%s leaves the promise in force", report.Findings[2].Fix.YAML)
	}
}

func TestDuplicatesAreCountedWithoutTrustingTheKeyOrFinal(t *testing.T) {
	create(t, server, "CREATE TABLE d.log (tenant UInt8, id UInt8, v UInt8) ENGINE MergeTree ORDER BY id",
		"INSERT INTO d.log VALUES (1, 1, 1), (2, 1, 1), (1, 2, 1), (1, 2, 1), (1, 3, 1), (2, 3, 1), (1, 3, 2)",
		"CREATE TABLE d.signs (id UInt8, s Int8, v UInt8) ENGINE VersionedCollapsingMergeTree(s, v) ORDER BY id", "SYSTEM STOP MERGES d.signs",
		"INSERT INTO d.signs VALUES (1, 1, 1), (2, 1, 1)", "INSERT INTO d.signs VALUES (1, -1, 1), (1, 1, 2)", "INSERT INTO d.signs VALUES (1, -1, 1), (1, 1, 2)",
		"CREATE TABLE d.plain (id UInt8) ENGINE MergeTree ORDER BY id", "INSERT INTO d.plain VALUES (1), (1), (2), (3)", "OPTIMIZE TABLE d.plain FINAL",
		"CREATE TABLE d.attached AS d.plain ENGINE ReplacingMergeTree ORDER BY id", "ALTER TABLE d.plain DETACH PARTITION tuple()")
	folder := func(table string) string {
		return server.Must(t, "SELECT data_paths[1] || 'detached' FROM system.tables WHERE database = 'd' AND name = '"+table+"'")
	}
	if err := os.CopyFS(folder("attached"), os.DirFS(folder("plain"))); err != nil {
		t.Fatal(err)
	}
	server.Must(t, "ALTER TABLE d.attached ATTACH PARTITION tuple()")
	options := optionsFor(t, "tables:\n- {match: d.log, key: id, version: v}\n"+readsOnly, server.Native)
	options.MeasureFor = chtest.Patience
	shares := mustRun(t, options).Duplicates
	if len(shares) != 3 || slices.ContainsFunc(shares, func(share doctor.Share) bool { return share.UndecidedKeys != 1 }) {
		t.Errorf("each of three tables has one undecided key, and got %+v", shares)
	}
}
