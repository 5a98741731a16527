//go:build cluster

// Package cluster_test runs the proxy in front of two replicas. It needs CLICKHOUSE_BINARY.
package cluster_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

var pair *chtest.Replicas

// account is a policy's catalog account, with the grants that the manual gives it.
const account = "catalog: {user: catalog, password_env: CLUSTER_TEST_PASSWORD}\n"

func grants(all ...string) string {
	return "<grants><query>GRANT " + strings.Join(all, "</query><query>GRANT ") + "</query></grants>"
}

func TestMain(m *testing.M) {
	if err := os.Setenv("CLUSTER_TEST_PASSWORD", "catalog"); err != nil {
		log.Fatal(err)
	}
	chtest.MainReplicas(m, &pair, chtest.Options{
		Users: chtest.User("catalog", "default",
			grants("SHOW TABLES, SHOW COLUMNS, SHOW ACCESS, SYSTEM SYNC REPLICA ON *.*", "SELECT ON system.*")),
	})
}

// fixture is a database on both replicas. In its SQL and policies, $ stands for the database's name.
type fixture struct {
	*testing.T
	db string
}

const (
	// events shows a doubled row, and orders needs deduplication.
	events = "CREATE TABLE $.events (id UInt64) ENGINE = ReplicatedMergeTree ORDER BY id"
	orders = "CREATE TABLE $.orders (id UInt64, version UInt32) ENGINE = ReplicatedReplacingMergeTree(version) ORDER BY id"

	latest = `tables: [{match: "$.*", freshness: exact, consistency: latest}]`
	quorum = `tables: [{match: "$.*", freshness: exact, quorum: auto}]`
)

func newFixture(t *testing.T, definitions ...string) *fixture {
	t.Helper()
	f := &fixture{t, pair.Database(t)}
	for _, definition := range definitions {
		pair.MustOnBoth(t, f.expand(definition))
	}
	return f
}

func (f *fixture) expand(text string) string { return strings.ReplaceAll(text, "$", f.db) }

// on runs statements directly on one replica, and returns the last answer.
func (f *fixture) on(replica *chtest.Replica, statements ...string) (answer string) {
	f.Helper()
	for _, sql := range statements {
		answer = replica.Must(f, f.expand(sql))
	}
	return answer
}

// proxy stands in front of both replicas.
func (f *fixture) proxy(rules string) *proxytest.Proxy {
	f.Helper()
	return proxytest.Start(f, f.expand(rules), pair.First.Endpoint, pair.Second.Endpoint)
}

// stall keeps a replica from fetching a table's parts, until the test ends or resume is called.
func (f *fixture) stall(replica *chtest.Replica, table string) (resume func()) {
	f.Helper()
	f.on(replica, "SYSTEM STOP FETCHES $."+table)
	resume = func() {
		if _, err := replica.Post(context.Background(), "default", nil, f.expand("SYSTEM START FETCHES $."+table)); err != nil {
			f.Error(err)
		}
	}
	f.Cleanup(resume)
	return resume
}

// cutFromKeeper returns once the replica knows, and undoes the cut when the test ends. Such a test cannot be parallel.
func (f *fixture) cutFromKeeper(replica *chtest.Replica) {
	f.Helper()
	replica.CutFromKeeper()
	f.Cleanup(replica.RejoinKeeper)
	chtest.Eventually(f, "the tables are read-only", func() bool {
		return f.on(replica, "SELECT min(is_readonly) FROM system.replicas WHERE database = '$'") == "1"
	})
}

// asker runs one user's statements on one protocol, over one connection.
type asker func(sql string) (string, error)

func (f *fixture) connect(to chtest.Endpoint, protocol clickhouse.Protocol, user string) asker {
	if protocol == clickhouse.HTTP {
		return func(sql string) (string, error) { return to.Post(f.Context(), user, nil, f.expand(sql)) }
	}
	options := to.DriverOptions(protocol, user)
	options.MaxOpenConns = 1
	conn := chtest.Open(f, options)
	return func(sql string) (string, error) {
		if strings.HasPrefix(sql, "SELECT") {
			return chtest.Rows(f.Context(), conn, f.expand(sql))
		}
		return "", conn.Exec(f.Context(), f.expand(sql))
	}
}

func (f *fixture) want(ask asker, sql string, want any) {
	f.Helper()
	if got, err := ask(sql); err != nil || got != fmt.Sprint(want) {
		f.Errorf("%s: got %q, %v; want %v", sql, got, err, want)
	}
}

// wantAlways reads on both protocols, often enough to meet each replica.
func (f *fixture) wantAlways(proxy *proxytest.Proxy, user, sql string, want any) {
	f.Helper()
	for _, protocol := range chtest.Protocols {
		ask := f.connect(proxy.Endpoint, protocol, user)
		for range 4 {
			f.want(ask, sql, want)
		}
	}
}

func (f *fixture) wantRefusal(ask asker, sql string, words ...string) {
	f.Helper()
	got, err := ask(sql)
	for _, word := range append(words, "chproxy-dedup:") {
		if err == nil || !strings.Contains(err.Error(), f.expand(word)) {
			f.Errorf("%s: got %q, %v; want a refusal with %q", sql, got, err, word)
		}
	}
}

func isRefusal(err error) bool { return err != nil && strings.Contains(err.Error(), "chproxy-dedup:") }
