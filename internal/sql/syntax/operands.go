package syntax

import (
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
)

// longListTokens is the length from which a list of literals is one node.
const longListTokens = 1024

// operand reads an expression without the operators around it.
func (b *builder) operand() *Expr {
	first := b.i
	switch {
	case first >= b.end:
		return nil
	case b.seesKind(sqltext.Number):
		return b.take(Number, first+1)
	case b.seesKind(sqltext.String):
		return b.take(String, first+1)
	case b.sees("("), b.sees("["):
		return b.bracketed()
	case b.sees("*"), b.sees("COLUMNS", "("):
		return b.matcher(first, nil)
	case b.IsNameParam(first):
		return b.identifier()
	case b.IsParam(first):
		e := b.take(Parameter, b.After(first))
		e.Name = b.Value(first + 1)
		return e
	case !b.IsName(first):
		return nil
	case b.sees("CASE") && b.startsOperand(first+1):
		return b.caseExpression()
	case b.sees("INTERVAL") && b.startsOperand(first+1):
		return b.interval()
	case first+1 < b.end && b.Is(first+1, "("):
		return b.call()
	case b.IsAny(first, "NULL", "TRUE", "FALSE", "INF", "INFINITY", "NAN"):
		e := b.take(Constant, first+1)
		e.Name = strings.ToLower(b.Raw(first))
		return e
	case first+1 < b.end && b.At(first+1).Kind == sqltext.String && b.accept("DATE"):
		return b.operator("toDate", first, b.operand())
	case first+1 < b.end && b.At(first+1).Kind == sqltext.String && b.accept("TIMESTAMP"):
		return b.operator("toDateTime", first, b.operand())
	}
	return b.identifier()
}

// bracketed reads a subquery, an expression in parentheses, a tuple or an array.
func (b *builder) bracketed() *Expr {
	first := b.i
	inside := b.brackets()
	if b.Is(first, "(") && b.queryFills(inside) {
		e := b.node(QueryExpr, first)
		e.Query = b.queryAt[inside.First]
		return e
	}
	if b.isLongList(inside) {
		return b.node(LongList, first)
	}
	items := b.list(inside, false)
	switch {
	case b.Is(first, "["):
		return b.operator("array", first, items...)
	case len(items) != 1 || items[0].Outer != inside || items[0].Kind == Opaque && b.find(inside, ",") < inside.End:
		return b.operator("tuple", first, items...)
	}
	items[0].Outer = Span{first, b.i}
	return items[0]
}

func (b *builder) queryFills(span Span) bool {
	q := b.queryAt[span.First]
	return q != nil && q.Span == span
}

func (b *builder) isLongList(inside Span) bool {
	if inside.End-inside.First < longListTokens || inside.Has(b.lastWord) {
		return false
	}
	for i := inside.First; i < inside.End; i++ {
		if !b.isLiteral(i) && !b.IsAny(i, ",", "(", ")", "[", "]", "-", "NULL") {
			b.lastWord = i
			return false
		}
	}
	return true
}

// identifier reads a dotted name, with the paths into a JSON column that json.^a, json.a.:Int64 and json.a[] give.
func (b *builder) identifier() *Expr {
	first := b.i
	path := []Ident{b.identAt(first)}
	for b.i = b.After(first); ; {
		part := b.i
		switch {
		case b.sees(".", "*"), b.sees(".", "COLUMNS", "("):
			b.i++
			return b.matcher(first, path)
		case b.sees(".") && part+1 < b.end && b.isIdent(part+1):
			path, b.i = append(path, b.identAt(part+1)), b.After(part+1)
		case (b.sees(".", "^") || b.sees(".", ":") || b.sees(".", "@")) && part+2 < b.end && b.IsName(part+2):
			b.i += 3
			path = append(path, Ident{Text: b.Raw(part+1) + b.Value(part+2), Span: Span{part + 1, b.i}})
		case b.accept("[", "]"):
			path = append(path, Ident{Text: ":Array(JSON)", Span: Span{part, b.i}})
		default:
			e := b.node(Identifier, first)
			e.Path, e.Source = path, b.inSourceAt[first]
			return e
		}
	}
}

func (b *builder) caseExpression() *Expr {
	first, function := b.i, "multiIf"
	var args []*Expr
	if b.i++; !b.sees("WHEN") {
		function, args = "caseWithExpression", append(args, b.expression(lowest))
	}
	for b.accept("WHEN") {
		condition := b.expression(lowest)
		if condition == nil || !b.accept("THEN") {
			return nil
		}
		args = append(args, condition, b.expression(lowest))
	}
	if b.accept("ELSE") {
		args = append(args, b.expression(lowest))
	}
	if len(args) < 2 || !b.accept("END") {
		return nil
	}
	return b.operator(function, first, args...)
}

// interval reads INTERVAL 1 DAY, or INTERVAL '1 day' as a call of toInterval.
func (b *builder) interval() *Expr {
	first := b.i
	if b.i++; b.seesKind(sqltext.String) && b.unitAt(b.i+1) == "" {
		return b.operator("toInterval", first, b.operand())
	}
	length := b.expression(lowest)
	unit := b.unitAt(b.i)
	if unit == "" {
		return nil
	}
	b.i++
	return b.operator("toInterval"+unit, first, length)
}

func (b *builder) unitAt(i int) string {
	if i >= b.end {
		return ""
	}
	return intervalUnits[strings.ToLower(b.Raw(i))]
}

// intervalUnits maps each spelling of a unit, in lower case, to its name in functions.
var intervalUnits = func() map[string]string {
	units := map[string]string{}
	for spellings := range strings.SplitSeq(`Nanosecond ns, Microsecond mcs, Millisecond ms, Second ss s, Minute mi n, Hour hh h,
		Day dd d, Week wk ww, Month mm m, Quarter qq q, Year yyyy yy`, ",") {
		words := strings.Fields(spellings)
		name := strings.ToLower(words[0])
		for _, spelling := range append(words[1:], name, name+"s", "sql_tsi_"+name) {
			units[spelling] = words[0]
		}
	}
	return units
}()
