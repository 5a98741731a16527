// Package keys reads the keys of a table, and works out what rows with one
// sorting key have in common: their partition, their shard, their sample.
//
// It errs towards "nothing". A wrong "no" costs time, and a wrong "yes" gives
// a key twice or brings back an old row.
package keys

import (
	"slices"

	"chproxy-dedup/internal/sql/bind"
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
	list := open(key, nil)
	var terms Key
	for _, e := range list.Exprs {
		terms = append(terms, list.term(e))
	}
	return terms
}

// expressions are a key's, with the types of their columns.
type expressions struct {
	*bind.Binder
	types Types
}

func open(key string, types Types) expressions {
	return expressions{bind.New(syntax.ParseKey(sqltext.Scan(key)), bind.Env{}), types}
}

// term takes each name in opaque syntax for a column.
func (list expressions) term(e *syntax.Expr) Term {
	var t Term
	var spans []syntax.Span
	for _, leaf := range bind.InTextOrder(e) {
		names := list.Names(leaf.Span)
		if leaf.Kind == syntax.Identifier {
			names = leaf.Path[:1]
		}
		if list.Resolve(leaf).Kind == bind.LambdaParameter {
			continue
		}
		for _, name := range names {
			t.Columns, spans = append(t.Columns, name.Text), append(spans, name.Span)
		}
	}
	t.parts = list.Around(e.Span, spans)
	t.SQL = t.Under("")
	return t
}

// columnOf is "" for any expression but a whole column.
func columnOf(e *syntax.Expr) string {
	if e.Kind != syntax.Identifier || len(e.Path) > 1 {
		return ""
	}
	return e.Path[0].Text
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
