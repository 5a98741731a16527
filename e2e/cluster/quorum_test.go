//go:build cluster

package cluster_test

import (
	"fmt"
	"sync"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2"

	"chproxy-dedup/internal/testkit/chtest"
)

func TestEightWritersUnderAQuorumAllSucceed(t *testing.T) {
	t.Parallel()
	const writers, inserts = 8, 4
	f := newFixture(t, events)
	proxy := f.proxy(account + quorum)
	var writing sync.WaitGroup
	for writer := range writers {
		ask := f.connect(proxy.Endpoint, chtest.Protocols[writer%2], []string{"ingest", "checkout"}[writer/2%2])
		writing.Go(func() {
			for i := range inserts {
				f.want(ask, fmt.Sprintf("INSERT INTO $.events VALUES (%d)", writer*inserts+i), "")
			}
		})
	}
	writing.Wait()
	for _, replica := range pair.Both() {
		if got := f.on(replica, "SELECT count() FROM $.events"); got != fmt.Sprint(writers*inserts) {
			t.Errorf("%s has %s rows", replica.Native, got)
		}
	}
}

// select_sequential_consistency hides each part that reaches past the last serial quorum insert.
func TestAQuorumHidesNoRowThatWasWrittenWithoutOne(t *testing.T) {
	t.Parallel()
	f := newFixture(t, orders)
	proxy := f.proxy(account + quorum)
	ask := f.connect(proxy.Endpoint, clickhouse.HTTP, "ingest")
	f.want(ask, "INSERT INTO $.orders VALUES (1, 1)", "")
	f.want(ask, "INSERT INTO $.orders VALUES (2, 1)", "")
	f.want(ask, "INSERT INTO $.orders SETTINGS insert_quorum = 2, insert_quorum_parallel = 0, async_insert = 0 VALUES (3, 1)", "")
	f.on(pair.First, "INSERT INTO $.orders VALUES (4, 1)")
	for _, change := range []string{"SELECT 1", "OPTIMIZE TABLE $.orders FINAL"} {
		f.on(pair.First, change)
		f.wantAlways(proxy, "viewer", "SELECT count() FROM $.orders", 4)
		f.wantAlways(proxy, "checkout", "SELECT count() FROM $.orders SETTINGS select_sequential_consistency = 1", 4)
	}
}
