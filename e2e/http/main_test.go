// Package http_test checks the HTTP listener against a real ClickHouse, mostly
// by sending the same bytes to both.
package http_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"chproxy-dedup/internal/testkit/chtest"
)

// shop.customers has 12 rows of which 10 are current, and crm.customers 7 of which 5 are.
const schema = `
CREATE DATABASE shop;
CREATE DATABASE crm;
CREATE TABLE shop.customers (id UInt32) ENGINE = ReplacingMergeTree ORDER BY id;
CREATE TABLE crm.customers AS shop.customers;
SYSTEM STOP MERGES shop.customers;
SYSTEM STOP MERGES crm.customers;
INSERT INTO shop.customers SELECT number FROM numbers(10);
INSERT INTO shop.customers SELECT number FROM numbers(2);
INSERT INTO crm.customers SELECT number FROM numbers(5);
INSERT INTO crm.customers SELECT number FROM numbers(2);
`

// rules make every read exact, except those of the user dashboard.
const rules = `
callers:
  dashboard: {user: dashboard}
tables:
  - match: "*.*"
    freshness: exact
    callers: {dashboard: eventual}
`

const count = "SELECT count() FROM shop.customers"

var server *chtest.Server

func TestMain(m *testing.M) {
	var err error
	const bounded = `<bounded><max_result_rows>100</max_result_rows>
		<constraints><max_result_rows><min>1</min></max_result_rows></constraints></bounded>`
	options := chtest.Options{StockSettings: true, Profiles: bounded, Users: chtest.User("bounded", "bounded", "")}
	if server, err = chtest.Start(options); err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	if err := server.RunScript(context.Background(), schema); err != nil {
		panic(err)
	}
	before := goleak.IgnoreCurrent()
	if m.Run() == 0 {
		if err := goleak.Find(before); err != nil {
			panic(err)
		}
	}
}

func anotherServer(t *testing.T) *chtest.Server {
	t.Helper()
	another := chtest.New(t, chtest.Options{})
	if err := another.RunScript(t.Context(), schema); err != nil {
		t.Fatal(err)
	}
	return another
}

// request is sent as it stands, with none of the tidying that net/http would do.
type request struct {
	method, target string
	header         []string
	body           string
}

func get(target string, header ...string) request { return request{"GET", target, header, ""} }

func post(target, body string, header ...string) request {
	return request{"POST", target, header, body}
}

func query(sql string) string { return "query=" + url.QueryEscape(sql) }

func (r request) String() string {
	header := strings.Join(append([]string{"Host: clickhouse", fmt.Sprint("Content-Length: ", len(r.body))}, r.header...), "\r\n")
	return fmt.Sprintf("%s %s HTTP/1.1\r\n%s\r\n\r\n%s", r.method, r.target, header, r.body)
}

type answer struct {
	status int
	header http.Header
	body   string
	cut    bool // the body did not end properly
}

func (a answer) code() string { return a.header.Get("X-ClickHouse-Exception-Code") }

func (a answer) String() string {
	return fmt.Sprintf("status %d, code %q, cut %v, body %.600q", a.status, a.code(), a.cut, a.body)
}

// open sends text, and leaves the connection open until the test ends.
func open(t *testing.T, to chtest.Endpoint, text string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", to.HTTP)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	if err := conn.SetDeadline(time.Now().Add(chtest.Patience)); err != nil {
		t.Fatal(err)
	}
	write(t, conn, text)
	return conn
}

func write(t *testing.T, conn net.Conn, text string) {
	t.Helper()
	if _, err := io.WriteString(conn, text); err != nil {
		t.Fatal(err)
	}
}

func receive(t *testing.T, conn io.Reader, method string) answer {
	t.Helper()
	response, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: method})
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return answer{response.StatusCode, response.Header, string(body), err != nil}
}

func send(t *testing.T, to chtest.Endpoint, r request) answer {
	t.Helper()
	conn := open(t, to, r.String())
	defer conn.Close()
	return receive(t, conn, r.method)
}

func expect(t *testing.T, got answer, body string) {
	t.Helper()
	if got.status != http.StatusOK || got.cut || strings.TrimSuffix(got.body, "\n") != body {
		t.Errorf("got %v, want %q", got, body)
	}
}

func expectAlike(t *testing.T, proxied, direct answer) {
	t.Helper()
	if proxied.status != direct.status || proxied.code() != direct.code() || proxied.cut != direct.cut || proxied.body != direct.body {
		t.Errorf("the proxy gives %v\nthe server gives %v", proxied, direct)
	}
}

func expectRefusal(t *testing.T, got answer, status int, cause string) {
	t.Helper()
	prefix := "Code: " + got.code() + ". DB::Exception: chproxy-dedup: "
	if got.status != status || got.cut || !strings.HasPrefix(got.body, prefix) || !strings.Contains(got.body, cause) {
		t.Errorf("got %v, want the proxy's own error with status %d that says %q", got, status, cause)
	}
}

// logged returns an expression over the query_log entry of a finished query.
func logged(t *testing.T, expression, queryID string) string {
	t.Helper()
	var value string
	chtest.Eventually(t, "the query is logged", func() bool {
		value = server.Must(t, "SYSTEM FLUSH LOGS query_log",
			"SELECT '=' || toString("+expression+") FROM system.query_log WHERE type != 'QueryStart' AND query_id = '"+queryID+"' FORMAT RawBLOB")
		return value != ""
	})
	return value[1:]
}

func awaitRunning(t *testing.T, on *chtest.Server, marker, want string) {
	t.Helper()
	chtest.Eventually(t, want+" queries marked "+marker+" run", func() bool { return running(t, on, marker) == want })
}

func running(t *testing.T, on *chtest.Server, marker string) string {
	t.Helper()
	return on.Must(t, "SELECT count() FROM system.processes WHERE startsWith(query, '/*"+marker+"*/')")
}

// endless sends no byte and uses no CPU until it is stopped.
func endless(marker string) string {
	return "/*" + marker + "*/ SELECT sum(sleepEachRow(0.05)) FROM system.numbers SETTINGS max_block_size = 1"
}
