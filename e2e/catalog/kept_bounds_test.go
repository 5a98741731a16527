package catalog_test

import (
	"flag"
	"fmt"
	"runtime"
	"strings"
	"testing"
)

var shapes = flag.Int("shapes", 60, "how many different reads to keep in a cache that has room for fewer")

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestKeptAnswersAndStatesOfManyShapesStayWithinTheCachesBound(t *testing.T) {
	bound := 400 * *shapes
	db, proxy := createSales(t), keeping(t, fmt.Sprintf("%s%scache: {max_bytes: %dB, max_answer_bytes: %[3]dB}\n", account, salesRules, bound))
	r := overHTTP(t, proxy, "checkout", nil)
	shape := func(n int) string {
		total := "uniqExact(id)"
		if n%20 == 0 {
			total = "count()" // which gets states as well
		}
		return fmt.Sprintf("SELECT %s AS shape_%d FROM %s.t WHERE amount > 0", total, n, db)
	}
	want := server.Must(t, "SELECT count() FROM "+strings.ReplaceAll(current["t"], "$", db))
	before, largest := liveHeap(), 0.0
	for n := range *shapes {
		if got, err := r.ask(shape(n)); got != want {
			t.Fatalf("%s: %s, %v; want %s", shape(n), got, err, want)
		}
		if n%(*shapes/10) == 0 {
			largest = max(largest, proxy.Metric(t, "cache_bytes"))
			t.Logf("after %d shapes the cache has %.0f bytes at most, and the heap %d more", n+1, largest, liveHeap()-before-int64(len(proxy.Logs())))
		}
	}
	if largest > float64(bound) || largest < float64(bound)/2 {
		t.Errorf("the cache held up to %.0f bytes, and has room for %d", largest, bound)
	}
	r.expect(t, shape(*shapes-1), want, true)
	r.keep(t, shape(0), want)
}

func TestARestartCostsKeptAnswersAndStatesOnlyTime(t *testing.T) {
	db := createSales(t)
	const totals = "SELECT status, count(), sum(amount) FROM @ GROUP BY status ORDER BY status"
	for version := 3; version < 7; version += 2 {
		r := overHTTP(t, keeping(t, account+salesRules), "checkout", nil)
		r.wantTrue(t, db, "t", totals, directly(t, nil))
		run(t, db, sales("t", "id = 7", version))
		if !r.wantTrue(t, db, "t", totals, directly(t, nil)) {
			t.Error("the answer was not an updated one")
		}
		r.proxy.Stop()
		run(t, db, sales("t", "id = 8", version+1))
	}
}
