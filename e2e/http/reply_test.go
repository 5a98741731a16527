package http_test

import (
	"bufio"
	"bytes"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/ClickHouse/ch-go/compress"
	"github.com/pierrec/lz4/v4"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

func TestRepliesKeepTheirStatusHeadersAndEncoding(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	const rows, failing = "SELECT number FROM numbers(1000)", "SELECT throwIf(number = 1) FROM numbers(2)"
	requests := map[string]request{
		"plain":                   post("/", rows),
		"empty":                   post("/", rows+" LIMIT 0"),
		"compress=1":              post("/?compress=1", rows),
		"client_protocol_version": post("/?client_protocol_version=54460", "SELECT toDateTime(0, 'Asia/Tokyo') FORMAT Native"),
		"syntax error":            post("/", "SELECT 1 +"),
		"unknown table":           post("/", "SELECT * FROM shop.nothing", basic("dashboard:dashboard")),
		"unknown setting":         post("/?no_such_setting=1", rows),
		"early error":             post("/", failing),
		"early error, compress=1": post("/?compress=1", failing),
		"early error in JSON":     post("/?http_write_exception_in_output_format=1", failing+" FORMAT JSONEachRow"),
		"early error in gzip":     post("/", failing, "Accept-Encoding: gzip"),
		"no statement":            post("/", ""),
	}
	for _, encoding := range []string{"gzip", "deflate", "br", "zstd", "lz4", "xz"} {
		requests[encoding] = post("/", rows, "Accept-Encoding: "+encoding)
	}
	for name, r := range requests {
		t.Run(name, func(t *testing.T) {
			proxied, direct := send(t, proxy.Endpoint, r), send(t, server.Endpoint, r)
			expectAlike(t, proxied, direct)
			proxied.header.Del("X-Chproxy-Dedup")
			if got, want := headerNames(proxied), headerNames(direct); !slices.Equal(got, want) {
				t.Errorf("the headers are %v, want %v", got, want)
			}
			for _, name := range []string{"Content-Type", "Content-Encoding", "X-ClickHouse-Format", "X-ClickHouse-Timezone"} {
				if got, want := proxied.header.Get(name), direct.header.Get(name); got != want {
					t.Errorf("%s is %q, want %q", name, got, want)
				}
			}
		})
	}
}

func headerNames(a answer) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(a.header)), func(name string) bool {
		return name == "Connection" || name == "Keep-Alive" || name == "Content-Length"
	})
}

func TestHeadersAreSpelledAsTheServerSpellsThem(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	raw, err := io.ReadAll(open(t, proxy.Endpoint, post("/", count, "Connection: close").String()))
	if err != nil || !strings.Contains(string(raw), "\r\nX-ClickHouse-Summary: {") {
		t.Errorf("the reply is %q, with error %v", raw, err)
	}
}

func TestALateExceptionEndsTheReplyAsTheServerDoes(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	const sql = "SELECT throwIf(number = 400000), sipHash64(number) FROM numbers(500000) SETTINGS max_threads = 1 FORMAT RowBinary"
	ways := map[string]struct {
		request
		decode func(io.Reader) io.Reader
	}{
		"plain":      {post("/", sql), func(r io.Reader) io.Reader { return r }},
		"lz4":        {post("/", sql, "Accept-Encoding: lz4"), func(r io.Reader) io.Reader { return lz4.NewReader(r) }},
		"compress=1": {post("/?compress=1", sql), func(r io.Reader) io.Reader { return compress.NewReader(r) }},
	}
	for name, way := range ways {
		for _, to := range []chtest.Endpoint{server.Endpoint, proxy.Endpoint} {
			got := send(t, to, way.request)
			body, _ := io.ReadAll(way.decode(strings.NewReader(got.body)))
			tail := got.header.Get("X-ClickHouse-Exception-Tag") + "\r\n__exception__\r\n"
			if got.status != http.StatusOK || !got.cut || !bytes.HasSuffix(body, []byte(tail)) {
				t.Errorf("%s from %s has status %d, cut %v, and the tail %q", name, to.HTTP, got.status, got.cut, body[max(0, len(body)-100):])
			}
		}
	}
	if got := proxy.Metric(t, "query_errors_total", "protocol=http"); int(got) != len(ways) {
		t.Errorf("%v errors are counted, want %d", got, len(ways))
	}
}

func TestRowsArriveWhileTheQueryRuns(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	sql := "/*stream*/ SELECT number + sleepEachRow(0.05) FROM system.numbers SETTINGS max_block_size = 1"
	conn := open(t, proxy.Endpoint, post("/", sql).String())
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	first := make([]byte, len("0\n1\n"))
	if _, err := io.ReadFull(response.Body, first); err != nil || string(first) != "0\n1\n" {
		t.Errorf("the first rows are %q, with error %v", first, err)
	}
	conn.Close()
	awaitRunning(t, server, "stream", "0")
}

func TestAVanishedClientsReadIsStopped(t *testing.T) {
	t.Parallel()
	proxy := proxytest.Start(t, rules, server.Endpoint)
	for name, target := range map[string]string{
		"anonymous": "/",
		"named":     "/?query_id=it's+mine",
		"session":   "/?session_id=vanishing",
		"readonly":  "/?user=viewer&password=viewer",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sql := "/*" + name + "*/ SELECT count() FROM system.numbers WHERE NOT sleep(0.05)"
			conn := open(t, proxy.Endpoint, post(target, sql).String())
			awaitRunning(t, server, name, "1")
			conn.Close()
			awaitRunning(t, server, name, "0")
		})
	}
}

func TestOneConnectionCarriesManyRequests(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	conn := open(t, proxy.Endpoint, "")
	for _, step := range []struct {
		request
		status int
	}{
		{post("/", count), 200}, {post("/", "SELECT 1 +"), 400}, {get("/elsewhere"), 404}, {form("/", `name="query"`, count), 200},
		{post("/", encode(t, "zstd", count), "Content-Encoding: zstd"), 200}, {get("/ping"), 200},
	} {
		write(t, conn, step.String())
		if got := receive(t, conn, step.method); got.status != step.status {
			t.Errorf("%s %s gives %v", step.method, step.target, got)
		}
	}
}

func TestProgressHeadersArriveWhileTheQueryRuns(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	for _, to := range []chtest.Endpoint{server.Endpoint, proxy.Endpoint} {
		conn := open(t, to, post("/?send_progress_in_http_headers=1&query_id=watched", endless("watched")).String())
		seen := awaitProgress(t, conn)
		server.Must(t, "KILL QUERY WHERE query_id = 'watched' SYNC")
		got := receive(t, io.MultiReader(seen, conn), "POST")
		reports := got.header.Values("X-ClickHouse-Progress")
		if got.status != http.StatusOK || got.code() != "394" || len(reports) < 2 || len(slices.Compact(slices.Sorted(slices.Values(reports)))) != len(reports) {
			t.Errorf("%s gives %v, after the progress %q", to.HTTP, got, reports)
		}
	}
}

func TestAConnectionIsReusableAfterProgressHeaders(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	conn := open(t, proxy.Endpoint, "")
	for range 2 {
		write(t, conn, post("/?send_progress_in_http_headers=1&max_block_size=1", "SELECT sum(number + sleepEachRow(0.1)) FROM numbers(4)").String())
		expect(t, receive(t, conn, "POST"), "6")
	}
}

func TestAServerLostAfterProgressHeadersIsNeverASuccess(t *testing.T) {
	first, second := chtest.NewShim(t, server.HTTP), chtest.NewShim(t, server.HTTP)
	proxy := proxytest.Start(t, rules, chtest.Endpoint{Native: server.Native, HTTP: first.Address},
		chtest.Endpoint{Native: chtest.NewShim(t, server.Native).Address, HTTP: second.Address})
	conn := open(t, proxy.Endpoint, post("/?send_progress_in_http_headers=1", endless("lost")).String())
	seen := awaitProgress(t, conn)
	first.CutAll()
	second.CutAll()
	if reply, err := io.ReadAll(io.MultiReader(seen, conn)); err != nil || strings.Contains(string(reply), "\r\n\r\n") {
		t.Errorf("the head was completed, or the connection kept: %q, %v", reply, err)
	}
	server.Must(t, "KILL QUERY WHERE startsWith(query, '/*lost*/') SYNC")
}

// awaitProgress returns what it has read, once that has two progress headers.
func awaitProgress(t *testing.T, conn io.Reader) *bytes.Buffer {
	t.Helper()
	var seen bytes.Buffer
	for strings.Count(seen.String(), "X-ClickHouse-Progress") < 2 {
		if _, err := io.CopyN(&seen, conn, 1); err != nil {
			t.Fatalf("after %q: %v", &seen, err)
		}
	}
	return &seen
}
