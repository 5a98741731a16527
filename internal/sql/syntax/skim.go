package syntax

import (
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
)

// extent says what ends an expression, besides the end of its brackets.
type extent uint8

const (
	atClause extent = 1 << iota
	atComma
	atJoin

	inBrackets  extent = 0
	inClause           = atClause
	inItem             = atClause | atComma
	inArrayJoin        = atClause | atJoin
	inCondition        = atClause | atJoin | atComma
)

var (
	clauseWords = strings.Fields("SELECT PREWHERE WHERE HAVING WINDOW QUALIFY LIMIT SETTINGS FORMAT")
	// An operand follows each of these.
	infixWords  = strings.Fields("AND OR AS IN LIKE ILIKE REGEXP BETWEEN WHEN THEN ELSE DIV MOD BY OVER FROM TO STEP FOR APPLY")
	prefixWords = strings.Fields("NOT CASE WHEN INTERVAL DISTINCT")
	// These functions take FROM between their arguments.
	fromFunctions = strings.Fields("extract trim ltrim rtrim substring substr overlay overlayUTF8")
	inFunctions   = strings.Fields(`in notIn globalIn globalNotIn nullIn notNullIn globalNullIn globalNotNullIn
		inIgnoreSet notInIgnoreSet globalInIgnoreSet globalNotInIgnoreSet`)
)

// expression reads up to what ends it, and returns that token. No word is
// reserved, so a keyword counts only where no operand is due.
func (p *parser) expression(i, end int, ends extent) int {
	for operandDue := true; i < end; {
		if p.stops(i, operandDue, ends) {
			return i
		}
		p.matcher(i)
		switch {
		case p.IsName(i) || p.IsParam(i):
			i, operandDue = p.word(i, end, operandDue)
		case p.IsAny(i, "(", "[", "{"):
			p.brackets(i)
			i, operandDue = p.After(i), false
		case p.Is(i, "*") && operandDue:
			p.star(i)
			i, operandDue = i+1, false
		default:
			i, operandDue = i+1, p.At(i).Kind == sqltext.Symbol
		}
	}
	return min(i, end)
}

func (p *parser) stops(i int, operandDue bool, ends extent) bool {
	if p.At(i).Kind != sqltext.Word {
		return ends&atComma != 0 && p.Is(i, ",") || ends != inBrackets && p.Is(i, ";")
	}
	switch {
	case ends == inBrackets, p.IsAny(i-1, ".", "AS"):
		return false
	case p.Is(i, "FROM"):
		return !p.continuesWithFrom(i) && (!operandDue || p.startsSource(i+1))
	case p.IsAny(i, "GROUP", "ORDER"):
		return p.Is(i+1, "BY")
	case p.isSetOperator(i), p.Is(i, "INSERT") && p.Is(i+1, "INTO"):
		return true
	case operandDue:
		return p.Is(i, "SELECT") && p.Is(i-1, ",") && p.startsQuery(i) // after WITH's trailing comma
	}
	return p.IsAny(i, clauseWords...) || p.endsSelect(i) ||
		p.Is(i, "WITH") && p.IsAny(i+1, "TOTALS", "ROLLUP", "CUBE") ||
		ends&atJoin != 0 && p.joinEnd(i) != noToken
}

func (p *parser) continuesWithFrom(i int) bool {
	return p.Is(i-1, "DISTINCT") && p.IsAny(i-2, "IS", "NOT") || p.Is(i-1, "FILL") && p.Is(i-2, "WITH")
}

// word reads a name or a keyword. It returns the next token, and whether that
// is due to be an operand.
func (p *parser) word(i, end int, operandDue bool) (int, bool) {
	next := p.After(i)
	switch {
	case p.Is(i-1, "."):
		return next, false
	case p.Is(i-1, "AS") && operandDue:
		p.addAlias(i)
		return next, false
	case (p.Is(i, "SELECT") || p.sealed && p.Is(i-1, "(")) && p.startsQuery(i):
		return p.query(Span{i, end}).end, false
	case p.Is(i, "JOIN"), p.Is(i, "FROM") && !p.continuesWithFrom(i):
		p.Doubtful = p.Doubtful || p.startsSource(next)
		return next, !operandDue
	case operandDue:
		return next, p.operand(i, next)
	case p.Is(i, "IN"):
		return p.inOperand(i), false
	case p.IsAny(i, infixWords...):
		return next, true
	case p.endsAliased(next, end) && !p.Is(i, "DISTINCT"):
		p.addAlias(i) // without AS
	default: // after a keyword that was taken for a name, as in FILTER (WHERE
		p.operand(i, next)
	}
	return next, false
}

// endsAliased reports whether an alias without AS can stand before token i: in
// a list, in CAST, and last in a SELECT whose FROM came first.
func (p *parser) endsAliased(i, end int) bool {
	s := p.current
	inList := s != nil && s.ListSpan.First > 0 && s.ListSpan.End == 0
	return p.IsAny(i, ",", "FROM", "AS") || inList && (i >= end || p.stops(i, false, inClause))
}

// operand notes what the name at token i begins, and reports whether it is
// only a prefix.
func (p *parser) operand(i, next int) bool {
	switch {
	case p.IsAny(i, prefixWords...):
		return !p.IsAny(next, clauseWords...) && !p.IsAny(next, infixWords...) || p.Is(next, "WHEN")
	case p.Is(next, "("), p.passesFunction(i):
		p.Calls = append(p.Calls, Use{p.identAt(i), p.current})
	case p.Is(next, "."):
		p.qualifier(i)
	}
	return false
}

// passesFunction reports whether the name at token i stands where a function's can, without a call.
func (p *parser) passesFunction(i int) bool {
	if !p.Is(i-1, "(") {
		return p.Is(i-1, "APPLY")
	}
	taker := p.Value(i - 2)
	return p.Is(i-2, "APPLY") && p.Is(i+1, ")") || p.Is(i+1, ",") && (strings.HasPrefix(taker, "array") || strings.HasPrefix(taker, "map"))
}

func (p *parser) addAlias(i int) {
	if s := p.current; s != nil {
		if s.aliasTokens == nil {
			s.aliasTokens = map[string]int{}
		}
		s.aliasTokens[p.Value(i)], s.ParamAlias = i, s.ParamAlias || p.IsParam(i)
	}
}

func (p *parser) matcher(i int) {
	if pattern := i + 2; p.current != nil && p.At(pattern).Kind == sqltext.String && p.isMatcher(i) {
		p.current.Patterns = append(p.current.Patterns, Span{i, max(pattern+1, p.After(i+1))})
	}
}

func (p *parser) star(i int) {
	if p.current == nil || p.isMatcher(i) || p.Is(i-2, "count") && p.Is(i-1, "(") {
		return
	}
	star := Star{Span: Span{i, i + 1}}
	const paramTokens = 5 // {name:Identifier}
	if table := i - 2; p.Is(i-1, ".") {
		if p.IsNameParam(i - 1 - paramTokens) {
			table = i - 1 - paramTokens
		}
		star.Table = p.identAt(table)
	}
	p.current.Stars = append(p.current.Stars, star)
}

// qualifier records the dotted name that begins at token i.
func (p *parser) qualifier(i int) {
	var parts Qualifier
	for ; p.isIdent(i) && p.Is(p.After(i), "."); i = p.After(i) + 1 {
		parts = append(parts, p.identAt(i))
	}
	switch {
	case parts == nil:
	case p.current == nil:
		p.Qualifiers = append(p.Qualifiers, parts)
	default:
		p.current.Qualifiers = append(p.current.Qualifiers, parts)
	}
}

// brackets reads what the brackets that open at token i hold.
func (p *parser) brackets(i int) {
	inside := p.Inside(i)
	switch {
	case p.IsAny(i-1, "view", "viewIfPermitted"):
		outer := p.place
		p.sealed = true
		p.expression(inside.First, inside.End, inBrackets)
		p.place = outer
	case p.Is(i, "(") && p.startsQuery(i):
		p.subquery(i)
	case p.IsAny(i-1, fromFunctions...):
		p.parts(p.Split(inside, "FROM"))
	case p.Is(i-1, "position"):
		p.parts(p.Split(inside, "IN"))
	case p.namesInFunction(i-1) && len(p.Split(inside, ",")) == 2:
		p.inArguments(p.Split(inside, ","))
	default:
		p.expression(inside.First, inside.End, inBrackets)
	}
}

func (p *parser) namesInFunction(i int) bool {
	return p.IsAny(i, inFunctions...) || p.At(i).Kind == sqltext.QuotedName && slices.Contains(inFunctions, p.Value(i))
}

func (p *parser) parts(parts []Span) {
	for _, part := range parts {
		p.expression(part.First, part.End, inBrackets)
	}
}

// inArguments reads the two arguments of in() and its kin.
func (p *parser) inArguments(args []Span) {
	p.parts(args[:1])
	if p.inName(args[1].First) != args[1].End {
		p.parts(args[1:])
	}
}

// inOperand reads the start of what follows the IN at token in.
func (p *parser) inOperand(in int) int {
	i := in + 1
	if end := p.inName(i); end != noToken {
		return end
	}
	switch {
	case p.Is(i, "("):
		outer := p.place
		p.global = p.global || p.Is(in-1, "GLOBAL") || p.Is(in-2, "GLOBAL")
		if inside := p.Inside(i); p.startsQuery(i) {
			p.subquery(i)
		} else {
			p.expression(inside.First, inside.End, inBrackets)
		}
		p.place = outer
		return p.After(i)
	case p.IsName(i):
		p.operand(i, i+1)
		return i + 1
	}
	return i
}

// inName records a lone name, in any number of parentheses, as a source. It
// returns the token after it, or noToken if something else begins at token i.
func (p *parser) inName(i int) int {
	first := i
	for p.Is(first, "(") {
		first++
	}
	if !p.IsName(first) && !p.IsNameParam(first) || p.IsAny(first, "NULL", "TRUE", "FALSE") ||
		p.current == nil && p.Kind == sqltext.Mutation && p.Is(i, "PARTITION") {
		return noToken
	}
	source := &Source{Select: p.current, In: true}
	end := p.tableName(source, first)
	source.Span, source.Primary = Span{first, end}, Span{first, end}
	for range first - i {
		if p.Is(end, "AS") {
			end = p.After(end + 1)
		}
		if !p.Is(end, ")") {
			return noToken
		}
		end++
	}
	if first == i && p.IsAny(end, "(", ".", "[") {
		return noToken
	}
	p.qualifier(first)
	p.Sources = append(p.Sources, source)
	if p.inSourceAt == nil {
		p.inSourceAt = map[int]*Source{}
	}
	p.inSourceAt[first] = source
	p.subqueries++
	return end
}
