package http_test

import (
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/ClickHouse/ch-go/compress"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

func TestTheSizeLimitHoldsInEveryFormAndAfterDecompression(t *testing.T) {
	const limit = 4096
	proxy := proxytest.Start(t, rules+"limits: {max_query_bytes: 4096}\n", server.Endpoint)
	fitting := count + strings.Repeat(" ", limit-len(count))
	expect(t, send(t, proxy.Endpoint, post("/", fitting)), "10")

	huge := count + strings.Repeat(" ", 2<<20)
	requests := map[string]request{
		"one byte over":  post("/", fitting+" "),
		"URL":            get("/?" + query(fitting)),
		"URL and body":   post("/?"+query(fitting[:3000]), fitting[:3000]),
		"frames":         post("/?decompress=1", frame(t, compress.ZSTD, huge)),
		"form":           form("/", `name="query"`, fitting[:3000], `name="query"`, fitting[:3000]),
		"form parameter": form("/", `name="query"`, count, `name="param_a"`, huge),
		"INSERT's text":  post("/", "INSERT INTO shop.customers"+fitting[len(count):]+strings.Repeat(" ", 100)+"FORMAT TSV\n"),
	}
	for encoding := range encoders {
		requests[encoding] = post("/", encode(t, encoding, huge), "Content-Encoding: "+encoding)
	}
	for name, r := range requests {
		t.Run(name, func(t *testing.T) {
			expectRefusal(t, send(t, proxy.Endpoint, r), http.StatusRequestEntityTooLarge, "limits.max_query_bytes")
		})
	}
	expect(t, send(t, proxy.Endpoint, post("/", "INSERT INTO "+textTable(t)+" VALUES "+strings.Repeat("('data is no statement'),", 1000))), "")
}

func TestAnOversizedStatementIsRefusedBeforeItHasArrived(t *testing.T) {
	proxy := proxytest.Start(t, rules+"limits: {max_query_bytes: 4096}\n", server.Endpoint)
	conn := open(t, proxy.Endpoint, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1000000000\r\n\r\n"+strings.Repeat("SELECT ", 1000))
	expectRefusal(t, receive(t, conn, "POST"), http.StatusRequestEntityTooLarge, "4096 bytes")
}

func TestDeepNestingIsRefused(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	expectRefusal(t, send(t, proxy.Endpoint, post("/", "SELECT "+strings.Repeat("(", 1<<20))), http.StatusBadRequest, "max_nesting")
}

func TestAStalledClientIsDropped(t *testing.T) {
	proxy := proxytest.Start(t, rules+"limits: {handshake_timeout: 200ms}\n", server.Endpoint)
	silent := open(t, proxy.Endpoint, "")
	inHeader := open(t, proxy.Endpoint, "POST / HTTP/1.1\r\nHost:")
	inStatement := open(t, proxy.Endpoint, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 100\r\n\r\nSELECT")
	expectRefusal(t, receive(t, inStatement, "POST"), http.StatusServiceUnavailable, "stopped arriving")
	for _, conn := range []net.Conn{silent, inHeader, inStatement} {
		if _, err := io.ReadAll(conn); err != nil {
			t.Errorf("the connection was not closed: %v", err)
		}
	}
}

func TestASlowQueryIsNoStall(t *testing.T) {
	t.Parallel()
	proxy := proxytest.Start(t, rules+"limits: {handshake_timeout: 300ms}\n", server.Endpoint)
	expect(t, send(t, proxy.Endpoint, post("/", "SELECT sleep(1.2)")), "0")
}

func TestAClientPastTheConnectionLimitIsToldSo(t *testing.T) {
	proxy := proxytest.Start(t, rules+"limits: {max_connections: 1}\n", server.Endpoint)
	expect(t, receive(t, open(t, proxy.Endpoint, get("/ping").String()), "GET"), "Ok.")
	expectRefusal(t, send(t, proxy.Endpoint, post("/", count)), http.StatusInternalServerError, "limits.max_connections")
}

func TestADrainFinishesRunningStatementsAndClosesIdleClients(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	idle := open(t, proxy.Endpoint, get("/ping").String())
	expect(t, receive(t, idle, "GET"), "Ok.")
	busy := open(t, proxy.Endpoint, post("/", endless("drained")).String())
	awaitRunning(t, server, "drained", "1")

	var stopped sync.WaitGroup
	defer stopped.Wait()
	stopped.Go(proxy.Stop)
	if _, err := io.ReadAll(idle); err != nil {
		t.Errorf("the idle connection was not closed: %v", err)
	}
	server.Must(t, "KILL QUERY WHERE startsWith(query, '/*drained*/') SYNC")
	if got := receive(t, busy, "POST"); got.code() != "394" || got.cut {
		t.Errorf("got %v, want the server's whole reply", got)
	}
}

func TestADrainCutsAndStopsWhatOutlastsItsLimit(t *testing.T) {
	t.Parallel()
	proxy := proxytest.Start(t, rules+"limits: {drain_timeout: 100ms}\n", server.Endpoint)
	busy := open(t, proxy.Endpoint, post("/", endless("outlasting")).String())
	uploading := open(t, proxy.Endpoint, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 100\r\n\r\nINSERT INTO shop.customers FORMAT TSV\n1")
	awaitRunning(t, server, "outlasting", "1")
	proxy.Stop()
	for _, conn := range []net.Conn{busy, uploading} {
		if reply, _ := io.ReadAll(conn); strings.Contains(string(reply), "200 OK") {
			t.Errorf("a cut statement gives %q", reply)
		}
	}
	awaitRunning(t, server, "outlasting", "0")
}

func TestASlowReaderHoldsTheServerBack(t *testing.T) {
	t.Parallel()
	proxy := proxytest.Start(t, rules, server.Endpoint)
	conn := open(t, proxy.Endpoint, post("/", "/*unread*/ SELECT number FROM system.numbers FORMAT RowBinary").String())
	awaitRunning(t, server, "unread", "1")
	const progress = "SELECT read_bytes FROM system.processes WHERE startsWith(query, '/*unread*/') AND read_bytes BETWEEN 1 AND 200000000 AND NOT sleep(0.2)"
	var last string
	chtest.Eventually(t, "the query stands still", func() bool {
		before := last
		last = server.Must(t, progress)
		return last != "" && last == before
	})
	conn.Close()
	awaitRunning(t, server, "unread", "0")
}

func TestAFormPastTheSpoolsLimitIsRefusedAndLeavesNothing(t *testing.T) {
	proxy := proxytest.Start(t, rules+"spool: {memory_bytes: 65536, max_insert_bytes: 500000}\n", server.Endpoint)
	r := form("/?ids_structure=id+UInt32&"+query(count), `name="ids"; filename="ids"`, strings.Repeat("1\n", 300_000))
	expectRefusal(t, send(t, proxy.Endpoint, r), http.StatusRequestEntityTooLarge, "spool.max_insert_bytes")
	if held := proxy.Metric(t, "spool_bytes"); held != 0 {
		t.Errorf("the spool still holds %v bytes", held)
	}
}
