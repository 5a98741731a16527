package rewrite_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/rewrite"
)

var update = flag.Bool("update", false, "write the results into the case files, to be reviewed in the diff")

// A case file holds paragraphs, each a note and then lines of `key: value`.
//
//	query    the statement
//	policy   a table rule, which comes before those of fixture_test.go
//	setting  name=value, as the request or the profile has it
//	param    name=value
//	user     readonly, a name from fixture_test.go's users, or both
//	server   lacks NAME, for an older server without that setting
//	form     a cheaper form, which is taken wherever it is offered
//
// The result follows: `unchanged`, or `sql` with any `sends` and `passes`, or `refused`, or `error`.
type testCase struct {
	place         string
	given, result []string
}

var resultLine = regexp.MustCompile(`^(unchanged|sql|sends|passes|refused|error)\b`)

func (c testCase) values(key string) (values []string) {
	for _, line := range c.given {
		if value, found := strings.CutPrefix(line, key+": "); found {
			values = append(values, value)
		}
	}
	return values
}

func (c testCase) value(key string) string { return strings.Join(c.values(key), "\n") }

func caseFiles(t testing.TB) []string {
	t.Helper()
	files, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("no case files: %v", err)
	}
	return files
}

func readCases(t testing.TB, file string) (cases []testCase) {
	t.Helper()
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	number := 1
	for paragraph := range strings.SplitSeq(strings.TrimSpace(string(text)), "\n\n") {
		c := testCase{place: fmt.Sprintf("%s:%d", file, number)}
		for line := range strings.SplitSeq(paragraph, "\n") {
			if resultLine.MatchString(line) {
				c.result = append(c.result, line)
			} else {
				c.given = append(c.given, line)
			}
		}
		cases, number = append(cases, c), number+len(c.given)+len(c.result)+1
	}
	return cases
}

func allCases(t testing.TB) (cases []testCase) {
	t.Helper()
	for _, file := range caseFiles(t) {
		cases = append(cases, readCases(t, file)...)
	}
	return cases
}

// plainName is a name whose quotes the case files leave out, to be easier to read.
var plainName = regexp.MustCompile("`(\\w+)`")

func outcome(request rewrite.Request) []string {
	result, err := rewrite.Exact(request)
	if refusal, refused := errors.AsType[*rewrite.Refusal](err); refused {
		return []string{"refused: (" + refusal.Reason + ") " + refusal.Error()}
	}
	if err != nil {
		return []string{"error: " + err.Error()}
	}
	lines := []string{"unchanged"}
	if result.SQL != request.SQL {
		lines[0] = "sql: " + plainName.ReplaceAllString(result.SQL, "$1")
	}
	for _, setting := range result.Settings {
		lines = append(lines, "sends: "+setting.Name+"="+setting.Value)
	}
	for _, read := range result.Reads {
		if read.Passed != nil {
			lines = append(lines, "passes: ("+read.Passed.Reason+") "+read.Table.String())
		}
	}
	return lines
}

func TestEachCaseGivesItsSQLOrItsRefusal(t *testing.T) {
	for _, file := range caseFiles(t) {
		var updated []string
		for _, c := range readCases(t, file) {
			got := outcome(requestOf(t, c))
			updated = append(updated, strings.Join(slices.Concat(c.given, got), "\n"))
			if !*update && !slices.Equal(got, c.result) {
				t.Errorf("%s: %s\ngot:  %s\nwant: %s", c.place, c.value("query"), strings.Join(got, "\n      "), strings.Join(c.result,
					"\n      "))
			}
		}
		if *update {
			if err := os.WriteFile(file, []byte(strings.Join(updated, "\n\n")+"\n"), 0o600); err != nil {
				t.Fatal(err)
			}
		}
	}
}

// withLiteral changes one literal of a statement, and its leading comment.
func withLiteral(text *sqltext.Text, token sqltext.Token) string {
	other := map[sqltext.TokenKind]string{sqltext.String: "'events'", sqltext.Number: "0"}[token.Kind]
	if other == "" {
		other = text.Source(token)
	}
	return "/* again */ " + text.SQL[:token.Start] + other + text.SQL[token.End:]
}

func TestApplyGivesWhatExactWouldOrDeclines(t *testing.T) {
	applied, declined := 0, 0
	for _, c := range allCases(t) {
		request := requestOf(t, c)
		first, err := rewrite.Exact(request)
		if err != nil {
			continue
		}
		text := sqltext.Scan(request.SQL)
		for _, token := range text.Tokens {
			request.SQL = withLiteral(text, token)
			got, ok := first.Apply(request.SQL)
			if !ok {
				declined++
				continue
			}
			applied++
			if want, err := rewrite.Exact(request); err != nil || got != want.SQL || !slices.Equal(first.Settings, want.Settings) {
				t.Errorf("%s: %s\napplied as %s\nbut a rewrite gives %+v, %v", c.place, request.SQL, got, want, err)
			}
		}
	}
	if applied == 0 || declined == 0 {
		t.Errorf("%d were applied and %d declined", applied, declined)
	}
}

// wantRepeatable also shows that the rewrite of any text ends, and does not panic.
func wantRepeatable(t *testing.T, request rewrite.Request) {
	t.Helper()
	if result, err := rewrite.Exact(request); err == nil {
		if again, ok := result.Apply(request.SQL); !ok || again != result.SQL {
			t.Errorf("%q was rewritten as %q, and applied as %q", request.SQL, result.SQL, again)
		}
	}
}

func TestAStatementWithAnyStretchMissingIsStillHandled(t *testing.T) {
	for _, c := range allCases(t) {
		request := requestOf(t, c)
		text := sqltext.Scan(request.SQL)
		for i, first := range text.Tokens {
			for _, next := range []int{i + 1, i + 2, i + 3, len(text.Tokens)} {
				request.SQL = text.SQL[:first.Start] + text.SQL[text.At(next).Start:]
				wantRepeatable(t, request)
			}
		}
	}
}

func TestWorkThatGrowsFasterThanTheStatementIsBounded(t *testing.T) {
	const many = 3000
	for sql, refused := range map[string]bool{
		"SELECT 1" + strings.Repeat(" UNION ALL SELECT k FROM log", many):                                              false,
		"SELECT 1 FROM r" + strings.Repeat(", log", many):                                                              true,
		"SELECT [1] AS a" + strings.Repeat(", k IN a", many) + " FROM log":                                             false,
		"WITH " + strings.Repeat("1 AS a, ", many) + "SELECT 1" + strings.Repeat(" UNION ALL SELECT k FROM log", many): true,
	} {
		got := outcome(requestOf(t, testCase{given: []string{"query: " + sql}}))[0]
		if strings.HasPrefix(got, "refused: (nesting_limit)") != refused {
			t.Errorf("%.60s gave %.100s", sql, got)
		}
	}
}

func FuzzExact(f *testing.F) {
	for _, c := range allCases(f) {
		f.Add(c.value("query"))
	}
	request := requestOf(f, testCase{given: []string{"form: candidate_keys", "form: top_keys"}})
	f.Fuzz(func(t *testing.T, sql string) {
		request.SQL = sql
		wantRepeatable(t, request)
	})
}

func BenchmarkCases(b *testing.B) {
	var requests []rewrite.Request
	for _, c := range allCases(b) {
		requests = append(requests, requestOf(b, c))
	}
	for i := 0; b.Loop(); i++ {
		_, _ = rewrite.Exact(requests[i%len(requests)]) // a refusal is timed too
	}
}
