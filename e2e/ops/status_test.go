package ops

import (
	"fmt"
	"html"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

const shopPolicy = `
callers:
  checkout: {user: checkout}
  dashboard: {user: dashboard}
  ingest: {user: ingest}
tables:
  - {match: shop.orders, freshness: eventual, callers: {checkout: exact}}
  - {match: shop.account_log, key: account_id, version: ver}
  - {match: "shop.*", freshness: exact, callers: {dashboard: 30s}}`

// busyShop starts a proxy and sends it a little of every kind of traffic.
func busyShop(t *testing.T) *proxytest.Proxy {
	t.Helper()
	const window = " SETTINGS non_replicated_deduplication_window = 1000"
	server.Must(t, "DROP DATABASE IF EXISTS shop SYNC", "CREATE DATABASE shop",
		"CREATE TABLE shop.orders (id UInt64, status String, total UInt32, ver UInt32) ENGINE ReplacingMergeTree(ver) ORDER BY id"+window,
		"CREATE TABLE shop.customers (id UInt64, email String, ver UInt32) ENGINE ReplacingMergeTree(ver) ORDER BY id"+window,
		"CREATE TABLE shop.account_log (account_id UInt64, balance Int64, ver UInt32) ENGINE MergeTree ORDER BY account_id"+window,
		"CREATE TABLE shop.clicks (url String) ENGINE MergeTree ORDER BY url",
		"INSERT INTO shop.orders SELECT number, 'new', number % 500, 1 FROM numbers(200000)",
		"INSERT INTO shop.customers SELECT number, toString(number), 1 FROM numbers(50000)",
		"INSERT INTO shop.account_log SELECT number % 20000, number, number FROM numbers(60000)")
	proxy := proxytest.Start(t, shopPolicy, server.Endpoint)
	ingest := chtest.Open(t, proxy.DriverOptions(clickhouse.Native, "ingest"))
	read := func(user, sql string) {
		if _, err := proxy.Post(t.Context(), user, nil, sql); err != nil {
			t.Fatal(err)
		}
	}
	write := func(sql string) {
		if err := ingest.Exec(t.Context(), sql); err != nil {
			t.Fatal(err)
		}
	}
	write("INSERT INTO shop.clicks VALUES ('/home')")
	for round := range 4 {
		write(fmt.Sprintf("INSERT INTO shop.orders VALUES (%d, 'paid', 10, 2)", round/2))
		read("dashboard", "SELECT status, count() FROM shop.orders GROUP BY status")
		read("dashboard", "SELECT count() FROM shop.customers")
		read("checkout", "SELECT sum(balance) FROM shop.account_log WHERE account_id < 5000")
		read("checkout", "SELECT o.status, c.email FROM shop.orders o JOIN shop.customers c USING id WHERE c.email = 'ann@example.com'")
	}
	chtest.Eventually(t, "both retries show as dropped", func() bool { return proxy.Metric(t, "inserts_deduplicated_total") == 2 })
	if _, err := proxy.Post(t.Context(), "checkout", nil, "/* freshness: soon */ SELECT count() FROM shop.orders"); err == nil {
		t.Fatal("a bad hint was accepted")
	}
	return proxy
}

var markup = regexp.MustCompile(`(?s)<style>.*</style>|<[^>]*>`)

// textOf returns a page's words with single spaces between them.
func textOf(page string) string {
	return html.UnescapeString(strings.Join(strings.Fields(markup.ReplaceAllString(page, " ")), " "))
}

func requireShopStatus(t *testing.T, page string) {
	t.Helper()
	text := textOf(page)
	for _, want := range []string{
		`chproxy-dedup ready`,
		`From the cache 3 Refused 1 Inserts 5 Retries dropped 2 Unprotected inserts 1`,
		`Refused statements: 1 bad_hint Why: the freshness hint is not valid.* What to do: Correct or remove the comment`,
		`Inserts unprotected against a retry: 1 no_window Why: shop.clicks : its deduplication window is 0 What to do: ALTER TABLE`,
		`SELECT count\(\) FROM shop.customers dashboard final 4 3 `,
		`shop.orders exact checkout line 7 eventual others line 7 final 4 [\d.]+ m?s [\d,]+ auto 4`,
		`shop.customers 30s dashboard line 9 exact others line 9 final`,
		`line 9 shop.\* 30s dashboard exact others`,
		`dashboard 4 [\d.]+ m?s [\d.]+ m?s 1 [\d.]+ m?s [\d.]+ m?s 3 –`,
		server.Native + ` up`,
		`Dropped inserts .* shop.orders Why: .* What to do: .* by ingest , with query id \S+`,
		`refused – SELECT count\(\) FROM shop.orders bad_hint`,
		`rewritten line 7 SELECT o.status, .* WHERE c.email = \?`,
	} {
		if !regexp.MustCompile(want).MatchString(text) {
			t.Errorf("the page lacks %s", want)
		}
	}
	if strings.Contains(page, "ann@") || strings.Contains(page, "paid") {
		t.Error("the page shows a literal")
	}
	if t.Failed() {
		t.Log(text)
	}
}

func TestStatusPageShowsFreshnessTrafficAndMaskedStatements(t *testing.T) {
	_, page := busyShop(t).Get(t, "/")
	requireShopStatus(t, page)
}

func TestStatusPageFindsAStatementByItsQueryID(t *testing.T) {
	proxy := busyShop(t)
	if _, err := proxy.Post(t.Context(), "checkout", url.Values{"query_id": {"Order-17"}}, "SELECT max(total) FROM shop.orders"); err != nil {
		t.Fatal(err)
	}
	for words, want := range map[string]int{"order-17": 1, "checkout+limit_by": 4, "refused": 1, "order-17+ingest": 0} {
		_, page := proxy.Get(t, "/?q="+words)
		_, recent, _ := strings.Cut(page, `id="recent"`)
		if got := strings.Count(recent, `class="sql"`); got != want {
			t.Errorf("%s finds %d statements, want %d", words, got, want)
		}
	}
	_, page := proxy.Get(t, "/?q=order-17")
	if want := `rewritten line 7 SELECT max\(total\) FROM shop.orders shop.orders: final query id Order-17 [\d,]{7} `; !regexp.MustCompile(want).MatchString(textOf(page)) {
		t.Errorf("the page lacks %s: %s", want, textOf(page))
	}
}

const hostile = `<img src=x onerror="document.title='owned'">`

// markupEverywhere gets markup into a statement, a table's name and a caller's name.
func markupEverywhere(t *testing.T) *proxytest.Proxy {
	t.Helper()
	table := server.Database(t) + ".`" + hostile + "`"
	proxy := proxytest.Start(t, fmt.Sprintf("callers: {%q: {user: default}}\ntables: [{match: '*.*', freshness: exact}]", hostile), server.Endpoint)
	proxy.Must(t, "CREATE TABLE "+table+" (k UInt8) ENGINE ReplacingMergeTree ORDER BY k", "INSERT INTO "+table+" VALUES (1)", "SELECT * FROM "+table)
	return proxy
}

func requireEscaped(t *testing.T, page string) {
	t.Helper()
	if strings.Contains(page, "<img") || !strings.Contains(page, "<title>chproxy-dedup status</title>") || !strings.Contains(textOf(page), "`"+hostile+"`") {
		t.Errorf("the markup is not shown as text:\n%s", page)
	}
}

func TestStatusPageShowsClientsMarkupAsText(t *testing.T) {
	_, page := markupEverywhere(t).Get(t, "/")
	requireEscaped(t, page)
}

func TestStatusPageShowsAFailedReloadUntilOneSucceeds(t *testing.T) {
	proxy := proxytest.Start(t, shopPolicy, server.Endpoint)
	for _, c := range []struct {
		rules string
		fails bool
	}{{"tabels: []", true}, {"dry_run: true", false}} {
		err := proxy.Reload(t, c.rules)
		_, page := proxy.Get(t, "/")
		text := textOf(page)
		if (err != nil) != c.fails || strings.Contains(text, `did you mean "tables"`) != c.fails || strings.Contains(text, "dry run") == c.fails {
			t.Errorf("after %s (%v): %s", c.rules, err, text)
		}
	}
}
