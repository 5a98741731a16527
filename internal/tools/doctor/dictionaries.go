package doctor

import (
	"cmp"
	"fmt"
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
)

// checkDictionary judges one that loads from this server.
func (c *checkup) checkDictionary(dictionary *catalog.Table) {
	source := dictionary.Declared().Source
	table := c.byName[catalog.Name{Database: cmp.Or(source["DB"].Value, dictionary.Name.Database), Table: source["TABLE"].Value}]
	query := source["QUERY"].Value
	if query == "" && table != nil {
		query = "SELECT * FROM " + table.Name.SQL() + strings.TrimSuffix(" WHERE "+source["WHERE"].Value, " WHERE ")
	}
	// A query is not read in the database that DB names.
	const database = "default"
	fault := c.judge.Loads(dictionary, query, database)
	if fault == nil {
		return
	}
	fix := Fix{Advice: "Have the dictionary load the current rows, on every server that has it."}
	argument, value := "QUERY", c.exactQuery(query, database, nil)
	if source["QUERY"].Value == "" && value != "" {
		// Through a view, the dictionary's own WHERE, expressions and lookups by key stay as they are.
		view := catalog.Name{Database: table.Name.Database, Table: c.spare(dictionary, "_source").Table}
		fix.SQL = []string{fmt.Sprintf("CREATE VIEW %s AS %s", view.SQL(), c.exactQuery(everyColumn(table), database, nil))}
		argument, value = "TABLE", view.Table
	}
	switch definition, given := dictionary.Definition, source[argument]; {
	case value == "":
	case source["PASSWORD"].Value == "[HIDDEN]":
		fix.Advice += " The server hides its password, so create it again yourself, with " + argument + " " + sqltext.QuoteString(value) + "."
	default:
		fix.SQL = append(fix.SQL, "CREATE OR REPLACE"+definition[len("CREATE"):given.Start]+sqltext.QuoteString(value)+definition[given.End:])
	}
	if source["UPDATE_FIELD"].Value != "" {
		fix.Advice += " Remove UPDATE_FIELD too, under which a deleted row never leaves."
	}
	c.found.add(Finding{
		ID: dictionaryStored, Severity: errorIf(c.isExact(fault.Source) && !c.isWaived(dictionary)), Table: dictionary.Name.String(),
		Problem: fmt.Sprintf("it loads the stored rows of %s", fault.Source.Name), Fix: fix,
	})
}

// everyColumn selects those too that * leaves out.
func everyColumn(table *catalog.Table) string {
	query := "SELECT *"
	for _, column := range table.Columns {
		if column.Kind == "MATERIALIZED" || column.Kind == "ALIAS" {
			query += ", " + sqltext.QuoteName(column.Name)
		}
	}
	return query + " FROM " + table.Name.SQL()
}
