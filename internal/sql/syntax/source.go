package syntax

import "strings"

// Kind is what a source is.
type Kind uint8

// The kinds of source.
const (
	Table Kind = iota
	Function
	Subquery
)

// noToken stands for a token that is absent.
const noToken = -1

// Source is something that rows are read from.
type Source struct {
	Kind   Kind
	Select *Select
	// In marks the right side of IN, which may also be a column or an alias.
	In bool
	// Span is all of it, and Primary what comes before the alias.
	Span, Primary Span
	// Each is zero if it is absent.
	Database, Name, Alias Ident
	// Args are those of a table function.
	Args []*Expr
	// Query is that of a subquery, of a join in parentheses, or of view(). It is nil for (VALUES …).
	Query *Query
	// Renames is set by a list of column names, as in FROM t AS x (a, b).
	Renames bool
	Final   bool
	// Stream says that the read goes on to return each row that is inserted.
	Stream bool
	Sample Span // with its keyword
	// Join is how it is joined to the sources before it. After IN, only Global can be set.
	Join  Join
	On    *Expr
	Using []*Expr

	// Named is the source up to its alias, which FINAL follows.
	Named Span
	// JoinSpan is the keywords or the comma before the source.
	JoinSpan Span
	// OnSpan and UsingSpan are the join's condition, without the keyword.
	OnSpan, UsingSpan Span
}

// Join is what the keywords before a source say.
type Join struct {
	// Kind is "" for a first source, and otherwise INNER, LEFT, RIGHT, FULL, CROSS or PASTE. A comma is CROSS.
	Kind string
	// Strictness is ALL, ANY, ASOF, SEMI or ANTI, or "" if join_default_strictness decides.
	Strictness             string
	Global, Local, Natural bool
}

func (s *Statement) joinAt(span Span) Join {
	var join Join
	for i := span.First; i < span.End; i++ {
		switch word := strings.ToUpper(s.Raw(i)); word {
		case ",":
			join.Kind = "CROSS"
		case "INNER", "LEFT", "RIGHT", "FULL", "CROSS", "PASTE":
			join.Kind = word
		case "ALL", "ANY", "ASOF", "SEMI", "ANTI":
			join.Strictness = word
		case "ONLY":
			join.Strictness = "ANTI"
		case "GLOBAL":
			join.Global = true
		case "LOCAL":
			join.Local = true
		case "NATURAL":
			join.Natural = true
		}
	}
	switch {
	case join.Kind != "" || span.Empty():
	case join.Strictness == "SEMI", join.Strictness == "ANTI":
		join.Kind = "LEFT"
	default:
		join.Kind = "INNER"
	}
	return join
}
