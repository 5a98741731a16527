package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/tools/compare"
)

// shop has 1,000 customers in 1,200 rows, and products without a duplicate.
func shop(t *testing.T, rules string) (server *chtest.Server, policyFile string) {
	t.Helper()
	server = chtest.New(t, chtest.Options{})
	server.Must(t, "CREATE DATABASE shop",
		"CREATE TABLE shop.customers (id UInt32, email String, spent Float64, ver UInt32) ENGINE = ReplacingMergeTree(ver) ORDER BY id",
		"CREATE TABLE shop.products (id UInt32, price Float64) ENGINE = ReplacingMergeTree ORDER BY id",
		"SYSTEM STOP MERGES",
		"INSERT INTO shop.customers SELECT number, concat('old', toString(number)), 0.1, 1 FROM numbers(1000)",
		"INSERT INTO shop.customers SELECT number, concat('new', toString(number)), 0.1, 2 FROM numbers(200)",
		"INSERT INTO shop.products SELECT number * 2 + 1, 1 / (number + 1) FROM numbers(500)",
		"INSERT INTO shop.products SELECT number * 2, 1 / (number + 3) FROM numbers(500)")
	return server, writePolicy(t, fmt.Sprintf("version: 1\nupstreams: [{native: %q}]\n%s", server.Native, rules))
}

func reportOf(t *testing.T, wantStatus int, args ...string) (report compare.Report, printed string) {
	t.Helper()
	status, stdout, stderr := runCommand(t, "", append([]string{"compare", "--json"}, args...)...)
	if err := json.Unmarshal([]byte(stdout), &report); err != nil || status != wantStatus {
		t.Fatalf("%q: status %d, %v:\n%s%s", args, status, err, stdout, stderr)
	}
	return report, stdout + stderr
}

func TestCompareTellsAWrongAnswerFromOneThatOnlyLooksDifferent(t *testing.T) {
	server, file := shop(t, `tables: [{match: "shop.*", freshness: eventual, strategy: argmax}]`)
	for sql, want := range map[string]string{
		"SELECT count() FROM customers":                                        "differs: the exact answer has a total of 1,000 in count(), in place of 1,200",
		"SELECT * FROM customers FORMAT JSON; -- all":                          "differs: the exact answer has 1,000 rows in place of 1,200",
		"SELECT max(email) FROM customers WHERE id = 7 SETTINGS max_threads=1": "differs: the exact answer has other values in 1 of 1 rows",
		"SELECT id FROM customers ORDER BY id LIMIT 4":                         "differs: the exact answer has a total of 6 in id, in place of 2",
		"SELECT id % 2 AS odd, count() FROM customers GROUP BY 1 WITH TOTALS":  "differs: the exact answer has a total of 2,000 in count()",
		"SELECT uniqExact(id), uniqExact(id) FROM customers":                   "same",
		"SELECT sum(price), [avg(price)], sumState(id) FROM products":          "same",
		"SELECT id FROM products LIMIT 3":                                      "same",
		"SELECT id FROM products ORDER BY id < 5000 LIMIT 3":                   "same",
		"SELECT number FROM numbers(3)":                                        "same: it needs no rewrite",
		"SELECT sum(rand()) FROM customers":                                    "unsettled",
		"SELECT id, arrayJoin(range(201)) FROM products":                       "skipped: its answer has over 200000 rows",
		"SELECT * FROM url('http://" + server.HTTP + "/ping', RawBLOB)":        "skipped: url() may leave the server",
		"SELECT 1) UNION ALL (SELECT 2":                                        "skipped: it is not one whole statement",
		"TRUNCATE TABLE customers":                                             "skipped: only a SELECT",
		"SELECT count() FROM merge(concat('sh', 'op'), 'cust')":                "refused",
	} {
		report, _ := reportOf(t, 0, "--config", file, "--database", "shop", sql)
		read := report.Reads[0]
		if got := string(read.Verdict) + ": " + read.Detail; !strings.HasPrefix(got, want) || read.Differs != (read.Verdict == compare.Differs) {
			t.Errorf("%s:\n got %s\nwant %s", sql, got, want)
		}
	}
	if rows := server.Must(t, "SELECT count() FROM shop.customers"); rows != "1200" {
		t.Errorf("comparing left %s rows", rows)
	}

	t.Run("a read-only login compares too", func(t *testing.T) {
		t.Setenv("CLICKHOUSE_PASSWORD", chtest.Password("viewer"))
		report, _ := reportOf(t, 0, "--config", file, "--user", "viewer", "--param", "least=100", "SELECT count() FROM shop.customers WHERE id >= {least:UInt32}")
		read := report.Reads[0]
		if !read.Differs || read.Change.TotalAfter != 900 || read.Cost.Plain.RowsRead == 0 || len(report.Notes) != 1 {
			t.Errorf("got %+v", report)
		}
	})
	t.Run("the cost is the server's CPU time", func(t *testing.T) {
		report, _ := reportOf(t, 0, "--config", file, "SELECT max(sipHash64(id, number)) FROM shop.products, numbers(5000) AS n")
		if cost := report.Reads[0].Cost.Raw; cost.CPUSeconds <= 0.001 || cost.RowsRead != 6000 {
			t.Errorf("5 million hashes cost %+v", cost)
		}
	})
	t.Run("limits end a query", func(t *testing.T) {
		for want, args := range map[string][]string{
			"time limit":   {"--time-limit", "2s", "SELECT count() FROM shop.products, system.numbers"},
			"memory limit": {"--memory-limit", "20", "SELECT uniqExact(id, number) FROM shop.products, numbers(1000000) AS n"},
		} {
			if report, _ := reportOf(t, 0, append([]string{"--config", file}, args...)...); !strings.Contains(report.Reads[0].Detail, want) {
				t.Errorf("want the %s, got %+v", want, report.Reads[0])
			}
		}
	})
	t.Run("literals show only on request", func(t *testing.T) {
		for status, sql := range []string{"SELECT countIf(email != 'secret') FROM shop.customers", "SELECT toUInt8('secret') FROM shop.customers"} {
			_, masked := reportOf(t, status, "--config", file, sql)
			_, shown := reportOf(t, status, "--config", file, "--literals", sql)
			if strings.Contains(masked, "secret") || !strings.Contains(shown, "secret") {
				t.Errorf("masked:\n%s\nshown:\n%s", masked, shown)
			}
		}
	})
	t.Run("a page shows SQL as text", func(t *testing.T) {
		status, page, stderr := runCommand(t, "", "compare", "--config", file, "--html", "SELECT count() AS `<img src=x>` FROM shop.customers")
		if status != 0 || strings.Contains(page, "<img") || !strings.Contains(page, "&lt;img src=x&gt;") || strings.Count(page, "<rect") != 3 {
			t.Errorf("status %d:\n%s%s", status, page, stderr)
		}
	})
	t.Run("a table that is being written is no fault", func(t *testing.T) {
		writing, stop := context.WithCancel(t.Context())
		stopped := make(chan struct{})
		go func() {
			defer close(stopped)
			for id := 5000; id < 5400 && writing.Err() == nil; id++ {
				_, _ = server.Post(writing, "default", nil, fmt.Sprintf("INSERT INTO shop.products VALUES (%d, 1)", id))
			}
		}()
		defer func() { stop(); <-stopped }()
		for range 5 {
			if report, _ := reportOf(t, 0, "--config", file, "SELECT count() FROM shop.products"); report.Reads[0].Differs {
				t.Errorf("got %+v", report.Reads[0])
			}
		}
	})
}

func TestCompareAdvisesNoEventualWhereATombstoneHasNoRule(t *testing.T) {
	server, file := shop(t, `tables: [{match: "shop.*", freshness: exact}]`)
	server.Must(t, "CREATE TABLE shop.people (id UInt32, is_deleted Int8, ver UInt32) ENGINE = ReplacingMergeTree(ver) ORDER BY id",
		"INSERT INTO shop.people SELECT number, number < 50, 1 FROM numbers(300)")
	report, printed := reportOf(t, 0, "--config", file, "SELECT count() FROM shop.people, shop.products")
	if len(report.Advice) != 1 || report.Advice[0].Table != "shop.products" || !strings.Contains(printed, "unused_tombstone: shop.people") {
		t.Errorf("got %s", printed)
	}
}

func TestCompareFailsWhenTheRewriteDisagreesWithThePlainForm(t *testing.T) {
	server, file := shop(t, `tables: [{match: shop.bills, freshness: exact, keys_stay_in_partition: true}]`)
	server.Must(t, "CREATE TABLE shop.bills (id UInt32, due Date, ver UInt8) ENGINE = ReplacingMergeTree(ver) PARTITION BY toYYYYMM(due) ORDER BY id",
		"SYSTEM STOP MERGES", "INSERT INTO shop.bills SELECT number, toDate('2026-01-01') + number % 300, 1 FROM numbers(1000000)",
		"INSERT INTO shop.bills VALUES (1, '2026-02-05', 2)")
	report, _ := reportOf(t, 1, "--config", file, "SELECT count() FROM shop.bills WHERE due < '2026-02-01'")
	if read := report.Reads[0]; read.Verdict != compare.Fault || !read.Differs {
		t.Errorf("the promise is broken, and the read is %+v", read)
	}
}

func TestCompareAdvisesFromTheQueryLog(t *testing.T) {
	server, file := shop(t, `
callers: {checkout: {user: checkout}, dashboard: {user: dashboard}}
tables: [{match: "shop.*", freshness: eventual, callers: {checkout: exact}}]`)
	for _, sent := range []struct {
		user, sql string
		times     int
	}{
		{"dashboard", "SELECT count() FROM shop.customers WHERE email != 'secret' -- %[1]T", 9},
		{"ingest", "SELECT sum(spent) FROM shop.customers WHERE id > %d", 4},
		{"checkout", "SELECT max(price) FROM shop.products WHERE id > %d", 3},
		{"checkout", "SELECT count() FROM shop.outside -- %d", 1},
		{"checkout", "/* chproxy-dedup: rewritten */ SELECT count() FROM shop.customers FINAL -- %d", 2},
	} {
		server.Must(t, "CREATE VIEW IF NOT EXISTS shop.outside AS SELECT * FROM shop.products, url('http://"+server.HTTP+"/ping', RawBLOB) AS u")
		for i := range sent.times {
			if _, err := server.Post(t.Context(), sent.user, nil, fmt.Sprintf(sent.sql, i)); err != nil {
				t.Fatal(err)
			}
		}
	}
	chtest.Eventually(t, "the log has every read", func() bool {
		return server.Must(t, "SYSTEM FLUSH LOGS",
			"SELECT count() FROM system.query_log WHERE type = 'QueryFinish' AND user IN ('dashboard', 'ingest', 'checkout')") == "19"
	})

	for range 2 { // the second finds the first's queries in the log
		report, printed := reportOf(t, 0, "--config", file, "--since", "24h")
		var got []string
		for _, read := range report.Reads {
			got = append(got, fmt.Sprint(read.User, " ", read.Runs, " ", read.Verdict))
		}
		for _, advice := range report.Advice {
			got = append(got, advice.Table+" "+advice.Caller+" "+advice.Freshness)
		}
		want := []string{
			"dashboard 9 differs", "ingest 4 differs", "checkout 3 same", "checkout 1 skipped",
			"shop.customers dashboard 30s", "shop.customers other exact", "shop.products checkout eventual",
		}
		if diff := cmp.Diff(want, got); diff != "" || strings.Contains(printed, "secret") {
			t.Fatalf("(-want +got):\n%s\n%s", diff, printed)
		}
		server.Must(t, "SYSTEM FLUSH LOGS")
	}

	interrupted, interrupt := context.WithCancel(t.Context())
	var stdout strings.Builder
	progress := writerFunc(func(line []byte) {
		if strings.Contains(string(line), "read 2 of 4") {
			interrupt()
		}
	})
	status := run(interrupted, invocation{[]string{"compare", "--config", file, "--since", "1h"}, nil, &stdout, progress})
	if status != 1 || !strings.Contains(stdout.String(), "Reads compared: 1 (differs: 1). The comparison stopped early.") {
		t.Errorf("after Ctrl-C, status %d:\n%s", status, &stdout)
	}
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}
