//go:build soak

// Package soak_test runs mixed traffic for a long time, and checks that the proxy's live heap levels off.
package soak_test

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"

	"chproxy-dedup/internal/proxy/server"
	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/policy"
)

var (
	duration = flag.Duration("duration", 15*time.Minute, "how long the traffic runs")
	profiles = flag.String("heap", "", "write heap profiles of the middle and the end to `prefix`.middle and prefix.end")
)

const (
	samples = 60
	// The last third of the run may hold this much more than the third before it.
	allowedGrowth     = 512 << 10
	allowedGoroutines = 20
)

// The cache is small, so that it fills in the first minutes. So do the lists of the last 16,384 inserts and 2,048 DDL statements.
const rules = `
version: 1
listen: {native: "127.0.0.1:0", http: "127.0.0.1:0", admin: "127.0.0.1:0"}
upstreams: [{native: %q, http: %q}]
limits: {drain_delay: 0s}
cache: {max_bytes: 1MiB}
callers: {dashboard: {user: dashboard}}
tables: [{match: "*.*", freshness: exact, callers: {dashboard: 2s}}]`

// startProxy runs in this process, whose heap can be measured exactly, and keeps no log.
func startProxy(t *testing.T, upstream chtest.Endpoint) (clients chtest.Endpoint, admin string) {
	current, err := policy.Parse("soak.yaml", fmt.Appendf(nil, rules, upstream.Native, upstream.URL()))
	if err != nil {
		t.Fatal(err)
	}
	proxy, err := server.Listen(server.Options{Policy: current, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() {
		if err := proxy.Run(t.Context()); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(running.Wait)
	clients.Native, clients.HTTP, admin = proxy.Addresses()
	return clients, admin
}

// step is a statement, in which %[1]d stands for the number of the round.
type step struct {
	user, sql string
	fails     bool
}

// No two rounds have the same literals, query ids, sessions or connections, and some statements have a new shape or table in each.
var steps = []step{
	{user: "ingest", sql: "INSERT INTO soak.orders VALUES (%[1]d %% 1000, %[1]d)"},
	{user: "ingest", sql: "INSERT INTO soak.orders VALUES (%[1]d %% 1000, %[1]d)"},
	{user: "ingest", sql: "INSERT INTO soak.clicks VALUES (%d)"},
	{user: "ingest", sql: "INSERT INTO soak.clicks VALUES (%d + 1)"},
	{user: "ingest", sql: "INSERT INTO soak.clicks VALUES (%d + 2)"},
	{user: "ingest", sql: "INSERT INTO soak.clicks VALUES (%d + 3)"},
	{user: "checkout", sql: "SELECT max(version) FROM soak.orders WHERE id = %d"},
	{user: "checkout", sql: "SELECT count() AS shape_%d FROM soak.orders"},
	{user: "dashboard", sql: "SELECT count() FROM soak.orders WHERE version < %d"},
	{user: "dashboard", sql: "/* round %d */ SELECT count() FROM soak.orders"},
	{user: "checkout", sql: "SELECT count() FROM soak.missing_%d", fails: true},
	{user: "checkout", sql: "/* freshness: soon%d */ SELECT count() FROM soak.orders", fails: true},
}

// everyThird round also changes the catalog.
var everyThird = []step{
	{user: "ingest", sql: "CREATE TABLE soak.t_%d (id UInt64) ENGINE = ReplacingMergeTree ORDER BY id"},
	{user: "ingest", sql: "DROP TABLE soak.t_%d SYNC"},
}

func runRound(ctx context.Context, proxy chtest.Endpoint, protocol clickhouse.Protocol, round int64) error {
	todo := steps
	if round%3 == 0 {
		todo = slices.Concat(steps, everyThird)
	}
	for i, s := range todo {
		if err := s.run(ctx, proxy, protocol, round, fmt.Sprint("soak-", round, "-", i)); (err != nil) != s.fails {
			return fmt.Errorf("round %d, %s over %s: %v", round, s.sql, protocol, err) //nolint:errorlint // err may be nil
		}
	}
	return nil
}

func (s step) run(ctx context.Context, proxy chtest.Endpoint, protocol clickhouse.Protocol, round int64, id string) error {
	sql := fmt.Sprintf(s.sql, round)
	if protocol == clickhouse.HTTP {
		params := url.Values{"query_id": {id}}
		if round%5 == 0 {
			params.Set("session_id", id)
		}
		_, err := proxy.Post(ctx, s.user, params, sql)
		return err
	}
	conn, err := clickhouse.Open(proxy.DriverOptions(protocol, s.user))
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Exec(clickhouse.Context(ctx, clickhouse.WithQueryID(id)), sql)
}

func liveHeap() uint64 {
	// The second collection empties the sync.Pools.
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func writeProfile(t *testing.T, suffix string) {
	if *profiles == "" {
		return
	}
	file, err := os.Create(*profiles + suffix)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if err := pprof.WriteHeapProfile(file); err != nil {
		t.Fatal(err)
	}
}

func median[T uint64 | int](values []T) T { return slices.Sorted(slices.Values(values))[len(values)/2] }

func TestTheLiveHeapLevelsOff(t *testing.T) {
	upstream := chtest.New(t, chtest.Options{})
	upstream.Must(t, "CREATE DATABASE soak", "CREATE TABLE soak.clicks (id UInt64) ENGINE = MergeTree ORDER BY id",
		"CREATE TABLE soak.orders (id UInt64, version UInt64) ENGINE = ReplacingMergeTree(version) ORDER BY id"+
			" SETTINGS non_replicated_deduplication_window = 100")
	proxy, admin := startProxy(t, upstream.Endpoint)

	var rounds atomic.Int64
	var done atomic.Bool
	var clients sync.WaitGroup
	defer clients.Wait()
	defer done.Store(true)
	for _, protocol := range chtest.Protocols {
		clients.Go(func() {
			for !done.Load() {
				if err := runRound(t.Context(), proxy, protocol, rounds.Add(1)); err != nil {
					t.Error(err)
					done.Store(true)
				}
			}
		})
	}

	var heap []uint64
	var goroutines []int
	for ticks := time.Tick(*duration / samples); len(heap) < samples && !t.Failed(); {
		<-ticks
		page, err := http.Get("http://" + admin + "/")
		if err != nil {
			t.Fatal(err)
		}
		page.Body.Close()
		heap, goroutines = append(heap, liveHeap()), append(goroutines, runtime.NumGoroutine())
		if len(heap)%6 == 0 {
			t.Logf("%d rounds: %d KiB live, %d goroutines", rounds.Load(), heap[len(heap)-1]>>10, goroutines[len(heap)-1])
		}
		if len(heap) == samples/2 {
			writeProfile(t, ".middle")
		}
	}
	if t.Failed() {
		return
	}
	writeProfile(t, ".end")
	const third = samples / 3
	if before, last := median(heap[third:2*third]), median(heap[2*third:]); last > before+allowedGrowth {
		t.Errorf("the live heap has not levelled off: %d KiB in the middle third, and %d KiB in the last", before>>10, last>>10)
	}
	if before, last := median(goroutines[third:2*third]), median(goroutines[2*third:]); last > before+allowedGoroutines {
		t.Errorf("%d goroutines ran in the middle third, and %d in the last", before, last)
	}
}
