package http_test

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/ClickHouse/ch-go/compress"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

// streamedRules have uploads relayed as they arrive, with no token.
const streamedRules = rules + "    token: off\n"

func textTable(t *testing.T) string {
	t.Helper()
	table := server.Database(t) + ".texts"
	server.Must(t, "CREATE TABLE "+table+" (text String) ENGINE = MergeTree ORDER BY () SETTINGS non_replicated_deduplication_window = 100")
	return table
}

func lines(count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, "it's /* line %d\n", i)
	}
	return text.String()
}

func TestEveryShapeOfInsertStoresWhatItDoesDirectly(t *testing.T) {
	table := textTable(t)
	into := "INSERT INTO " + table
	tsv, data := into+" FORMAT TSV", lines(5000)
	requests := map[string]request{
		"data in the body":      post("/?"+query(tsv), data),
		"all in the body":       post("/", tsv+"\n"+data),
		"all in the URL":        post("/?"+query(tsv+"\na\nb"), ""),
		"data in both":          post("/?"+query(tsv+"\na"), "b\n"),
		"statement in both":     post("/?"+query(into), "FORMAT TSV \r\n\n a\n"),
		"empty first row":       post("/?"+query(tsv), "\na\n"),
		"no data":               post("/?"+query(tsv), ""),
		"VALUES":                post("/", into+" VALUES ('a'), (upper('b'))"),
		"VALUES in the body":    post("/?"+query(into+" VALUES"), strings.Repeat("('SELECT"+strings.Repeat(" ", 100)+"'),", 12_000)),
		"input()":               post("/?"+query(into+" SELECT upper(s) FROM input('s String') FORMAT TSV"), data),
		"frames":                post("/?decompress=1", frame(t, compress.LZ4, tsv+"\n"+data)+frame(t, compress.LZ4, "last\n")),
		"form":                  form("/?"+query(tsv), `name="query"`, "\na\nb\n"),
		"form with a table":     form("/?e_structure=s+String", `name="e"; filename="e"`, data, `name="query"`, into+" SELECT s FROM e"),
		"data that is a SELECT": post("/", tsv+" "+count),
	}
	for encoding := range encoders {
		requests[encoding] = post("/", encode(t, encoding, tsv+"\n"+data), "Content-Encoding: "+encoding)
	}
	stored := func(t *testing.T, to chtest.Endpoint, r request) string {
		server.Must(t, "TRUNCATE "+table)
		expect(t, send(t, to, r), "")
		return server.Must(t, "SELECT count(), sum(cityHash64(text)) FROM "+table)
	}
	streaming, spooling := proxytest.Start(t, streamedRules, server.Endpoint), proxytest.Start(t, rules, server.Endpoint)
	for name, r := range requests {
		t.Run(name, func(t *testing.T) {
			want := stored(t, server.Endpoint, r)
			if streamed, spooled := stored(t, streaming.Endpoint, r), stored(t, spooling.Endpoint, r); streamed != want || spooled != want {
				t.Errorf("count and checksum are %q streamed and %q spooled, want %q", streamed, spooled, want)
			}
		})
	}
}

func TestReadsInsideAnInsertAreExact(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	table := textTable(t)
	into := "INSERT INTO " + table
	for name, r := range map[string]request{
		"SELECT":  post("/?"+query(into), count),
		"input()": post("/?"+query(into+" SELECT ("+count+") FROM input('s String') FORMAT TSV"), "row\n"),
		"heredoc": post("/?"+query(into+" SETTINGS log_comment = $a$ FORMAT TSV"), "$a$ "+count),
	} {
		t.Run(name, func(t *testing.T) {
			server.Must(t, "TRUNCATE "+table)
			expect(t, send(t, proxy.Endpoint, r), "")
			if got := server.Must(t, "SELECT text FROM "+table); got != "10" {
				t.Errorf("%q was stored, want 10", got)
			}
		})
	}
}

func TestASubqueryInValuesFollowsThePolicy(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	target := "/?" + query("INSERT INTO "+textTable(t)+" VALUES")
	expectRefusal(t, send(t, proxy.Endpoint, post(target, "(("+count+"))")), http.StatusNotImplemented, "shop.customers")
	expect(t, send(t, proxy.Endpoint, post(target, "((SELECT 'no table'))")), "")
}

func TestASubqueryDeepInStreamedValuesIsRefusedOnlyToExactCallers(t *testing.T) {
	for _, policy := range []string{streamedRules, rules} {
		proxy := proxytest.Start(t, policy, server.Endpoint)
		table := textTable(t)
		sql := "INSERT INTO " + table + " VALUES " + strings.Repeat("('"+strings.Repeat("x", 1000)+"'),", 3000) + "((" + count + "))"
		expectRefusal(t, send(t, proxy.Endpoint, post("/", sql)), http.StatusNotImplemented, "subquery")
		expect(t, send(t, proxy.Endpoint, post("/", sql, basic("dashboard:dashboard"))), "")
		if got := server.Must(t, "SELECT count(), countIf(text = '12') FROM "+table); got != "3001\t1" {
			t.Errorf("the table has %q rows, want those of one insert", got)
		}
	}
}

func TestACutUploadIsNeverCompleted(t *testing.T) {
	proxy := proxytest.Start(t, streamedRules, server.Endpoint)
	table := textTable(t)
	target, data := "/?"+query("INSERT INTO "+table+" FORMAT TSV"), lines(10_000)
	for encoding := range encoders {
		t.Run(encoding, func(t *testing.T) {
			encoded := encode(t, encoding, data)
			for _, missing := range []int{1, 4, 8, len(encoded) / 2} {
				got := send(t, proxy.Endpoint, post(target, encoded[:len(encoded)-missing], "Content-Encoding: "+encoding))
				expectRefusal(t, got, http.StatusBadRequest, "body cannot be read")
			}
		})
	}
	whole := post(target, data).String()
	conn := open(t, proxy.Endpoint, whole[:len(whole)-100])
	if err := conn.(*net.TCPConn).CloseWrite(); err != nil {
		t.Fatal(err)
	}
	if got := receive(t, conn, "POST"); got.status == http.StatusOK {
		t.Errorf("a cut upload gives %v", got)
	}
	chtest.Eventually(t, "the server has ended every insert", func() bool {
		return server.Must(t, "SELECT count() FROM system.processes WHERE query_kind = 'Insert'") == "0"
	})
	if rows := server.Must(t, "SELECT count() FROM "+table); rows != "0" {
		t.Errorf("%s rows were stored", rows)
	}
}

func TestAClientThatWaitsForContinueGetsIt(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	conn := open(t, proxy.Endpoint, strings.TrimSuffix(post("/", count, "Expect: 100-continue").String(), count))
	if got := receive(t, conn, "POST"); got.status != http.StatusContinue {
		t.Fatalf("got %v", got)
	}
	write(t, conn, count)
	expect(t, receive(t, conn, "POST"), "10")
}

func TestAnErrorReachesAClientThatIsStillUploading(t *testing.T) {
	proxy := proxytest.Start(t, streamedRules, server.Endpoint)
	data := strings.Repeat("not a number\n", 1<<20)
	if got := send(t, proxy.Endpoint, post("/", "INSERT INTO shop.customers FORMAT TSV\n"+data)); got.code() != "27" {
		t.Errorf("got %v, want the server's parse error", got)
	}
	expectRefusal(t, send(t, proxy.Endpoint, post("/", data, "Content-Encoding: gzip")), http.StatusBadRequest, "body cannot be read")
}

func TestAPOSTWithoutALengthIsNeverTakenForEmpty(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	target := "/?" + query("INSERT INTO "+textTable(t)+" FORMAT TSV")
	for _, version := range []string{"1.0", "1.1"} {
		text := "POST " + target + " HTTP/" + version + "\r\nHost: a\r\n\r\nrow\n"
		direct, proxied := receive(t, open(t, server.Endpoint, text), "POST"), receive(t, open(t, proxy.Endpoint, text), "POST")
		expectRefusal(t, proxied, direct.status, "Content-Length")
		if proxied.code() != direct.code() {
			t.Errorf("the proxy gives %v\nthe server gives %v", proxied, direct)
		}
	}
}

func TestAClientThatClosesItsSendingHalfIsServed(t *testing.T) {
	proxy := proxytest.Start(t, rules+"limits: {handshake_timeout: 10m}\n", server.Endpoint)
	table := textTable(t)
	halfClosed := func(sql string) answer {
		conn := open(t, proxy.Endpoint, post("/", sql).String())
		if err := conn.(*net.TCPConn).CloseWrite(); err != nil {
			t.Fatal(err)
		}
		return receive(t, conn, "POST")
	}
	expect(t, halfClosed(count), "10")
	expect(t, halfClosed("INSERT INTO "+table+" VALUES ('waited for')"), "")

	open(t, proxy.Endpoint, post("/", "INSERT INTO "+table+" VALUES ('sent and forgotten')").String()).Close()
	chtest.Eventually(t, "both rows are stored", func() bool { return server.Must(t, "SELECT count() FROM "+table) == "2" })
}
