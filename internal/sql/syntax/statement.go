// Package syntax parses a statement into one tree: its queries, their clauses and
// sources, and their expressions. Every node keeps its span, so that the text can be spliced.
//
// Parsing never fails, and takes two passes. The first finds every SELECT, clause and table.
// It accepts any syntax between the keywords that matter, and says where it is in doubt.
// The second builds the expressions, and leaves an [Opaque] node for one that it does not know.
package syntax

import (
	"slices"

	"chproxy-dedup/internal/sql/sqltext"
)

// MaxDepth is the deepest nesting of brackets that Parse may be given. The
// server's own parser stops far earlier.
const MaxDepth = 10000

// Span is the tokens from First up to, but without, End.
type Span struct{ First, End int }

// Empty is true of a clause that is absent.
func (s Span) Empty() bool { return s.End <= s.First }

// Has reports whether token i lies in the span.
func (s Span) Has(i int) bool { return s.First <= i && i < s.End }

// Contains reports whether another span lies within this one.
func (s Span) Contains(other Span) bool { return s.First <= other.First && other.End <= s.End }

// Statement is the tree of a statement, or of a list of expressions.
// It is immutable, unless its literals are watched.
type Statement struct {
	*sqltext.Text
	// Queries are those that lie in no SELECT: the statement's own, or the subqueries of a mutation or an expression.
	Queries []*Query
	// Exprs are the items of a list of expressions.
	Exprs []*Expr
	Write Write
	// Selects come in the order in which they end, so inner ones first.
	Selects []*Select
	// Sources are the items of every FROM, and the names that follow IN.
	Sources []*Source
	// Calls are the names of the functions called in expressions, opaque ones included,
	// and the names that may pass a function to APPLY or to a higher-order one.
	Calls []Use
	// Qualifiers are those that lie in no SELECT.
	Qualifiers []Qualifier
	// Shared are the settings that apply to the whole statement.
	Shared []sqltext.Setting
	// Unnamed says that the server makes up a column's name from a subquery's
	// number, or from a name after IN.
	Unnamed bool
	// Doubtful says that a FROM, JOIN or SELECT was taken for a name.
	Doubtful bool

	closing []int32
	// declared are the names of all named subqueries.
	declared map[string]bool
	// queryAt and inSourceAt are keyed by the first token.
	queryAt    map[int]*Query
	inSourceAt map[int]*Source
	// watched is nil unless WatchLiterals was called.
	watched map[int]bool
}

// Use is a function's name, and the SELECT that it belongs to, if any.
type Use struct {
	Name   Ident
	Select *Select
}

// Parse parses a statement.
func Parse(text *sqltext.Text) *Statement {
	p := newParser(text)
	p.statement(p.Whole())
	b := p.newBuilder()
	p.Write = b.write()
	b.selects()
	return p.Statement
}

// ParseExpression parses a list of expressions, such as a filter or a key, into Exprs.
func ParseExpression(text *sqltext.Text) *Statement {
	p := newParser(text)
	p.expression(0, len(text.Tokens), inBrackets)
	b := p.newBuilder()
	p.Exprs = b.roots(p.Whole())
	b.selects()
	return p.Statement
}

// Whole is the span of all tokens.
func (s *Statement) Whole() Span { return Span{0, len(s.Tokens)} }

// HasOtherStatement reports whether the statement runs another, by EXECUTE AS or PARALLEL WITH.
func (s *Statement) HasOtherStatement() bool {
	return s.Kind == sqltext.Other && (s.Is(0, "EXECUTE") || len(s.Split(s.Whole(), "PARALLEL")) > 1)
}

// HasPipe reports whether the statement has the operator |>. The tree takes the stages of such a query for clauses of one SELECT.
func (s *Statement) HasPipe() bool {
	return slices.ContainsFunc(s.Tokens, func(token sqltext.Token) bool { return s.Source(token) == "|>" })
}

// After returns the token that follows token i, or the brackets that i opens.
func (s *Statement) After(i int) int {
	if i >= len(s.closing) {
		return i + 1
	}
	return min(int(s.closing[i])+1, len(s.closing))
}

// Split divides a span at a keyword or symbol, outside brackets.
func (s *Statement) Split(span Span, separator string) []Span {
	if span.Empty() {
		return nil
	}
	var parts []Span
	first := span.First
	for i := first; i < span.End; i = s.After(i) {
		if s.Is(i, separator) && !s.Is(i-1, ".") {
			parts, first = append(parts, Span{first, i}), i+1
		}
	}
	return append(parts, Span{first, span.End})
}

// Inside returns what the brackets that open at token i hold.
func (s *Statement) Inside(i int) Span { return Span{i + 1, int(s.closing[i])} }

// isMatcher reports whether token i selects columns by a pattern, as COLUMNS(…) and * LIKE do.
func (s *Statement) isMatcher(i int) bool {
	return s.Is(i, "COLUMNS") && s.Is(i+1, "(") || s.Is(i, "*") && s.IsAny(i+1, "LIKE", "ILIKE")
}

// IsSubquery reports whether the bracket at token i holds a query.
func (s *Statement) IsSubquery(i int) bool {
	return s.Is(i, "(") && s.IsAny(i+1, "SELECT", "WITH", "FROM")
}

// matchBrackets gives each opening bracket the index of its partner, or the
// number of tokens if it has none, and every other token its own.
func matchBrackets(text *sqltext.Text) []int32 {
	closing := make([]int32, len(text.Tokens))
	var open []int
	for i, token := range text.Tokens {
		closing[i] = int32(i)
		if token.Kind != sqltext.Symbol {
			continue
		}
		switch text.SQL[token.Start] {
		case '(', '[', '{':
			closing[i], open = int32(len(closing)), append(open, i)
		case ')', ']', '}':
			if last := len(open) - 1; last >= 0 {
				closing[open[last]], open = int32(i), open[:last]
			}
		}
	}
	return closing
}
