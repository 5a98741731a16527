package inserts

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"chproxy-dedup/internal/testkit/chtest"
)

const counter = "CREATE TABLE $.counter (id UInt64, n UInt64 DEFAULT 1)" +
	" ENGINE = SummingMergeTree ORDER BY id SETTINGS non_replicated_deduplication_window = 1000"

var tick = batch{table: "counter", blocks: [][]uint64{{marked}}}

// abandon sends a batch that holds the marked id. Its client leaves once the server has stored it, before the reply.
func (f *fixture) abandon(upstream *link, b batch) {
	f.Helper()
	client, ended := newLink(f.T, f.proxy.Endpoint), f.proxy.Metric(f.T, "inserts_total")
	upstream.atAcknowledgement(func() {
		for _, shim := range client.shims {
			shim.CutAll()
		}
	}, false)
	if f.send(client.Endpoint, b) == nil {
		f.Fatal("the reply was not lost")
	}
	chtest.Eventually(f.T, "the attempt has ended", func() bool { return f.proxy.Metric(f.T, "inserts_total") > ended })
}

func TestEqualSmallInsertsAreNewWritesWhereRowsAddUpOrOrderDecides(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		stored := map[string]int{
			"SummingMergeTree": 3, "AggregatingMergeTree": 3, "ReplacingMergeTree": 3, "CoalescingMergeTree": 3, "CollapsingMergeTree(sign)": 3,
			"ReplacingMergeTree(version)": 1, "VersionedCollapsingMergeTree(sign, version)": 1, "MergeTree": 1,
		}
		f.serve("")
		first := f.proxy
		f.serve("")
		for engine, want := range stored {
			table := strings.NewReplacer("(", "_", ")", "", ", ", "_").Replace(engine)
			columns := "id UInt64, sign Int8 DEFAULT 1, version UInt8"
			if engine == "AggregatingMergeTree" {
				columns = "id UInt64"
			}
			f.exec("CREATE TABLE $."+table+" ("+columns+")"+strings.Replace(windowed, "MergeTree", engine, 1), "SYSTEM STOP MERGES $."+table)
			small := batch{table: table, blocks: ids(0, 1, 99)}
			if err := f.send(first.Endpoint, small); err != nil {
				f.Fatal(err)
			}
			f.insert(small, small)
			f.expectRows(table, 99*want)
		}
		large := batch{table: "SummingMergeTree", blocks: ids(1000, 2, 50)}
		f.insert(large, large)
		f.expectRows(large.table, 3*99+100)
	})
}

func TestConcurrentIncrementsAllCount(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.exec(counter)
		f.serve("")
		var writers sync.WaitGroup
		for range 4 {
			writers.Go(func() {
				for range 5 {
					if err := f.send(f.proxy.Endpoint, tick); err != nil {
						f.Error(err)
					}
				}
			})
		}
		writers.Wait()
		f.expect("SELECT sum(n) FROM $.counter", "20")
	})
}

func TestIncrementWhoseWriterLeftIsRetriedOnceAndThenForgotten(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.exec(counter)
		upstream := f.serveBehindLink("")
		f.abandon(upstream, tick)
		f.abandon(upstream, tick)
		f.insert(tick)
		f.expect("SELECT sum(n) FROM $.counter", "1")
		f.insert(tick)
		f.expect("SELECT sum(n) FROM $.counter", "2")

		f.abandon(upstream, tick)
		chtest.Eventually(f.T, "the attempt is released", func() bool { return f.proxy.Metric(f.T, "spool_bytes") == 0 })
		f.proxy.Clock.Advance(16 * time.Minute)
		f.insert(tick)
		f.expect("SELECT sum(n) FROM $.counter", "4")
	})
}

func TestUnansweredAttemptKeepsItsTokenUnlessItsRowsWereRemoved(t *testing.T) {
	t.Parallel()
	const synced = " SETTINGS mutations_sync = 1"
	for _, c := range []struct {
		between    string
		rows, copy int
	}{
		{"DELETE FROM $.t WHERE id = 1000", 100, 100},
		{"ALTER TABLE $.t DELETE IN PARTITION 1 WHERE note = 'a'" + synced, 100, 100},
		{"DELETE FROM $.copy WHERE twice = 2000", 100, 100},
		{"ALTER TABLE $.t MOVE PARTITION 1 TO TABLE $.archive", 100, 100},
		{"ALTER TABLE $.t REPLACE PARTITION ID '1' FROM $.archive", 100, 100},
		{"ALTER TABLE $.t MODIFY COLUMN note DEFAULT 'b'", 100, 100},
		{"ALTER TABLE $.t UPDATE note = 'b' WHERE 1" + synced, 100, 100},
		{"DELETE FROM $.t WHERE note = 'a'", 100, 200},
		{"DELETE FROM $.t WHERE id = 7", 199, 200},
		{"DELETE FROM $.copy WHERE twice = 14", 200, 199},
		{"ALTER TABLE $.t MOVE PARTITION ID '0' TO TABLE $.archive", 100, 200},
		// The proxy cannot compute these again.
		{"DELETE FROM $.t WHERE at < '2000-01-01'", 200, 200},
		{"DELETE FROM $.t WHERE id IN (SELECT id FROM $.archive)", 200, 200},
	} {
		t.Run(c.between, func(t *testing.T) {
			t.Parallel()
			onBoth(t, func(f *fixture) {
				f.exec("CREATE OR REPLACE TABLE $.t (id UInt64, note String DEFAULT 'a', at DateTime MATERIALIZED now())"+
					strings.Replace(windowed, "ORDER", "PARTITION BY toUInt8(id BETWEEN 1000 AND 1001) ORDER", 1),
					"CREATE TABLE $.archive AS $.t", "INSERT INTO $.archive (id) VALUES (1001)",
					"CREATE TABLE $.copy (id UInt64, twice UInt64)"+windowed,
					"CREATE MATERIALIZED VIEW $.copier TO $.copy AS SELECT id, 2 * id AS twice FROM $.t", "INSERT INTO $.t (id) VALUES (1000)")
				f.abandon(f.serveBehindLink(""), markedHundred)
				f.run(c.between)
				f.insert(markedHundred)
				const count = "(SELECT count() FROM $.%s WHERE id NOT IN (1000, 1001))"
				f.expect(fmt.Sprintf("SELECT "+count+", "+count, "t", "copy"), fmt.Sprintf("%d\t%d", c.rows, c.copy))
			})
		})
	}
}

func TestRetryKeepsItsTokenWhileTheSpoolIsFull(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		upstream := f.serveBehindLink("spool: {memory_bytes: 100KB, max_insert_bytes: 300KB, max_total_bytes: 600KB}\n")
		large := batch{blocks: append(ids(1_000_000, 1, 20_000), []uint64{marked})}
		f.abandon(upstream, large)
		f.awaitSpooled(false)
		defer f.occupySpool()()
		f.insert(large)
		f.expectRows("t", 20_001)
		f.expectMetric(2, "inserts_total", "token=injected")
	})
}
