package http_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/ClickHouse/ch-go/compress"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

// shapes are the ways to send a statement. Each counts shop.customers.
func shapes(t *testing.T) map[string]request {
	const (
		head, tail = "SELECT count() FROM", " shop.customers"
		byParam    = "SELECT count() FROM shop.{t:Identifier}"
		bare       = "SELECT count() FROM customers"
	)
	unchecked := strings.Repeat("\x00", 16) + frame(t, compress.LZ4, count)[16:]
	all := map[string]request{
		"GET":                        get("/?" + query(count)),
		"POST with the URL alone":    post("/?"+query(count), ""),
		"POST with the body alone":   post("/?", count),
		"GET with a body":            {"GET", "/?", nil, count},
		"split":                      post("/?"+query(head), tail),
		"split on GET":               {"GET", "/?" + query(head), nil, tail},
		"a comment ends at the URL":  post("/?"+query(head+" --"), tail),
		"/query":                     post("/query?", count),
		"first of two queries":       get("/?" + query(count) + "&" + query("SELECT 0")),
		"first query is empty":       post("/?query=&"+query("SELECT 0"), count),
		"escaped parameter name":     get("/?%71" + query(count)[1:]),
		"raw semicolon":              get("/?" + query(count) + "+WHERE+'a;b=c'!='';"),
		"empty parameters":           get("/?&&" + query(count) + "&=x"),
		"form-encoded type":          post("/?", count, "Content-Type: application/x-www-form-urlencoded"),
		"multipart in another case":  post("/?", count, "Content-Type: Multipart/Form-Data; boundary=B"),
		"first of two params":        post("/?param_t=customers&param_t=none", byParam),
		"database":                   post("/?database=shop", bare),
		"one database twice":         post("/?database=shop&database=shop", bare),
		"header beats database":      post("/?database=crm", bare, "X-ClickHouse-Database: shop", "X-ClickHouse-Database: crm"),
		"gzip of nothing":            post("/?"+query(count), "", "Content-Encoding: gzip"),
		"encoding in capitals":       post("/?", encode(t, "gzip", count), "Content-Encoding: GZIP"),
		"LZ4 frames":                 post("/?decompress=1", frame(t, compress.LZ4, head)+frame(t, compress.LZ4, tail)),
		"ZSTD frames":                post("/?decompress=true", frame(t, compress.ZSTD, head)+frame(t, compress.ZSTD, tail)),
		"plain frame":                post("/?decompress=1", frame(t, compress.None, count)),
		"frames in gzip":             post("/?decompress=1", encode(t, "gzip", frame(t, compress.LZ4, count)), "Content-Encoding: gzip"),
		"frame without checksum":     post("/?decompress=1&http_native_compression_disable_checksumming_on_decompress=1", unchecked),
		"last decompress counts":     post("/?decompress=1&decompress=0", count),
		"form field":                 form("/?", `name="query"`, count),
		"form joins every query":     form("/?"+query("SELECT cou")+"&"+query("nt() FROM shop.cus"), `NAME=query`, "tom", `name=query`, "ers"),
		"form name ends in blanks":   form("/?", `name="query  "`, count),
		"form param ends in a blank": form("/?", `name="param_t "`, "customers", `name="param_t"`, "none", `name="query"`, byParam),
		"form param":                 form("/?", `name="query"`, byParam, `name="param_t"`, "customers"),
		"URL param beats form param": form("/?param_t=customers", `name="param_t"`, "none", `name="query"`, byParam),
		"form database is ignored":   form("/?database=shop", `name="database"`, "crm", `name="query"`, bare),
		"form table before query": form("/?ids_format=CSV", `name="ids_structure"`, "id UInt32", `name="ids"; filename="ids.csv"`, "100\n101\n",
			`name="query"`, count+" WHERE id NOT IN ids"),
		"form table without a name": form("/?_data_types=UInt32&"+query(count+" WHERE id NOT IN _data"), `filename=""`, "100\n"),
	}
	for encoding := range encoders {
		all[encoding] = post("/?", encode(t, encoding, count), "Content-Encoding: "+encoding)
	}
	for _, encoding := range []string{"gzip", "deflate", "zstd", "lz4"} {
		all[encoding+" in two streams"] = post("/?", encode(t, encoding, head)+encode(t, encoding, tail), "Content-Encoding: "+encoding)
	}
	return all
}

func TestEveryShapeOfRequestFollowsThePolicy(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	for name, r := range shapes(t) {
		t.Run(name, func(t *testing.T) {
			expect(t, send(t, server.Endpoint, r), "12")
			expect(t, send(t, proxy.Endpoint, r), "10")
		})
	}
}

func TestAnUntouchedStatementReachesTheServerByteForByte(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	for name, r := range shapes(t) {
		for way, to := range map[string]chtest.Endpoint{"direct": server.Endpoint, "proxied": proxy.Endpoint} {
			marked := r
			marked.target += "&user=dashboard&password=dashboard&query_id=" + url.QueryEscape("same/"+way+"/"+name)
			expect(t, send(t, to, marked), "12")
		}
	}
	want := fmt.Sprint(len(shapes(t)))
	chtest.Eventually(t, "each shape is logged twice with one text and method", func() bool {
		return want == server.Must(t, "SYSTEM FLUSH LOGS query_log", `SELECT count() FROM (
			SELECT 1 FROM system.query_log WHERE type = 'QueryFinish' AND startsWith(query_id, 'same/')
			GROUP BY replaceRegexpOne(query_id, '^same/\\w+', ''), query, http_method HAVING count() = 2)`)
	})
}

func TestWhatFollowsAHashInTheURLIsIgnored(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	r := get("/?" + query(count) + "#+FINAL&user=dashboard&password=dashboard")
	expect(t, send(t, server.Endpoint, r), "12")
	expect(t, send(t, proxy.Endpoint, r), "10")
}

func TestAnExternalTableHidesATableOfItsName(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	r := form("/?database=shop&customers_structure=id+UInt32", `name="query"`, "SELECT count() FROM customers", `name="customers"; filename="c"`, "1\n1\n1\n")
	expect(t, send(t, proxy.Endpoint, r), "3")
}

func TestAnExternalTableLargerThanMemoryAllowsArrivesWhole(t *testing.T) {
	proxy := proxytest.Start(t, rules+"spool: {memory_bytes: 65536}\n", server.Endpoint)
	r := form("/?ids_structure=id+UInt32", `name="ids"; filename="ids"`, strings.Repeat("1234567\n", 200_000),
		`name="query"`, "SELECT count(), ("+count+") FROM ids")
	expect(t, send(t, proxy.Endpoint, r), "200000\t10")
}

func TestTheServerFindsNoPartThatTheProxyMissed(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	// Only the server takes a line that merely starts with the boundary for one.
	hidden := "x\r\n--Bx\r\nContent-Disposition: form-data; name=query\r\n\r\n" + ", (" + count + ")"
	r := form("/?query=SELECT+1", `name="note"`, hidden)
	expect(t, send(t, server.Endpoint, r), "1\t12")
	expect(t, send(t, proxy.Endpoint, r), "1")
}

func basic(credentials string) string {
	return "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(credentials))
}

func TestTheCallerIsTheUserWhomTheServerLogsIn(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	const sql = "SELECT currentUser(), count() FROM shop.customers"
	for want, requests := range map[string][]request{
		"dashboard\t12": {
			post("/", sql, basic("dashboard:dashboard")),
			post("/", sql, "X-ClickHouse-User: dashboard", "X-ClickHouse-Key: dashboard"),
			post("/?user=dashboard&password=dashboard&user=checkout&password=checkout", sql),
			post("/?user=dashboard&password=dashboard", sql, basic("checkout:checkout")),
		},
		"checkout\t10": {
			post("/?user=checkout&password=checkout", sql, basic("dashboard:dashboard")),
			post("/", sql, strings.TrimRight(basic("checkout:checkout"), "=")),
			post("/", sql, basic("checkout:checkout"), basic("dashboard:dashboard")),
			post("/", sql, "X-ClickHouse-User: ", "X-ClickHouse-User: dashboard", basic("checkout:checkout")),
		},
		"default\t10": {
			post("/", sql),
			post("/", sql, basic("default")),
			post("/", sql, "Authorization: never"),
			post("/?password=", sql, basic("dashboard:dashboard")),
			post("/", sql, basic("dashboard:dashboard"), "Connection: Authorization"),
		},
		"viewer\t10": {get("/?"+query(sql), basic("viewer:viewer"))},
	} {
		for _, r := range requests {
			t.Run(r.target+strings.Join(r.header, ","), func(t *testing.T) { expect(t, send(t, proxy.Endpoint, r), want) })
		}
	}
}

func TestAFailedLoginGetsTheServersOwnAnswer(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	for name, r := range map[string]request{
		"wrong password":             post("/", count, basic("checkout:wrong")),
		"wrong password of default":  post("/?password=wrong", count),
		"wrong password, no catalog": post("/", "SELECT 1", basic("dashboard:wrong")),
		"wrong password in session":  post("/?session_id=denied", count, basic("checkout:wrong")),
		"wrong password for insert":  post("/", "INSERT INTO shop.customers VALUES (1)", basic("checkout:wrong")),
		"unknown user":               post("/?user=nobody", count),
		"empty user":                 post("/?user=", count),
		"headers and Basic":          post("/", count, "X-ClickHouse-User: default", basic("dashboard:dashboard")),
		"headers and URL":            post("/?user=default", count, "X-ClickHouse-User: default"),
		"unknown role":               post("/?role=nothing", count),
		"unknown database":           post("/?database=nowhere", "SELECT count() FROM customers"),
	} {
		t.Run(name, func(t *testing.T) {
			proxied, direct := send(t, proxy.Endpoint, r), send(t, server.Endpoint, r)
			if name == "empty user" && server.AtLeast(t, 26, 9) { // which takes it for the default user
				expect(t, proxied, "10")
				return
			}
			expectAlike(t, proxied, direct)
			if direct.code() == "" || proxied.header.Get("WWW-Authenticate") != direct.header.Get("WWW-Authenticate") {
				t.Errorf("the proxy's headers are %v, and the server's %v", proxied.header, direct.header)
			}
		})
	}
}

func TestWhatCannotBeReadIsRefused(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	getForm, cutForm, gzipped := form("/?", `name="query"`, count), form("/", `name="query"`, count), encode(t, "gzip", count)
	getForm.method, cutForm.body = "GET", strings.TrimSuffix(cutForm.body, "--B--\r\n")
	cases := []struct {
		request
		status int
		cause  string
	}{
		{get("/?query=SELECT+1%zz"), 400, "two hex digits"},
		{get("/?\ufeff" + query(count)), 400, "byte order mark"},
		{get("/?query=SELECT+1" + strings.Repeat("&a=1", 10_000)), 400, "more than 10000"},
		{post("/", count, "Content-Encoding: compress"), 501, `"compress" is unknown`},
		{post("/", count, "Content-Encoding: gzip"), 400, "body cannot be read"},
		{post("/", gzipped[:len(gzipped)-4], "Content-Encoding: gzip"), 400, "unexpected EOF"},
		{post("/?decompress=2", count), 400, "neither 0 nor 1"},
		{post("/?decompress=1", "x"+frame(t, compress.LZ4, count)[1:]), 400, "checksum"},
		{post("/?decompress=1", strings.Repeat("\xff", 25)), 400, "larger than 128 MiB"},
		{post("/", count, "Content-Type: multipart/form-data"), 400, "body cannot be read"},
		{getForm, 400, "needs POST"},
		{cutForm, 400, "body cannot be read"},
		{form("/", `name="=?UTF-8?Q?query?="`, count), 400, "field's name"},
		{post("/", "SELECT count() FROM customers", "X-ClickHouse-Database: =?UTF-8?Q?shop?="), 400, "decode as MIME"},
		{post("/", count, "Authorization: Bearer token"), 403, "not valid Basic"},
		{post("/", count, "X-ClickHouse-User: default", "X-ClickHouse-SSL-Certificate-Auth: on"), 403, "certificate ends at the proxy"},
		{request{"PUT", "/?" + query(count), nil, ""}, 501, "method PUT"},
		{get("/shop/customers"), 404, "custom handler"},
		{get("/js/../shop/customers"), 404, "custom handler"},
		{get("/%71uery?" + query(count)), 404, "custom handler"},
		{post("/play", count), 404, "custom handler"},
	}
	for _, c := range cases {
		t.Run(c.cause, func(t *testing.T) { expectRefusal(t, send(t, proxy.Endpoint, c.request), c.status, c.cause) })
	}
	if got := proxy.Metric(t, "queries_total", "protocol=http", "outcome=refused"); int(got) != len(cases) {
		t.Errorf("%v refusals are counted, want %d", got, len(cases))
	}
}

func TestARewrittenGETStaysReadOnly(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	table := server.Database(t) + ".copy"
	server.Must(t, "CREATE TABLE "+table+" (id UInt32) ENGINE = Memory")
	got := send(t, proxy.Endpoint, get("/?"+query("INSERT INTO "+table+" SELECT id FROM shop.customers")))
	if got.code() != "164" || server.Must(t, "SELECT count() FROM "+table) != "0" {
		t.Errorf("a GET was allowed to write: %v", got)
	}
}

func TestARewriteMayOutgrowTheURLAndAFormField(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	const longestField = 128 << 10
	const sql = "SELECT count(), getSetting('readonly') FROM shop.customers --"
	filled := func(text string) string { return text + strings.Repeat("x", longestField-len(text)) }
	expect(t, send(t, proxy.Endpoint, get("/?query="+filled(url.QueryEscape(sql)))), "10\t2")
	expect(t, send(t, proxy.Endpoint, form("/", `name="query"`, filled(sql))), "10\t0")
}

func TestOtherParametersAndHeadersGoThrough(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	r := post("/?max_block_size=5&max_block_size=7&log_comment=a;b&quota_key=team&default_format=CSV", "SELECT count(), getSetting('max_block_size') FROM shop.customers",
		"X-ClickHouse-Query-Id: passed", "User-Agent: tool/1.0", "Referer: page")
	got := send(t, proxy.Endpoint, r)
	expect(t, got, "10,7")
	if id := got.header.Get("X-ClickHouse-Query-Id"); id != "passed" {
		t.Errorf("the query id is %q", id)
	}
	if got, want := logged(t, "(log_comment, quota_key, http_user_agent, http_referer)", "passed"), "('a;b','team','tool/1.0','page')"; got != want {
		t.Errorf("the server logged %s, want %s", got, want)
	}
	expect(t, send(t, proxy.Endpoint, post("/?query_id=no-agent", count)), "10")
	if agent := logged(t, "http_user_agent", "no-agent"); agent != "" {
		t.Errorf("a request without a User-Agent got %q", agent)
	}
}

func TestPagesAndPreflightsAreTheServers(t *testing.T) {
	proxy := proxytest.Start(t, rules, server.Endpoint)
	for _, r := range []request{
		get("/"), get("/ping"), get("/play"), get("/play?user=a"), get("/dashboard"), get("/js/uplot.js"), get("/replicas_status?verbose=1"),
		{method: "HEAD", target: "/ping"}, {method: "HEAD", target: "/?" + query(count)}, {method: "OPTIONS", target: "/?" + query(count)},
	} {
		proxied, direct := send(t, proxy.Endpoint, r), send(t, server.Endpoint, r)
		expectAlike(t, proxied, direct)
		if direct.status >= http.StatusBadRequest || proxied.header.Get("Content-Type") != direct.header.Get("Content-Type") {
			t.Errorf("%s %s has the headers %v, and the server's are %v", r.method, r.target, proxied.header, direct.header)
		}
	}
}
