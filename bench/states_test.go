package bench

import (
	"fmt"
	"net/url"
	"testing"
	"time"

	"chproxy-dedup/internal/testkit/chtest"
)

// ingest is a table of orders, and the batch that precedes each read of it.
type ingest struct {
	name string
	rows int
	// oldKeys of a batch are drawn from the whole table. Its other 1,000 are the 500 newest, and 500 new ones.
	oldKeys int
	// key makes an id of a number.
	key    string
	target float64
}

// BenchmarkKeptStates gives the server's CPU time for an aggregate of a whole table under ingest, with merges on.
// All of the proxy's own queries count. The first reads, which build the states, are reported apart.
func BenchmarkKeptStates(b *testing.B) {
	const (
		sql                = "SELECT status, count(), sum(amount) FROM orders%s GROUP BY status ORDER BY status"
		firstReads, rounds = 4, 16
	)
	b.Setenv("NO_PASSWORD", "")
	server := chtest.New(b, chtest.Options{})
	for _, c := range []ingest{
		{"4 million rows", 4_200_000, 5, "%s", 1.0 / 4},
		{"40 million rows", 42_000_000, 5, "%s", 1.0 / 20},
		{"500 old keys a batch", 4_200_000, 500, "%s", 1.15},
		{"random keys", 4_200_000, 5, "intHash64(%s)", 1.15},
	} {
		insert := func(numbers string, version int) {
			server.Must(b, fmt.Sprintf("INSERT INTO dash.orders SELECT %s, toDateTime('2025-01-01', 'UTC') + intDiv(n * 63000000, %d),"+
				" ['new', 'paid', 'sent'][(n + %[3]d) %% 3 + 1], (n + %[3]d) %% 997, %[3]d FROM (%s)"+
				" SETTINGS min_insert_block_size_rows = 5000000, max_partitions_per_insert_block = 0", fmt.Sprintf(c.key, "n"), c.rows, version, numbers))
		}
		server.Must(b, "DROP DATABASE IF EXISTS dash SYNC", "CREATE DATABASE dash",
			"CREATE TABLE dash.orders (id UInt64, created_at DateTime('UTC'), status LowCardinality(String), amount Decimal(18, 2), ver UInt32)"+
				" ENGINE = ReplacingMergeTree(ver) PARTITION BY toYYYYMM(created_at) ORDER BY id")
		insert(fmt.Sprintf("SELECT number AS n FROM numbers(%d)", c.rows), 1)
		insert(fmt.Sprintf("SELECT intHash32(number) %% %d AS n FROM numbers(2000)", c.rows), 2)
		proxy := startProxy(b, keptAccount+dashboardRules, server).Endpoint
		read := func(to chtest.Endpoint, final string) (string, time.Duration) {
			since := server.Must(b, "SELECT now64(6)")
			answer, err := to.Post(b.Context(), "checkout", url.Values{"database": {"dash"}}, fmt.Sprintf(sql, final))
			check(b, err)
			return answer, cpuOfQueries(b, server, "(user = 'checkout' OR client_name LIKE '%chproxy-dedup%')", since)
		}
		var first, ours, final, raw time.Duration
		for round := range firstReads + rounds {
			insert(fmt.Sprintf("SELECT %d + number AS n FROM numbers(1000) UNION ALL SELECT intHash32(number + %d) %% %d FROM numbers(%d)",
				c.rows-500+500*round, 10_000*(round+1), c.rows, c.oldKeys), 3+round)
			got, took := read(proxy, "")
			want, tookFinal := read(server.Endpoint, " FINAL")
			_, tookRaw := read(server.Endpoint, "")
			if got != want {
				b.Fatalf("%s: got %s, want %s", c.name, got, want)
			}
			if round < firstReads {
				first += took / firstReads
			} else {
				ours, final, raw = ours+took/rounds, final+tookFinal/rounds, raw+tookRaw/rounds
			}
		}
		report(compare("Under ingest, "+c.name+", first reads, CPU beside FINAL", first, final, 0))
		report(compare("Under ingest, "+c.name+", CPU beside FINAL", ours, final, c.target))
		report(compare("Under ingest, "+c.name+", CPU beside raw", ours, raw, 0))
	}
}
