package bench

import (
	"fmt"
	"math"
	"net/url"
	"strings"
	"testing"
	"time"

	"chproxy-dedup/internal/testkit/chtest"
)

const (
	// keepNothing is for the benchmarks of a read's first run, which repeat it.
	keepNothing = "cache: {max_bytes: 1}\n"
	keptAccount = "catalog: {user: default, password_env: NO_PASSWORD}\n"
	// warmRounds find that a read repeats, and keep its answer.
	warmRounds, keptRounds = 2, 10
)

// BenchmarkKeptAnswers gives the server's CPU time for the dashboard's reads, repeated one at a time on
// unchanged tables, so that none shares its check. All of the proxy's own queries count.
func BenchmarkKeptAnswers(b *testing.B) {
	b.Setenv("NO_PASSWORD", "")
	server := chtest.New(b, chtest.Options{})
	check(b, server.RunScript(b.Context(), workloadFile(b, "schema")))
	// cpu is the mean of the rounds, which must all give want unless that is empty.
	cpu := func(to chtest.Endpoint, sql, want string, rounds int) (answer string, _ time.Duration) {
		since := server.Must(b, "SELECT now64(6)")
		for range rounds {
			var err error
			answer, err = to.Post(b.Context(), "checkout", url.Values{"database": {"dash"}}, strings.ReplaceAll(sql, "#", fmt.Sprint(time.Now().UnixNano())))
			if check(b, err); want != "" && answer != want {
				b.Fatalf("%s\ngave %s\nwant %s", sql, answer, want)
			}
		}
		return answer, cpuOfQueries(b, server, "(user = 'checkout' OR client_name LIKE '%chproxy-dedup%')", since) / time.Duration(rounds)
	}
	without := startProxy(b, keepNothing+dashboardRules, server).Endpoint
	proxies := []struct {
		name   string
		to     chtest.Endpoint
		logSum float64
	}{
		{name: "with a catalog account", to: startProxy(b, keptAccount+dashboardRules, server).Endpoint},
		{name: "without one", to: startProxy(b, dashboardRules, server).Endpoint},
	}
	reads := namedRead.FindAllStringSubmatch(workloadFile(b, "dashboard"), -1)
	var logFinal, logRaw float64
	for _, read := range reads {
		name, sql := read[1], read[2]
		want, final := cpu(server.Endpoint, withFinal(sql), "", 2)
		_, raw := cpu(server.Endpoint, sql, "", 2)
		logFinal, logRaw = logFinal+math.Log(float64(final)), logRaw+math.Log(float64(raw))
		for i := range proxies {
			cpu(proxies[i].to, sql, want, warmRounds)
			_, ours := cpu(proxies[i].to, sql, want, keptRounds)
			proxies[i].logSum += math.Log(float64(ours))
			report(compare("Repeated, "+proxies[i].name+": "+name, ours, final, 0))
		}
	}
	mean := func(logSum float64) time.Duration { return time.Duration(math.Exp(logSum / float64(len(reads)))) }
	for _, proxy := range proxies {
		report(compare("Repeated dashboard, "+proxy.name+", CPU beside FINAL", mean(proxy.logSum), mean(logFinal), 1.0/15))
		report(compare("Repeated dashboard, "+proxy.name+", CPU beside raw", mean(proxy.logSum), mean(logRaw), 0))
	}
	for _, c := range [][2]string{
		{"Reads that never repeat", "SELECT count() FROM customers WHERE email != '#'"},
		{"A repeated point read", "SELECT amount FROM orders WHERE id = 2000000"},
	} {
		var times [2]time.Duration
		for round := range 4 {
			for i, to := range []chtest.Endpoint{proxies[1].to, without} {
				if _, took := cpu(to, c[1], "", keptRounds); round > 0 {
					times[i] += took / 3
				}
			}
		}
		report(compare(c[0]+", CPU beside keeping nothing", times[0], times[1], 1.15))
	}
}
