package bench

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"chproxy-dedup/internal/testkit/chtest"
)

const (
	exactKeys = 8_000_000
	// settlingRuns of a shape are not counted.
	settlingRuns = 5

	exactRules = `tables:
  - {match: forms.log, key: [k], version: v}
  - {match: "forms.*", freshness: exact}
`
	// perColumnArgMax is what one writes by hand for a version log.
	perColumnArgMax = `(SELECT k, argMax(t.account, t.v) AS account, argMax(t.status, t.v) AS status, argMax(t.amount, t.v) AS amount
		FROM forms.log AS t GROUP BY k)`
)

// loadVersions fills a table with one large part, and seven small ones that
// update a tenth of the keys, evenly spread.
func loadVersions(b *testing.B, server *chtest.Server, table, engine string) {
	const row = `SELECT k, cityHash64(k, %[1]d) %% 1000000, ['new', 'paid', 'shipped', 'done', 'cancelled'][cityHash64(k, %[1]d, 1) %% 5 + 1],
		cityHash64(k, %[1]d, 2) %% 100000000, toDateTime(1735689600 + k + %[1]d), hex(cityHash64(k, %[1]d, 3)), %[1]d FROM (%s)`
	server.Must(b,
		"CREATE TABLE "+table+" (k UInt64, account UInt32, status LowCardinality(String), amount UInt64, at DateTime, note String, v UInt32) ENGINE = "+engine+" ORDER BY k",
		"INSERT INTO "+table+" "+fmt.Sprintf(row, 1, fmt.Sprintf("SELECT number AS k FROM numbers(%d)", exactKeys)),
		"OPTIMIZE TABLE "+table+" FINAL", "SYSTEM STOP MERGES "+table)
	for part := range 7 {
		server.Must(b, "INSERT INTO "+table+" "+fmt.Sprintf(row, 2, fmt.Sprintf("SELECT number * 70 + %d AS k FROM numbers(%d)", part*10, exactKeys/70)))
	}
}

// serverCPU sums all that a user has run since a moment, so the proxy's own
// estimates and catalog lookups count against it.
func serverCPU(b *testing.B, server *chtest.Server, user, since string) time.Duration {
	return cpuOfQueries(b, server, "user = '"+user+"'", since)
}

func cpuOfQueries(b *testing.B, server *chtest.Server, condition, since string) time.Duration {
	// The server logs a query's end after it has replied.
	chtest.Eventually(b, "the queries have ended", func() bool { return server.Must(b, "SELECT count() FROM system.processes") == "1" })
	micros, err := strconv.Atoi(server.Must(b, "SYSTEM FLUSH LOGS", fmt.Sprintf(
		`SELECT sum(ProfileEvents['UserTimeMicroseconds'] + ProfileEvents['SystemTimeMicroseconds']) FROM system.query_log
		WHERE type = 'QueryFinish' AND %s AND query_start_time_microseconds > '%s'`, condition, since)))
	check(b, err)
	return time.Duration(micros) * time.Microsecond
}

// BenchmarkExactForms compares the server's CPU time under `strategy: auto`
// with that of the same query deduplicated by hand.
func BenchmarkExactForms(b *testing.B) {
	server := chtest.New(b, chtest.Options{})
	server.Must(b, "CREATE DATABASE forms")
	loadVersions(b, server, "forms.orders", "ReplacingMergeTree(v)")
	loadVersions(b, server, "forms.log", "MergeTree")
	proxy := startProxy(b, keepNothing+exactRules, server)

	const final = "forms.orders FINAL"
	for _, c := range []struct {
		name, sql, byHand string // in sql, # stands for the round
		rounds            int
		limit             float64
	}{
		{"Selective filter, CPU beside FINAL", "SELECT k, status, amount FROM forms.orders WHERE account = 7# ORDER BY k", final, 10, 1.0 / 7},
		{"ORDER BY … LIMIT 10, CPU beside FINAL", "SELECT k, amount FROM forms.orders ORDER BY amount DESC, k LIMIT 10", final, 10, 1.0 / 3},
		{"Wide filter, CPU beside FINAL", "SELECT count(), sum(amount) FROM forms.orders WHERE status = 'paid'", final, 10, 1.15},
		{"Whole-table aggregate, CPU beside FINAL", "SELECT status, count() FROM forms.orders GROUP BY status ORDER BY status", final, 10, 1.15},
		{"Point lookup, CPU beside FINAL", "SELECT status, amount FROM forms.orders WHERE k = #000", final, 500, 1.15},
		{"Selective filter on a log, CPU beside argMax", "SELECT k, status, amount FROM forms.log WHERE account = 7# ORDER BY k", perColumnArgMax, 3, 1.0 / 20},
	} {
		ask := func(to chtest.Endpoint, user, sql string, round int) string {
			answer, err := to.Post(b.Context(), user, url.Values{"wait_end_of_query": {"1"}}, strings.ReplaceAll(sql, "#", strconv.Itoa(round)))
			check(b, err)
			return answer
		}
		for round := range settlingRuns {
			ask(proxy.Endpoint, "checkout", c.sql, round)
		}
		byHand := strings.NewReplacer("forms.orders", c.byHand, "forms.log", c.byHand).Replace(c.sql)
		since := server.Must(b, "SELECT now64(6)")
		for round := range c.rounds {
			if got, want := ask(proxy.Endpoint, "checkout", c.sql, round), ask(server.Endpoint, "dashboard", byHand, round); got != want {
				b.Fatalf("%s\ngave %s\nwant %s", c.sql, got, want)
			}
		}
		rounds := time.Duration(c.rounds)
		report(compare(c.name, serverCPU(b, server, "checkout", since)/rounds, serverCPU(b, server, "dashboard", since)/rounds, c.limit))
	}
}
