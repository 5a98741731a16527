package replicas

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"

	"chproxy-dedup/internal/proxy/metrics"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
	"chproxy-dedup/pool"
)

var clickhouse *chtest.Server

func TestMain(m *testing.M) { chtest.Main(m, &clickhouse, chtest.Options{}) }

func TestAPollSurvivesTheClientThatStartedIt(t *testing.T) {
	log, shim := slog.New(slog.DiscardHandler), chtest.NewShim(t, clickhouse.Native)
	cluster := pool.NewCluster([]pool.Server{{Native: shim.Address}}, log)
	t.Cleanup(cluster.Close)
	tables := catalog.New(cluster, policy.Account{})
	t.Cleanup(tables.Close)
	router := New(cluster, tables, metrics.New(), log)

	client, leave := context.WithCancel(t.Context())
	defer leave()
	var returned sync.WaitGroup
	returned.Add(1)
	shim.SetFilter(func(chunk chtest.Chunk) (int, bool) {
		if chunk.ToServer && strings.Contains(string(chunk.Data), "system.replicas") {
			leave()
			returned.Wait()
		}
		return len(chunk.Data), false
	})
	router.refresh(client, statement.Login{User: "default"}, nil)
	returned.Done()
	chtest.Eventually(t, "the poll ends", func() bool { return router.Status(cluster.Upstreams()[0]).Known })
}
