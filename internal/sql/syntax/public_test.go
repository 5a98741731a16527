//go:build public

package syntax_test

import (
	"bufio"
	"encoding/json"
	"flag"
	"os"
	"slices"
	"testing"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

var statements = flag.String("statements", "", `a file of JSON lines, each with "sql" and the "tables" that EXPLAIN AST lists`)

func TestNoTableOfThePublicStatementsIsMissed(t *testing.T) {
	file, err := os.Open(*statements)
	if err != nil {
		t.Fatalf("give the file as -statements PATH: %v", err)
	}
	defer file.Close()
	var total, invented, doubtful int
	for decoder := json.NewDecoder(bufio.NewReader(file)); decoder.More(); total++ {
		var known struct {
			SQL    string
			Tables []string
		}
		if err := decoder.Decode(&known); err != nil {
			t.Fatal(err)
		}
		parsed := syntax.Parse(sqltext.Scan(known.SQL))
		found := tables(parsed)
		for _, table := range known.Tables {
			if i := slices.Index(found, table); i >= 0 {
				found = slices.Delete(found, i, i+1)
			} else {
				t.Errorf("missed %s in: %s", table, known.SQL)
			}
		}
		if len(found) > 0 {
			invented++
			t.Logf("invented %q in: %s", found, known.SQL)
		}
		if parsed.Doubtful {
			doubtful++
			t.Logf("in doubt about: %s", known.SQL)
		}
	}
	if total == 0 {
		t.Fatal("the file holds no statement")
	}
	t.Logf("%d statements: %d with a table too many, %d in doubt", total, invented, doubtful)
}
