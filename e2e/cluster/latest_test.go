//go:build cluster

package cluster_test

import (
	"fmt"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

func TestALatestReadSeesWhatAnotherReplicaJustAcknowledged(t *testing.T) {
	t.Parallel()
	f := newFixture(t, orders)
	proxy := proxytest.Start(t, f.expand(account+latest), pair.Second.Endpoint)
	rows := 0
	for _, user := range []string{"checkout", "viewer"} {
		for _, protocol := range chtest.Protocols {
			ask := f.connect(proxy.Endpoint, protocol, user)
			for range 5 {
				rows++
				f.on(pair.First, fmt.Sprintf("INSERT INTO $.orders SETTINGS async_insert = 0 VALUES (%d, 1), (1, %[1]d)", rows))
				f.want(ask, "SELECT count() FROM $.orders", rows)
			}
		}
	}
}

func TestALaggingReplicaIsPassedOverBehindEveryKindOfTable(t *testing.T) {
	t.Parallel()
	f := newFixture(t, orders, events,
		"CREATE VIEW $.viewed AS SELECT * FROM $.orders",
		"CREATE MATERIALIZED VIEW $.copied TO $.orders AS SELECT id, 1 AS version FROM $.events",
		"CREATE TABLE $.merged AS $.orders ENGINE = Merge($, '^orders')",
		"CREATE TABLE $.spread AS $.orders ENGINE = Distributed(pair, $, orders, id)")
	f.stall(pair.Second, "orders")
	f.on(pair.First, "INSERT INTO $.orders VALUES (1, 1), (2, 1)", "INSERT INTO $.orders VALUES (1, 2)")
	for _, from := range []string{"orders", "viewed", "copied", "merged", "spread", "spread SETTINGS prefer_localhost_replica = 0"} {
		// A new proxy knows nothing of the lag, and the rule names only the table with the rows.
		proxy := f.proxy(`tables: [{match: $.orders, freshness: exact, consistency: latest}]`)
		f.wantAlways(proxy, "checkout", "SELECT count() FROM $."+from, 2)
	}
}

func TestAReadIsRefusedWhileNoReplicaCanCatchUp(t *testing.T) {
	t.Parallel()
	f := newFixture(t, orders, events)
	resume := f.stall(pair.Second, "orders")
	f.on(pair.First, "INSERT INTO $.orders VALUES (1, 1)")
	proxy := proxytest.Start(t, f.expand(account+"callers: {dashboard: {user: dashboard}}\n"+
		`tables: [{match: "$.*", freshness: exact, consistency: latest, callers: {dashboard: eventual}}]`), pair.Second.Endpoint)

	var reads sync.WaitGroup
	for _, protocol := range chtest.Protocols {
		for _, sql := range []string{"SELECT count() FROM $.orders", "INSERT INTO $.events SELECT id FROM $.orders"} {
			ask := f.connect(proxy.Endpoint, protocol, "checkout")
			reads.Go(func() { f.wantRefusal(ask, sql, "$.orders", "did not catch up in 5s") })
		}
	}
	f.wantAlways(proxy, "dashboard", "SELECT count() FROM $.orders", 0)
	f.wantAlways(proxy, "checkout", "SELECT count() FROM $.events", 0)
	reads.Wait()
	if got := proxy.Metric(t, "refusals_total", "reason=replica_behind"); got != 4 {
		t.Errorf("%v refusals were counted, want 4", got)
	}
	resume()
	f.wantAlways(proxy, "checkout", "SELECT count() FROM $.orders", 1)
}

func TestASessionIsRefusedRatherThanMovedOffItsReplica(t *testing.T) {
	t.Parallel()
	f := newFixture(t, orders)
	proxy := f.proxy(account + latest)
	inSession := func(sql string) (string, error) {
		return proxy.Post(t.Context(), "checkout", url.Values{"session_id": {f.db}}, f.expand(sql))
	}
	f.want(inSession, "SET max_block_size = 7", "")
	home, other := pair.First, pair.Second
	if name, _ := inSession("SELECT getMacro('replica')"); name == "r2" {
		home, other = other, home
	}
	f.stall(home, "orders")
	f.on(other, "INSERT INTO $.orders VALUES (1, 1)")
	f.wantRefusal(inSession, "SELECT count() FROM $.orders", "did not catch up")
	f.want(inSession, "SELECT getSetting('max_block_size')", 7)
}

func TestReadsThatWaitTogetherShareTheirChecks(t *testing.T) {
	t.Parallel()
	const readers = 30
	f := newFixture(t, orders)
	f.stall(pair.Second, "orders")
	f.on(pair.First, "INSERT INTO $.orders VALUES (1, 1)")
	proxy := proxytest.Start(t, f.expand(account+latest), pair.Second.Endpoint)
	var reads sync.WaitGroup
	for i := range readers {
		ask := f.connect(proxy.Endpoint, clickhouse.HTTP, writerUsers[i%len(writerUsers)])
		reads.Go(func() { f.wantRefusal(ask, "SELECT count() FROM $.orders", "did not catch up") })
	}
	reads.Wait()
	var checks float64
	chtest.Eventually(t, "a check has ended", func() bool {
		checks = proxy.Metric(t, "replica_checks_total", "result=behind")
		return checks > 0
	})
	if checks > readers/5 {
		t.Errorf("%d reads made %v checks", readers, checks)
	}
}

func TestWhereNoLoginMayCheckLatestIsRefusedAndAQuorumCountsTheGap(t *testing.T) {
	t.Parallel()
	f := newFixture(t, orders)
	pair.First.Must(t, f.expand("INSERT INTO $.orders SETTINGS insert_quorum = 2 VALUES (1, 1)"))

	strict := f.proxy(latest)
	for _, protocol := range chtest.Protocols {
		f.wantRefusal(f.connect(strict.Endpoint, protocol, "viewer"), "SELECT count() FROM $.orders",
			"$.orders", "SYSTEM SYNC REPLICA", "catalog account")
	}

	lenient := f.proxy(quorum)
	f.wantAlways(lenient, "checkout", "SELECT count() FROM $.orders", 1)
	f.wantAlways(lenient, "viewer", "SELECT count() FROM $.orders", 1)
	if got := lenient.Metric(t, "latest_unchecked_total", f.expand("table=$.orders")); got != 8 {
		t.Errorf("%v reads were counted as unchecked, want the 8 of the read-only user", got)
	}
	if n := strings.Count(lenient.Logs(), "may miss acknowledged rows"); n != 1 {
		t.Errorf("the gap was logged %d times", n)
	}
}

func TestAnAccountWithoutTheGrantLeavesTheCheckToTheCaller(t *testing.T) {
	f := newFixture(t, orders)
	f.stall(pair.Second, "orders")
	f.on(pair.First, "INSERT INTO $.orders VALUES (1, 1)")
	t.Setenv("VIEWER_PASSWORD", "viewer")
	f.wantAlways(f.proxy("catalog: {user: viewer, password_env: VIEWER_PASSWORD}\n"+latest), "checkout", "SELECT count() FROM $.orders", 1)
}

func TestAnAddressThatHidesBothReplicasIsNotTrusted(t *testing.T) {
	t.Parallel()
	f := newFixture(t, orders)
	f.on(pair.First, "INSERT INTO $.orders SETTINGS insert_quorum = 2 VALUES (1, 1)")
	native := chtest.NewShim(t, pair.First.Native, pair.Second.Native).Address
	web := chtest.NewShim(t, pair.First.HTTP, pair.Second.HTTP).Address
	for protocol, balancer := range map[clickhouse.Protocol]chtest.Endpoint{
		clickhouse.Native: {Native: native, HTTP: pair.First.HTTP},
		clickhouse.HTTP:   {Native: pair.First.Native, HTTP: web},
	} {
		strict := proxytest.Start(t, f.expand(account+latest), balancer)
		f.wantRefusal(f.connect(strict.Endpoint, protocol, "checkout"), "SELECT count() FROM $.orders", "leads to several servers")

		lenient := proxytest.Start(t, f.expand(account+quorum), balancer)
		f.want(f.connect(lenient.Endpoint, protocol, "checkout"), "SELECT count() FROM $.orders", 1)
		if got := lenient.Metric(t, "latest_unchecked_total"); got != 1 {
			t.Errorf("%s: %v reads were counted as unchecked, want 1", protocol, got)
		}
	}
}

// In the cluster `apart` each server is a shard, so a read on either takes rows from the other.
func TestADistributedReadChecksTheOtherShardsReplicas(t *testing.T) {
	t.Parallel()
	f := newFixture(t,
		"CREATE TABLE $.orders (id UInt64) ENGINE = ReplicatedReplacingMergeTree('/$/{replica}', 'own') ORDER BY id",
		"CREATE TABLE $.spread AS $.orders ENGINE = Distributed(apart, $, orders, id)")
	// The second server's shard gets another replica, under another name on the first.
	f.on(pair.First, "CREATE TABLE $.inlet (id UInt64) ENGINE = ReplicatedReplacingMergeTree('/$/r2', 'inlet') ORDER BY id")
	pair.First.AwaitWritable(t)
	resume := f.stall(pair.Second, "orders")
	f.on(pair.First, "INSERT INTO $.orders VALUES (2)", "INSERT INTO $.inlet VALUES (1)")

	alone := proxytest.Start(t, f.expand(account+latest), pair.First.Endpoint)
	f.wantRefusal(f.connect(alone.Endpoint, clickhouse.HTTP, "viewer"), "SELECT count() FROM $.spread",
		"shard 2 is not among the upstreams")
	proxy := f.proxy(account + latest)
	f.wantRefusal(f.connect(proxy.Endpoint, clickhouse.HTTP, "viewer"), "SELECT count() FROM $.spread", "did not catch up")
	resume()
	f.wantAlways(proxy, "viewer", "SELECT count() FROM $.spread", 2)
}
