package rewrite

import (
	"slices"

	"chproxy-dedup/internal/sql/rowexpr"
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
	// unwatched shows literals without taking note. No other file uses it.
	unwatched *syntax.Statement
	// decisive collects the literals that were read. It is nil for SQL from the
	// catalog or a setting, which is the same whenever the Result is reused.
	decisive map[int]bool
	edits    map[mark][]edit

	// These are the finder's findings, for the whole text.
	tokens  []sqltext.Token
	selects []*syntax.Select
	sources []*syntax.Source
	calls   []syntax.Use
	// unnamed says that the server makes up a column's name from a subquery's number, or from a name after IN.
	unnamed bool
}

func newText(parsed *syntax.Statement) *text {
	return &text{
		unwatched: parsed, edits: map[mark][]edit{},
		tokens: parsed.Tokens, selects: parsed.Selects, sources: parsed.Sources, calls: parsed.Calls, unnamed: parsed.Unnamed,
	}
}

// value returns what token i means, and ties the Result to it if it is a literal.
func (t *text) value(i int) string {
	if t.decisive != nil && isLiteral(t.At(i)) {
		t.decisive[i] = true
	}
	return t.unwatched.Value(i)
}

// spelling returns a span as it was written, and ties the Result to its literals.
func (t *text) spelling(span syntax.Span) string {
	for i := span.First; i < span.End; i++ {
		t.value(i)
	}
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

// edit replaces a document's text from the mark that it is filed under up to end.
type edit struct {
	end  mark
	with fragment
}

func (t *text) insert(at mark, with fragment) {
	t.edits[at] = slices.Insert(t.edits[at], 0, edit{at, with})
}

// replace wins over every edit within the span.
func (t *text) replace(span syntax.Span, with fragment) {
	from := before(span.First)
	t.edits[from] = append(t.edits[from], edit{after(span.End - 1), with})
}

func token(i int) syntax.Span { return syntax.Span{First: i, End: i + 1} }

// stretch is the text between two marks as it was written.
func (t *text) stretch(from, to mark) fragment {
	p := piece{from: from, to: to}
	if t.decisive == nil {
		return raw(p.in(t.unwatched.Text))
	}
	return fragment{p}
}

// edited is a span with the edits made in it so far.
func (t *text) edited(span syntax.Span) fragment {
	if span.Empty() {
		return nil
	}
	return t.between(before(span.First), after(span.End-1))
}

func (t *text) between(from, to mark) fragment {
	var whole fragment
	copied := from
	for at := from; at <= to && len(t.edits) > 0; at++ {
		for _, e := range t.edits[at] {
			if at >= copied && e.end <= to {
				whole = append(append(whole, t.stretch(copied, at)...), e.with...)
				copied = e.end
			}
		}
	}
	return append(whole, t.stretch(copied, to)...)
}

func (t *text) changed() bool { return len(t.edits) > 0 }

// whole is a nested document after its rewrite.
func (t *text) whole() fragment { return t.edited(syntax.Span{End: len(t.tokens)}) }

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

// isKeyword reports whether the word at token i of an expression is part of an operator or a constant.
func (t *text) isKeyword(i int) bool { return rowexpr.IsKeyword(t.unwatched.Text, i) }
