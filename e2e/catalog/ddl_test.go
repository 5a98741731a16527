package catalog_test

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

// Either table sums to 2 when it is read as its engine asks. Without FINAL one gives 3, and with it the other fails.
func TestAReadThatOverlapsDDLIsRightOrRefused(t *testing.T) {
	db := schema(t, server.Database(t))
	server.Must(t, "CREATE TABLE "+db+".plain (k UInt32, v UInt32) ENGINE = MergeTree ORDER BY k", "INSERT INTO "+db+".plain VALUES (1, 2)")
	withAndWithout(t, allExact, func(t *testing.T, proxy *proxytest.Proxy) {
		var right atomic.Int64
		var readers sync.WaitGroup
		done := make(chan struct{})
		for i, table := range []string{".t", ".t", ".t_view", ".t_view"} {
			conn := chtest.Open(t, proxy.DriverOptions(chtest.Protocols[i%2], "dashboard"))
			readers.Go(func() {
				for {
					select {
					case <-done:
						return
					default:
					}
					switch got, err := chtest.Rows(t.Context(), conn, "SELECT sum(v) FROM "+db+table); {
					case got == "2":
						right.Add(1)
					case !strings.Contains(fmt.Sprint(err), "DDL changed a table"):
						t.Errorf("%s: %q, %v", table, got, err)
					}
				}
			})
		}
		for range 20 {
			before := right.Load()
			for range 3 {
				proxy.Must(t, "EXCHANGE TABLES "+db+".t AND "+db+".plain")
			}
			chtest.Eventually(t, "reads succeed", func() bool { return right.Load() > before+4 })
		}
		close(done)
		readers.Wait()
	})
}

func TestOnlyDDLThatRanOnItsTablesRetiresAnAnswer(t *testing.T) {
	db, elsewhere := schema(t, server.Database(t)), schema(t, server.Database(t))
	server.Must(t, "CREATE TABLE "+db+".all AS "+db+".t ENGINE = Merge('"+db+"', '^t[0-9]*$')")
	proxy := start(t, `tables: [{match: "*.*", freshness: 1h}]`)
	hits := func() (n float64) {
		before := proxy.Metric(t, "cache_lookups_total", "result=hit")
		for _, table := range []string{".t", ".t_view", ".all"} {
			want(t, proxy.Endpoint, "dashboard", db+table, nil)
		}
		return proxy.Metric(t, "cache_lookups_total", "result=hit") - before
	}
	hits()
	stranger := proxy.DriverOptions(clickhouse.HTTP, "dashboard")
	stranger.Auth.Password = "wrong"
	if err := chtest.Open(t, stranger).Exec(t.Context(), "DROP TABLE "+db+".t"); err == nil || hits() != 3 {
		t.Errorf("a wrong password gave %v, or retired answers", err)
	}
	for _, step := range []struct {
		user, sql string
		hits      float64
	}{
		{"default", "DORP TABLE $.t", 3},
		{"viewer", "DROP TABLE $.t", 3},
		{"default", "DROP TABLE $.absent", 3},
		{"default", "ALTER TABLE " + elsewhere + ".t ADD COLUMN c UInt8", 3},
		{"default", "CREATE TABLE $.copy ENGINE = Memory AS SELECT * FROM $.t", 3},
		{"default", "DROP DATABASE " + elsewhere, 3},
		{"default", "CREATE OR REPLACE VIEW $.t_view AS SELECT k, v, 1 AS one FROM $.t", 2},
		{"default", "CREATE TABLE $.t2 AS $.t", 2},
		{"default", "DROP TABLE $.t2", 2},
		{"default", "ALTER TABLE $.t DROP PART 'all_1_1_0'", 0},
		{"default", "ALTER TABLE $.t ADD COLUMN c UInt8", 0},
	} {
		_, err := proxy.Post(t.Context(), step.user, nil, strings.ReplaceAll(step.sql, "$", db))
		if got := hits(); got != step.hits {
			t.Errorf("after %s (%v): %v hits, want %v", step.sql, err, got, step.hits)
		}
	}
}
