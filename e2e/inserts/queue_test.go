//go:build cluster

package inserts

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"sync/atomic"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
)

func needBinary(t *testing.T) {
	if err := chtest.NeedBinary(); err != nil {
		t.Fatal(err)
	}
}

// queued stays in the server's queue until the test flushes it.
func queued(table string, id uint64) batch {
	return batch{table: table, blocks: ids(id, 1, 1), settings: map[string]string{
		"async_insert": "1", "wait_for_async_insert": "0", "async_insert_use_adaptive_busy_timeout": "0", "async_insert_busy_timeout_ms": "60000",
	}}
}

// inTurn is onBoth for a test that flushes the queue, which all tests share.
func inTurn(t *testing.T, test func(f *fixture)) {
	test(newFixture(t, true, server))
	test(newFixture(t, false, server))
}

const flushQueue = "SYSTEM FLUSH ASYNC INSERT QUEUE"

func TestRetryThatLeadsABatchCostsTheOthersNothing(t *testing.T) {
	needBinary(t)
	for _, c := range []struct{ table, rules, token string }{
		{table: "t"}, {table: "feed"}, {table: "spread"}, {table: "spread", rules: rule("token: query_id")}, {table: "spread", token: "own"},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			inTurn(t, func(f *fixture) {
				f.distribute("0")
				f.exec("CREATE TABLE $.feed (id UInt64) ENGINE = Null", "CREATE MATERIALIZED VIEW $.copier TO $.t AS SELECT id FROM $.feed")
				f.serve(c.rules)
				for _, round := range [][]uint64{{1}, {1, 2, 3}} {
					for _, id := range round {
						b := queued(c.table, id).named(fmt.Sprint(f.db, id))
						if c.token != "" {
							b.settings["insert_deduplication_token"] = fmt.Sprint(c.token, id)
						}
						f.insert(b)
					}
					f.exec(flushQueue)
				}
				f.expect("SELECT groupArray(id) FROM (SELECT DISTINCT id FROM $.t ORDER BY id)", "[1,2,3]")
			})
		})
	}
}

func TestDroppedInsertsOfABatchAreCounted(t *testing.T) {
	needBinary(t)
	f := newFixture(t, false, server)
	f.exec("CREATE TABLE $.copy AS $.t", "CREATE MATERIALIZED VIEW $.copier TO $.copy AS SELECT id FROM $.t")
	f.serve("")
	f.insert(queued("t", 1))
	f.exec(flushQueue)
	f.insert(queued("t", 2), queued("t", 1), queued("t", 3), queued("t", 3))
	f.exec(flushQueue, "SYSTEM FLUSH LOGS")
	f.expectRows("t", 3)
	f.awaitMetric(2, "inserts_deduplicated_total")

	// The server names no insert, so only a batch that was dropped whole shows which it was.
	f.insert(queued("t", 1).named(f.db + "alone"))
	f.exec(flushQueue, "SYSTEM FLUSH LOGS")
	f.awaitMetric(3, "inserts_deduplicated_total")
	f.expectDropLogged("t", "default", f.db+"alone")
}

func TestBatchUnderAnOldCompatibilityReachesAPartitionedRollup(t *testing.T) {
	needBinary(t)
	for _, mode := range []string{"auto", "content"} {
		inTurn(t, func(f *fixture) {
			f.exec("CREATE TABLE $.rollup (day UInt8, n UInt64)"+
				" ENGINE = SummingMergeTree PARTITION BY day ORDER BY day SETTINGS non_replicated_deduplication_window = 1000",
				"CREATE MATERIALIZED VIEW $.adder TO $.rollup AS SELECT id % 2 AS day, count() AS n FROM $.t GROUP BY day")
			f.serve(rule("token: " + mode))
			for _, first := range []uint64{0, 3} {
				b := queued("t", 0)
				b.blocks, b.settings["compatibility"] = ids(first, 1, 3), "25.8"
				f.insert(b)
			}
			f.exec(flushQueue)
			f.expectRows("t", 6)
			f.expect("SELECT sum(n) FROM $.rollup", "6")
			f.expectMetric(2, "inserts_unprotected_total", "reason=view_deduplication")
		})
	}
}

func TestReplicatedTablesStoreWhatClickHouseAloneDoesAndTakeAReload(t *testing.T) {
	t.Parallel()
	pair := chtest.NewReplicas(t, chtest.Options{})
	compareShapes(t, pair.First.Server, "ENGINE = Replicated", "", func() { pair.First.AwaitWritable(t) })

	for name, removal := range removals {
		t.Run(name, func(t *testing.T) {
			f := &fixture{T: t, native: true, server: pair.First.Server, db: pair.Database(t)}
			for _, table := range []string{"t", "archive", "staged"} {
				pair.MustOnBoth(t, f.named("CREATE TABLE $."+table+" (id UInt64) ENGINE = ReplicatedMergeTree ORDER BY id"))
			}
			f.exec("INSERT INTO $.staged VALUES (1000)")
			f.serve("")
			f.insert(hundred)
			f.run(removal)
			f.expect(loaded, "0")
			f.insert(hundred)
			pair.Second.Must(t, f.named("SYSTEM SYNC REPLICA $.t"))
			f.serve("", pair.Second.Endpoint)
			f.insert(hundred)
			f.exec("SYSTEM SYNC REPLICA $.t")
			f.expect(loaded, "100")
		})
	}
}

func TestInsertThatOneBatchOfOthersPushedOutOfTheWindowIsNotReplayed(t *testing.T) {
	needBinary(t)
	f := newFixture(t, false, server)
	f.exec("ALTER TABLE $.t MODIFY SETTING non_replicated_deduplication_window = 10")
	f.serveBehindLink("").loseAcknowledgement(func() {
		for i := range uint64(12) {
			if err := f.send(server.Endpoint, queued("t", 1000+i)); err != nil {
				f.Error(err)
			}
		}
		f.exec(flushQueue)
	})
	f.expectUnknownOutcome(f.send(f.proxy.Endpoint, markedHundred), "may have moved past it")
	f.expectRows("t", 112)
}

// One address that hides both replicas, as in ClickHouse Cloud, can send the checks and the replay to the other one.
func TestReplayThatReachesAnotherReplicaIsStoredOnce(t *testing.T) {
	t.Parallel()
	pair := chtest.NewReplicas(t, chtest.Options{})
	f := &fixture{T: t, server: pair.First.Server, db: pair.Database(t)}
	pair.MustOnBoth(t, f.named("CREATE TABLE $.t (id UInt64) ENGINE = ReplicatedMergeTree ORDER BY id"))
	pair.Second.Must(t, f.named("SYSTEM STOP FETCHES $.t"))
	var attempts atomic.Int32
	balancer := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = "http", pair.Second.HTTP
			if r.In.URL.Query().Has("insert_deduplication_token") && attempts.Add(1) == 1 {
				r.Out.URL.Host = pair.First.HTTP
			}
		},
		ModifyResponse: func(response *http.Response) error {
			if response.Request.URL.Host == pair.First.HTTP {
				return errors.New("the reply is lost")
			}
			return nil
		},
		ErrorLog: log.New(io.Discard, "", 0),
	})
	t.Cleanup(balancer.Close)
	f.serve("", chtest.Endpoint{Native: pair.Second.Native, HTTP: balancer.Listener.Addr().String()})
	f.insert(hundred)
	f.expectMetric(1, "insert_replays_total")
	pair.Second.Must(t, f.named("SYSTEM START FETCHES $.t"), f.named("SYSTEM SYNC REPLICA $.t"))
	f.exec("SYSTEM SYNC REPLICA $.t")
	f.expectRows("t", 100)
}
