package syntax

import "iter"

// These describe names by where they stand, so they also hold for syntax that is opaque.

// Star is an asterisk that stands for columns. Table is absent unless it is written as t.*.
type Star struct {
	Span  Span
	Table Ident
}

// Qualifier is the parts of a dotted name that a dot follows, such as db and t in db.t.c.
type Qualifier []Ident

// Mention is a word, a quoted name or a parameter that stands for a name.
type Mention struct {
	Ident
	// AfterDot and BeforeDot say that it is a part of a dotted name.
	AfterDot, BeforeDot bool
	// Matcher is set for COLUMNS and for the star of * LIKE, which choose columns without naming them.
	Matcher bool
}

// Mentions yields those of a span. A column that it uses without a star, a matcher or a SQL function is among them.
func (s *Statement) Mentions(span Span) iter.Seq[Mention] { return s.mentions(span, true) }

// OuterMentions is Mentions without those of the span's subqueries.
func (s *Statement) OuterMentions(span Span) iter.Seq[Mention] { return s.mentions(span, false) }

func (s *Statement) mentions(span Span, inSubqueries bool) iter.Seq[Mention] {
	return func(yield func(Mention) bool) {
		for i := span.First; i < span.End; i++ {
			if matcher := s.isMatcher(i); matcher || s.isIdent(i) {
				if !yield(Mention{s.identAt(i), s.Is(i-1, "."), s.Is(s.After(i), "."), matcher}) {
					return
				}
			}
			if s.IsParam(i) || !inSubqueries && s.IsSubquery(i) {
				i = s.After(i) - 1
			}
		}
	}
}

// Names returns the names of Mentions.
func (s *Statement) Names(span Span) []Ident {
	var names []Ident
	for mention := range s.Mentions(span) {
		if s.isIdent(mention.Span.First) {
			names = append(names, mention.Ident)
		}
	}
	return names
}
