//go:build cluster

package cluster_test

import (
	"fmt"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

var withAndWithoutAccount = []string{account, ""}

func TestAClientReadsItsOwnWrites(t *testing.T) {
	t.Parallel()
	for _, rules := range withAndWithoutAccount {
		for _, protocol := range chtest.Protocols {
			f := newFixture(t, events)
			f.stall(pair.First, "events")
			f.stall(pair.Second, "events")
			ask := f.connect(f.proxy(rules).Endpoint, protocol, "ingest")
			for i := range 8 {
				values := fmt.Sprintf([]string{"VALUES (%d)", "SELECT %d"}[i%2], i)
				f.want(ask, "INSERT INTO $.events SETTINGS async_insert = 0 "+values, "")
				f.want(ask, "SELECT count() FROM $.events", i+1)
			}
		}
	}
}

func TestReadsOfAClientThatDoesNotWriteUseBothReplicas(t *testing.T) {
	t.Parallel()
	f := newFixture(t, events)
	proxy := f.proxy(account)
	f.want(f.connect(proxy.Endpoint, clickhouse.HTTP, "ingest"), "INSERT INTO $.events VALUES (1)", "")
	ask, seen := f.connect(proxy.Endpoint, clickhouse.HTTP, "dashboard"), map[string]bool{}
	chtest.Eventually(t, "both have answered", func() bool {
		name, err := ask("SELECT any(getMacro('replica')) FROM (SELECT count() FROM $.events)")
		if err != nil {
			t.Fatal(err)
		}
		seen[name] = true
		return len(seen) == 2
	})
}

// awaitGauge reads meanwhile, since without an account only statements keep the state current.
func (f *fixture) awaitGauge(proxy *proxytest.Proxy, name string, replica *chtest.Replica, atLeast float64) {
	f.Helper()
	ask := f.connect(proxy.Endpoint, clickhouse.HTTP, "viewer")
	chtest.Eventually(f, name+" rises", func() bool {
		f.want(ask, "SELECT 1", 1)
		return proxy.Metric(f, name, "upstream="+replica.Native) >= atLeast
	})
}

func TestAFarLaggingReplicaIsPassedOver(t *testing.T) {
	f := newFixture(t, events, "CREATE VIEW $.viewed AS SELECT * FROM $.events")
	f.stall(pair.Second, "events")
	f.on(pair.First, "INSERT INTO $.events VALUES (1)")
	for _, rules := range withAndWithoutAccount {
		proxy := f.proxy(rules)
		f.awaitGauge(proxy, "replica_lag_seconds", pair.Second, 10)
		f.wantAlways(proxy, "viewer", "SELECT count() FROM $.events", 1)
		f.wantAlways(proxy, "viewer", "SELECT count() FROM $.viewed", 1)
	}
}

func TestAReadOnlyReplicaIsPassedOver(t *testing.T) {
	f := newFixture(t, events)
	rows := 0
	for i, replica := range pair.Both() {
		proxy := f.proxy(withAndWithoutAccount[i])
		f.cutFromKeeper(replica)
		f.awaitGauge(proxy, "replica_readonly_tables", replica, 1)
		for _, protocol := range chtest.Protocols {
			for _, user := range []string{"ingest", "checkout"} {
				rows++
				f.want(f.connect(proxy.Endpoint, protocol, user), fmt.Sprintf("INSERT INTO $.events VALUES (%d)", rows), "")
			}
		}
		f.wantAlways(proxy, "viewer", "SELECT count() FROM $.events", rows)
		replica.RejoinKeeper()
		replica.AwaitWritable(t)
		f.on(replica, "SYSTEM SYNC REPLICA $.events")
	}
}

func TestAnInsertThatAReplicaTurnsAwayMovesToTheOther(t *testing.T) {
	for i, protocol := range chtest.Protocols {
		f := newFixture(t, events)
		ask := f.connect(f.proxy("").Endpoint, protocol, "ingest")
		f.want(ask, "INSERT INTO $.events SETTINGS async_insert = 0 VALUES (1)", "")
		home, other, name := pair.First, pair.Second, "r1"
		if got, _ := ask("SELECT getMacro('replica')"); got == "r2" {
			home, other, name = other, home, got
		}
		// The proxy has just asked for the state, and so does not know of this yet.
		f.on(other, "SYSTEM SYNC REPLICA $.events")
		f.on(home, "DETACH TABLE $.events SYNC")
		f.on(other, "SYSTEM DROP REPLICA '"+name+"' FROM TABLE $.events")
		f.on(home, "ATTACH TABLE $.events")
		f.want(ask, fmt.Sprintf("INSERT INTO $.events SETTINGS async_insert = %d VALUES (2)", i), "")
		f.want(ask, "SELECT count() FROM $.events", 2)
		f.on(home, "DROP TABLE $.events SYNC")
	}
}

// Each server has a table of the same name, and remembers only its own tokens.
func TestARetryFromAnotherClientMeetsItsFirstAttemptAcrossShards(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "CREATE TABLE $.events (id UInt64) ENGINE = ReplicatedMergeTree('/$/{replica}', 'own') ORDER BY id")
	const batches = 12
	for _, user := range []string{"ingest", "checkout", "dashboard"} {
		ask := f.connect(f.proxy(account).Endpoint, clickhouse.HTTP, user)
		for i := range batches {
			const insert = "INSERT INTO $.events SETTINGS async_insert = 0, insert_deduplication_token = 'batch %d' VALUES (%[1]d)"
			f.want(ask, fmt.Sprintf(insert, i), "")
		}
	}
	if got := f.on(pair.First, "SELECT count() FROM cluster(apart, $.events)"); got != fmt.Sprint(batches) {
		t.Errorf("%s rows are stored, want %d", got, batches)
	}
}
