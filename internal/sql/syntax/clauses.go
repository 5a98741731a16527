package syntax

import "chproxy-dedup/internal/sql/sqltext"

// selects builds the expressions of every SELECT, from the spans that the first pass found.
func (b *builder) selects() {
	for _, s := range b.Selects {
		b.current, b.opaque = s, nil
		b.clauses(s)
		b.addOpaqueAliases()
	}
}

func (b *builder) clauses(s *Select) {
	for _, span := range s.definitions {
		s.With = append(s.With, b.root(span))
	}
	s.Items = b.linkAll(b.list(b.beforeOffset(s.ListSpan), true))
	for _, source := range s.Sources {
		b.source(source)
	}
	s.Prewhere = b.root(b.beforeOffset(s.PrewhereSpan))
	s.Where = b.root(b.beforeOffset(s.WhereSpan))
	b.groupBy(b.beforeOffset(s.GroupBySpan))
	s.Having = b.root(b.beforeOffset(s.HavingSpan))
	b.orderBy(b.beforeOffset(s.OrderBySpan))
	for _, span := range s.rareClauses {
		b.rareClause(span)
	}
	if !s.LimitSpan.Empty() {
		b.limit(s.LimitSpan)
	}
}

func (b *builder) addRest(exprs ...*Expr) {
	b.current.Rest = append(b.current.Rest, b.linkAll(exprs)...)
}

const offsetWords = "OFFSET FETCH FIRST NEXT ROW ROWS ONLY WITH TIES"

// beforeOffset cuts off the OFFSET or FETCH that the first pass leaves in the clause before it.
func (b *builder) beforeOffset(span Span) Span {
	for i := span.First + 1; i < span.End && b.current.Other; i = b.After(i) {
		counted := b.At(i+1).Kind == sqltext.Number || b.IsParam(i+1) || b.Is(i+1, "-") && b.At(i+2).Kind == sqltext.Number
		if b.Is(i, "OFFSET") && counted || b.Is(i, "FETCH") && b.IsAny(i+1, "FIRST", "NEXT") {
			b.current.Offset = true
			b.addRest(b.unlessOnly(Span{i, span.End}, offsetWords)...)
			return Span{span.First, i}
		}
	}
	return span
}

func (b *builder) source(source *Source) {
	var inside Span
	switch source.Kind {
	case Subquery:
		inside = b.Inside(source.Primary.First)
	case Function:
		inside = b.Inside(source.Name.Span.End)
		if b.queryFills(inside) && b.Is(source.Name.Span.First, "view") {
			break
		}
		source.Args, inside = b.roots(inside), Span{}
	}
	if !inside.Empty() && b.queryFills(inside) {
		source.Query = b.queryAt[inside.First]
		source.Query.Source = source
	} else if !inside.Empty() { // (VALUES …)
		source.Args = b.roots(Span{inside.First + 1, inside.End})
	}
	source.On = b.root(b.beforeOffset(source.OnSpan))
	using := b.beforeOffset(source.UsingSpan)
	if !using.Empty() && b.Is(using.First, "(") && b.After(using.First) == using.End {
		using = b.Inside(using.First)
	}
	source.Using = b.roots(using)
}

func (b *builder) groupBy(span Span) {
	s := b.current
	switch {
	case b.isAll(span):
		s.GroupByAll = true
		return
	case span.Empty():
	case b.Is(span.First, "GROUPING") && b.Is(span.First+1, "SETS") && b.Is(span.First+2, "(") && b.After(span.First+2) == span.End:
		span = b.Inside(span.First + 2)
	case b.IsAny(span.First, "ROLLUP", "CUBE") && b.Is(span.First+1, "(") && b.After(span.First+1) == span.End:
		span = b.Inside(span.First + 1)
	}
	s.GroupBy = b.roots(span)
}

func (b *builder) isAll(span Span) bool { return span.End-span.First == 1 && b.Is(span.First, "ALL") }

func (b *builder) orderBy(span Span) {
	s := b.current
	if interpolate := b.find(span, "INTERPOLATE"); interpolate > span.First && interpolate < span.End {
		b.addRest(b.newOpaque(Span{interpolate, span.End}))
		span.End = interpolate
	}
	s.OrderBy = b.orders(span)
	for _, order := range s.OrderBy {
		if order.Fill {
			b.fill(order.Direction)
		}
	}
	if len(s.OrderBy) == 1 && b.isAll(s.OrderBy[0].Value.Span) {
		s.OrderBy, s.OrderByAll = nil, true
	}
}

func (b *builder) orders(span Span) []Order {
	var orders []Order
	for _, item := range b.Split(span, ",") {
		if b.nodes >= maxNodes {
			item.End = span.End
		}
		order := b.order(item)
		b.link(order.Value, nil)
		if orders = append(orders, order); item.End == span.End {
			break
		}
	}
	return orders
}

func (b *builder) order(span Span) Order {
	end := b.findPair(span, "WITH", "FILL")
	order := Order{Fill: end < span.End}
	if end-2 > span.First && b.Is(end-2, "COLLATE") && b.isLiteral(end-1) {
		order.Collate, end = true, end-2
	}
	if end-2 > span.First && b.Is(end-2, "NULLS") && b.IsAny(end-1, "FIRST", "LAST") {
		end -= 2
	}
	if end-1 > span.First && b.IsAny(end-1, "ASC", "DESC", "ASCENDING", "DESCENDING") && !b.IsAny(end-2, ".", "AS") {
		order.Descending, end = b.IsAny(end-1, "DESC", "DESCENDING"), end-1
	}
	order.Value, order.Direction = b.item(Span{span.First, end}, false), Span{end, span.End}
	return order
}

// fill reads the bounds and the step of WITH FILL.
func (b *builder) fill(span Span) {
	keywords := []string{"FROM", "TO", "STEP", "STALENESS"}
	for first := b.find(span, keywords...); first < span.End; {
		next := b.find(Span{first + 1, span.End}, keywords...)
		b.addRest(b.item(Span{first + 1, next}, false))
		first = next
	}
}

func (b *builder) limit(span Span) {
	limit := &Limit{}
	if b.Is(span.End-2, "WITH") && b.Is(span.End-1, "TIES") {
		limit.WithTies, span.End = true, span.End-2
	}
	by := b.find(span, "BY")
	counts := Span{span.First, by}
	middle := b.find(counts, ",", "OFFSET")
	limit.Count = b.link(b.item(Span{span.First, middle}, false), nil)
	if middle < by {
		limit.Offset = b.link(b.item(Span{middle + 1, by}, false), nil)
	}
	if middle < by && b.Is(middle, ",") {
		limit.Count, limit.Offset = limit.Offset, limit.Count
	}
	if by == span.End {
		b.current.Limit = limit
		return
	}
	if columns := (Span{by + 1, span.End}); b.isAll(columns) {
		limit.By = []*Expr{b.link(b.newOpaque(columns), nil)}
	} else {
		limit.By = b.roots(columns)
	}
	b.current.LimitBy = limit
}

// rareClause reads a clause whose span begins with its keyword.
func (b *builder) rareClause(span Span) {
	s, body := b.current, Span{span.First + 1, span.End}
	switch keyword := span.First; {
	case b.Is(keyword, "JOIN"):
		s.ArrayJoins = append(s.ArrayJoins, b.linkAll(b.list(b.beforeOffset(body), true))...)
	case b.Is(keyword, "LIMIT"):
		b.limit(body)
	case b.Is(keyword, "QUALIFY"):
		s.Qualify = b.root(b.beforeOffset(body))
	case b.Is(keyword, "ON") && b.Is(body.First, "("):
		b.addRest(b.list(b.Inside(body.First), false)...)
	case b.Is(keyword, "TOP"):
		b.addRest(b.item(body, false))
	case b.Is(keyword, "WINDOW"):
		for _, item := range b.Split(b.beforeOffset(body), ",") {
			if open := item.First + 2; b.Is(open, "(") && b.After(open) == item.End {
				exprs, _ := b.window(b.Inside(open))
				b.addRest(exprs...)
			} else {
				b.addRest(b.newOpaque(item))
			}
		}
	default:
		b.addRest(b.unlessOnly(span, offsetWords+" TOTALS ROLLUP CUBE")...)
	}
}
