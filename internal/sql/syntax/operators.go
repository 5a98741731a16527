package syntax

import (
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
)

// precedence is how tightly an operator binds, as in the server's ExpressionListParsers.cpp.
type precedence uint8

const (
	lowest precedence = iota
	conditional
	disjunction
	conjunction
	negation
	nullTest
	rangeTest
	comparison
	concatenation
	sum
	product
	sign
)

type infix struct {
	words      []string
	function   string
	precedence precedence
}

// infixes maps an operator's first token, in upper case, to the operators that begin with it.
var infixes = func() map[string][]infix {
	table := map[string][]infix{}
	for level, operators := range map[precedence]string{
		conditional: "? if",
		disjunction: "OR or",
		conjunction: "AND and",
		nullTest: `IS NULL isNull, IS NOT NULL isNotNull, IS DISTINCT FROM isDistinctFrom, IS NOT DISTINCT FROM isNotDistinctFrom,
			IS TRUE isNotDistinctFrom, IS FALSE isNotDistinctFrom, IS NOT TRUE isDistinctFrom, IS NOT FALSE isDistinctFrom`,
		rangeTest: "BETWEEN between, NOT BETWEEN notBetween",
		comparison: `= equals, == equals, != notEquals, <> notEquals, < less, > greater, <= lessOrEquals, >= greaterOrEquals,
			<=> isNotDistinctFrom, LIKE like, ILIKE ilike, NOT LIKE notLike, NOT ILIKE notILike, REGEXP match,
			IN in, NOT IN notIn, GLOBAL IN globalIn, GLOBAL NOT IN globalNotIn`,
		concatenation: "|| concat",
		sum:           "+ plus, - minus, − minus",
		product:       "* multiply, / divide, % modulo, MOD modulo, DIV intDiv",
	} {
		for operator := range strings.SplitSeq(operators, ",") {
			words := strings.Fields(operator)
			last := len(words) - 1
			table[words[0]] = append(table[words[0]], infix{words[:last], words[last], level})
		}
	}
	return table
}()

// infixAt returns the operator at the cursor, or nil.
func (b *builder) infixAt() *infix {
	if !b.seesKind(sqltext.Word) && !b.seesKind(sqltext.Symbol) {
		return nil
	}
	candidates := infixes[strings.ToUpper(b.Raw(b.i))]
	for n := range candidates {
		if b.sees(candidates[n].words...) {
			return &candidates[n]
		}
	}
	return nil
}

// expression reads an operand, and the operators after it that bind more tightly than the given level.
func (b *builder) expression(above precedence) *Expr {
	if b.i >= b.end || b.depth >= maxHeight || b.nodes >= maxNodes {
		return nil
	}
	b.depth++
	defer func() { b.depth-- }()
	if above == lowest && b.After(b.i) < b.end && b.Is(b.After(b.i), "->") {
		return b.lambda()
	}
	left := b.prefixed()
	for left != nil {
		op := b.infixAt()
		if op == nil || op.precedence <= above {
			break
		}
		b.i += len(op.words)
		left = b.apply(op, left)
	}
	return left
}

// apply reads what follows an operator.
func (b *builder) apply(op *infix, left *Expr) *Expr {
	first := left.Outer.First
	switch last := op.words[len(op.words)-1]; last {
	case "NULL":
		return b.operator(op.function, first, left)
	case "TRUE", "FALSE":
		b.i--
		return b.operator(op.function, first, left, b.operand())
	case "?":
		return b.ternary(op, left, ":", lowest)
	case "BETWEEN":
		return b.ternary(op, left, "AND", rangeTest)
	}
	if b.IsAny(b.i, "ANY", "ALL", "SOME") && b.IsSubquery(b.i+1) {
		return nil // the server rewrites these in ways of its own
	}
	right := b.expression(op.precedence)
	if op.precedence == comparison && b.accept("ESCAPE") {
		return b.operator(op.function, first, left, right, b.operand())
	}
	chains := op.precedence == disjunction || op.precedence == conjunction || op.precedence == concatenation
	if chains && right != nil && left.IsCall(op.function) && left.Operator && left.Outer == left.Span {
		left.Args, left.height = append(left.Args, right), max(left.height, right.height+1)
		left.Span.End, left.Outer.End = b.i, b.i
		return left
	}
	return b.operator(op.function, first, left, right)
}

// ternary reads the second and third operands of `a ? b : c` and `a BETWEEN b AND c`.
func (b *builder) ternary(op *infix, left *Expr, separator string, inner precedence) *Expr {
	middle := b.expression(inner)
	if middle == nil || !b.accept(separator) {
		return nil
	}
	right := b.expression(max(op.precedence, disjunction))
	if op.precedence == conditional && b.infixAt() != nil {
		return nil // a ? b : c OR d, which the server does not read as C would
	}
	return b.operator(op.function, left.Outer.First, left, middle, right)
}

func (b *builder) lambda() *Expr {
	first := b.i
	names := Span{b.i, b.i + 1}
	if b.sees("(") {
		names = b.Inside(b.i)
	}
	var parameters []Ident
	for _, name := range b.Split(names, ",") {
		if name.End-name.First != 1 || !b.IsName(name.First) {
			return nil
		}
		parameters = append(parameters, b.identAt(name.First))
	}
	b.i = b.After(b.i) + 1
	e := b.node(Lambda, first, b.expression(lowest))
	if e != nil {
		e.Path = parameters
	}
	return e
}

// prefixed reads an operand with the operators before it, and those after it that bind most tightly.
func (b *builder) prefixed() *Expr {
	first := b.i
	signed := b.IsAny(first, "-", "+") && first+1 < b.end
	switch {
	case signed && b.At(first+1).Kind == sqltext.Number:
		return b.postfixed(b.take(Number, first+2))
	case b.accept("-"):
		return b.operator("negate", first, b.expression(sign))
	case b.sees("NOT") && b.IsAny(first+1, "AND", "OR") && b.Is(first+2, "("):
		return nil // NOT or(a, b) calls a function
	case b.sees("NOT") && b.startsOperand(first+1):
		b.i++
		operand := b.expression(negation)
		if b.Is(first+1, "(") && b.i != b.After(first+1) {
			return nil // older servers read NOT (a) + 1 as not(a) + 1
		}
		return b.operator("not", first, operand)
	}
	return b.postfixed(b.operand())
}

func (b *builder) postfixed(e *Expr) *Expr {
	for e != nil {
		first := e.Outer.First
		switch {
		case b.sees("["):
			index := b.item(b.brackets(), false)
			e = b.operator("arrayElement", first, e, index)
		case b.accept("::"):
			e = b.operator("CAST", first, e, b.typeName())
		case b.accept("."):
			e = b.operator("tupleElement", first, e, b.element())
		default:
			return e
		}
	}
	return nil
}

func (b *builder) element() *Expr {
	switch {
	case b.seesKind(sqltext.Number):
		return b.take(Number, b.i+1)
	case b.i < b.end && b.IsName(b.i):
		return b.take(Bareword, b.i+1)
	}
	return nil
}

func (b *builder) typeName() *Expr {
	switch {
	case b.i >= b.end || !b.IsName(b.i):
		return nil
	case b.i+1 < b.end && b.Is(b.i+1, "("):
		return b.take(Bareword, b.After(b.i+1))
	}
	return b.take(Bareword, b.i+1)
}

// startsOperand tells a keyword such as NOT or INTERVAL from a column of that name, by the token after it.
func (b *builder) startsOperand(i int) bool {
	switch {
	case i >= b.end:
		return false
	case b.At(i).Kind == sqltext.Symbol:
		return b.IsAny(i, "(", "[", "{", "-", "+")
	}
	return !b.IsAny(i, "AS", "AND", "OR", "IS", "IN", "BETWEEN", "THEN", "ELSE") && (!b.IsAny(i, "LIKE", "ILIKE") || b.Is(i+1, "("))
}
