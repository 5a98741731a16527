package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/tools/compare"
)

var createShop sync.Once

// shop returns a policy for the shared server, whose database shop has 1,000 customers in 1,200 rows, and products without a duplicate.
func shop(t *testing.T, rules string) (policyFile string) {
	t.Helper()
	createShop.Do(func() { fillShop(t, clickhouse) })
	return policyFor(t, clickhouse, rules)
}

func policyFor(t *testing.T, server *chtest.Server, rules string) string {
	return writePolicy(t, fmt.Sprintf("version: 1\nupstreams: [{native: %q}]\n%s", server.Native, rules))
}

func fillShop(t *testing.T, server *chtest.Server) {
	server.Must(t, "CREATE DATABASE shop",
		"CREATE TABLE shop.customers (id UInt32, email String, spent Float64, ver UInt32) ENGINE = ReplacingMergeTree(ver) ORDER BY id",
		"CREATE TABLE shop.products (id UInt32, price Float64) ENGINE = ReplacingMergeTree ORDER BY id",
		"SYSTEM STOP MERGES",
		"INSERT INTO shop.customers SELECT number, concat('old', toString(number)), 0.1, 1 FROM numbers(1000)",
		"INSERT INTO shop.customers SELECT number, concat('new', toString(number)), 0.1, 2 FROM numbers(200)",
		"INSERT INTO shop.products SELECT number * 2 + 1, 1 / (number + 1) FROM numbers(500)",
		"INSERT INTO shop.products SELECT number * 2, 1 / (number + 3) FROM numbers(500)")
}

func reportOf(t *testing.T, wantStatus int, args ...string) (report compare.Report, printed string) {
	t.Helper()
	status, stdout, stderr := runCommand(t, "", append([]string{"compare", "--json"}, args...)...)
	if err := json.Unmarshal([]byte(stdout), &report); err != nil || status != wantStatus {
		t.Fatalf("%q: status %d, %v:\n%s%s", args, status, err, stdout, stderr)
	}
	return report, stdout + stderr
}

const eventual = `tables: [{match: "shop.*", freshness: eventual, strategy: argmax}]`

func TestCompareTellsAWrongAnswerFromOneThatOnlyLooksDifferent(t *testing.T) {
	t.Parallel()
	file := shop(t, eventual)
	clickhouse.Must(t, "CREATE TABLE shop.sales (id UInt32, region UInt8, amount UInt32, ver UInt8) ENGINE = ReplacingMergeTree(ver) ORDER BY id "+
		"AS SELECT number, number, 1000, 1 FROM numbers(100)", "SYSTEM STOP MERGES shop.sales",
		"INSERT INTO shop.sales SELECT number, number, 1000, 2 FROM numbers(100)",
		"INSERT INTO shop.sales SELECT number, least(number, 98), 1000, 3 FROM numbers(100)")
	for sql, want := range map[string]string{
		"SELECT count() FROM customers":                                        "differs: count() is 1,200 and should be 1,000: 20% too high",
		"SELECT toString(count()) AS `Buyers 2026` FROM sales":                 "differs: Buyers 2026 is 300 and should be 100: 200% too high",
		"SELECT * FROM customers FORMAT JSON; -- all":                          "differs: it has 1,200 rows and should have 1,000: 200 extra",
		"SELECT id FROM customers WHERE email = 'old7'":                        "differs: it has 1 row and should have 0: 1 extra",
		"SELECT id FROM customers ORDER BY id LIMIT 4":                         "differs: it has other rows: 2 extra and 2 missing of 4",
		"SELECT max(email) FROM customers WHERE id = 7 SETTINGS max_threads=1": "differs: max(email) has another value",
		"SELECT region, sum(amount) FROM sales GROUP BY region": "differs: the total of sum(amount) is 300,000 and should be 100,000: 200% too high\n" +
			"values are wrong in 99 rows; at worst, sum(amount) is 3,000 and should be 1,000: 200% too high\n" +
			"it has 100 rows and should have 99: 1 extra",
		"SELECT id % 2 AS odd, count() FROM customers GROUP BY 1 WITH TOTALS": "differs: the total of count() is 1,200 and should be 1,000: 20% too high\n" +
			"values are wrong in 3 rows; at worst, count() is 600 and should be 500: 20% too high",
		"SELECT id, avg(ver) FROM customers GROUP BY id":              "differs: values are wrong in 200 rows; at worst, avg(ver) is 1.5 and should be 2: 25% too low",
		"SELECT uniqExact(id), uniqExact(id) FROM customers":          "same: ",
		"SELECT sum(price), [avg(price)], sumState(id) FROM products": "same: ",
		"SELECT id FROM products LIMIT 3":                             "same: ",
		"SELECT id FROM products ORDER BY id < 5000 LIMIT 3":          "same: ",
		"SELECT number FROM numbers(3)":                               "same: it needs no rewrite",
		"SELECT sum(rand()) FROM customers":                           "unsettled: its answer changes from run to run, so the data is changing or the query is not deterministic",
	} {
		report, _ := reportOf(t, 0, "--config", file, "--database", "shop", sql)
		read := report.Reads[0]
		if got := string(read.Verdict) + ": " + read.Detail; got != want || read.Differs != (read.Verdict == compare.Differs) {
			t.Errorf("%s:\n got %s\nwant %s", sql, got, want)
		}
	}
}

func TestCompareFailsIfItComparedNothing(t *testing.T) {
	t.Parallel()
	file := shop(t, eventual)
	for want, args := range map[string][]string{
		"skipped: its answer has over 200000 rows": {"SELECT id, arrayJoin(range(201)) FROM products"},
		"skipped: url() may leave the server":      {"SELECT * FROM url('http://" + clickhouse.HTTP + "/ping', RawBLOB)"},
		"skipped: it is not one whole statement":   {"SELECT 1) UNION ALL (SELECT 2"},
		"skipped: only a SELECT":                   {"TRUNCATE TABLE customers"},
		"refused":                                  {"SELECT count() FROM merge(concat('sh', 'op'), 'cust')"},
		"skipped: it ran into the time limit":      {"--time-limit", "1s", "SELECT sum(sleepEachRow(0.002)) FROM products"},
		"skipped: it ran into the memory limit":    {"--memory-limit", "20", "SELECT uniqExact(id, number) FROM products, numbers(1000000) AS n"},
	} {
		report, printed := reportOf(t, 1, append([]string{"--config", file, "--database", "shop"}, args...)...)
		if read := report.Reads[0]; !strings.HasPrefix(string(read.Verdict)+": "+read.Detail, want) || !strings.Contains(printed, "nothing was compared") {
			t.Errorf("want %s, got %s", want, printed)
		}
	}
	if rows := clickhouse.Must(t, "SELECT count() FROM shop.customers"); rows != "1200" {
		t.Errorf("comparing left %s rows", rows)
	}
}

func TestAReadOnlyLoginComparesToo(t *testing.T) {
	t.Setenv("CLICKHOUSE_PASSWORD", chtest.Password("viewer"))
	report, _ := reportOf(t, 0, "--config", shop(t, eventual), "--user", "viewer", "--param", "least=100",
		"SELECT count() FROM shop.customers WHERE id >= {least:UInt32}")
	read := report.Reads[0]
	if !read.Differs || read.Difference.Totals[0].True != 900 || read.Cost.Plain.RowsRead == 0 || len(report.Notes) != 1 {
		t.Errorf("got %+v", report)
	}
}

func TestACostIsTheServersCPUTime(t *testing.T) {
	t.Parallel()
	report, _ := reportOf(t, 0, "--config", shop(t, eventual), "SELECT max(sipHash64(id, number)) FROM shop.products, numbers(2000) AS n")
	if cost := report.Reads[0].Cost.Raw; cost.CPUSeconds <= 0.001 || cost.RowsRead != 3000 {
		t.Errorf("2 million hashes cost %+v", cost)
	}
}

func TestLiteralsAndValuesShowOnlyOnRequest(t *testing.T) {
	t.Parallel()
	file := shop(t, eventual)
	for _, c := range []struct {
		status      int
		sql, secret string
	}{
		{0, "SELECT countIf(email != 'secret') FROM shop.customers", "secret"},
		{1, "SELECT toUInt8('secret') FROM shop.customers", "secret"},
		{0, "SELECT max(email) FROM shop.customers WHERE id = 7", "old7"},
		{0, "SELECT hex(id + 48879) AS h, count() FROM shop.customers WHERE id = 0 GROUP BY h", "BEEF"},
	} {
		_, masked := reportOf(t, c.status, "--config", file, c.sql)
		_, shown := reportOf(t, c.status, "--config", file, "--literals", c.sql)
		if strings.Contains(masked, c.secret) || !strings.Contains(shown, c.secret) {
			t.Errorf("masked:\n%s\nshown:\n%s", masked, shown)
		}
	}
}

func TestThePageShowsSQLAsText(t *testing.T) {
	t.Parallel()
	status, page, stderr := runCommand(t, "", "compare", "--config", shop(t, eventual+"\ndry_run: true"), "--html",
		"SELECT count() AS `<img src=x>` FROM shop.customers")
	if status != 0 || strings.Contains(page, "<img") || strings.Count(page, "<rect") != 3 {
		t.Errorf("status %d:\n%s%s", status, page, stderr)
	}
	for _, want := range []string{"&lt;img src=x&gt; is 1,200", " on " + clickhouse.Native, "is a dry run", "<dt>Skipped", "<dt>Failed"} {
		if !strings.Contains(page, want) {
			t.Errorf("no %q in:\n%s", want, page)
		}
	}
}

func TestATableThatIsBeingWrittenIsNoFault(t *testing.T) {
	t.Parallel()
	file := shop(t, eventual)
	clickhouse.Must(t, "CREATE TABLE shop.busy AS shop.products")
	writing, stop := context.WithCancel(t.Context())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for id := 0; id < 150 && writing.Err() == nil; id++ {
			_, _ = clickhouse.Post(writing, "default", nil, fmt.Sprintf("INSERT INTO shop.busy VALUES (%d, 1)", id))
		}
	}()
	defer func() { stop(); <-stopped }()
	for range 5 {
		if report, _ := reportOf(t, 0, "--config", file, "SELECT count() FROM shop.busy"); report.Reads[0].Differs {
			t.Errorf("got %+v", report.Reads[0])
		}
	}
}

func TestCompareAdvisesNoEventualWhereATombstoneHasNoRule(t *testing.T) {
	t.Parallel()
	file := shop(t, `tables: [{match: "shop.*", freshness: exact}]`)
	clickhouse.Must(t, "CREATE TABLE shop.people (id UInt32, is_deleted Int8, ver UInt32) ENGINE = ReplacingMergeTree(ver) ORDER BY id",
		"INSERT INTO shop.people SELECT number, number < 50, 1 FROM numbers(300)")
	report, printed := reportOf(t, 0, "--config", file, "SELECT count() FROM shop.people, shop.products")
	if len(report.Advice) != 1 || report.Advice[0].Table != "shop.products" || !strings.Contains(printed, "unused_tombstone: shop.people") {
		t.Errorf("got %s", printed)
	}
}

func TestCompareFailsWhenTheRewriteDisagreesWithThePlainForm(t *testing.T) {
	t.Parallel()
	file := shop(t, `tables: [{match: shop.bills, freshness: exact, keys_stay_in_partition: true}]`)
	clickhouse.Must(t, "CREATE TABLE shop.bills (id UInt32, due Date, ver UInt8) ENGINE = ReplacingMergeTree(ver) PARTITION BY toYYYYMM(due) ORDER BY id",
		"SYSTEM STOP MERGES", "INSERT INTO shop.bills SELECT number, toDate('2026-01-01') + number % 300, 1 FROM numbers(1000000)",
		"INSERT INTO shop.bills VALUES (1, '2026-02-05', 2)")
	report, _ := reportOf(t, 1, "--config", file, "SELECT count() FROM shop.bills WHERE due < '2026-02-01'")
	if read := report.Reads[0]; read.Verdict != compare.Fault || !read.Differs {
		t.Errorf("the promise is broken, and the read is %+v", read)
	}
}
