package http_test

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

func TestKillingOneOfTwoServersFailsNoNewRead(t *testing.T) {
	doomed := anotherServer(t)
	proxy := proxytest.Start(t, rules, doomed.Endpoint, server.Endpoint)
	for range 4 {
		expect(t, send(t, proxy.Endpoint, post("/", count)), "10")
	}
	doomed.Kill()
	for i := range 8 {
		expect(t, send(t, proxy.Endpoint, post("/", count)), "10")
		expect(t, send(t, proxy.Endpoint, form("/", `name="query"`, count)), "10")
		expect(t, send(t, proxy.Endpoint, post(fmt.Sprint("/?session_id=survivor", i), count)), "10")
		expect(t, send(t, proxy.Endpoint, get("/ping")), "Ok.")
	}
}

// twoWays are two upstreams that lead to the one server. Whichever first carries
// a request with the marker is cut where keep says, once that is not negative.
func twoWays(t *testing.T, marker string, keep func(reply []byte) int) (first, second chtest.Endpoint) {
	spent := make(chan struct{}, 1)
	way := func() chtest.Endpoint {
		shim, doomed := chtest.NewShim(t, server.HTTP), 0
		shim.SetFilter(func(chunk chtest.Chunk) (int, bool) {
			if chunk.ToServer && bytes.Contains(chunk.Data, []byte(marker)) {
				select {
				case spent <- struct{}{}:
					doomed = chunk.Conn
				default:
				}
			}
			if !chunk.ToServer && chunk.Conn == doomed {
				if length := keep(chunk.Data); length >= 0 {
					return length, true
				}
			}
			return len(chunk.Data), false
		})
		return chtest.Endpoint{Native: chtest.NewShim(t, server.Native).Address, HTTP: shim.Address}
	}
	return way(), way()
}

func nothing([]byte) int { return 0 }

func headersOnly(reply []byte) int {
	header, _, complete := bytes.Cut(reply, []byte("\r\n\r\n"))
	if !complete {
		return -1
	}
	return len(header) + len("\r\n\r\n")
}

func TestAReadIsRetriedBeforeItsFirstReplyByte(t *testing.T) {
	for name, keep := range map[string]func([]byte) int{"no reply": nothing, "headers only": headersOnly} {
		t.Run(name, func(t *testing.T) {
			first, second := twoWays(t, "doomed", keep)
			proxy := proxytest.Start(t, rules, first, second)
			expect(t, send(t, proxy.Endpoint, post("/", count+" -- doomed")), "10")
			if got := proxy.Metric(t, "read_retries_total", "protocol=http"); got != 1 {
				t.Errorf("%v retries are counted, want 1", got)
			}
		})
	}
}

func TestAReplyThatBreaksOffIsNeitherRetriedNorCompleted(t *testing.T) {
	first, second := twoWays(t, "doomed", func(reply []byte) int {
		return bytes.Index(reply, []byte("\n500\n"))
	})
	proxy := proxytest.Start(t, rules, first, second)
	got := send(t, proxy.Endpoint, post("/", "SELECT number AS doomed FROM numbers(1000000)"))
	if !got.cut || !strings.HasPrefix(got.body, "0\n1\n") || proxy.Metric(t, "read_retries_total") != 0 {
		t.Errorf("got %v after %v retries", got, proxy.Metric(t, "read_retries_total"))
	}
}

func TestWritesAndSessionsAreNotSentTwice(t *testing.T) {
	table := server.Database(t) + ".once"
	server.Must(t, "CREATE TABLE "+table+" (id UInt32) ENGINE = Memory")
	for _, r := range []request{
		post("/?"+query("INSERT INTO "+table+" SELECT 1 AS doomed"), "", "Idempotency-Key: 1"),
		post("/?session_id=stays", "SELECT 1 AS doomed"),
	} {
		first, second := twoWays(t, "doomed", nothing)
		proxy := proxytest.Start(t, rules, first, second)
		for range 2 { // leaves a connection to each upstream for reuse
			expect(t, send(t, proxy.Endpoint, post("/", "SELECT 1")), "1")
		}
		expectRefusal(t, send(t, proxy.Endpoint, r), http.StatusInternalServerError, "")
	}
	if rows := server.Must(t, "SELECT count() FROM "+table); rows != "1" {
		t.Errorf("the table has %s rows, want 1", rows)
	}
}

func TestKillQueryAndACancelReachWhicheverServerRunsTheQuery(t *testing.T) {
	another := anotherServer(t)
	absent, err := chtest.FreeEndpoint()
	if err != nil {
		t.Fatal(err)
	}
	proxy := proxytest.Start(t, rules, absent, server.Endpoint, another.Endpoint)
	expect(t, send(t, proxy.Endpoint, post("/?session_id=killer", "SELECT 1")), "1")
	for _, runner := range []*chtest.Server{server, another} {
		for _, target := range []string{"/", "/?session_id=killer&session_check=1"} {
			victim := open(t, runner.Endpoint, post("/?query_id=victim", endless("victim")).String())
			awaitRunning(t, runner, "victim", "1")
			got := send(t, proxy.Endpoint, post(target, "KILL QUERY WHERE query_id = 'victim' SYNC"))
			if !strings.HasPrefix(got.body, "finished\tvictim\t") {
				t.Errorf("KILL QUERY on %s gives %v", target, got)
			}
			if ended := receive(t, victim, "POST"); ended.code() != "394" {
				t.Errorf("the query ended with %v, want QUERY_WAS_CANCELLED", ended)
			}
		}
	}

	// A read that runs makes its server the more loaded, so the next goes to the other.
	first := open(t, proxy.Endpoint, post("/", endless("left")).String())
	chtest.Eventually(t, "the first read runs", func() bool { return running(t, server, "left") != running(t, another, "left") })
	second := open(t, proxy.Endpoint, post("/", endless("left")).String())
	awaitRunning(t, server, "left", "1")
	awaitRunning(t, another, "left", "1")
	first.Close()
	second.Close()
	awaitRunning(t, server, "left", "0")
	awaitRunning(t, another, "left", "0")
}

func TestUpstreamsWithoutHTTPArePassedOverOrExplained(t *testing.T) {
	nativeOnly := fmt.Sprintf("upstreams:\n  - native: %s\n", chtest.NewShim(t, server.Native).Address)
	proxy := proxytest.Start(t, rules+nativeOnly)
	for _, r := range []request{post("/", count), get("/ping"), post("/", "KILL QUERY WHERE 0"), post("/", "INSERT INTO shop.customers FORMAT TSV\n1\n")} {
		expectRefusal(t, send(t, proxy.Endpoint, r), http.StatusInternalServerError, "no upstream has an HTTP URL")
	}
	mixed := proxytest.Start(t, rules+nativeOnly+fmt.Sprintf("  - {native: %s, http: %s}\n", server.Native, server.URL()))
	for range 2 {
		expect(t, send(t, mixed.Endpoint, post("/", count)), "10")
	}
}

func TestAnUnreachableServerIsNamed(t *testing.T) {
	absent, err := chtest.FreeEndpoint()
	if err != nil {
		t.Fatal(err)
	}
	proxy := proxytest.Start(t, rules, absent)
	for _, r := range []request{post("/", count), get("/ping")} {
		expectRefusal(t, send(t, proxy.Endpoint, r), http.StatusInternalServerError, "cannot reach ClickHouse at 127.0.0.1")
	}
}
