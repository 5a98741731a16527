package doctor

import (
	"cmp"
	"fmt"
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/internal/upstream/catalog"
)

// dictionarySource is the arguments of a dictionary's SOURCE(CLICKHOUSE(...)).
type dictionarySource struct {
	text *syntax.Statement
	// values maps the name of an argument, in capitals, to the token of its value.
	values map[string]int
}

// sourceOf returns no arguments for a table that is not a dictionary over ClickHouse.
func sourceOf(table *catalog.Table) dictionarySource {
	source := dictionarySource{values: map[string]int{}}
	if table.Engine != "Dictionary" {
		return source
	}
	text := syntax.ParseExpression(sqltext.Scan(table.Definition))
	source.text = text
	for i := 0; i < len(text.Tokens); i = text.After(i) {
		if text.Is(i, "SOURCE") && text.Is(i+2, "CLICKHOUSE") && text.Is(i+3, "(") {
			for name, args := i+4, text.Inside(i+3); name+1 < args.End; name = text.After(name + 1) {
				source.values[strings.ToUpper(text.Value(name))] = name + 1
			}
		}
	}
	return source
}

func (s dictionarySource) value(name string) string {
	if token, given := s.values[name]; given {
		return s.text.Value(token)
	}
	return ""
}

// replacing returns the statement that creates the dictionary anew, with another value for one argument.
func (s dictionarySource) replacing(name, value string) string {
	token := s.text.At(s.values[name])
	return "CREATE OR REPLACE" + s.text.SQL[s.text.At(0).End:token.Start] + sqltext.QuoteString(value) + s.text.SQL[token.End:]
}

func (a *audit) checkDictionary(dictionary *catalog.Table) {
	source := sourceOf(dictionary)
	table := a.byName[catalog.Name{Database: cmp.Or(source.value("DB"), dictionary.Name.Database), Table: source.value("TABLE")}]
	fix := Fix{Advice: "Have the dictionary load the current rows, on every server that has it."}
	var stale *catalog.Table
	argument, value := "QUERY", source.value("QUERY")
	if value != "" {
		// A query is not read in the database that DB names.
		stale, value = a.makeExact(innerRead{sql: value, database: "default"})
	} else if table != nil {
		// Through a view, the dictionary's own WHERE, expressions and lookups by key stay as they are.
		stale, value = a.staleRows(table, false, innerRead{around: source.value("WHERE")})
		view := catalog.Name{Database: table.Name.Database, Table: a.spare(dictionary, "_source").Table}
		fix.SQL = []string{fmt.Sprintf("CREATE VIEW %s AS %s", view.SQL(), value)}
		argument, value = "TABLE", view.Table
	}
	if stale == nil {
		return
	}
	if source.value("PASSWORD") == "[HIDDEN]" {
		fix.Advice += " The server hides its password, so create it again yourself, with " + argument + " " + sqltext.QuoteString(value) + "."
	} else {
		fix.SQL = append(fix.SQL, source.replacing(argument, value))
	}
	if source.value("UPDATE_FIELD") != "" {
		fix.Advice += " Remove UPDATE_FIELD too, under which a deleted row never leaves."
	}
	a.found.add(Finding{
		ID: dictionaryStored, Severity: errorIf(a.isExact(stale) && !a.isWaived(dictionary)), Table: dictionary.Name.String(),
		Problem: fmt.Sprintf("it loads the stored rows of %s", stale.Name), Fix: fix,
	})
}
