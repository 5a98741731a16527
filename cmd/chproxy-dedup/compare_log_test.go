package main

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
	"chproxy-dedup/internal/tools/compare"
)

// Each test here has a server of its own, since compare reads all of a query log.

// runs is a statement that a user sends some times, with %d for the number of each.
type runs struct {
	user, sql string
	times     int
}

// send returns once the server's log has every run.
func send(t *testing.T, through chtest.Endpoint, server *chtest.Server, all ...runs) {
	t.Helper()
	comment, total := url.Values{"log_comment": {through.HTTP}}, 0
	for _, r := range all {
		for i := range r.times {
			if _, err := through.Post(t.Context(), r.user, comment, strings.ReplaceAll(r.sql, "%d", strconv.Itoa(i))); err != nil {
				t.Fatal(err)
			}
			total++
		}
	}
	chtest.Eventually(t, "the log has every read", func() bool {
		return server.Must(t, "SYSTEM FLUSH LOGS query_log", "SELECT count() FROM system.query_log "+
			"WHERE type = 'QueryFinish' AND interface = 2 AND log_comment = '"+through.HTTP+"'") == strconv.Itoa(total)
	})
}

func requireReport(t *testing.T, report compare.Report, printed string, want ...string) {
	t.Helper()
	var got []string
	for _, read := range report.Reads {
		got = append(got, fmt.Sprintf("%s: %d runs, %d rewritten, %s, %d of %d wrong",
			read.User, read.Runs, read.Rewritten, read.Verdict, read.Wrong, read.Tried))
	}
	for _, advice := range report.Advice {
		got = append(got, advice.Table+" "+advice.Caller+" "+advice.Freshness)
	}
	if diff := cmp.Diff(want, got); diff != "" || strings.Contains(printed, "secret") {
		t.Fatalf("(-want +got):\n%s\n%s", diff, printed)
	}
}

func TestCompareAdvisesFromTheQueryLog(t *testing.T) {
	t.Parallel()
	server := chtest.New(t, chtest.Options{})
	fillShop(t, server)
	server.Must(t, "CREATE VIEW shop.outside AS SELECT * FROM shop.products, url('http://"+server.HTTP+"/ping', RawBLOB) AS u", "SYSTEM FLUSH LOGS")
	file := policyFor(t, server, `
callers: {checkout: {user: checkout}, dashboard: {user: dashboard}}
tables: [{match: "shop.*", freshness: eventual, callers: {checkout: exact}}]`)
	if _, printed := reportOf(t, 1, "--config", file, "--since", "24h"); !strings.Contains(printed, "nothing was compared") {
		t.Errorf("with an empty log: %s", printed)
	}
	send(t, server.Endpoint, server,
		runs{"dashboard", "SELECT count() FROM shop.customers WHERE email != 'secret'", 9},
		// The latest of these is the only one that is right.
		runs{"ingest", "SELECT count() FROM shop.customers WHERE id = 196 + %d", 5},
		runs{"checkout", "SELECT max(price) FROM shop.products WHERE id > %d", 3},
		// That this one is right must not make a table eventual that others read wrongly.
		runs{"checkout", "SELECT count() FROM shop.customers WHERE id > 500", 2},
		runs{"checkout", "SELECT count() FROM shop.outside", 1})

	report, printed := reportOf(t, 0, "--config", file, "--since", "24h")
	requireReport(t, report, printed,
		"dashboard: 9 runs, 0 rewritten, differs, 1 of 1 wrong", "ingest: 5 runs, 0 rewritten, differs, 4 of 5 wrong",
		"checkout: 3 runs, 0 rewritten, same, 0 of 3 wrong", "checkout: 2 runs, 0 rewritten, same, 0 of 1 wrong",
		"checkout: 1 runs, 0 rewritten, skipped, 0 of 0 wrong",
		"shop.customers checkout 30s", "shop.customers dashboard 30s", "shop.customers other exact", "shop.products checkout eventual")
	if want := "over all statements, the total of count() is 9 and should be 5: 80% too high"; !strings.Contains(report.Reads[1].Detail, want) {
		t.Errorf("got %q", report.Reads[1].Detail)
	}

	// The log now has the comparison's own queries too, which do not count.
	server.Must(t, "SYSTEM FLUSH LOGS query_log")
	interrupted, interrupt := context.WithCancel(t.Context())
	var stdout strings.Builder
	progress := writerFunc(func(line []byte) {
		if strings.Contains(string(line), "read 2 of 2") {
			interrupt()
		}
	})
	status := run(interrupted, invocation{[]string{"compare", "--config", file, "--since", "1h", "--top", "2"}, nil, &stdout, progress})
	for _, want := range []string{
		"has 20 reads of tables. The shapes taken stand for 14 of them, which leaves out 3 rarer shapes",
		"Reads compared: 1 of 1 (differs: 1). The comparison stopped early.",
	} {
		if status != 1 || !strings.Contains(stdout.String(), want) {
			t.Errorf("after Ctrl-C, status %d, and no %q in:\n%s", status, want, &stdout)
		}
	}
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

func TestCompareTakesTheProxysRewritesBack(t *testing.T) {
	t.Parallel()
	server := chtest.New(t, chtest.Options{})
	fillShop(t, server)
	server.Must(t, "CREATE TABLE shop.log ENGINE = MergeTree ORDER BY id AS SELECT * FROM shop.customers")
	const rules = "tables: [{match: shop.log, key: id, version: ver}, {match: 'shop.*', freshness: exact}]"
	proxy := proxytest.Start(t, rules, server.Endpoint)
	send(t, server.Endpoint, server, runs{"dashboard", "SELECT count() FROM shop.customers WHERE id >= 9", 1})
	send(t, proxy.Endpoint, server,
		runs{"dashboard", "SELECT count() FROM shop.customers WHERE id >= %d;", 3},
		runs{"dashboard", "SELECT count() FROM shop.customers WHERE id >= 9", 1},
		runs{"ingest", "SELECT count(*) FROM shop.log AS l /* a join */ JOIN shop.products p ON l.id = p.id AND email != '*/secret' FORMAT JSON\n", 1})
	report, printed := reportOf(t, 0, "--config", policyFor(t, server, rules), "--since", "1h")
	var got []string
	for _, read := range report.Reads {
		got = append(got, fmt.Sprintf("%s: %d of %d rewritten, %s", read.SQL, read.Rewritten, read.Runs, read.Verdict))
	}
	want := []string{
		"SELECT count() FROM shop.customers WHERE id >= ?;: 3 of 3 rewritten, differs",
		"SELECT count() FROM shop.customers WHERE id >= ?: 1 of 2 rewritten, differs",
		"SELECT count(*) FROM shop.log AS l JOIN shop.products p ON l.id = p.id AND email != ? FORMAT JSON: 1 of 1 rewritten, differs",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s\n%s", diff, printed)
	}
	if report, printed = reportOf(t, 0, "--config", policyFor(t, server, rules), "--since", "1h", "--top", "2"); report.Reads[1].Runs != 2 {
		t.Errorf("--top has cut a shape's raw runs from its rewritten ones:\n%s", printed)
	}
}

func TestOnCloudCompareReadsTheLogOfEveryReplica(t *testing.T) {
	t.Parallel()
	other := chtest.New(t, chtest.Options{})
	endpoint, err := chtest.FreeEndpoint()
	if err != nil {
		t.Fatal(err)
	}
	replicas := ""
	for _, address := range []string{endpoint.Native, other.Native} {
		host, port, _ := net.SplitHostPort(address)
		replicas += "<replica><host>" + host + "</host><port>" + port + "</port></replica>"
	}
	reached, err := chtest.StartAt(endpoint, chtest.Options{
		Config:   "<remote_servers><default><shard>" + replicas + "</shard></default></remote_servers>",
		Profiles: "<cloud><cloud_mode>1</cloud_mode></cloud>",
		Users:    "<admin><no_password/><networks><ip>127.0.0.0/8</ip></networks><profile>cloud</profile></admin>",
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(reached.Close)
	for i, server := range []*chtest.Server{reached, other} {
		server.Must(t, "CREATE TABLE t (k UInt8) ENGINE = MergeTree ORDER BY k")
		send(t, server.Endpoint, server, runs{"dashboard", "SELECT count() FROM t", i + 1})
	}
	report, printed := reportOf(t, 0, "--upstream", reached.Native, "--user", "admin", "--since", "1h")
	requireReport(t, report, printed, "dashboard: 3 runs, 0 rewritten, same, 0 of 1 wrong")
}
