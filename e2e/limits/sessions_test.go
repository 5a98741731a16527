package limits_test

import (
	"fmt"
	"sync"
	"testing"

	"github.com/ClickHouse/ch-go/proto"
	"github.com/ClickHouse/clickhouse-go/v2"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
	"chproxy-dedup/internal/upstream/catalog"
)

// directly runs a statement on the server, which may take a moment to notice that the user's last client has left.
func directly(t *testing.T, d door, c call) (got reply) {
	t.Helper()
	chtest.Eventually(t, "the server has room for "+c.user, func() bool {
		got = d.run(server.Endpoint, c)
		return got.code != proto.ErrUserSessionLimitExceeded && got.code != proto.ErrTooManySimultaneousQueries
	})
	return got
}

func TestClientsInTurnAreAllServedAtALimitOfOne(t *testing.T) {
	for _, profile := range []string{"one_session", "one_query"} {
		t.Run(profile, func(t *testing.T) {
			onBoth(t, func(t *testing.T, d door) {
				proxy, table, user := proxytest.Start(t, rules, server.Endpoint), customers(t), profile+"_"+d.name
				proxy.Clock.Stop()
				answers(t, directly(t, d, call{user: user, sql: countOf(table) + " FINAL"}), "rows=2")
				for i := range 4 {
					answers(t, d.run(proxy.Endpoint, call{user: user, sql: countOf(table)}), fmt.Sprint("rows=", 2+i))
					answers(t, d.run(proxy.Endpoint, call{user: user, sql: fmt.Sprintf("INSERT INTO %s VALUES (%d, 1)", table, 3+i)}), "")
					if i == 1 {
						proxy.Clock.Advance(catalog.MaxAge)
					}
				}
			})
		})
	}
}

func TestAsManyClientsAsTheLimitAreServedAtOnce(t *testing.T) {
	onBoth(t, func(t *testing.T, d door) {
		proxy, table := proxytest.Start(t, rules, server.Endpoint), customers(t)
		var clients sync.WaitGroup
		for range 5 {
			clients.Go(func() {
				for range 4 {
					answers(t, d.run(proxy.Endpoint, call{user: "five_sessions_" + d.name, sql: countOf(table)}), "rows=2")
				}
			})
		}
		clients.Wait()
	})
}

func TestTheProxyHoldsNoSessionOnceItsClientsHaveLeft(t *testing.T) {
	onBoth(t, func(t *testing.T, d door) {
		const lasting = rules + "pool: {idle_timeout: 1h, max_age: 1h}"
		proxy, c := proxytest.Start(t, lasting, server.Endpoint), call{user: "no_idle_" + d.name, sql: countOf(customers(t))}
		answers(t, d.run(proxy.Endpoint, c), "rows=2")
		chtest.Eventually(t, "the client has left", func() bool { return proxy.Metric(t, "client_connections") == 0 })
		equal(t, "pooled connections", proxy.Metric(t, "pool_connections"), 0)
		// Only the end of that pooled connection may still be on its way, and not the catalog's.
		refusals := 0
		for ; refusals < 100 && d.run(server.Endpoint, c).code != 0; refusals++ {
		}
		if refusals == 100 {
			t.Error("a direct client finds the only session taken")
		}
	})
}

func TestADriversOneConnectionReadsAndWritesAndKeepsOthersOut(t *testing.T) {
	const user = "held_session_native"
	proxy, table := proxytest.Start(t, rules, server.Endpoint), customers(t)
	server.Must(t, "ALTER TABLE "+table+" MODIFY SETTING non_replicated_deduplication_window = 10")
	for i, at := range []chtest.Endpoint{server.Endpoint, proxy.Endpoint} {
		options := at.DriverOptions(clickhouse.Native, user)
		options.MaxOpenConns, options.MaxIdleConns = 1, 1
		conn := chtest.Open(t, options)
		batch, err := conn.PrepareBatch(t.Context(), "INSERT INTO "+table)
		must(t, err)
		must(t, batch.Append(uint8(3+i), uint8(1)))
		must(t, batch.Send())
		var rows string
		must(t, conn.QueryRow(t.Context(), countOf(table)+" FINAL").Scan(&rows))
		equal(t, "the answer", rows, fmt.Sprint("rows=", 3+i))
		equal(t, "a second login", doors[0].run(at, call{user: user, sql: "SELECT 1"}).code, proto.ErrUserSessionLimitExceeded)
		must(t, conn.Close())
	}
}
