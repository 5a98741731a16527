// Package reads_test checks exact reads through the proxy, against a real
// ClickHouse. The oracle is the same SQL on tables that hold only current rows.
package reads_test

import (
	"context"
	_ "embed"
	"fmt"
	"log"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

// schema creates shop and crm, whose duplicates stay unmerged, and shop_truth
// and crm_truth with the current rows under the same names.
//
//go:embed testdata/schema.sql
var schema string

// server has the schema, and forms the cluster `two` with otherShard.
var server, otherShard *chtest.Server

func TestMain(m *testing.M) {
	var err error
	options := accounts()
	options.Config += `<rollup><default><function>max</function><retention><age>0</age><precision>60</precision></retention></default></rollup>`
	if server, otherShard, err = chtest.StartShards(options); err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	defer otherShard.Close()
	if err := server.RunScript(context.Background(), schema); err != nil {
		log.Panic(err)
	}
	m.Run()
}

// shopRules makes the schema exact for all but `dashboard`, with the given strategy.
func shopRules(strategy string) string {
	return `callers:
  dashboard: {user: dashboard}
tables:
  - {match: shop.account_log, key: [account_id], version: ver, deleted: deleted}
  - {match: shop.stock_log, key: [warehouse, product_id], version: updated_at}
  - {match: shop.device_log, key: [device_id], version: ver}
  - {match: shop.tie_log, key: [id], version: ver}
  - {match: shop.заказы, key: [номер], version: версия}
  - {match: shop.final, key: [id], version: version}
  - {match: "*.*", freshness: exact, callers: {dashboard: eventual}, strategy: ` + strategy + `}
`
}

func startShop(t *testing.T) *proxytest.Proxy {
	t.Helper()
	return startSteadyShop(t, "auto")
}

func startSteadyShop(t *testing.T, strategy string) *proxytest.Proxy {
	t.Helper()
	return startSteady(t, shopRules(strategy))
}

// startSteady stops the proxy's clock, so that it looks up each table once.
// DDL that bypasses the proxy shows only after Clock.Advance(catalog.MaxAge).
func startSteady(t *testing.T, rules string) *proxytest.Proxy {
	t.Helper()
	proxy := proxytest.Start(t, rules, server.Endpoint)
	proxy.Clock.Stop()
	return proxy
}

var databaseName = regexp.MustCompile(`\b(shop|crm)\b`)

func toTruth(text string) string { return databaseName.ReplaceAllString(text, "${1}_truth") }

func fromTruth(text string) string { return strings.ReplaceAll(text, "_truth", "") }

// read is a statement with what a request adds to it.
type read struct {
	Name, DB, SQL string
	Params        map[string]string
	Differs       bool // the server's own answer is wrong

	settings url.Values
}

func inShop(sql string) read { return read{DB: "shop", SQL: sql} }

// with adds settings to the request, each as name=value.
func (r read) with(settings ...string) read {
	r.settings = url.Values{}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		r.settings.Add(name, value)
	}
	return r
}

func (r read) onTruth() read {
	truth := read{DB: toTruth(r.DB), SQL: toTruth(r.SQL), Params: map[string]string{}, settings: url.Values{}}
	for name, value := range r.Params {
		truth.Params[name] = toTruth(value)
	}
	for name := range r.settings {
		truth.settings.Set(name, toTruth(r.settings.Get(name)))
	}
	return truth
}

// post returns the answer with its columns' names and types.
func (r read) post(ctx context.Context, to chtest.Endpoint, user string) (string, error) {
	answer, err := r.postUnsettled(ctx, to, user)
	return r.settled(answer), err
}

func (r read) postUnsettled(ctx context.Context, to chtest.Endpoint, user string) (string, error) {
	values := url.Values{"database": {r.DB}, "default_format": {"TSVWithNamesAndTypes"}}
	for name, value := range r.Params {
		values.Set("param_"+name, value)
	}
	for name, value := range r.settings {
		values[name] = value
	}
	return to.Post(ctx, user, values, r.SQL)
}

// settled sorts the lines of an answer whose order the SQL leaves open.
func (r read) settled(answer string) string {
	if strings.Contains(r.SQL, "ORDER BY") {
		return answer
	}
	lines := strings.Split(answer, "\n")
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func (r read) truth(t *testing.T) string {
	t.Helper()
	answer, err := r.onTruth().post(t.Context(), server.Endpoint, "default")
	if err != nil {
		t.Errorf("%s\nfails on the true state: %v", r.SQL, err)
	}
	return fromTruth(answer)
}

var sharedTruths sync.Map // from a printed read to the function that returns its true answer

// sharedTruth is truth for a read of the unchanging schema. The server answers it once for all tests.
func (r read) sharedTruth(t *testing.T) string {
	t.Helper()
	once, _ := sharedTruths.LoadOrStore(fmt.Sprint(r), sync.OnceValue(func() string { return r.truth(t) }))
	return once.(func() string)()
}

func isRefusal(err error) bool { return err != nil && strings.Contains(err.Error(), "chproxy-dedup:") }

// wantAnswer checks a user's answer through the proxy.
func wantAnswer(t *testing.T, proxy *proxytest.Proxy, user string, r read, want string) {
	t.Helper()
	if got, err := r.post(t.Context(), proxy.Endpoint, user); err != nil || got != want {
		t.Errorf("%s (as %s, with %v)\ngot:\n%s\nerror: %v\nwant:\n%s", r.SQL, user, r.settings, got, err, want)
	}
}

func wantExact(t *testing.T, proxy *proxytest.Proxy, user string, r read) {
	t.Helper()
	wantAnswer(t, proxy, user, r, r.truth(t))
}

// wantRefusal checks that the proxy refuses, and that its message has each of the words.
func wantRefusal(t *testing.T, proxy *proxytest.Proxy, user string, r read, words ...string) string {
	t.Helper()
	got, err := r.post(t.Context(), proxy.Endpoint, user)
	if !isRefusal(err) {
		t.Errorf("%s (as %s) was not refused: %s %v", r.SQL, user, got, err)
		return ""
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%s (as %s): the refusal lacks %q: %v", r.SQL, user, word, err)
		}
	}
	return err.Error()
}

// asRun returns a column of system.query_log for one query.
func asRun(t *testing.T, queryID, column string) (value string) {
	t.Helper()
	chtest.Eventually(t, queryID+" is logged", func() bool {
		value = server.Must(t, "SYSTEM FLUSH LOGS query_log",
			"SELECT "+column+" FROM system.query_log WHERE type = 'QueryFinish' AND query_id = '"+queryID+"' FORMAT TSVRaw")
		return value != ""
	})
	return value
}
