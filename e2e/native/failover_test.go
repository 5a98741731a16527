package native_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/ClickHouse/ch-go/proto"
	"github.com/ClickHouse/clickhouse-go/v2"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/protocol"
)

func TestKillingOneOfTwoServersFailsNoNewRead(t *testing.T) {
	doomed := chtest.New(t, chtest.Options{})
	proxy := start(t, "", doomed.Endpoint, server.Endpoint)
	database := customers(t, doomed.Endpoint)
	c := logInTo(t, proxy.Endpoint, "checkout", database)
	seen := map[string]bool{}
	chtest.Eventually(t, "both servers have answered", func() bool {
		seen[c.run("SELECT any(path) FROM system.disks")] = true
		return len(seen) == 2
	})
	doomed.Kill()
	for range 4 {
		equal(t, "an old client's read", c.run(countCustomers), "2")
		equal(t, "a new client's read", logInTo(t, proxy.Endpoint, "checkout", database).run(countCustomers), "2")
	}
}

func TestWithNoServerClientsAreToldWhy(t *testing.T) {
	only := chtest.New(t, chtest.Options{})
	proxy := start(t, "", only.Endpoint)
	c := logIn(t, proxy.Endpoint, "dashboard")
	only.Kill()
	_, err := c.try("SELECT 1")
	mentions(t, err, "chproxy-dedup:", only.Native)
	c.send(pingPacket)
	mentions(t, c.finish(), "chproxy-dedup:", only.Native)
	mentions(t, dial(t, proxy.Endpoint).greet(helloOf("dashboard"), ""), "chproxy-dedup:", only.Native)

	must(t, only.Restart())
	equal(t, "a read once it is back", c.run("SELECT 'back'"), "back")
}

// cutReply cuts the first connection that carries marker, after keep bytes of
// the reply. It returns how often the marker was sent.
func cutReply(shim *chtest.Shim, marker string, keep func(reply []byte) int) (sent chan struct{}) {
	sent = make(chan struct{}, 100)
	victim := 0
	shim.SetFilter(func(c chtest.Chunk) (int, bool) {
		if c.ToServer && bytes.Contains(c.Data, []byte(marker)) {
			if sent <- struct{}{}; victim == 0 {
				victim = c.Conn
			}
		}
		if !c.ToServer && c.Conn == victim {
			return keep(c.Data), true
		}
		return len(c.Data), false
	})
	return sent
}

func TestOnlyAReadIsSentAgainAndOnlyBeforeItsFirstByte(t *testing.T) {
	upstream, shim := behindShim(t, server.Endpoint)
	proxy := start(t, "", upstream)
	table := server.Database(t) + ".t"
	server.Must(t, "CREATE TABLE "+table+" (s String) ENGINE = Memory")
	nothing, part, header := func([]byte) int { return 0 }, func([]byte) int { return 3 }, func(reply []byte) int { return len(reply) }
	for _, c := range []struct {
		sql     string
		keep    func([]byte) int
		sent    int
		failure string
	}{
		{"SELECT 'marked'", nothing, 2, ""},
		{"SELECT 'marked', sleep(1)", header, 1, "outcome is unknown"},
		{"SELECT 'marked'", part, 1, "EOF"},
		{"INSERT INTO " + table + " SELECT 'marked'", nothing, 1, "outcome is unknown"},
	} {
		client := logIn(t, proxy.Endpoint, "dashboard")
		sent := cutReply(shim, "marked", c.keep)
		got, err := client.try(c.sql)
		if c.failure != "" {
			mentions(t, err, c.failure)
		} else {
			equal(t, c.sql, fmt.Sprint(got, err), "marked<nil>")
		}
		equal(t, c.sql+" was sent", len(sent), c.sent)
	}
	equal(t, "retries", proxy.Metric(t, "read_retries_total", "protocol=native"), 1)
}

func TestAReadSentAgainWaitsForItsOwnIDToBeFree(t *testing.T) {
	upstream, shim := behindShim(t, server.Endpoint)
	proxy := start(t, "", upstream)
	c := logIn(t, proxy.Endpoint, "dashboard")
	awaitPool(t, proxy, 1, 0)
	cutReply(shim, "marked", func([]byte) int { return 0 })
	c.begin(proto.Query{ID: "twice", Body: "SELECT 'marked', sleep(0.3)"})
	got, err := c.text()
	must(t, err)
	equal(t, "the answer", got, "marked")
}

func TestOnlyAClientThatRepeatsItsIDWaitsForItToBeFree(t *testing.T) {
	proxy := start(t, "")
	repeater, stranger, holder := logIn(t, proxy.Endpoint, "dashboard"), logIn(t, proxy.Endpoint, "dashboard"), logIn(t, server.Endpoint, "dashboard")
	query := proto.Query{ID: "repeated", Body: "SELECT 'done'"}
	repeater.begin(query)
	must(t, repeater.finish())
	awaitRunning(t, server.Endpoint, query.ID, false)
	holder.invite(proto.Query{ID: query.ID, Body: endless})

	stranger.begin(query)
	mentions(t, stranger.finish(), "code 216")
	repeater.begin(query)
	chtest.Eventually(t, "the read is sent again", func() bool { return proxy.Metric(t, "read_retries_total") == 1 })
	holder.send(cancelPacket)
	must(t, repeater.finish())
}

func TestCancelAndKillReachTheServerThatRunsTheQuery(t *testing.T) {
	second := chtest.New(t, chtest.Options{})
	proxy := start(t, "", server.Endpoint, second.Endpoint)
	// A query that runs makes its server the more loaded, so the next goes to the other.
	runOnBoth := func(prefix string) (clients []*wireClient) {
		for i := range 2 {
			c := logIn(t, proxy.Endpoint, "dashboard")
			c.invite(proto.Query{ID: fmt.Sprint(prefix, i), Body: endless})
			clients = append(clients, c)
		}
		equal(t, "the queries are on different servers", isRunning(t, second.Endpoint, prefix+"0"), !isRunning(t, second.Endpoint, prefix+"1"))
		return clients
	}
	for _, c := range runOnBoth("cancel") {
		c.send(cancelPacket)
		must(t, c.finish())
	}

	for _, method := range []clickhouse.CompressionMethod{clickhouse.CompressionNone, clickhouse.CompressionLZ4} {
		chtest.Eventually(t, "nothing runs", func() bool { return proxy.Metric(t, "upstream_queries") == 0 })
		options := proxy.DriverOptions(clickhouse.Native, "dashboard")
		options.Compression = &clickhouse.Compression{Method: method}
		killer := chtest.Open(t, options)
		if method == clickhouse.CompressionLZ4 { // a client with state reaches the other server too
			must(t, killer.Exec(t.Context(), "USE system"))
			chtest.Eventually(t, "that has ended", func() bool { return proxy.Metric(t, "upstream_queries") == 0 })
		}
		victims := runOnBoth("kill")
		killed := rows(t, killer, "KILL QUERY WHERE query_id LIKE 'kill_' SYNC")
		equal(t, "queries listed in "+killed, strings.Count(killed, "finished\tkill"), 2)
		for _, c := range victims {
			mentions(t, c.finish(), "code 394")
		}
		must(t, killer.Exec(t.Context(), "KILL QUERY WHERE query_id = 'none'"))
		mentions(t, killer.Exec(t.Context(), "KILL QUERY WHERE nonsense"), "nonsense")
	}
}

func TestAVanishedClientStopsItsQuery(t *testing.T) {
	c := logIn(t, start(t, "").Endpoint, "dashboard")
	c.invite(proto.Query{ID: "abandoned", Body: endless})
	c.Close()
	awaitRunning(t, server.Endpoint, "abandoned", false)
}

func TestAVanishedClientIsNoticedWhileTheServerIsSilent(t *testing.T) {
	upstream, shim := behindShim(t, server.Endpoint)
	c := logIn(t, start(t, "", upstream).Endpoint, "dashboard")
	shim.SetFilter(func(c chtest.Chunk) (int, bool) {
		if c.ToServer {
			return len(c.Data), false
		}
		return 0, false
	})
	c.begin(proto.Query{ID: "unheard", Body: endless})
	awaitRunning(t, server.Endpoint, "unheard", true)
	c.Close()
	awaitRunning(t, server.Endpoint, "unheard", false)
}

func TestAnUploadThatItsClientDoesNotEndStoresNothing(t *testing.T) {
	proxy := start(t, "")
	table := server.Database(t) + ".t"
	server.Must(t, "CREATE TABLE "+table+" (n UInt64) ENGINE = MergeTree ORDER BY n")
	for what, abort := range map[string]func(*wireClient){
		"closes":  func(c *wireClient) { c.Close() },
		"cancels": func(c *wireClient) { c.send(cancelPacket); must(t, c.finish()) },
		"queries": func(c *wireClient) {
			c.begin(proto.Query{Body: "SELECT 1"})
			mentions(t, c.finish(), "before the reply")
		},
		"garbles": func(c *wireClient) {
			c.send([]byte{byte(protocol.ClientData), 0xff, 0xff, 0xff, 0x7f})
			mentions(t, c.finish(), "over the limit")
		},
	} {
		for _, compressed := range []bool{false, true} {
			c := logIn(t, proxy.Endpoint, "ingest")
			c.format.Compressed = compressed
			c.invite(proto.Query{ID: what, Body: "INSERT INTO " + table + " VALUES"})
			c.send(c.dataPacket("", blockOf(t, "SELECT number AS n FROM numbers(25)"), 100))
			abort(c)
			awaitRunning(t, server.Endpoint, what, false)
			equal(t, "rows after the client "+what, server.Must(t, "SELECT count() FROM "+table), "0")
		}
	}
}

func TestASlowReaderHoldsTheServerBack(t *testing.T) {
	c := logIn(t, start(t, "").Endpoint, "dashboard")
	c.invite(proto.Query{ID: "slow", Body: "SELECT number FROM system.numbers"})
	// The query has no end, so it only stands still when nothing takes its rows.
	var last string
	unchanged := 0
	chtest.Eventually(t, "the query stands still", func() bool {
		now := server.Must(t, "SELECT read_rows FROM system.processes WHERE query_id = 'slow'")
		if unchanged++; now != last {
			last, unchanged = now, 0
		}
		return unchanged == 20
	})
	equal(t, "it has read under 100 MB", server.Must(t, "SELECT read_bytes < 100e6 FROM system.processes WHERE query_id = 'slow'"), "1")
	c.Close()
	awaitRunning(t, server.Endpoint, "slow", false)
}
