//go:build cluster

package cluster_test

import (
	"encoding/json"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

const corpusRules = account + `tables:
  - {match: shop.account_log, key: [account_id], version: ver, deleted: deleted}
  - {match: shop.stock_log, key: [warehouse, product_id], version: updated_at}
  - {match: shop.device_log, key: [device_id], version: ver}
  - {match: shop.tie_log, key: [id], version: ver}
  - {match: shop.заказы, key: [номер], version: версия}
  - {match: shop.final, key: [id], version: version}
  - {match: "*.*", freshness: exact, consistency: latest}
`

var (
	mergeTree    = regexp.MustCompile(`ENGINE = (\w*MergeTree)`)
	databaseName = regexp.MustCompile(`\b(shop|crm)\b`)
)

func testdata(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile("../reads/testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

// loadCorpus writes the rows on the first replica, which also gets the true state in plain tables.
func loadCorpus(t *testing.T) {
	for sql := range strings.SplitSeq(strings.TrimSuffix(strings.TrimSpace(testdata(t, "schema.sql")), ";"), ";\n") {
		switch {
		case strings.Contains(sql, "_truth"):
			pair.First.Must(t, sql)
		case strings.HasPrefix(sql, "INSERT"):
			// Equal blocks are part of the data.
			if _, err := pair.First.Post(t.Context(), "default", url.Values{"insert_deduplicate": {"0"}}, sql); err != nil {
				t.Fatalf("%.200s: %v", sql, err)
			}
		default:
			pair.MustOnBoth(t, mergeTree.ReplaceAllString(sql, "ENGINE = Replicated$1"))
		}
	}
}

type read struct {
	Name, DB, SQL string
	Params        map[string]string
	Differs       bool // the server's own answer is wrong
}

// ask passes each name through rename, and sorts an answer whose order the SQL leaves open.
func (r read) ask(t *testing.T, to chtest.Endpoint, rename func(string) string) (string, error) {
	values := url.Values{"database": {rename(r.DB)}, "default_format": {"TSVWithNamesAndTypes"}}
	for name, value := range r.Params {
		values.Set("param_"+name, rename(value))
	}
	answer, err := to.Post(t.Context(), "checkout", values, rename(r.SQL))
	lines := strings.Split(strings.ReplaceAll(answer, "_truth", ""), "\n")
	if !strings.Contains(r.SQL, "ORDER BY") {
		slices.Sort(lines)
	}
	return strings.Join(lines, "\n"), err
}

func TestTheCorpusIsExactOnTheReplicaThatFetchedIt(t *testing.T) {
	loadCorpus(t)
	proxy := proxytest.Start(t, corpusRules, pair.Second.Endpoint)
	asWritten := func(text string) string { return text }
	toTruth := func(text string) string { return databaseName.ReplaceAllString(text, "${1}_truth") }
	wrongWithout := 0
	for line := range strings.Lines(testdata(t, "reads.jsonl")) {
		var r read
		if err := json.Unmarshal([]byte(line), &r); err != nil {
			t.Fatal(err)
		}
		want, err := r.ask(t, pair.First.Endpoint, toTruth)
		if err != nil {
			t.Fatalf("%s fails on the true state: %v", r.Name, err)
		}
		if got, err := r.ask(t, proxy.Endpoint, asWritten); err != nil || got != want {
			t.Errorf("%s: %s\ngot:\n%s\nerror: %v\nwant:\n%s", r.Name, r.SQL, got, err, want)
		}
		if raw, _ := r.ask(t, pair.Second.Endpoint, asWritten); raw != want {
			wrongWithout++
		} else if r.Differs {
			t.Errorf("%s is right without the proxy: the replica has lost its duplicates", r.Name)
		}
	}
	t.Logf("%d reads are wrong without the proxy", wrongWithout)
	for _, database := range []string{"shop", "crm"} {
		pair.MustOnBoth(t, "DROP DATABASE "+database+" SYNC")
	}
}
