//go:build versions

package versions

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

const corpusRules = `tables:
  - {match: shop.account_log, key: [account_id], version: ver, deleted: deleted}
  - {match: shop.stock_log, key: [warehouse, product_id], version: updated_at}
  - {match: shop.device_log, key: [device_id], version: ver}
  - {match: shop.tie_log, key: [id], version: ver}
  - {match: shop.заказы, key: [номер], version: версия}
  - {match: shop.final, key: [id], version: version}
  - {match: "*.*", freshness: exact, strategy: `

// corpusRead is a line of the corpus. The databases whose names end in _truth hold the current rows.
type corpusRead struct {
	Name, DB, SQL string
	Params        map[string]string
}

var databaseName = regexp.MustCompile(`\b(shop|crm)\b`)

func (r corpusRead) answer(t *testing.T, to chtest.Endpoint, suffix string) (string, error) {
	rename := func(text string) string { return databaseName.ReplaceAllString(text, "${1}"+suffix) }
	params := url.Values{"database": {rename(r.DB)}, "default_format": {"TSVWithNamesAndTypes"}}
	for name, value := range r.Params {
		params.Set("param_"+name, rename(value))
	}
	text, err := to.Post(t.Context(), "checkout", params, rename(r.SQL))
	lines := strings.Split(strings.ReplaceAll(text, "_truth", ""), "\n")
	if !strings.Contains(r.SQL, "ORDER BY") {
		slices.Sort(lines)
	}
	return strings.Join(lines, "\n"), err
}

func corpusFile(t *testing.T, name string) string {
	text, err := os.ReadFile("../reads/testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// loadCorpus returns the reads that the release can run, with their right answers.
func loadCorpus(t *testing.T, server *chtest.Server) (reads []corpusRead, want map[string]string) {
	lacking := map[string]bool{}
	for sql := range strings.SplitSeq(corpusFile(t, "schema.sql"), ";\n") {
		name := tableName.FindStringSubmatch(sql)[1]
		if lacking[name] || strings.HasSuffix(sql, "VALUES ") {
			continue
		}
		if err := server.RunScript(t.Context(), sql); err != nil {
			t.Logf("the release cannot make %s: %.400s", name, err)
			lacking[name] = true
		}
	}
	want, all := map[string]string{}, 0
	for line := range strings.Lines(corpusFile(t, "reads.jsonl")) {
		var r corpusRead
		if err := json.Unmarshal([]byte(line), &r); err != nil {
			t.Fatal(err)
		}
		all++
		answer, err := r.answer(t, server.Endpoint, "_truth")
		if err == nil && !slices.ContainsFunc(word.FindAllString(r.SQL, -1), func(name string) bool { return lacking[name] }) {
			reads, want[r.Name] = append(reads, r), answer
		}
	}
	if t.Logf("it can run %d of the %d reads", len(reads), all); len(reads) < all*9/10 {
		t.Fatal("that is too few")
	}
	return reads, want
}

var (
	tableName = regexp.MustCompile(`(?:shop|crm)(?:_truth)?\.(\w+)|$`)
	word      = regexp.MustCompile(`\w+`)
)

// sortInCorrelatedSubquery is how 25.8 rejects limit_by there, which the manual states.
const sortInCorrelatedSubquery = "Cannot check Sorting plan step for correlated expressions"

func TestTheCorpusIsExact(t *testing.T) {
	onEachRelease(t, chtest.Options{}, func(t *testing.T, server *chtest.Server) {
		reads, want := loadCorpus(t, server)
		for _, strategy := range []string{"auto", "argmax", "limit_by"} {
			proxy := proxytest.Start(t, corpusRules+strategy+"}\n", server.Endpoint)
			for _, r := range reads {
				got, err := r.answer(t, proxy.Endpoint, "")
				if err != nil && strings.Contains(err.Error(), sortInCorrelatedSubquery) {
					t.Logf("%s, with %s, fails with the release's own error", r.Name, strategy)
				} else if err != nil || got != want[r.Name] {
					t.Errorf("%s, with %s: %s\ngot:\n%.500s\nerror: %.500v\nwant:\n%.500s", r.Name, strategy, r.SQL, got, err, want[r.Name])
				}
			}
		}
	})
}
