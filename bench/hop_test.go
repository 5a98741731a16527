package bench

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/testkit/chtest"
)

const (
	everyTableExact = `tables: [{match: "*.*", freshness: exact}]`
	pointKeys       = 100_000
)

// pointServer has a table in which every tenth key is stored twice.
func pointServer(b *testing.B) *chtest.Server {
	server := chtest.New(b, chtest.Options{})
	server.Must(b,
		"CREATE TABLE points (id UInt64, name String, ver UInt32) ENGINE = ReplacingMergeTree(ver) ORDER BY id",
		"SYSTEM STOP MERGES points",
		fmt.Sprintf("INSERT INTO points SELECT number, 'old', 1 FROM numbers(%d)", pointKeys),
		fmt.Sprintf("INSERT INTO points SELECT number * 10, 'new', 2 FROM numbers(%d)", pointKeys/10))
	return server
}

// The proxy adds the FINAL that haproxy's client writes itself, so the server does the same work.
const (
	plainPointRead = "SELECT name FROM points WHERE id = %d"
	finalPointRead = "SELECT name FROM points FINAL WHERE id = %d"
)

func readPoint(b *testing.B, client *ch.Client, format string, n int) {
	if rows, err := read(b, client, fmt.Sprintf(format, n*10%pointKeys)); rows != 1 || err != nil {
		b.Errorf("got %d rows, %v; want the current row", rows, err)
	}
}

func BenchmarkPointRead(b *testing.B) {
	server := pointServer(b)
	proxied := dial(b, startProxy(b, everyTableExact, server).Endpoint, "default", ch.CompressionLZ4)
	relayed := dial(b, startHAProxy(b, server).Endpoint, "default", ch.CompressionLZ4)
	medians := alternate(3000,
		func(n int) { readPoint(b, proxied, plainPointRead, n) },
		func(n int) { readPoint(b, relayed, finalPointRead, n) })
	report(compare("Point read: median time, beside haproxy", medians[0], medians[1], 1.10))
}

func BenchmarkBusyClients(b *testing.B) {
	const clients, readsEach, rounds = 64, 25, 16
	server := pointServer(b)
	burst := func(through hop, format string) func(int) {
		var connections []*ch.Client
		for range clients {
			connections = append(connections, dial(b, through.Endpoint, "default", ch.CompressionLZ4))
		}
		var literal atomic.Int64
		return func(int) {
			var busy sync.WaitGroup
			for _, client := range connections {
				busy.Go(func() {
					for range readsEach {
						readPoint(b, client, format, int(literal.Add(1)))
					}
				})
			}
			busy.Wait()
		}
	}
	// Throughput is all reads over all time, so slow bursts count too.
	const reads = clients * readsEach * rounds
	times := timeInTurn(rounds, burst(startProxy(b, everyTableExact, server), plainPointRead), burst(startHAProxy(b, server), finalPointRead))
	ours, theirs := total(times[0]), total(times[1])
	f := compare("64 busy clients: time per read, beside haproxy", ours, theirs, 1/0.9)
	f.detail = fmt.Sprintf("%.0f reads/s, beside %.0f", reads/ours.Seconds(), reads/theirs.Seconds())
	report(f)
}

func BenchmarkIdleClients(b *testing.B) {
	server := pointServer(b)
	proxy := startProxy(b, everyTableExact, server)
	for n := range 5000 {
		readPoint(b, dial(b, proxy.Endpoint, "default", ch.CompressionDisabled), plainPointRead, n)
	}
	report(figure{name: "5,000 idle clients: peak memory", value: proxy.peakMB(b), unit: "MB", limit: 150, detail: "each has run one read"})
}

func BenchmarkLargeResult(b *testing.B) {
	const rows, rounds = 8_000_000, 9
	server := chtest.New(b, chtest.Options{})
	server.Must(b, fmt.Sprintf(`CREATE TABLE wide ENGINE = Memory AS SELECT number AS id, toDateTime(1700000000 + number) AS at,
		number %% 1000 / 7 AS amount, concat('customer-', toString(intHash32(number) %% 100000), '@shop.example') AS email FROM numbers(%d)`, rows))
	proxy, haproxy := startProxy(b, everyTableExact, server), startHAProxy(b, server)

	stream(b, dial(b, proxy.Endpoint, "default", ch.CompressionDisabled), rows/20)
	afterSmall := proxy.peakMB(b)
	for _, format := range []struct {
		name        string
		compression ch.Compression
	}{{"LZ4", ch.CompressionLZ4}, {"uncompressed", ch.CompressionDisabled}} {
		proxied, relayed := dial(b, proxy.Endpoint, "default", format.compression), dial(b, haproxy.Endpoint, "default", format.compression)
		ours, theirs := proxy.cpu(b), haproxy.cpu(b)
		alternate(rounds, func(int) { stream(b, proxied, rows) }, func(int) { stream(b, relayed, rows) })
		ours, theirs = (proxy.cpu(b)-ours)/time.Duration(rounds), (haproxy.cpu(b)-theirs)/time.Duration(rounds)
		report(compare("Large result, "+format.name+": CPU, beside haproxy", ours, theirs, 1.3))
	}
	report(figure{name: "Large result: peak memory", value: proxy.peakMB(b), unit: "MB",
		detail: fmt.Sprintf("%.1f MB after a result a twentieth the size", afterSmall)})
}

func stream(b *testing.B, client *ch.Client, rows int) {
	var result proto.Results
	received := 0
	check(b, client.Do(b.Context(), ch.Query{
		Body:   fmt.Sprintf("SELECT * FROM wide LIMIT %d", rows),
		Result: result.Auto(),
		OnResult: func(_ context.Context, block proto.Block) error {
			received += block.Rows
			return nil
		},
	}))
	if received != rows {
		b.Fatalf("received %d of %d rows", received, rows)
	}
}
