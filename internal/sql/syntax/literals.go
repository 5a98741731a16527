package syntax

import "chproxy-dedup/internal/sql/sqltext"

// A plan is reused for statements that differ only in literals, so it must know each literal that a decision
// rests on. The tree therefore holds no literal's value. Only the methods below give one, and they take note.

// WatchLiterals returns the set of the literals' tokens whose values are read, which grows from now on.
// The statement is then no longer safe for concurrent use.
func (s *Statement) WatchLiterals() map[int]bool {
	s.watched = map[int]bool{}
	for _, source := range s.Sources { // FROM 'orders'
		s.Spelling(source.Database.Span)
		s.Spelling(source.Name.Span)
		s.Spelling(source.Alias.Span)
	}
	return s.watched
}

// Spelling returns a span as it was written.
func (s *Statement) Spelling(span Span) string {
	if span.Empty() {
		return ""
	}
	for i := span.First; i < span.End && s.watched != nil; i++ {
		if s.isLiteral(i) {
			s.watched[i] = true
		}
	}
	return s.SQL[s.At(span.First).Start:s.At(span.End-1).End]
}

// Literal returns a String's content, a Number with its sign, and any other expression as it was written.
func (s *Statement) Literal(e *Expr) string {
	text := s.Spelling(e.Span)
	switch last := e.Span.End - 1; {
	case e.Kind == Number && last > e.Span.First:
		return s.Raw(e.Span.First) + s.Raw(last)
	case e.Kind == String, e.Kind == Bareword && last == e.Span.First:
		return s.Value(last)
	}
	return text
}

func (s *Statement) isLiteral(i int) bool {
	kind := s.At(i).Kind
	return kind == sqltext.String || kind == sqltext.Number
}

func (s *Statement) isIdent(i int) bool { return s.IsName(i) || s.IsNameParam(i) }

func (s *Statement) identAt(i int) Ident {
	if s.IsParam(i) {
		return Ident{Text: s.Value(i + 1), Param: true, Span: Span{i, s.After(i)}}
	}
	return Ident{Text: s.Value(i), Span: Span{i, i + 1}}
}
