package bench

import (
	"testing"

	"github.com/ClickHouse/ch-go"

	"chproxy-dedup/internal/testkit/chtest"
)

func BenchmarkFreshnessWindow(b *testing.B) {
	const sql = "SELECT country, count(), sum(amount) FROM orders GROUP BY country"
	server := chtest.New(b, chtest.Options{})
	server.Must(b,
		"CREATE TABLE orders (id UInt64, country UInt8, amount Float64, ver UInt32) ENGINE = ReplacingMergeTree(ver) ORDER BY id",
		"SYSTEM STOP MERGES orders",
		"INSERT INTO orders SELECT number, number % 50, number % 997, 1 FROM numbers(5000000)",
		"INSERT INTO orders SELECT number * 10, number % 50, 1, 2 FROM numbers(500000)")
	proxy := startProxy(b, `tables: [{match: "*.*", freshness: 10m}]`, server)

	overNative := func(endpoint chtest.Endpoint) func(int) {
		client := dial(b, endpoint, "default", ch.CompressionLZ4)
		return func(int) {
			_, err := read(b, client, sql)
			check(b, err)
		}
	}
	medians := alternate(51, overNative(proxy.Endpoint), overNative(server.Endpoint),
		func(int) { proxy.Must(b, sql) }, func(int) { server.Must(b, sql) })
	report(compare("Cached read, native: time, beside a raw scan", medians[0], medians[1], 1.0/5))
	report(compare("Cached read, HTTP: time, beside a raw scan", medians[2], medians[3], 1.0/5))
}
