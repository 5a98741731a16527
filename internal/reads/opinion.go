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

// missedTable is the reason of a refusal for a table that the finder missed, or may have.
const missedTable = "syntax"

// secondOpinion checks that the finder missed no table. The parser rejects valid
// SQL and has faults of its own, so the server settles what it cannot.
func (e *environment) secondOpinion(text *sqltext.Text) (Path, error) {
	if e.offline || e.who.AlwaysEventual() {
		return ByFinder, nil
	}
	found := syntax.Parse(text)
	if !found.Doubtful && !hasFrom(text) {
		return ByFinder, nil
	}
	names, sql := e.tableNames(found), text.SQL
	if len(sql) > maxParsedBytes {
		sql = outline(found)
	}
	if !found.Doubtful && len(sql) <= maxParsedBytes && text.Depth <= maxParsedDepth {
		if parsed, err := parserTables(sql); err == nil && missing(parsed, names) == "" {
			return ByParser, nil
		}
	}
	return ByServer, e.askServer(found, names)
}

// hasFrom looks at the words alone, so that it does not rest on the finder.
func hasFrom(text *sqltext.Text) bool {
	for i := range text.Tokens {
		if text.Is(i, "FROM") {
			return true
		}
	}
	return false
}

// tableNames spells the finder's tables as the parser and the server do.
func (e *environment) tableNames(found *syntax.Statement) []string {
	var names []string
	for _, source := range found.Sources {
		if source.Kind != syntax.Table || source.In {
			continue
		}
		name := placeholder(found, source.NameToken)
		if source.DatabaseToken != syntax.None {
			name = placeholder(found, source.DatabaseToken) + "." + name
		}
		names = append(names, name)
	}
	return names
}

// placeholder returns a name, with a parameter's own name for its value.
func placeholder(found *syntax.Statement, i int) string {
	if found.IsParam(i) {
		return found.Value(i + 1)
	}
	return found.Value(i)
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

// askServer compares the finder's tables with those of EXPLAIN AST.
func (e *environment) askServer(found *syntax.Statement, names []string) error {
	// Parsing is the same for all, so no quota of the caller's is spent on it.
	query := catalog.Query{SQL: "EXPLAIN AST " + outline(found)}
	rows, err := e.view.Privileged().Ask(e.ctx, query)
	if catalog.AccountFailed(err) {
		rows, err = e.ask(query)
	}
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

// outline returns the statement for a parser: without its data, without parameters, which
// would need values, and without the long lists and strings that make most large statements large.
func outline(found *syntax.Statement) string {
	const longString = 1024
	var sql strings.Builder
	if n := len(found.Selects); n > 0 && found.Selects[n-1].Implicit {
		sql.WriteString("SELECT ")
	}
	copied := found.At(0).Start
	for i := 0; i < len(found.Tokens); i++ {
		last := i
		var with string
		switch {
		case found.IsNameParam(i):
			last, with = found.After(i)-1, sqltext.QuoteName(found.Value(i+1))
		case found.IsParam(i):
			last, with = found.After(i)-1, " 1 "
		case found.Is(i, "[") || found.Is(i, "(") && found.Is(i-1, "IN"):
			if last = lastOfLiterals(found.Text, i); last == i {
				continue
			}
			with = found.Raw(i) + "1" + found.Raw(last)
		case found.At(i).Kind == sqltext.String && len(found.Raw(i)) > longString:
			with = "''"
		default:
			continue
		}
		sql.WriteString(found.SQL[copied:found.At(i).Start])
		sql.WriteString(with)
		i, copied = last, found.At(last).End
	}
	sql.WriteString(found.SQL[copied:found.At(len(found.Tokens)-1).End])
	return sql.String()
}

// lastOfLiterals returns the closing bracket of a list that holds no word, or else the opening one.
func lastOfLiterals(text *sqltext.Text, open int) int {
	depth := 0
	for i := open; ; i++ {
		switch kind := text.At(i).Kind; {
		case text.IsAny(i, "(", "["):
			depth++
		case text.IsAny(i, ")", "]"):
			if depth--; depth == 0 {
				return i
			}
		case kind != sqltext.String && kind != sqltext.Number && !text.IsAny(i, ",", "-"):
			return open
		}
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
