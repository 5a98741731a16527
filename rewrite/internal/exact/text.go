package exact

import (
	"slices"

	"chproxy-dedup/internal/sql/splice"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// text is a piece of SQL with the edits made to it.
//
// A Result is reused for statements that differ only in literals, so it must
// know each literal that a decision rests on. A literal can therefore be read
// only through value and spelling, which take note of it. To every other
// method all strings look alike, and so do all numbers.
type text struct {
	*splice.Editor
	// unwatched shows literals without taking note. No other file uses it.
	unwatched *syntax.Statement

	// These are the finder's findings, for the whole text.
	tokens  []sqltext.Token
	selects []*syntax.Select
	sources []*syntax.Source
	calls   []syntax.Use
	// unnamed says that the server makes up a column's name from a subquery's number, or from a name after IN.
	unnamed bool
}

func newText(parsed *syntax.Statement, editor *splice.Editor) *text {
	return &text{
		unwatched: parsed, Editor: editor,
		tokens: parsed.Tokens, selects: parsed.Selects, sources: parsed.Sources, calls: parsed.Calls, unnamed: parsed.Unnamed,
	}
}

// value returns what token i means, and ties the Result to it if it is a literal.
func (t *text) value(i int) string {
	t.Tie(token(i))
	return t.unwatched.Value(i)
}

// spelling returns a span as it was written, and ties the Result to its literals.
func (t *text) spelling(span syntax.Span) string {
	t.Tie(span)
	return t.unwatched.Spelling(span)
}

// word returns the name, keyword or symbol at token i, and "" for a literal.
func (t *text) word(i int) string {
	if isLiteral(t.At(i)) {
		return ""
	}
	return t.unwatched.Value(i)
}

// Is reports whether token i is the given keyword or symbol.
func (t *text) Is(i int, spelling string) bool {
	return t.unwatched.Is(i, spelling) && !isLiteral(t.At(i))
}

// IsAny reports whether token i is one of the given keywords or symbols.
func (t *text) IsAny(i int, spellings ...string) bool {
	return t.unwatched.IsAny(i, spellings...) && !isLiteral(t.At(i))
}

// These are the methods of syntax.Statement that look at no literal.
func (t *text) At(i int) sqltext.Token                          { return t.unwatched.At(i) }
func (t *text) After(i int) int                                 { return t.unwatched.After(i) }
func (t *text) Inside(i int) syntax.Span                        { return t.unwatched.Inside(i) }
func (t *text) Split(span syntax.Span, at string) []syntax.Span { return t.unwatched.Split(span, at) }
func (t *text) IsName(i int) bool                               { return t.unwatched.IsName(i) }
func (t *text) IsParam(i int) bool                              { return t.unwatched.IsParam(i) }
func (t *text) IsNameParam(i int) bool                          { return t.unwatched.IsNameParam(i) }
func (t *text) IsMatcher(i int) bool                            { return t.unwatched.IsMatcher(i) }
func (t *text) IsSubquery(i int) bool                           { return t.unwatched.IsSubquery(i) }
func (t *text) Declares(name string) bool                       { return t.unwatched.Declares(name) }
func (t *text) Rebinds(s *syntax.Source, name string) bool      { return t.unwatched.Rebinds(s, name) }
func (t *text) OnlyWithin(s *syntax.Source, name string) bool   { return t.unwatched.OnlyWithin(s, name) }

func token(i int) syntax.Span { return syntax.Span{First: i, End: i + 1} }

// unbracketed takes away the parentheses around a whole span.
func (t *text) unbracketed(span syntax.Span) syntax.Span {
	for !span.Empty() && t.Is(span.First, "(") && t.After(span.First) == span.End {
		span = t.Inside(span.First)
	}
	return span
}

func (t *text) hasWith() bool {
	return slices.ContainsFunc(t.selects, func(s *syntax.Select) bool { return !s.WithSpan.Empty() })
}

func isLiteral(token sqltext.Token) bool {
	return token.Kind == sqltext.String || token.Kind == sqltext.Number
}
