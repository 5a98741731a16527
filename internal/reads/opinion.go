package reads

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/AfterShip/clickhouse-sql-parser/parser"
	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/internal/upstream/catalog"
)

// The parser recurses without a limit, on brackets and on chains of operators,
// and a stack overflow cannot be recovered from.
const (
	maxParsedBytes = 32 << 10
	maxParsedDepth = 200
)

var errSyntax = errors.New("the server cannot parse the statement")

// missedTable is the reason of a refusal for a table that package syntax missed, or may have.
const missedTable = "syntax"

// secondOpinion checks that package syntax missed no table. The parser rejects valid
// SQL and has faults of its own, so the server settles what it cannot.
func (e *environment) secondOpinion(text *sqltext.Text) (Path, error) {
	if e.offline || e.who.AlwaysEventual() {
		return ByFinder, nil
	}
	found := syntax.Parse(text)
	// The words alone decide this, so that it does not rest on the tree.
	if !found.Doubtful && !text.HasKeyword("FROM") {
		return ByFinder, nil
	}
	names, sql := tableNames(found), text.SQL
	if len(sql) > maxParsedBytes {
		sql = found.Outline()
	}
	if !found.Doubtful && len(sql) <= maxParsedBytes && text.Depth <= maxParsedDepth {
		if parsed, err := parserTables(sql); err == nil && missing(parsed, names) == "" {
			return ByParser, nil
		}
	}
	return ByServer, e.askServer(found, names)
}

// tableNames spells the tree's tables as the parser and the server do, with a parameter's own name for its value.
func tableNames(found *syntax.Statement) []string {
	var names []string
	for _, source := range found.Sources {
		if source.Kind != syntax.Table || source.In {
			continue
		}
		name := source.Name.Text
		if !source.Database.Absent() {
			name = source.Database.Text + "." + name
		}
		names = append(names, name)
	}
	return names
}

// missing returns a name that is listed more often than it was found.
func missing(listed, found []string) string {
	counts := map[string]int{}
	for _, name := range found {
		counts[name]++
	}
	for _, name := range listed {
		if counts[name]--; counts[name] < 0 {
			return name
		}
	}
	return ""
}

// parserTables lists the tables that the parser sees after FROM and JOIN.
func parserTables(sql string) (names []string, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the parser panicked: %v", cause)
		}
	}()
	statements, err := parser.NewParser(sql).ParseStmts()
	if len(statements) > 1 {
		return nil, errors.New("there are several statements")
	}
	for _, parsed := range statements {
		parser.Walk(parsed, func(node parser.Expr) bool {
			if source, ok := node.(*parser.TableExpr); ok {
				names = append(names, tableOf(source.Expr)...)
			}
			return true
		})
	}
	return names, err
}

func tableOf(source parser.Expr) []string {
	if aliased, ok := source.(*parser.AliasExpr); ok {
		source = aliased.Expr
	}
	table, ok := source.(*parser.TableIdentifier)
	switch {
	case !ok:
		return nil
	case table.Database == nil:
		return []string{table.Table.Name}
	}
	return []string{table.Database.Name + "." + table.Table.Name}
}

// askServer compares the tree's tables with those of EXPLAIN AST.
func (e *environment) askServer(found *syntax.Statement, names []string) error {
	rows, err := e.explainAST(found)
	switch {
	case err != nil && !rejected(err):
		return err
	case ch.IsErr(err, proto.ErrSyntaxError) && e.isSyntaxError(found.Text):
		return errSyntax
	case (err != nil || len(rows) == 0) && found.Doubtful:
		return unlocated("")
	}
	var listed []string
	for _, row := range rows {
		if name, ok := strings.CutPrefix(strings.TrimLeft(row[0], " "), "TableIdentifier "); ok {
			listed = append(listed, asPrinted(name))
		}
	}
	for i, name := range names {
		names[i] = asPrinted(name)
	}
	// The server lists a WITH clause twice at times, so without a doubt only the names count.
	if !found.Doubtful {
		slices.Sort(listed)
		listed = slices.Compact(listed)
	}
	if name := missing(listed, names); name != "" {
		return unlocated(name)
	}
	return nil
}

// explainAST spends no quota of the caller's where it can: parsing is the same for all.
func (e *environment) explainAST(found *syntax.Statement) ([][]string, error) {
	query := catalog.Query{SQL: "EXPLAIN AST " + found.Outline()}
	if account := e.view.Privileged(); account != e.view {
		if rows, err := account.Ask(e.ctx, query); !catalog.AccountFailed(err) {
			return rows, err
		}
	}
	if found.Kind == sqltext.Select && e.explainsUncounted() && e.view.Quota(e.ctx).Queries {
		if rows, err := e.ask(catalog.Query{SQL: statement.Uncounted("SELECT explain FROM ("+query.SQL+")", "''")}); !rejected(err) {
			return rows, err
		}
	}
	return e.ask(query)
}

// asPrinted is the part of a name that EXPLAIN AST, which quotes nothing, shows for certain.
func asPrinted(name string) string {
	name, _, _ = strings.Cut(name, "\n")
	name, _, _ = strings.Cut(name, " (alias ")
	return name
}

func unlocated(name string) error {
	cause := "the proxy cannot tell which tables the statement reads"
	if name != "" {
		cause = "the server reads " + sqltext.QuoteName(name) + " in a place where the proxy finds no table"
	}
	return &statement.Refusal{
		Reason: missedTable, Cause: cause, Remedy: "Quote the names that are keywords, or write that part of the statement another way",
	}
}

// isSyntaxError reports whether the server is sure to reject the statement as
// it stands. The answer could differ only under settings that affect parsing.
func (e *environment) isSyntaxError(text *sqltext.Text) bool {
	for _, name := range []string{"dialect", "implicit_select", "max_query_size", "allow_settings_after_format_in_insert"} {
		if _, given := e.settings[name]; given {
			return false
		}
	}
	if e.offline || e.setting("dialect").Value != "clickhouse" || text.Kind == sqltext.Other || text.Kind == sqltext.Insert && !text.Insert.Select {
		return false
	}
	sql := text.SQL
	if text.Insert != nil && text.Insert.DataStart >= 0 {
		sql = sql[:text.Insert.DataStart]
	}
	_, err := e.ask(catalog.Query{SQL: "SELECT formatQuery(" + sqltext.QuoteString(sql) + ")"})
	return ch.IsErr(err, proto.ErrSyntaxError) && !strings.Contains(err.Error(), "Max query size")
}
