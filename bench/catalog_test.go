package bench

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ClickHouse/ch-go"

	"chproxy-dedup/internal/testkit/chtest"
)

func BenchmarkCatalogFor20UsersAnd500Tables(b *testing.B) { catalogCost(b, 20, 500) }

func BenchmarkCatalogFor200UsersAnd5000Tables(b *testing.B) { catalogCost(b, 200, 5000) }

// catalogCost has the users read random tables in turn, as fast as one client can. It
// compares the server's CPU for each read with that for the same SQL with FINAL, sent directly.
func catalogCost(b *testing.B, users, tables int) {
	const rounds, warmUp, span = 6, 5 * time.Second, 5 * time.Second
	options := chtest.Options{
		Users: chtest.User("catalog", "readonly",
			"<grants><query>GRANT SHOW TABLES, SHOW COLUMNS, SHOW ACCESS ON *.*</query><query>GRANT SELECT ON system.*</query></grants>"),
	}
	for i := range users {
		options.Users += chtest.User(fmt.Sprint("u", i), "default", "<grants><query>GRANT SELECT ON many.*</query></grants>")
	}
	server := chtest.New(b, options)
	server.Must(b, "CREATE DATABASE many")
	var creates []string
	for i := range tables {
		creates = append(creates, fmt.Sprintf("CREATE TABLE many.t%d (k UInt32, a String, v UInt32) ENGINE = ReplacingMergeTree(v) ORDER BY k", i))
	}
	for some := range slices.Chunk(creates, 50) {
		server.Must(b, strings.Join(some, " PARALLEL WITH ")+" SETTINGS fsync_metadata = 0")
	}
	process := hop{pid: server.Process().Pid}
	// reader begins to measure once each user has read, and warmUp has passed since.
	reader := func(to chtest.Endpoint, final string) (cpuPerRead func() time.Duration) {
		var clients []*ch.Client
		readAs := func(client *ch.Client) {
			_, err := read(b, client, fmt.Sprintf("SELECT count() FROM many.t%d%s WHERE k = 1", rand.N(tables), final))
			check(b, err)
		}
		for i := range users {
			clients = append(clients, dial(b, to, fmt.Sprint("u", i), ch.CompressionDisabled))
			readAs(clients[i])
		}
		readFor := func(span time.Duration) (reads int) {
			for began := time.Now(); time.Since(began) < span; reads++ {
				readAs(clients[reads%users])
			}
			return reads
		}
		readFor(warmUp)
		return func() time.Duration {
			before := process.cpu(b)
			reads := readFor(span)
			return (process.cpu(b) - before) / time.Duration(reads)
		}
	}
	const rules = `tables: [{match: "many.*", freshness: exact}]`
	b.Setenv("CATALOG_PASSWORD", chtest.Password("catalog"))
	readDirect := reader(server.Endpoint, " FINAL")
	readShared := reader(startProxy(b, "catalog: {user: catalog, password_env: CATALOG_PASSWORD}\n"+rules, server).Endpoint, "")
	var direct, shared time.Duration
	for range rounds {
		direct += readDirect() / rounds
		shared += readShared() / rounds
	}
	alone := reader(startProxy(b, rules, server).Endpoint, "")()
	name := fmt.Sprintf("Server CPU of a point read, %d users and %d tables, ", users, tables)
	report(compare(name+"with a catalog account", shared, direct, 1.1))
	report(compare(name+"without one", alone, direct, 0))
}
