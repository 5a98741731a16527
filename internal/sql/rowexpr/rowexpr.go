// Package rowexpr finds the columns in an expression over one table's row, such
// as a tombstone's condition or an ALIAS, so that it can be written into other SQL.
package rowexpr

import (
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
)

// Expr is immutable.
type Expr struct {
	// Columns are those that it reads, once each. Missing are the names that the table lacks.
	Columns, Missing []string
	uses             []use
	// parts are the text around the uses.
	parts []string
}

// use is a column, or a subcolumn of it such as the `litres` of `reading.litres`.
type use struct{ column, subcolumn string }

// Parse takes an expression without subqueries, and what tells the table's columns.
func Parse(sql string, has func(column string) bool) *Expr {
	text, e, copied := sqltext.Scan(sql), &Expr{}, 0
	parameters := lambdaParameters(text)
	for i := 0; i < len(text.Tokens); i++ {
		if text.IsAny(i-1, "AS", "::") && text.Is(i+1, "(") { // a type with arguments
			i = text.Closing(i + 1)
		}
		if !text.IsName(i) || text.Is(i+1, "(") || text.IsAny(i-1, ".", "AS", "::") || parameters[text.Value(i)] || IsKeyword(text, i) {
			continue
		}
		first, path := i, text.Value(i)
		for ; text.Is(i+1, ".") && text.IsName(i+2); i += 2 {
			path += "." + text.Value(i+2)
		}
		found := split(path, has)
		if found.column == "" {
			e.Missing = append(e.Missing, path)
			continue
		}
		e.uses, e.parts = append(e.uses, found), append(e.parts, sql[copied:text.At(first).Start])
		copied = int(text.At(i).End)
		if !slices.Contains(e.Columns, found.column) {
			e.Columns = append(e.Columns, found.column)
		}
	}
	e.parts = append(e.parts, sql[copied:])
	return e
}

// operators are followed by an operand.
var operators = strings.Fields("AND OR NOT IN IS LIKE ILIKE REGEXP BETWEEN AS CASE WHEN THEN ELSE")

// IsKeyword reports whether the word at token i of an expression is part of an operator or a constant.
// Words such as end, from and day are names, unless they stand where no name can.
func IsKeyword(text *sqltext.Text, i int) bool {
	switch {
	case text.At(i).Kind != sqltext.Word:
		return false
	case text.IsAny(i, operators...), text.IsAny(i, "NULL", "TRUE", "FALSE", "NAN", "INF", "DISTINCT"):
		return true
	case text.IsAny(i, "DATE", "TIMESTAMP", "INTERVAL"):
		next := text.At(i + 1).Kind
		negative := text.Is(i+1, "-") && text.IsName(i+3) && !text.IsAny(i+3, operators...)
		return next == sqltext.String || next == sqltext.Number || text.Is(i, "INTERVAL") && (negative || text.Is(i+1, "{"))
	case text.Is(i-1, "("):
		return text.Is(i-2, "trim") && text.IsAny(i, "BOTH", "LEADING", "TRAILING") || text.Is(i-2, "extract") && text.Is(i+1, "FROM")
	}
	previous := text.At(i - 1).Kind
	return previous == sqltext.String || previous == sqltext.Number || text.IsAny(i-1, ")", "]", "}") ||
		text.IsName(i-1) && text.IsAny(i, "END", "FROM", "FOR", "DIV", "MOD") && !text.IsAny(i-1, operators...)
}

// split takes the longest start of a dotted path that is a column.
func split(path string, has func(string) bool) use {
	for end := len(path); end > 0; end = strings.LastIndexByte(path[:end], '.') {
		if has(path[:end]) {
			return use{path[:end], strings.TrimPrefix(path[end:], ".")}
		}
	}
	return use{}
}

func lambdaParameters(text *sqltext.Text) map[string]bool {
	parameters := map[string]bool{}
	for arrow := range text.Tokens {
		if !text.Is(arrow, "->") {
			continue
		}
		parameters[text.Value(arrow-1)] = true
		for i := arrow - 2; text.Is(arrow-1, ")") && (text.IsName(i) || text.Is(i, ",")); i-- {
			parameters[text.Value(i)] = true
		}
	}
	return parameters
}

// TakesSubcolumn reports whether it reads a part of a column by its name.
func (e *Expr) TakesSubcolumn() bool {
	return strings.Contains(e.With(func(string) string { return "" }), "getSubcolumn(")
}

// With writes the expression with other SQL for each column. A subcolumn is taken from its whole column.
func (e *Expr) With(column func(name string) string) string {
	var sql strings.Builder
	for i, u := range e.uses {
		value := column(u.column)
		if u.subcolumn != "" {
			value = "getSubcolumn(" + value + ", " + sqltext.QuoteString(u.subcolumn) + ")"
		}
		sql.WriteString(e.parts[i] + value)
	}
	return sql.String() + e.parts[len(e.uses)]
}
