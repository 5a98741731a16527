//go:build public

package syntax_test

import (
	"encoding/json"
	"flag"
	"os"
	"slices"
	"testing"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

var statements = flag.String("statements", "", `a file of JSON lines, each with "sql" and the "tables" that EXPLAIN AST lists`)

type publicStatement struct {
	SQL    string
	Tables []string
}

func publicStatements(t *testing.T) (all []publicStatement) {
	file, err := os.Open(*statements)
	if err != nil {
		t.Fatalf("give the file as -statements PATH: %v", err)
	}
	defer file.Close()
	for decoder := json.NewDecoder(file); decoder.More(); {
		var known publicStatement
		if err := decoder.Decode(&known); err != nil {
			t.Fatal(err)
		}
		all = append(all, known)
	}
	if len(all) == 0 {
		t.Fatal("the file holds no statement")
	}
	return all
}

func TestNoTableOfThePublicStatementsIsMissed(t *testing.T) {
	var total, invented, doubtful int
	for _, known := range publicStatements(t) {
		total++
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
	t.Logf("%d statements: %d with a table too many, %d in doubt", total, invented, doubtful)
}
