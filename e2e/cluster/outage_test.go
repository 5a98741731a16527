//go:build cluster

package cluster_test

import (
	"bytes"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

func (l link) filter(filter chtest.Filter) {
	l.native.SetFilter(filter)
	l.web.SetFilter(filter)
}

// vanishing is a proxy that loses the server which takes a row 7777, once that has stored it and until restore is called.
func (f *fixture) vanishing() (_ *proxytest.Proxy, restore func()) {
	links := []link{newLink(f.T, pair.First.Endpoint), newLink(f.T, pair.Second.Endpoint)}
	var struck atomic.Bool
	for _, l := range links {
		var gone atomic.Bool
		carrier := 0
		l.native.SetFilter(func(chunk chtest.Chunk) (int, bool) {
			if gone.Load() {
				return 0, true
			}
			return len(chunk.Data), false
		})
		l.web.SetFilter(func(chunk chtest.Chunk) (int, bool) {
			if chunk.ToServer && bytes.Contains(chunk.Data, []byte("(7777)")) && !struck.Swap(true) {
				carrier = chunk.Conn
			}
			if gone.Load() || chunk.Conn == carrier && !chunk.ToServer {
				gone.Store(true)
				return 0, true
			}
			return len(chunk.Data), false
		})
	}
	return proxytest.Start(f, account, links[0].endpoint(), links[1].endpoint()), func() {
		links[0].filter(nil)
		links[1].filter(nil)
	}
}

const lostInsert = "INSERT INTO $.events SETTINGS async_insert = 0 VALUES (7777)"

func TestAnInsertWhoseReplicaVanishesIsReplayedOnTheOther(t *testing.T) {
	t.Parallel()
	f := newFixture(t, events)
	proxy, _ := f.vanishing()
	f.want(f.connect(proxy.Endpoint, clickhouse.HTTP, "ingest"), lostInsert, "")
	if got := f.on(pair.First, "SYSTEM SYNC REPLICA $.events", "SELECT count() FROM $.events"); got != "1" {
		t.Errorf("%s rows are stored", got)
	}
	if got := proxy.Metric(t, "insert_replays_total"); got != 1 {
		t.Errorf("%v replays", got)
	}
}

func TestARetryIntoAnUnreplicatedTableWaitsForTheServerOfItsFirstAttempt(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "CREATE TABLE $.events (id UInt64) ENGINE = MergeTree ORDER BY id "+
		"SETTINGS non_replicated_deduplication_window = 100")
	proxy, restore := f.vanishing()
	ask := f.connect(proxy.Endpoint, clickhouse.HTTP, "ingest")
	f.wantRefusal(ask, lostInsert, "outcome of the insert is unknown")
	f.wantRefusal(ask, lostInsert)
	for i := range 4 {
		f.want(ask, strings.Replace(lostInsert, "7777", fmt.Sprint(i), 1), "")
	}
	restore()
	f.want(ask, lostInsert, "")
	if got := f.on(pair.First, "SELECT count() FROM cluster(apart, $.events)"); got != "5" {
		t.Errorf("%s rows are stored, want 5", got)
	}
}

func TestAnIdleProxyLetsItsServiceSleepAndWaitsForItToWake(t *testing.T) {
	t.Parallel()
	// The proxy takes a service that it heard from in the last 10 seconds for awake.
	const quiet = 11 * time.Second
	f := newFixture(t, orders)
	service := newLink(t, pair.First.Endpoint)
	var lastUse atomic.Int64
	service.filter(func(chunk chtest.Chunk) (int, bool) {
		lastUse.Store(time.Now().UnixNano())
		return len(chunk.Data), false
	})
	upstreams := fmt.Sprintf("\nupstreams: [{native: %q, http: %q, wake_timeout: 1m}]", service.native.Address, service.endpoint().URL())
	proxy := proxytest.Start(t, f.expand(account+latest)+upstreams)
	ask := f.connect(proxy.Endpoint, clickhouse.HTTP, "checkout")
	f.want(ask, "INSERT INTO $.orders VALUES (1, 1)", "")
	f.want(ask, "SELECT count() FROM $.orders", 1)
	chtest.Eventually(t, "the proxy falls silent", func() bool { return time.Since(time.Unix(0, lastUse.Load())) > quiet })
	if status, body := proxy.Get(t, "/readyz"); status != 200 {
		t.Errorf("/readyz: %d %s", status, body)
	}

	// The service turns away its first connections.
	_, asleepUntil := service.web.Connections()
	var awake atomic.Bool
	service.native.CutAll()
	service.filter(func(chunk chtest.Chunk) (int, bool) {
		if bytes.HasPrefix(chunk.Data, []byte("GET /ping")) && chunk.Conn > asleepUntil+3 {
			awake.Store(true)
		}
		if !awake.Load() {
			return 0, true
		}
		return len(chunk.Data), false
	})
	f.want(ask, "SELECT count() FROM $.orders", 1)
}
