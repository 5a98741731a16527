package forms_test

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"chproxy-dedup/internal/reads"
	"chproxy-dedup/policy"
	"chproxy-dedup/rewrite"
)

var update = flag.Bool("update", false, "write the offered forms into testdata/reads.txt, to be reviewed in the diff")

// histories have the same rows under each way of finding the current ones.
var histories = []string{"orders", "accounts", "flagged", "tickets"}

func truth(t *testing.T, sql string) string {
	t.Helper()
	answer := planner{user: "default", database: "merged"}.run(t, strings.ReplaceAll(sql, "live", "merged"))
	if strings.Contains(answer, "DB::Exception") {
		t.Errorf("%s\nfails on the true state: %s", sql, answer)
	}
	return answer
}

func TestEachFormGivesTheTrueAnswerWhereverItIsOffered(t *testing.T) {
	const file = "testdata/reads.txt"
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	forms := reads.CheaperForms()
	var planners []planner
	for _, form := range forms {
		planners = append(planners, newPlanner(t, "checkout", "live", reads.Forcing(form)))
	}
	viewer := newPlanner(t, "viewer", "live", reads.Forcing(forms...))
	// check returns the forms that were offered.
	check := func(sql string) (offered []string) {
		want := truth(t, sql)
		compare := func(p planner, plan *reads.Plan) {
			if got := p.run(t, plan.SQL); got != want {
				t.Errorf("%s\nas %s: %s\ngot:\n%s\nwant:\n%s", sql, p.user, plan.SQL, got, want)
			}
		}
		for n, p := range planners {
			if plan := p.plan(t, sql); takes(plan, forms[n]) {
				offered = append(offered, string(forms[n]))
				compare(p, plan)
			}
		}
		if !strings.Contains(sql, "SETTINGS") {
			compare(viewer, viewer.plan(t, sql))
		}
		return offered
	}
	lines := strings.Split(string(text), "\n")
	for n, line := range lines {
		want, sql, isRead := strings.Cut(line, "| ")
		if !isRead {
			continue
		}
		offered := check(strings.ReplaceAll(sql, "@", histories[0]))
		if lines[n] = strings.Join(append(offered, "|", sql), " "); !*update && !slices.Equal(offered, strings.Fields(want)) {
			t.Errorf("%s\nis offered %v, want %s", sql, offered, want)
		}
		for _, table := range histories[1:] {
			if strings.Contains(sql, "@") {
				check(strings.ReplaceAll(sql, "@", table))
			}
		}
	}
	if *update {
		if err := os.WriteFile(file, []byte(strings.Join(lines, "\n")), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestARowPolicyOutsideTheKeyNeedsTheDeduplication(t *testing.T) {
	const sql = "SELECT uniqExact(id) FROM orders"
	p := newPlanner(t, "paid_only", "live", reads.Forcing(reads.CheaperForms()...))
	if got, want := p.run(t, p.plan(t, sql).SQL), truth(t, sql+" WHERE status = 'paid'"); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// A filter on now() is copied into the extra pass, which is exact only if both read the clock once.
func TestAllPassesOfAStatementSeeOneTime(t *testing.T) {
	const sql = `SELECT now64(9) = (SELECT max(at) FROM (SELECT identity(now64(9)) AS at FROM numbers(1) WHERE NOT sleep(0.01) LIMIT 1))`
	if got := server.Must(t, sql); got != "1" {
		t.Errorf("got %s", got)
	}
}

// Each insert moves one mark to a new key and day and clears the old one, in one part.
// Passes that saw different parts would find the mark never or twice.
func TestAllPassesOfAStatementSeeOneSnapshot(t *testing.T) {
	db := server.Database(t)
	for table, engine := range map[string]string{"r": "ReplacingMergeTree(ver)", "log": "MergeTree"} {
		server.Must(t,
			fmt.Sprintf("CREATE TABLE %s.%s (id UInt32, mark UInt32, at DateTime, ver UInt32) ENGINE = %s ORDER BY id", db, table, engine),
			fmt.Sprintf("INSERT INTO %s.%s SELECT number, number = 0, number = 0, 0 FROM numbers(20000)", db, table))
		moves, stop := keepInserting(t, func(v int64) []string {
			return []string{fmt.Sprintf("INSERT INTO %s.%s VALUES (%d, 0, 0, %d), (%[4]d, %[5]d, %[5]d, %[4]d)", db, table, v-1, v, v+1)}
		})
		for form, sql := range map[rewrite.Form]string{
			rewrite.CandidateKeys: "SELECT count() FROM %s WHERE mark > 0",
			rewrite.KeyRange:      "SELECT count() FROM %s WHERE at > 0",
			rewrite.TopKeys:       "SELECT mark > 0 FROM %s ORDER BY mark DESC LIMIT 1",
		} {
			p := newPlanner(t, "checkout", db, reads.Forcing(form))
			plan := p.plan(t, fmt.Sprintf(sql, table)+slowly)
			for runs, until := 0, moves.Load()+20; runs < 10 || moves.Load() < until; runs++ {
				if got := p.run(t, plan.SQL); !strings.HasSuffix(strings.TrimSpace(got), "\n1") || !takes(plan, form) {
					t.Errorf("%s gave %q", plan.SQL, got)
					break
				}
			}
		}
		stop()
	}
}

// The writer marks a key in a new partition, and then clears the last mark.
// If the partitions were chosen from older parts than are read, no mark would be found.
func TestPartitionsAreChosenAndReadInOneSnapshot(t *testing.T) {
	db := server.Database(t)
	server.Must(t,
		"CREATE TABLE "+db+".promised (id UInt32, day UInt32, mark UInt8, ver UInt8) ENGINE = ReplacingMergeTree(ver) PARTITION BY day ORDER BY id",
		"INSERT INTO "+db+".promised VALUES (0, 1, 1, 0)")
	moves, stop := keepInserting(t, func(v int64) []string {
		const insert = "INSERT INTO %s.promised VALUES (%d, %d, %d, %d)"
		return []string{fmt.Sprintf(insert, db, v, v+1, 1, 0), fmt.Sprintf(insert, db, v-1, v, 0, 1)}
	})
	defer stop()
	p := newPlanner(t, "checkout", db, reads.Forcing(rewrite.Partitions))
	plan := p.plan(t, "SELECT max(mark) FROM promised WHERE day > 0"+slowly)
	if !takes(plan, rewrite.Partitions) || !strings.Contains(plan.SQL, "_partition_id") {
		t.Fatalf("no partitions are chosen in %s", plan.SQL)
	}
	for runs, until := 0, moves.Load()+20; (runs < 10 || moves.Load() < until) && !t.Failed(); runs++ {
		if got := p.run(t, plan.SQL); !strings.HasSuffix(strings.TrimSpace(got), "\n1") {
			t.Errorf("%s gave %q", plan.SQL, got)
		}
	}
}

// slowly holds each pass back before it takes its parts.
const slowly = " SETTINGS merge_tree_storage_snapshot_sleep_ms = 10"

// keepInserting runs the statements of step 1, 2 and so on, and counts the steps that have ended.
func keepInserting(t *testing.T, step func(n int64) []string) (steps *atomic.Int64, stop func()) {
	var stopped atomic.Bool
	var writer sync.WaitGroup
	steps = new(atomic.Int64)
	writer.Go(func() {
		for !stopped.Load() {
			for _, sql := range step(steps.Load() + 1) {
				if _, err := server.Post(t.Context(), "default", nil, sql); err != nil {
					t.Error(err)
				}
			}
			steps.Add(1)
		}
	})
	return steps, func() {
		stopped.Store(true)
		writer.Wait()
	}
}

func TestSettingsThatShapeTheResultLeaveTheExtraPassesWhole(t *testing.T) {
	p := newPlanner(t, "checkout", "live", reads.Forcing(rewrite.CandidateKeys, rewrite.KeyRange, rewrite.TopKeys))
	for _, setting := range []string{
		"limit = 2", "offset = 2", "extremes = 1", "additional_result_filter = 'id > 100'", "max_result_rows = 12",
		"max_result_rows = 12, result_overflow_mode = 'break', max_block_size = 2", "transform_null_in = 1",
		"enable_named_columns_in_function_tuple = 1", "session_timezone = 'Asia/Tokyo'",
	} {
		for _, sql := range []string{
			"SELECT id FROM orders WHERE amount > 950 AND id % 2 = 0 ORDER BY id + 1",
			"SELECT id FROM orders WHERE at > '2026-08-15' ORDER BY id + 1",
			"SELECT id FROM orders ORDER BY at DESC LIMIT 8",
		} {
			// The form is chosen without the setting, as if the request had brought it.
			plan, clause := p.plan(t, sql), " SETTINGS "+setting
			if got, want := p.run(t, plan.SQL+clause), truth(t, sql+clause); got != want || takes(plan, rewrite.Plain) {
				t.Errorf("%s%s\ngot:\n%s\nwant:\n%s", plan.SQL, clause, got, want)
			}
		}
	}
}

// Functions are known by the pattern of their names. A filter must not be carried past an aggregate.
func TestNoAggregateIsTakenForAFunctionOfOneRow(t *testing.T) {
	table := &rewrite.Table{
		Name: rewrite.Name{Database: "d", Table: "t"}, Engine: "ReplacingMergeTree", SortingKey: "k",
		Columns: []rewrite.Column{{Name: "k", Type: "UInt8"}, {Name: "v", Type: "UInt8"}},
	}
	offered := func(function string) (offered bool) {
		if _, err := rewrite.Exact(rewrite.Request{
			SQL: "SELECT " + function + "(v) FROM t ORDER BY v LIMIT 1", Database: "d",
			Rule:    func(string, string) policy.Read { return policy.Read{Freshness: policy.Exact} },
			Table:   func(rewrite.Name) (*rewrite.Table, error) { return table, nil },
			Cheaper: func(rewrite.Offer) bool { offered = true; return false },
		}); err != nil {
			t.Error(err)
		}
		return offered
	}
	if !offered("toString") {
		t.Error("a function of one row is not taken for one")
	}
	const query = "SELECT name FROM system.functions WHERE is_aggregate OR match(name, '^(running|rowNumber|neighbor|arrayJoin)')"
	for name := range strings.FieldsSeq(server.Must(t, query)) {
		if offered(name) {
			t.Errorf("%s is taken for a function of one row", name)
		}
	}
}
