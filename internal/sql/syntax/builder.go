package syntax

import (
	"cmp"
	"slices"

	"chproxy-dedup/internal/sql/sqltext"
)

// An expression past these limits is opaque. By default the server takes 1,000 levels and 50,000 nodes.
const (
	maxHeight = 1000
	maxNodes  = 1 << 16
	// nodeBytes covers a node, its lists and its binding.
	nodeBytes = 400
)

// TreeBytes bounds the memory that the expressions of a text with so many tokens take.
func TreeBytes(tokens int) int64 { return int64(min(tokens, maxNodes)) * nodeBytes }

// builder is the second pass. Its methods that read at the cursor return nil for syntax that they do not know.
type builder struct {
	*Statement
	current *Select
	// The cursor moves from i to end.
	i, end       int
	depth, nodes int
	// lastWord is the latest token that isLongList found to be no literal.
	lastWord int
	// opaque are the opaque nodes of the current SELECT.
	opaque []*Expr
}

func (s *Statement) newBuilder() *builder { return &builder{Statement: s, lastWord: noToken} }

// ExprAt parses the expression in a span that lies in no SELECT, such as a part of a definition.
// It is nil for an empty span. Only packages under internal/sql have such spans.
func (s *Statement) ExprAt(span Span) *Expr { return s.newBuilder().root(span) }

// ParseKey parses a table's key, such as `a, b DESC`, `(a, b)` or `tuple()`, into Exprs. It drops the directions.
func ParseKey(text *sqltext.Text) *Statement {
	s, open := ParseExpression(text), 0
	span := s.Whole()
	if s.Is(0, "tuple") {
		open++
	}
	if s.Is(open, "(") && s.After(open) == span.End {
		span = s.Inside(open)
	}
	s.Exprs = nil
	for _, order := range s.newBuilder().orders(span) {
		s.Exprs = append(s.Exprs, order.Value)
	}
	return s
}

func (b *builder) root(span Span) *Expr {
	if span.Empty() {
		return nil
	}
	return b.link(b.item(span, false), nil)
}

func (b *builder) roots(span Span) []*Expr { return b.linkAll(b.list(span, false)) }

func (b *builder) linkAll(roots []*Expr) []*Expr {
	for _, e := range roots {
		b.link(e, nil)
	}
	return roots
}

// link gives a finished tree its pointers upwards, and files its aliases.
func (b *builder) link(e, parent *Expr) *Expr {
	e.Parent, e.Select = parent, b.current
	if e.Query != nil {
		e.Query.Expr = e
	}
	if e.Source != nil {
		e.Source.Join.Global = parent.IsCall("globalIn", "globalNotIn")
	}
	if e.Kind == Opaque {
		b.opaque = append(b.opaque, e)
	}
	if e.Alias != "" {
		b.addAlias(e.Alias, e)
	}
	for _, child := range e.Children() {
		b.link(child, e)
	}
	return e
}

func (b *builder) addAlias(name string, e *Expr) {
	if s := b.current; s != nil {
		if s.Aliased == nil {
			s.Aliased = map[string][]*Expr{}
		}
		s.Aliased[name] = append(s.Aliased[name], e)
	}
}

// addOpaqueAliases files the aliases that only the first pass has seen.
func (b *builder) addOpaqueAliases() {
	slices.SortFunc(b.opaque, func(x, y *Expr) int { return cmp.Compare(x.Span.First, y.Span.First) })
	for name, token := range b.current.aliasTokens {
		at, _ := slices.BinarySearchFunc(b.opaque, token+1, func(e *Expr, i int) int { return cmp.Compare(e.Span.First, i) })
		if at > 0 && b.opaque[at-1].Span.Has(token) {
			b.addAlias(name, b.opaque[at-1])
		}
	}
}

// list reads expressions between commas, and allows a comma after the last.
func (b *builder) list(span Span, bareAliases bool) []*Expr {
	var items []*Expr
	for first := span.First; first < span.End; {
		end := span.End
		if b.nodes < maxNodes {
			end = b.find(Span{first, span.End}, ",")
		}
		items, first = append(items, b.item(Span{first, end}, bareAliases)), end+1
	}
	return items
}

// find returns the first of some keywords or symbols outside brackets, or the end of the span.
func (b *builder) find(span Span, spellings ...string) int {
	for i := span.First; i < span.End; i = b.After(i) {
		if b.IsAny(i, spellings...) && (i == span.First || !b.Is(i-1, ".")) {
			return i
		}
	}
	return span.End
}

// item reads one expression and its alias, which bareAlias allows without AS. It is never nil.
func (b *builder) item(span Span, bareAlias bool) *Expr {
	i, end := b.i, b.end
	b.i, b.end = span.First, span.End
	e := b.expression(lowest)
	if e != nil && e.Alias == "" && b.i < b.end && (b.accept("AS") || bareAlias) && b.i == b.end-1 && b.IsName(b.i) {
		e.Alias, e.Outer.End = b.Value(b.i), b.end
	} else if e == nil || e.Outer.End != span.End {
		e = b.newOpaque(span)
	}
	b.i, b.end = i, end
	return e
}

func (b *builder) newOpaque(span Span) *Expr {
	b.nodes++
	e := &Expr{Span: span, Outer: span}
	if last := span.End - 1; last-1 > span.First && b.Is(last-1, "AS") && b.IsName(last) && b.find(span, ",") == span.End {
		e.Span.End, e.Alias = last-1, b.Value(last)
	}
	return e
}

// node makes an expression of the tokens from first to the cursor.
func (b *builder) node(kind ExprKind, first int, args ...*Expr) *Expr {
	b.nodes++
	e := &Expr{Kind: kind, Span: Span{first, b.i}, Outer: Span{first, b.i}, Args: args}
	for _, arg := range args {
		if arg == nil || arg.height >= maxHeight {
			return nil
		}
		e.height = max(e.height, arg.height+1)
	}
	return e
}

// operator makes a call that is not written as one.
func (b *builder) operator(function string, first int, args ...*Expr) *Expr {
	e := b.node(Call, first, args...)
	if e != nil {
		e.Name, e.Operator = function, true
	}
	return e
}

// leaf makes an expression of a span, wherever the cursor is.
func (b *builder) leaf(kind ExprKind, span Span) *Expr {
	b.nodes++
	return &Expr{Kind: kind, Span: span, Outer: span}
}

// take makes an expression of the next tokens.
func (b *builder) take(kind ExprKind, end int) *Expr {
	first := b.i
	b.i = end
	return b.node(kind, first)
}

// sees reports whether some keywords or symbols follow the cursor, in order.
func (b *builder) sees(spellings ...string) bool {
	for n, spelling := range spellings {
		if b.i+n >= b.end || !b.Is(b.i+n, spelling) {
			return false
		}
	}
	return true
}

// accept is sees, and moves past them.
func (b *builder) accept(spellings ...string) bool {
	seen := b.sees(spellings...)
	if seen {
		b.i += len(spellings)
	}
	return seen
}

func (b *builder) seesKind(kind sqltext.TokenKind) bool { return b.i < b.end && b.At(b.i).Kind == kind }

// brackets moves past the brackets at the cursor, and returns what they hold.
func (b *builder) brackets() Span {
	inside := b.Inside(b.i)
	b.i = inside.End + 1 // past the end if they are not closed
	return inside
}
