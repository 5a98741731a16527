package bench

import (
	"embed"
	"fmt"
	"math"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
)

// The workload is model-written. Its tables have 3% of their rows updated, in parts that stay unmerged.
//
//go:embed testdata/dashboard
var workload embed.FS

const (
	dashboardRules = `tables:
  - {match: dash.accounts, deleted: is_deleted}
  - {match: dash.tickets, key: [id], version: ver}
  - {match: "dash.*", freshness: exact}
`
	// dashboardRounds all count, so the first one's estimates and lookups weigh more than they do on a live dashboard.
	dashboardRounds = 5
)

var (
	namedRead = regexp.MustCompile(`-- (.*)\n(.*);`)
	// collapsing finds the tables for which FINAL is all that it takes.
	collapsing = regexp.MustCompile(`(FROM|JOIN) (\Wdash\W\.\W\w+\W|orders|customers|traces|rollup|totals|payments)( AS \w+)?`)
	spelledOut = strings.NewReplacer(
		"FROM sales", "FROM (SELECT id, toDate(created_at) AS day, amount FROM orders WHERE status != 'refunded')",
		"FROM accounts", "FROM (SELECT * FROM accounts FINAL WHERE is_deleted = 0)",
		"FROM tickets", "FROM (SELECT * FROM tickets ORDER BY id, ver DESC LIMIT 1 BY id)")
)

// withFinal makes a read exact as one would without the proxy.
func withFinal(sql string) string {
	return collapsing.ReplaceAllString(spelledOut.Replace(sql), "$0 FINAL")
}

func workloadFile(b *testing.B, name string) string {
	text, err := workload.ReadFile("testdata/dashboard/" + name + ".sql")
	check(b, err)
	return string(text)
}

// BenchmarkDashboard compares the server's CPU time for reads through the proxy with that of the same SQL with FINAL, and raw.
func BenchmarkDashboard(b *testing.B) {
	server := chtest.New(b, chtest.Options{})
	check(b, server.RunScript(b.Context(), workloadFile(b, "schema")))
	proxy := startProxy(b, keepNothing+dashboardRules, server)
	ask := func(to chtest.Endpoint, user, sql string) string {
		answer, err := to.Post(b.Context(), user, url.Values{"database": {"dash"}, "wait_end_of_query": {"1"}}, sql)
		check(b, err)
		return answer
	}
	for _, set := range []struct {
		file, name string
		limit      float64
	}{
		{"dashboard", "Dashboard", 1.0 / 5},
		{"others", "Other reads of its tables", 1.0 / 3},
		{"tombstone", "Table with a tombstone", 1},
		{"log", "Version log", 1},
		{"uuid", "Table with UUID keys", 1},
	} {
		b.Run(set.file, func(b *testing.B) {
			reads := namedRead.FindAllStringSubmatch(workloadFile(b, set.file), -1)
			var logSum, rawLogSum, worst float64
			for _, read := range reads {
				name, sql := read[1], read[2]
				since := server.Must(b, "SELECT now64(6)")
				for range dashboardRounds {
					if got, want := ask(proxy.Endpoint, "checkout", sql), ask(server.Endpoint, "dashboard", withFinal(sql)); got != want {
						b.Fatalf("%s\ngave %s\nwant %s", sql, got, want)
					}
					ask(server.Endpoint, "ingest", sql)
				}
				ours, final := serverCPU(b, server, "checkout", since), serverCPU(b, server, "dashboard", since)
				f := compare(set.name+": "+name, ours/dashboardRounds, final/dashboardRounds, 0)
				logSum, worst = logSum+math.Log(f.value), max(worst, f.value)
				rawLogSum += math.Log(float64(ours) / float64(serverCPU(b, server, "ingest", since)))
				report(f)
			}
			report(figure{name: set.name + ", CPU beside raw", value: math.Exp(rawLogSum / float64(len(reads))), unit: "x"})
			report(figure{
				name: set.name + ", CPU beside FINAL", value: math.Exp(logSum / float64(len(reads))), unit: "x", limit: set.limit,
				detail: fmt.Sprintf("the geometric mean of %d reads, of which the worst is %.2fx", len(reads), worst),
			})
		})
	}
}
