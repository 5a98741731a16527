//go:build cluster

package cluster_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

// BenchmarkLatest reads in turn with and without `consistency: latest`, from replicas that are in step.
func BenchmarkLatest(b *testing.B) {
	db := pair.Database(b)
	pair.MustOnBoth(b, strings.ReplaceAll(orders, "$", db))
	pair.First.Must(b, "INSERT INTO "+db+".orders SETTINGS insert_quorum = 2 SELECT number, 1 FROM numbers(1000)")
	timer := func(consistency string) func() time.Duration {
		rules := account + "tables: [{match: " + db + ".orders, freshness: exact, consistency: " + consistency + "}]"
		proxy := proxytest.Start(b, rules, pair.First.Endpoint, pair.Second.Endpoint)
		conn := chtest.Open(b, proxy.DriverOptions(clickhouse.Native, "viewer"))
		return func() time.Duration {
			began := time.Now()
			if got, err := chtest.Rows(b.Context(), conn, "SELECT version FROM "+db+".orders WHERE id = 7"); got != "1" {
				b.Fatal(got, err)
			}
			return time.Since(began)
		}
	}
	checked, unchecked := timer("latest"), timer("replica")
	var added []time.Duration
	for b.Loop() {
		added = append(added, checked()-unchecked())
	}
	slices.Sort(added)
	b.ReportMetric(added[len(added)/2].Seconds()*1000, "median-added-ms")
	b.ReportMetric(added[len(added)*9/10].Seconds()*1000, "p90-added-ms")
}
