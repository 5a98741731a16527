// Package keys reads the keys of a table, and works out what rows with one
// sorting key have in common: their partition, their shard, their sample.
//
// It errs towards "nothing". A wrong "no" costs time, and a wrong "yes" gives
// a key twice or brings back an old row.
package keys

import (
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// Key is a list of expressions, such as a sorting or a partition key.
type Key []Term

// Term is one expression of a key.
type Term struct {
	// SQL has its columns quoted, so that equal terms are equal text.
	SQL     string
	Columns []string
	// parts are the text around the columns.
	parts []string
}

// Types gives a column's type. A column whose type is "", and every column of
// a nil Types, is taken for an integer or a time in UTC.
type Types func(column string) string

func (types Types) of(column string) string {
	if types == nil {
		return ""
	}
	return types(column)
}

// Parse splits a key as the server prints it.
func Parse(key string) Key {
	text := syntax.ParseExpression(sqltext.Scan(key))
	span := syntax.Span{End: len(text.Tokens)}
	open := 0
	if text.Is(0, "tuple") {
		open++
	}
	if text.Is(open, "(") && text.After(open) == span.End {
		span = text.Inside(open)
	}
	var terms Key
	for _, item := range text.Split(span, ",") {
		if text.IsAny(item.End-1, "ASC", "DESC") && item.End-item.First > 1 {
			item.End--
		}
		terms = append(terms, termAt(text, item))
	}
	return terms
}

func termAt(text *syntax.Statement, span syntax.Span) Term {
	var t Term
	copied := text.At(span.First).Start
	for i := span.First; i < span.End; i++ {
		if isColumnAt(text, i) {
			t.Columns, t.parts = append(t.Columns, text.Value(i)), append(t.parts, text.SQL[copied:text.At(i).Start])
			copied = text.At(i).End
		}
	}
	t.parts = append(t.parts, text.SQL[copied:max(copied, text.At(span.End-1).End)])
	t.SQL = t.Under("")
	return t
}

// The server prints these as operators and literals, and always in this case.
var keywords = strings.Fields("AND OR NOT IN IS NULL LIKE ILIKE true false")

func isColumnAt(text *syntax.Statement, i int) bool {
	return text.IsName(i) && !text.Is(i+1, "(") && !text.Is(i-1, ".") && (len(text.Tokens) == 1 || !slices.Contains(keywords, text.Raw(i)))
}

// Column is the term that is one column.
func Column(name string) Term {
	return Term{SQL: sqltext.QuoteName(name), Columns: []string{name}, parts: []string{"", ""}}
}

// IsColumn reports whether the term is a column and nothing more.
func (t Term) IsColumn() bool { return len(t.parts) == 2 && t.parts[0]+t.parts[1] == "" }

// Under writes the term with a qualifier, such as "t.", before each column.
func (t Term) Under(qualifier string) string {
	sql := t.parts[0]
	for i, column := range t.Columns {
		sql += qualifier + sqltext.QuoteName(column) + t.parts[i+1]
	}
	return sql
}

// Columns returns the columns that the key's terms read.
func (k Key) Columns() []string {
	var columns []string
	for _, t := range k {
		columns = append(columns, t.Columns...)
	}
	return columns
}

// Has reports whether the key has this term.
func (k Key) Has(wanted Term) bool {
	return slices.ContainsFunc(k, func(t Term) bool { return t.SQL == wanted.SQL })
}

// HasColumns reports whether each of the columns is a term of the key.
func (k Key) HasColumns(columns []string) bool {
	return !slices.ContainsFunc(columns, func(name string) bool { return !k.Has(Column(name)) })
}
