package doctor

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"chproxy-dedup/internal/schema/tombstone"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/internal/upstream/catalog"
)

// Views and dictionaries read their tables inside the server, where the proxy cannot
// help. This file judges such reads, and writes plain SQL that makes them exact.

// liveTest returns the rule's test for a live row or, where no rule speaks, a known tool's. It is nil if there is none.
func (e *estate) liveTest(table *catalog.Table) *tombstone.Test {
	chosen, _ := e.ruledTombstone(table)
	if found, unused := e.unusedMark(table); unused && found.tool != nil {
		chosen = found.tombstone
	}
	test, _ := testOf(table, chosen) // a fault in it is a finding of its own
	return test
}

// currentRows returns a query for the current rows of a table, which may stand in front of the one that stores them.
func (e *estate) currentRows(table *catalog.Table) string {
	store, query := e.store(table), "SELECT *"
	for _, column := range table.Columns {
		if column.Kind == "MATERIALIZED" || column.Kind == "ALIAS" {
			query += ", " + sqltext.QuoteName(column.Name)
		}
	}
	query += " FROM " + table.Name.SQL()
	if len(e.strictest(store).Key) == 0 {
		query += " FINAL"
	} else {
		if version := e.version(store); version != "" {
			query += " ORDER BY " + sqltext.QuoteName(version) + " DESC"
		}
		query = "SELECT * FROM (" + query + " LIMIT 1 BY " + keySQL(e.rowKey(store)) + ")"
	}
	if test := e.liveTest(store); test != nil {
		query += " WHERE " + test.Alive(sqltext.QuoteName)
	}
	return query
}

// innerRead is a query that the server runs by itself.
type innerRead struct {
	sql, database string
	// around is the SQL that takes the query's rows, and may hide tombstones for it.
	around string
	// trigger is the table whose inserted rows stand in for it, in a materialized view.
	trigger *catalog.Table
	// knownStale is a table that the query is known to read wrongly, whatever it looks like.
	knownStale *catalog.Table
	depth      int
}

// tableOf returns the table that a source names, or nil.
func (e *estate) tableOf(query *syntax.Statement, source *syntax.Source, database string) *catalog.Table {
	if source.Kind == syntax.Subquery || source.NameToken == syntax.None {
		return nil
	}
	name := query.Value(source.NameToken)
	if source.DatabaseToken != syntax.None {
		database = query.Value(source.DatabaseToken)
	} else if source.Binding(name) != syntax.Unbound {
		return nil
	}
	return e.byName[catalog.Name{Database: database, Table: name}]
}

// makeExact returns a table of which the query reads stale rows, and a query that does not. The table is nil if all is well.
func (e *estate) makeExact(read innerRead) (stale *catalog.Table, exact string) {
	query := syntax.Parse(sqltext.Scan(read.sql))
	edits := map[int]edit{}
	for _, source := range query.Sources {
		table := e.tableOf(query, source, read.database)
		if table == nil || table == read.trigger || source.Kind != syntax.Table {
			continue
		}
		found, rows := e.staleRows(table, source.Final, read)
		if found == nil {
			continue
		}
		stale, rows = found, "("+rows+")"
		if source.AliasToken != syntax.None {
			rows += " AS " + query.Raw(source.AliasToken)
		} else if !source.In {
			rows += " AS " + sqltext.QuoteName(table.Name.Table)
		}
		edits[source.Span.First] = edit{source.Span.End, rows}
		// A subquery is in no database, so database.table.column loses its first part.
		for i := range query.Tokens {
			if query.Is(i+1, ".") && query.Is(i+3, ".") && query.Value(i) == table.Name.Database && query.Value(i+2) == table.Name.Table {
				edits[i] = edit{i + 2, ""}
			}
		}
	}
	exact = read.sql
	// From the last to the first, so that an edit moves no position that is still to come.
	for _, first := range slices.Backward(slices.Sorted(maps.Keys(edits))) {
		exact = exact[:query.At(first).Start] + edits[first].text + exact[query.At(edits[first].end-1).End:]
	}
	return stale, exact
}

// edit replaces the tokens from its own up to, but without, end.
type edit struct {
	end  int
	text string
}

// staleRows judges one table of a query, and returns what to read in its place.
func (e *estate) staleRows(table *catalog.Table, final bool, read innerRead) (stale *catalog.Table, instead string) {
	whole := read.around + "\n" + read.sql
	if table.Engine == "View" && read.depth < maxNesting {
		return e.makeExact(innerRead{sql: table.Query, database: table.Name.Database, around: whole, depth: read.depth + 1})
	}
	store, text := e.store(table), sqltext.Scan(whole)
	if len(e.rowKey(store)) == 0 {
		return nil, ""
	}
	final = final || slices.ContainsFunc(text.Settings(), func(s sqltext.Setting) bool { return s.Name == "final" && s.Value != "0" })
	test := e.liveTest(store)
	hidesDeleted := test == nil || !slices.ContainsFunc(test.Columns, func(name string) bool { return !mentions(text, name) })
	if table != read.knownStale && hidesDeleted && (final && collapses(store) || e.picksRows(store, text)) {
		return nil, ""
	}
	return store, e.currentRows(table)
}

// picksRows takes a query at its word if it groups rows, by GROUP BY, LIMIT BY or a window, and uses what tells them apart.
func (e *estate) picksRows(store *catalog.Table, text *sqltext.Text) bool {
	groups := false
	for i := range text.Tokens {
		groups = groups || text.Is(i, "BY") && !text.Is(i-1, "ORDER") || text.Is(i, "DISTINCT")
	}
	decider := cmp.Or(roles(store).Sign, e.version(store))
	isEventLog := decider == "" && isPlain(store)
	return groups && (holdsParts(store) || isEventLog || mentions(text, decider))
}

// isRefreshed tells a materialized view that runs on a schedule from one that runs on each insert.
func isRefreshed(view *catalog.Table) bool {
	return strings.EqualFold(sqltext.Scan(view.Definition).Raw(afterViewName), "REFRESH")
}

// afterViewName is the token that follows CREATE MATERIALIZED VIEW database . name.
const afterViewName = 6
