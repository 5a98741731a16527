package forms_test

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
	"chproxy-dedup/rewrite"
)

// newTable makes t, in which s is selective, at rises with the key and shuffled does not.
func newTable(t *testing.T, rows int) (db string) {
	db = server.Database(t)
	server.Must(t, "CREATE TABLE "+db+".t (k UInt32, s UInt32, at DateTime, shuffled DateTime, v UInt8)"+
		" ENGINE = ReplacingMergeTree(v) ORDER BY k",
		"SYSTEM STOP MERGES "+db+".t", fill(db, rows))
	return db
}

func fill(db string, rows int) string {
	return fmt.Sprintf("INSERT INTO %s.t SELECT number, number %% 10000, number, intHash32(number) %% 400000, 1 FROM numbers(%d)", db, rows)
}

func TestTheFormFollowsTheData(t *testing.T) {
	db := newTable(t, 1000)
	p := newPlanner(t, "checkout", db, reads.DefaultThresholds())
	// settle runs a shape as often as it takes, without the wait.
	settle := func(sql string, want rewrite.Form) {
		t.Helper()
		p.plan(t, sql).Observe(time.Hour, 1_000_000)
		if plan := p.plan(t, sql); !takes(plan, want) {
			t.Errorf("want %s, got %s", want, plan.SQL)
		}
	}
	const selective = "SELECT count() FROM t WHERE s = 7"
	settle(selective, rewrite.Plain)
	settle("SELECT max(k) FROM t", rewrite.StoredRows)

	server.Must(t, fill(db, 500_000))
	settle(selective, rewrite.CandidateKeys)
	settle("SELECT k FROM t WHERE s = {seven:UInt32}", rewrite.CandidateKeys)
	settle("SELECT count() FROM t WHERE s > 7", rewrite.Plain)
	settle("SELECT count() FROM t WHERE s = 7 AND k = 7", rewrite.Plain)
	settle("SELECT count() FROM t WHERE at > 450000", rewrite.KeyRange)
	server.Must(t, "CREATE VIEW "+db+".v AS SELECT k, toUnixTimestamp(at) AS second FROM "+db+".t")
	settle("SELECT count() FROM v WHERE second > 450000", rewrite.KeyRange)
	settle("SELECT count() FROM t WHERE at > 1000", rewrite.Plain)
	settle("SELECT count() FROM t WHERE shuffled > 399000", rewrite.CandidateKeys)
	settle("SELECT k FROM t ORDER BY shuffled DESC LIMIT 10", rewrite.TopKeys)
	settle("SELECT k FROM t ORDER BY shuffled DESC LIMIT 5000", rewrite.Plain)
	settle("SELECT k FROM t ORDER BY k LIMIT 10", rewrite.Plain)

	server.Must(t, "INSERT INTO "+db+".t SELECT number, 7, 0, 0, 3 FROM numbers(100000)")
	settle(selective, rewrite.Plain)
}

func TestAFormChosenForOneLiteralReadsLittleMoreThanFinalForAnother(t *testing.T) {
	db := newTable(t, 2_000_000)
	p := newPlanner(t, "checkout", db, reads.DefaultThresholds())
	if plan := p.plan(t, "SELECT count() FROM t WHERE s < 2"); !takes(plan, rewrite.CandidateKeys) {
		t.Fatalf("got %s", plan.SQL)
	}
	plan := p.plan(t, "SELECT count() FROM t WHERE s < 9000")
	got, err := server.Post(t.Context(), "checkout", url.Values{"query_id": {db}, "max_threads": {"1"}}, plan.SQL)
	if strings.TrimSpace(got) != "1800000" || !takes(plan, rewrite.CandidateKeys) {
		t.Fatalf("%s gave %s, %v", plan.SQL, got, err)
	}
	var read int
	chtest.Eventually(t, "the read is logged", func() bool {
		read, err = strconv.Atoi(server.Must(t, "SYSTEM FLUSH LOGS",
			"SELECT read_rows FROM system.query_log WHERE type = 2 AND query_id = '"+db+"'"))
		return err == nil
	})
	if read > 2_400_000 {
		t.Errorf("it read %d rows of 2,000,000", read)
	}
}

// The proxy's clock is the time that the reads take, so this one runs them.
func TestAShapeSettlesAtOnceAndIsChosenAnewAsItRuns(t *testing.T) {
	db := newTable(t, 250_000)
	proxy := proxytest.Start(t, rules, server.Endpoint)
	count := func(s int, want string) {
		t.Helper()
		if got := proxy.Must(t, fmt.Sprintf("SELECT count() FROM %s.t WHERE s = %d", db, s)); got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
	narrowed := func() float64 { return proxy.Metric(t, "rewrite_forms_total", "form=candidate_keys") }
	for s := range 5 {
		count(s, "25")
	}
	if narrowed() != 5 {
		t.Errorf("%v of the first 5 runs used candidate keys", narrowed())
	}
	server.Must(t, "INSERT INTO "+db+".t SELECT number, 7, 0, 0, 2 FROM numbers(250000)")
	chtest.Eventually(t, "the plain form is back", func() bool {
		before := narrowed()
		count(7, "250000")
		return narrowed() == before
	})
}

func TestWithoutThresholdsNoFormIsTaken(t *testing.T) {
	const want = "SELECT max(id) FROM orders FINAL"
	if plan := newPlanner(t, "checkout", "live", reads.Thresholds{}).plan(t, "SELECT max(id) FROM orders"); plan.SQL != want {
		t.Errorf("got %s", plan.SQL)
	}
}

func TestAFormThatIsTurnedOffLeavesItsTableAtOnce(t *testing.T) {
	const byTime, other = "SELECT id FROM orders WHERE at > '2026-06-01'", "SELECT id FROM accounts WHERE at > '2026-06-01'"
	p := newPlanner(t, "checkout", "live", reads.Forcing(reads.CheaperForms()...))
	for _, form := range []rewrite.Form{rewrite.KeyRange, rewrite.CandidateKeys, rewrite.Plain} {
		if plan := p.plan(t, byTime); !takes(plan, form) {
			t.Errorf("want %s, got %s", form, plan.SQL)
		}
		p.TurnOff(rewrite.Name{Database: "live", Table: "orders"}, form)
	}
	if plan := p.plan(t, other); !takes(plan, rewrite.KeyRange) {
		t.Errorf("another table got %s", plan.SQL)
	}
}
