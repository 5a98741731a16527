package native_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
	"chproxy-dedup/protocol"
)

// connectionID tells the server's connections apart, by the port they come from.
const connectionID = "SELECT toString(port) FROM system.processes WHERE query_id = queryID()"

func awaitPool(t *testing.T, proxy *proxytest.Proxy, idle, busy float64) {
	t.Helper()
	chtest.Eventually(t, fmt.Sprintf("%v connections are idle and %v busy", idle, busy), func() bool {
		return proxy.Metric(t, "pool_connections", "state=idle") == idle && proxy.Metric(t, "pool_connections", "state=busy") == busy
	})
}

func TestOnlyEqualLoginsShareAConnection(t *testing.T) {
	proxy := start(t, "")
	first := logIn(t, proxy.Endpoint, "dashboard")
	awaitPool(t, proxy, 1, 0)
	second := logIn(t, proxy.Endpoint, "dashboard")
	awaitPool(t, proxy, 2, 0)
	shared := first.run(connectionID)
	awaitPool(t, proxy, 2, 0)
	equal(t, "the second client's connection", second.run(connectionID), shared)

	for what, change := range map[string]func(*protocol.Hello) (quotaKey string){
		"user":      func(h *protocol.Hello) string { *h = helloOf("ingest"); return "" },
		"database":  func(h *protocol.Hello) string { h.Database = "system"; return "" },
		"revision":  func(h *protocol.Hello) string { h.Revision--; return "" },
		"client":    func(h *protocol.Hello) string { h.ClientName = "other"; return "" },
		"quota key": func(*protocol.Hello) string { return "key" },
	} {
		hello := helloOf("dashboard")
		quotaKey := change(&hello)
		other := dial(t, proxy.Endpoint)
		must(t, other.greet(hello, quotaKey))
		// Each time the other's connection is the one that was used last.
		if other.run(connectionID) == shared || first.run("SELECT ''", connectionID) == other.run(connectionID) {
			t.Errorf("clients that differ in %s share a connection", what)
		}
	}
}

func TestAPooledConnectionNeverStandsInForAPasswordCheck(t *testing.T) {
	upstream, shim := behindShim(t, server.Endpoint)
	proxy := start(t, "", upstream)
	logIn(t, proxy.Endpoint, "dashboard").run("SELECT ''")

	wrong := helloOf("dashboard")
	wrong.Password = "guess"
	got, _ := errors.AsType[*protocol.Exception](dial(t, proxy.Endpoint).greet(wrong, ""))
	want, _ := errors.AsType[*protocol.Exception](dial(t, server.Endpoint).greet(wrong, ""))
	if got == nil || want == nil || *got != *want {
		t.Errorf("got %v, want %v", got, want)
	}

	logins := make(chan struct{}, 1)
	shim.SetFilter(func(c chtest.Chunk) (int, bool) {
		if string(c.Data) == string(helloOf("dashboard").Append(nil)) {
			logins <- struct{}{}
		}
		return len(c.Data), false
	})
	logIn(t, proxy.Endpoint, "dashboard")
	equal(t, "logins that reached the server", len(logins), 1)
}

func TestIdleConnectionsAreBounded(t *testing.T) {
	proxy := start(t, "")
	for range 20 {
		logIn(t, proxy.Endpoint, "dashboard").run("SELECT ''")
	}
	awaitPool(t, proxy, 16, 0)
	for _, limit := range []string{"idle_timeout", "max_age"} {
		must(t, proxy.Reload(t, policy+"pool: {"+limit+": 1s}"))
		c := logIn(t, proxy.Endpoint, "dashboard")
		awaitPool(t, proxy, 0, 0)
		equal(t, "an answer after its connection has expired", c.run("SELECT 'still'"), "still")
	}
}

func TestAConnectionInDoubtIsNotUsedAgain(t *testing.T) {
	proxy := start(t, "")
	table := server.Database(t) + ".t"
	server.Must(t, "CREATE TABLE "+table+" (n UInt64) ENGINE = Memory")
	c := logIn(t, proxy.Endpoint, "dashboard")
	for _, step := range []struct {
		what   string
		do     func()
		reused bool
	}{
		{"an insert", func() {
			c.invite(proto.Query{Body: "INSERT INTO " + table + " VALUES"})
			c.send(c.dataPacket("", blockOf(t, "SELECT number AS n FROM numbers(3)"), 0), c.endPacket())
			must(t, c.finish())
		}, true},
		{"an exception", func() {
			_, err := c.try("SELECT throwIf(1)")
			mentions(t, err, "code 395")
		}, false},
		{"a Cancel", func() {
			c.invite(proto.Query{Body: endless})
			c.send(cancelPacket)
			must(t, c.finish())
		}, false},
	} {
		before := c.run(connectionID)
		step.do()
		equal(t, "reused after "+step.what, c.run(connectionID) == before, step.reused)
	}
}

func TestAConnectionThatDiedInThePoolFailsNoStatement(t *testing.T) {
	upstream, shim := behindShim(t, server.Endpoint)
	proxy := start(t, "", upstream)
	c := logIn(t, proxy.Endpoint, "dashboard")
	database := server.Database(t)
	for _, sql := range []string{"SELECT ''", "CREATE TABLE " + database + ".t (n UInt8) ENGINE = Memory"} {
		awaitPool(t, proxy, 1, 0)
		shim.CutAll()
		c.run(sql)
	}
	equal(t, "retries", proxy.Metric(t, "read_retries_total"), 0)
}

func TestStateStaysWithItsClient(t *testing.T) {
	proxy := start(t, "")
	for set, probe := range map[string]string{
		"SET max_threads = 77":                  "SELECT toString(getSetting('max_threads') = 77)",
		"USE system":                            "SELECT toString(currentDatabase() = 'system')",
		"CREATE TEMPORARY TABLE mine (n UInt8)": "SELECT toString(count()) FROM system.tables WHERE is_temporary",
	} {
		owner, other := logIn(t, proxy.Endpoint, "dashboard"), logIn(t, proxy.Endpoint, "dashboard")
		owner.run(set)
		equal(t, set+", seen by another", other.run(probe), "0")
		_, err := owner.try("SELECT throwIf(1)")
		mentions(t, err, "code 395")
		owner.invite(proto.Query{Body: endless})
		owner.send(cancelPacket)
		must(t, owner.finish())
		owner.send(pingPacket)
		must(t, owner.finish())
		equal(t, set+", seen by its owner", owner.run(probe), "1")

		owner.Close()
		chtest.Eventually(t, "its connection is given up", func() bool { return proxy.Metric(t, "pool_connections", "state=busy") == 0 })
		equal(t, set+", seen after its owner left", other.run(probe), "0")
	}
}

func TestAClientIsClosedWithTheConnectionThatHeldItsState(t *testing.T) {
	upstream, shim := behindShim(t, server.Endpoint)
	proxy := start(t, "", upstream)
	for _, user := range []string{"dashboard", "checkout"} {
		c := logIn(t, proxy.Endpoint, user)
		c.run("USE " + customers(t))
		shim.CutAll()
		c.awaitClose()
	}
}

func TestAFailedInsertLeavesTheClientAndItsStateUsable(t *testing.T) {
	proxy := start(t, "")
	table := server.Database(t) + ".t"
	server.Must(t, "CREATE TABLE "+table+" (n UInt64) ENGINE = Memory")
	block := blockOf(t, "SELECT 'x' AS n")
	for _, pinned := range []bool{false, true} {
		for _, ended := range []bool{false, true} {
			c := logIn(t, proxy.Endpoint, "dashboard")
			if pinned {
				c.run("USE system")
			}
			c.invite(proto.Query{Body: "INSERT INTO " + table + " VALUES"})
			c.send(c.dataPacket("", block, 0))
			mentions(t, c.finish(), "Cannot parse string")
			if ended {
				c.send(c.dataPacket("", block, 0), c.endPacket())
			}
			equal(t, "the database is still set", c.run("SELECT currentDatabase()") == "system", pinned)
		}
	}
}

func TestNoClientGetsAnothersReplyWhateverTheOthersDo(t *testing.T) {
	proxy := start(t, "pool: {max_idle: 2}")
	var clients sync.WaitGroup
	for id := range uint64(8) {
		clients.Go(func() {
			t.Run(fmt.Sprint(id), func(t *testing.T) {
				random, c := rand.New(rand.NewPCG(id, 0)), logIn(t, proxy.Endpoint, "dashboard")
				for step := range 40 {
					c.format.Compressed = random.IntN(2) == 0
					disturb(c, random)
					if random.IntN(5) == 0 {
						c.begin(proto.Query{Body: "SELECT 'abandoned' FROM numbers(1000)"})
						c.Close()
						c = logIn(t, proxy.Endpoint, "dashboard")
					}
					mine := fmt.Sprint(id, "/", step)
					equal(t, "the answer", c.run("SELECT '"+mine+"'"), mine)
				}
			})
		})
	}
	clients.Wait()
	chtest.Eventually(t, "nothing is left in use", func() bool {
		return proxy.Metric(t, "pool_connections", "state=busy") == 0 && proxy.Metric(t, "upstream_queries") == 0
	})
}

// disturb makes one request that ends in an unusual way.
func disturb(c *wireClient, random *rand.Rand) {
	switch random.IntN(4) {
	case 0: // the Cancel comes before, at or after the reply's end
		c.begin(proto.Query{Body: "SELECT 'cancelled'"})
		time.Sleep(time.Duration(random.IntN(3000)) * time.Microsecond)
		c.send(cancelPacket)
		_ = c.finish() // the server may call an early Cancel an error
	case 1:
		c.send(c.queryPacket(proto.Query{Body: "SELECT 'unsent'"}), cancelPacket)
		must(c.t, c.finish())
	case 2:
		_, err := c.try("SELECT throwIf(1)")
		mentions(c.t, err, "code 395")
	case 3:
		c.send(cancelPacket, pingPacket)
		must(c.t, c.finish())
	}
}
