package syntax

import (
	"slices"
	"strings"
)

// call reads a function's name, its arguments, and what may follow those of an aggregate.
func (b *builder) call() *Expr {
	first := b.i
	name := b.Value(first)
	b.i++
	inside := b.brackets()
	if b.queryFills(inside) { // exists(SELECT …) and view(SELECT …)
		query := b.leaf(QueryExpr, inside)
		query.Query = b.queryAt[inside.First]
		if b.Is(first, "EXISTS") {
			return b.operator("exists", first, query)
		}
		return b.namedCall(name, first, []*Expr{query})
	}
	if function, args := b.keywordArguments(first, inside); function != "" {
		return b.operator(function, first, args...)
	}
	var m Modifiers
	if b.sees("(") {
		m.Params, inside = b.list(inside, false), b.brackets()
	}
	if b.IsAny(inside.First, "DISTINCT", "ALL") && inside.End > inside.First+1 && !b.IsAny(inside.First+1, ",", "=", "AS") {
		m.Distinct = b.Is(inside.First, "DISTINCT")
		inside.First++
	}
	args := b.arguments(name, inside)
	if !b.modifiers(&m) {
		return nil
	}
	e := b.namedCall(name, first, args)
	if e != nil && (m.Params != nil || m.Distinct || m.Filter != nil || m.RespectNulls || m.Over) {
		e.Modifiers = new(m)
	}
	return e
}

func (b *builder) namedCall(name string, first int, args []*Expr) *Expr {
	e := b.node(Call, first, args...)
	if e != nil {
		e.Name = name
	}
	return e
}

// takesUnit are the functions whose first of three arguments may be a unit without quotes, as in dateDiff(day, a, b).
var takesUnit = strings.Fields("datediff date_diff timestampdiff timestamp_diff dateadd date_add timestampadd timestamp_add " +
	"datesub date_sub timestampsub timestamp_sub")

func (b *builder) arguments(function string, inside Span) []*Expr {
	if b.isLongList(inside) {
		return []*Expr{b.leaf(LongList, inside)}
	}
	args := b.list(inside, false)
	isName := func(e *Expr) bool { return e.Kind == Identifier && len(e.Path) == 1 && e.Outer == e.Span }
	if len(args) >= 3 && isName(args[0]) && slices.Contains(takesUnit, strings.ToLower(function)) &&
		intervalUnits[strings.ToLower(b.Raw(inside.First))] != "" {
		args[0].Kind, args[0].Path = Bareword, nil
	}
	// A lambda's parameters need no parentheses: arrayMap(x, y -> x + y, xs, ys)
	n := slices.IndexFunc(args, func(e *Expr) bool { return !isName(e) })
	if n <= 0 || args[n].Kind != Lambda || b.Is(args[n].Outer.First, "(") {
		return args
	}
	var parameters []Ident
	for _, e := range args[:n+1] {
		parameters = append(parameters, e.Path...)
	}
	lambda := args[n]
	lambda.Path, lambda.Span.First, lambda.Outer.First = parameters, inside.First, inside.First
	return args[n:]
}

// keywordArguments reads the calls that have keywords between their arguments. function is "" for any other.
func (b *builder) keywordArguments(name int, inside Span) (function string, args []*Expr) {
	part := func(first, end int) *Expr { return b.item(Span{first, end}, false) }
	if !b.IsAny(name, "CAST", "position", "extract", "substring", "trim") || b.find(inside, ",") < inside.End {
		return "", nil
	}
	from := b.find(inside, "FROM")
	switch {
	case b.Is(name, "CAST"):
		if parts := b.Split(inside, "AS"); len(parts) > 1 {
			target := parts[len(parts)-1]
			return "CAST", []*Expr{part(inside.First, target.First-1), b.leaf(Bareword, target)}
		}
	case b.Is(name, "position"):
		if in := b.find(inside, "IN"); in < inside.End {
			return "position", []*Expr{part(in+1, inside.End), part(inside.First, in)}
		}
	case from == inside.End:
	case b.Is(name, "extract"):
		if function := extractors[intervalUnits[strings.ToLower(b.Raw(inside.First))]]; function != "" && from == inside.First+1 {
			return function, []*Expr{part(from+1, inside.End)}
		}
	case b.Is(name, "substring"):
		length := b.find(Span{from, inside.End}, "FOR")
		if args = []*Expr{part(inside.First, from), part(from+1, length)}; length < inside.End {
			args = append(args, part(length+1, inside.End))
		}
		return "substring", args
	case from > inside.First+1:
		return trimmers[strings.ToUpper(b.Raw(inside.First))], []*Expr{part(from+1, inside.End), part(inside.First+1, from)}
	}
	return "", nil
}

var (
	extractors = map[string]string{
		"Second": "toSecond", "Minute": "toMinute", "Hour": "toHour", "Day": "toDayOfMonth",
		"Month": "toMonth", "Quarter": "toQuarter", "Year": "toYear",
	}
	trimmers = map[string]string{"BOTH": "trimBoth", "LEADING": "trimLeft", "TRAILING": "trimRight"}
)

// modifiers reads FILTER, RESPECT NULLS and OVER, and reports whether they are well formed.
func (b *builder) modifiers(m *Modifiers) bool {
	for {
		switch {
		case b.sees("FILTER", "(", "WHERE"):
			b.i++
			inside := b.brackets()
			m.Filter = b.item(Span{inside.First + 1, inside.End}, false)
		case b.accept("RESPECT", "NULLS"):
			m.RespectNulls = true
		case b.accept("IGNORE", "NULLS"):
		case b.sees("OVER", "("):
			b.i++
			m.Over = true
			m.Window, m.Partition = b.window(b.brackets())
		case b.accept("OVER"):
			m.Over = true
			b.i++
			return b.IsName(b.i - 1)
		default:
			return true
		}
	}
}

// window returns the expressions of a window's definition, and those of them that follow PARTITION BY.
func (b *builder) window(span Span) (exprs, partitionBy []*Expr) {
	frame := span.End
	for i := span.First; i < span.End && frame == span.End; i = b.After(i) {
		if b.IsAny(i, "ROWS", "RANGE", "GROUPS") && (b.IsAny(i+1, "BETWEEN", "UNBOUNDED", "CURRENT") || b.isLiteral(i+1)) {
			frame = i
		}
	}
	order := b.findPair(Span{span.First, frame}, "ORDER", "BY")
	partition := b.findPair(Span{span.First, order}, "PARTITION", "BY")
	partitionBy = slices.Clip(b.list(Span{partition + 2, order}, false))
	exprs = partitionBy
	for _, item := range b.Split(Span{order + 2, frame}, ",") {
		exprs = append(exprs, b.order(item).Value)
	}
	if partition > span.First+1 { // more than the name of another window
		exprs = append(exprs, b.newOpaque(Span{span.First, partition}))
	}
	const frameWords = "ROWS RANGE GROUPS BETWEEN AND UNBOUNDED PRECEDING FOLLOWING CURRENT ROW"
	return append(exprs, b.unlessOnly(Span{frame, span.End}, frameWords)...), partitionBy
}

// findPair is find for two keywords in a row.
func (b *builder) findPair(span Span, first, second string) int {
	i := b.find(span, first)
	for i < span.End && !b.Is(i+1, second) {
		i = b.find(Span{i + 1, span.End}, first)
	}
	return i
}

// unlessOnly returns an opaque node for a span that holds more than literals and the given keywords.
func (b *builder) unlessOnly(span Span, keywords string) []*Expr {
	allowed := strings.Fields(keywords)
	for i := span.First; i < span.End; i++ {
		if !b.isLiteral(i) && !b.IsAny(i, allowed...) {
			return []*Expr{b.newOpaque(span)}
		}
	}
	return nil
}
