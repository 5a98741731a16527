package syntax

import (
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
)

// notAliases cannot follow a table as its alias without AS.
var notAliases = strings.Fields(`ALL ANTI ANY ARRAY AS ASOF BETWEEN CROSS ELSE EXCEPT FINAL FORMAT FROM FULL GLOBAL GROUP
	HAVING ILIKE INNER INTERSECT INTO JOIN LEFT LIKE LIMIT NATURAL NOT OFFSET ON ONLY ORDER PARALLEL PASTE PREWHERE QUALIFY
	RIGHT SAMPLE SELECT SEMI SETTINGS STREAM UNION USING UUID WHERE WINDOW WITH`)

var joinWords = strings.Fields("GLOBAL LOCAL NATURAL ANY ALL ASOF SEMI ANTI ONLY INNER LEFT RIGHT FULL CROSS PASTE OUTER ARRAY")

// startsSource tells a table after FROM from what follows a column called from.
func (p *parser) startsSource(i int) bool {
	switch p.At(i).Kind {
	case sqltext.Word:
		return !p.IsAny(i, "FROM", "AS", "AND", "OR", "IN", "IS", "LIKE", "ILIKE", "BETWEEN", "NOT")
	case sqltext.QuotedName, sqltext.String:
		return true
	}
	return p.IsAny(i, "(", "{")
}

// joinEnd returns the token after the JOIN that token i leads up to, or noToken.
func (p *parser) joinEnd(i int) int {
	const mostWords = 5 // GLOBAL NATURAL ANY LEFT OUTER
	for limit := i + mostWords; i < limit && p.IsAny(i, joinWords...); {
		i++
	}
	if p.Is(i, "JOIN") {
		return i + 1
	}
	return noToken
}

// from reads sources and their joins, and returns the token after them.
func (p *parser) from(i, end int) int {
	i = p.source(Span{i, i}, end)
	for i < end {
		joined := p.joinEnd(i)
		switch {
		case p.Is(i, ","):
			i = p.source(Span{i, i + 1}, end)
		case joined != noToken && p.Is(joined-2, "ARRAY"):
			p.current.ArrayJoin = true
			i = p.current.addRareClause(joined-1, p.expression(joined, end, inArrayJoin))
		case joined != noToken:
			i = p.source(Span{i, joined}, end)
		case p.IsAny(i, "ON", "USING"):
			i = p.condition(i, end)
		default:
			return i
		}
	}
	return i
}

// condition reads the ON or USING at token i, which belongs to the last source.
func (p *parser) condition(i, end int) int {
	ends := inCondition
	if p.Is(i, "USING") && !p.Is(i+1, "(") {
		ends = inArrayJoin
	}
	span := Span{i + 1, p.expression(i+1, end, ends)}
	switch sources := p.current.Sources; {
	case len(sources) == 0:
	case p.Is(i, "ON"):
		sources[len(sources)-1].OnSpan = span
	default:
		sources[len(sources)-1].UsingSpan = span
	}
	return span.End
}

func (p *parser) source(join Span, end int) int {
	first := join.End
	if first >= end {
		return first
	}
	source := &Source{Select: p.current, JoinSpan: join, Join: p.joinAt(join)}
	p.Sources = append(p.Sources, source)
	p.current.Sources = append(p.current.Sources, source)

	outer := p.place
	p.global = p.global || !join.Empty() && p.Is(join.First, "GLOBAL")
	i := p.primary(source, first)
	p.place = outer
	source.Primary = Span{first, i}

	i = p.alias(source, i)
	source.Named = Span{first, i}
	i = p.columnList(i)
	if p.Is(i, "FINAL") {
		source.Final, i = true, i+1
	}
	if p.Is(i, "SAMPLE") {
		source.Sample = Span{i, p.ratio(i + 1)}
		if p.Is(source.Sample.End, "OFFSET") {
			source.Sample.End = p.ratio(source.Sample.End + 1)
		}
		i = source.Sample.End
	}
	source.Stream = p.Is(i, "STREAM")
	source.Span = Span{first, min(p.columnList(i), end)}
	source.Renames = p.Is(source.Named.End, "(") && source.Span.Has(source.Named.End) || source.Span.End > i
	return source.Span.End
}

func (p *parser) primary(source *Source, i int) int {
	if p.Is(i, "(") {
		source.Kind = Subquery
		p.derived(i)
		return p.After(i)
	}
	i = p.tableName(source, i)
	switch {
	case p.Is(i, "UUID"):
		return i + 2
	case !p.Is(i, "("):
		return i
	}
	source.Kind = Function
	p.tableFunction(source.Name.Span.First, i)
	return p.After(i)
}

func (p *parser) tableName(source *Source, i int) int {
	if next := p.After(i); p.Is(next, ".") {
		source.Database, i = p.identAt(i), next+1
	}
	source.Name = p.identAt(i)
	return p.After(i)
}

// tableFunction reads the arguments of a table function, for their subqueries.
func (p *parser) tableFunction(name, open int) {
	outer := p.place
	p.remote = p.remote || p.IsAny(name, "remote", "remoteSecure", "cluster", "clusterAllReplicas")
	p.brackets(open)
	p.place = outer
}

// derived reads a subquery, a list of VALUES, or a join in parentheses, which
// is a SELECT * of its own.
func (p *parser) derived(open int) {
	switch inside := p.Inside(open); {
	case p.startsQuery(open):
		p.subquery(open)
	case p.Is(inside.First, "VALUES"):
		p.brackets(open)
	default:
		s, outer := p.open(inside.First, p.openQuery(inside)), p.place
		s.Implicit, p.current = true, s
		p.expression(p.from(inside.First, inside.End), inside.End, inBrackets)
		p.place = outer
		p.close(s, inside.End)
	}
}

func (p *parser) alias(source *Source, i int) int {
	switch {
	case p.Is(i, "AS"):
		i++
	case p.IsAny(i, notAliases...), !p.IsName(i) && !p.IsParam(i),
		p.Is(i, "COMMENT") && p.At(i+1).Kind == sqltext.String:
		return i
	}
	source.Alias = p.identAt(i)
	return p.After(i)
}

func (p *parser) columnList(i int) int {
	if p.Is(i, "(") && !p.startsQuery(i) {
		return p.After(i)
	}
	return i
}

func (p *parser) ratio(i int) int {
	if i = p.After(i); p.Is(i, "/") {
		return p.After(i + 1)
	}
	return i
}
