package native_test

import (
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/protocol"
)

func TestLoginsThatCannotBeServedAreRefusedWithTheCause(t *testing.T) {
	proxy := start(t, "")
	for cause, change := range map[string]func(*protocol.Hello){
		"revision 54412":     func(h *protocol.Hello) { h.Revision = 54412 },
		"SSH key":            func(h *protocol.Hello) { h.User = " SSH KEY AUTHENTICATION dashboard" },
		"interserver secret": func(h *protocol.Hello) { h.User = " INTERSERVER SECRET " },
		"JSON Web Token":     func(h *protocol.Hello) { h.User = " JWT AUTHENTICATION " },
		"over the limit":     func(h *protocol.Hello) { h.Password = strings.Repeat("x", 1<<20) },
	} {
		hello := helloOf("dashboard")
		change(&hello)
		c := dial(t, proxy.Endpoint)
		mentions(t, c.greet(hello, ""), "chproxy-dedup:", cause)
		c.awaitClose()
	}
}

func TestANewerClientIsHeldToTheCap(t *testing.T) {
	hello := helloOf("dashboard")
	hello.Revision = 54488
	c := dial(t, start(t, "").Endpoint)
	must(t, c.greet(hello, ""))
	equal(t, "the revision", c.format.Revision, protocol.MaxRevision)
	equal(t, "an answer", c.run("SELECT 'capped'"), "capped")
}

func TestHTTPOnTheNativePortIsToldWhereToGo(t *testing.T) {
	response, err := http.Get("http://" + start(t, "").Native)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	equal(t, string(body), strings.Contains(string(body), "listen.http"), true)
}

func TestASlowHandshakeIsCutAndAnIdleClientIsNot(t *testing.T) {
	proxy := start(t, "limits: {handshake_timeout: 1s}")
	idle, hello := logIn(t, proxy.Endpoint, "dashboard"), helloOf("dashboard").Append(nil)
	silent, halfway, noAddendum := dial(t, proxy.Endpoint), dial(t, proxy.Endpoint), dial(t, proxy.Endpoint)
	halfway.send(hello[:5])
	noAddendum.send(hello)
	_, err := noAddendum.in.ReadServerHello()
	must(t, err)
	for _, c := range []*wireClient{silent, halfway, noAddendum} {
		mentions(t, c.finish(), "limits.handshake_timeout")
		c.awaitClose()
	}
	equal(t, "the idle client's answer", idle.run("SELECT 'here'"), "here")
	awaitPool(t, proxy, 1, 0)
}

func TestAClientPastTheConnectionLimitIsToldSo(t *testing.T) {
	proxy := start(t, "limits: {max_connections: 1}")
	logIn(t, proxy.Endpoint, "dashboard")
	mentions(t, dial(t, proxy.Endpoint).greet(helloOf("dashboard"), ""), "limits.max_connections")
}

func TestTheQueryLimitLeavesOutAnInsertsRows(t *testing.T) {
	proxy := start(t, "limits: {max_query_bytes: 2000}")
	c := logInTo(t, proxy.Endpoint, "dashboard", server.Database(t))
	long := "'" + strings.Repeat("x", 2000) + "'"
	c.run("CREATE TABLE t (s String) ENGINE = Memory", "INSERT INTO t VALUES ("+long+")")
	for _, sql := range []string{"SELECT " + long, "INSERT INTO t SELECT " + long} {
		_, err := c.try(sql)
		mentions(t, err, "chproxy-dedup:", "limits.max_query_bytes")
	}
	equal(t, "stored rows", c.run("SELECT toString(count()) FROM t"), "1")

	// A length is refused before any of its bytes have come.
	packet := c.queryPacket(proto.Query{})
	c.send(binary.AppendUvarint(packet[:len(packet)-2], 1<<40))
	mentions(t, c.finish(), "1099511627776 bytes", "limits.max_query_bytes")
	equal(t, "refusals", proxy.Metric(t, "refusals_total", "reason=size_limit"), 3)
}

func TestDamagedRequestsHarmOnlyTheirOwnConnection(t *testing.T) {
	proxy := start(t, "")
	bystander := logIn(t, proxy.Endpoint, "dashboard")
	block := blockOf(t, "SELECT toLowCardinality(toString(number)) AS s FROM numbers(3)")
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 100 {
		c := logIn(t, proxy.Endpoint, "dashboard")
		c.format.Compressed = i%2 == 0
		// With no last packet none of this reaches the server, unless the damage makes it opaque.
		request := append(c.queryPacket(proto.Query{Body: "/* freshness: never */ SELECT 1"}), c.dataPacket("t", block, 30)...)
		request[random.IntN(len(request))] = byte(random.Uint32())
		c.send(request)
		c.Close()
	}
	chtest.Eventually(t, "one client is left", func() bool { return proxy.Metric(t, "client_connections", "protocol=native") == 1 })
	equal(t, "the bystander's answer", bystander.run("SELECT 'fine'"), "fine")
	equal(t, "a panic is logged", strings.Contains(proxy.Logs(), "panic"), false)
}

func TestADrainFinishesStatementsAndClosesIdleClients(t *testing.T) {
	proxy := start(t, "")
	table := server.Database(t) + ".t"
	server.Must(t, "CREATE TABLE "+table+" (n UInt64) ENGINE = Memory")
	idle, pinned, busy := logIn(t, proxy.Endpoint, "ingest"), logIn(t, proxy.Endpoint, "ingest"), logIn(t, proxy.Endpoint, "ingest")
	pinned.run("USE system")
	busy.invite(proto.Query{Body: "INSERT INTO " + table + " VALUES"})

	go proxy.Stop()
	idle.awaitClose()
	pinned.awaitClose()
	busy.send(busy.dataPacket("", blockOf(t, "SELECT number AS n FROM numbers(3)"), 0), busy.endPacket())
	must(t, busy.finish())
	busy.awaitClose()
	equal(t, "stored rows", server.Must(t, "SELECT count() FROM "+table), "3")
}

func TestADrainStopsWhatStillRunsAtItsLimit(t *testing.T) {
	proxy := start(t, "limits: {drain_timeout: 100ms}")
	c := logIn(t, proxy.Endpoint, "dashboard")
	c.invite(proto.Query{ID: "outstays", Body: endless})
	proxy.Stop()
	c.awaitClose()
	awaitRunning(t, server.Endpoint, "outstays", false)
}

func TestRowsReadAndDuplicatesAreCounted(t *testing.T) {
	proxy := start(t, "")
	c := logInTo(t, proxy.Endpoint, "checkout", customers(t))
	c.begin(proto.Query{ID: "counted", Body: countCustomers})
	must(t, c.finish())
	logged := server.Must(t, "SYSTEM FLUSH LOGS", "SELECT read_rows, read_bytes FROM system.query_log WHERE query_id = 'counted' AND read_rows > 0")
	equal(t, "rows and bytes read", fmt.Sprint(proxy.Metric(t, "rewrite_read_rows_total"), "\t", proxy.Metric(t, "rewrite_read_bytes_total")), logged)

	c.run("CREATE TABLE events (n UInt8) ENGINE = MergeTree ORDER BY n SETTINGS non_replicated_deduplication_window = 10")
	for attempt := range 2 {
		c.run("INSERT INTO events SETTINGS insert_deduplication_token = 'mine' VALUES (1)")
		equal(t, "inserts dropped", proxy.Metric(t, "inserts_deduplicated_total"), float64(attempt))
	}
}

func TestExternalTablesAreHeldWithinTheSpoolsLimits(t *testing.T) {
	proxy := start(t, "spool: {memory_bytes: 100000, max_insert_bytes: 1000000}")
	c := logIn(t, proxy.Endpoint, "dashboard")
	query := c.queryPacket(proto.Query{Body: "SELECT toString(count()) FROM outside"})
	table := c.dataPacket("outside", blockOf(t, "SELECT number FROM numbers(60000)"), 0)
	c.send(query, table, table, c.endPacket())
	got, err := c.text()
	must(t, err)
	equal(t, "rows", got, "120000")

	c.send(query, table, table, table, c.endPacket())
	mentions(t, c.finish(), "external tables", "spool.max_insert_bytes")
	equal(t, "bytes still held", proxy.Metric(t, "spool_bytes"), 0)
}

func TestARequestThatStopsArrivingIsCut(t *testing.T) {
	proxy := start(t, "")
	idle, inQuery, inTables := logIn(t, proxy.Endpoint, "dashboard"), logIn(t, proxy.Endpoint, "dashboard"), logIn(t, proxy.Endpoint, "dashboard")
	must(t, proxy.Reload(t, policy+"limits: {handshake_timeout: 30ms}"))
	long := "SELECT 'here' --" + strings.Repeat("x", 5000) // takes more than one read
	idle.run(long)
	packet := idle.queryPacket(proto.Query{Body: long})
	inQuery.send(packet[:100])
	inTables.send(packet)
	for _, c := range []*wireClient{inQuery, inTables} {
		mentions(t, c.finish(), "chproxy-dedup:", "stopped arriving")
		c.awaitClose()
	}
	equal(t, "the idle client's answer", idle.run(long), "here")
}
