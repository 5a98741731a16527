//go:build cluster

package cluster_test

import (
	"strconv"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

const countOrders = "SELECT count() FROM $.orders"

func TestAKeptAnswerIsThatOfTheReplicaWhichWouldServeTheRead(t *testing.T) {
	t.Parallel()
	f := newFixture(t, orders)
	f.on(pair.First, "INSERT INTO $.orders VALUES (1, 1)")
	f.on(pair.Second, "SYSTEM SYNC REPLICA $.orders")
	proxy := f.proxy(account + `tables: [{match: "$.*", freshness: exact}]`)
	proxy.KeepEveryRead()
	f.wantAlways(proxy, "checkout", countOrders, 1)
	if proxy.Metric(t, "cache_lookups_total", "result=kept") == 0 {
		t.Error("no answer was kept")
	}
	// Each replica in turn has a row that the other lacks.
	for i, replicas := range [][2]*chtest.Replica{{pair.First, pair.Second}, {pair.Second, pair.First}} {
		resume := f.stall(replicas[1], "orders")
		f.on(replicas[0], "INSERT INTO $.orders SELECT max(id) + 1, 1 FROM $.orders")
		for _, protocol := range chtest.Protocols {
			ask, seen := f.connect(proxy.Endpoint, protocol, "checkout"), map[string]bool{}
			chtest.Eventually(t, "both replicas give their own answer", func() bool {
				got, _ := ask(countOrders)
				seen[got] = true
				return seen[strconv.Itoa(i+1)] && seen[strconv.Itoa(i+2)]
			})
		}
		resume()
		f.on(replicas[1], "SYSTEM SYNC REPLICA $.orders")
		f.wantAlways(proxy, "checkout", countOrders, i+2)
	}
}

func TestALatestReadIsCheckedOnceItsReplicaHasCaughtUp(t *testing.T) {
	t.Parallel()
	f := newFixture(t, orders)
	proxy := proxytest.Start(t, f.expand(account+latest), pair.Second.Endpoint)
	proxy.KeepEveryRead()
	ask := f.connect(proxy.Endpoint, chtest.Protocols[0], "checkout")
	for rows := range 5 {
		f.want(ask, countOrders, rows)
		f.want(ask, countOrders, rows)
		f.on(pair.First, "INSERT INTO $.orders SELECT max(id) + 1, 1 FROM $.orders")
	}
	if proxy.Metric(t, "cache_lookups_total", "result=kept") == 0 {
		t.Error("no answer was kept")
	}
	f.stall(pair.Second, "orders")
	f.on(pair.First, "INSERT INTO $.orders VALUES (99, 1)")
	f.wantRefusal(ask, countOrders)
}

func TestNoAnswerOfAReplicatedTableIsKeptBehindALoadBalancer(t *testing.T) {
	t.Parallel()
	f := newFixture(t, orders)
	f.on(pair.First, "INSERT INTO $.orders SETTINGS insert_quorum = 2 VALUES (1, 1)")
	balancer := chtest.Endpoint{Native: pair.First.Native, HTTP: chtest.NewShim(t, pair.First.HTTP, pair.Second.HTTP).Address}
	proxy := proxytest.Start(t, f.expand(account+`tables: [{match: "$.*", freshness: exact}]`), balancer)
	proxy.KeepEveryRead()
	ask := f.connect(proxy.Endpoint, clickhouse.HTTP, "checkout")
	for range 3 {
		f.want(ask, countOrders, 1)
	}
	if kept, unkept := proxy.Metric(t, "cache_lookups_total", "result=kept"), proxy.Metric(t, "cache_unkept_total"); kept != 0 || unkept != 3 {
		t.Errorf("%v answers were kept, and %v counted as not kept", kept, unkept)
	}
}
