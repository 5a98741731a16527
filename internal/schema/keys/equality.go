package keys

import (
	"regexp"
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// equality says how alike two values are that a sorting key takes as equal.
type equality uint8

const (
	// loose values can be told apart: 0 = -0, and every NaN equals every other.
	loose equality = iota
	// nullable values differ only in what lies beneath a NULL:
	//
	//	SELECT assumeNotNull(nullIf(1, 1)), assumeNotNull(nullIf(2, 2)) -- 1, 2
	nullable
	identical
)

var (
	looseTypes = regexp.MustCompile(
		`\b(B?Float\d*|Nullable|Variant|Dynamic|JSON|Object|AggregateFunction|Point|Ring|\w*Polygon|\w*LineString)\b`)
	// wholeFunctions return no float, and NULL only for a NULL.
	wholeFunctions = regexp.MustCompile(
		`^(to(U?Int\d+|Date(32|Time|Time64)?|StartOf\w+|YYYY\w+|Year|Quarter|Month|Monday|Hour|Relative\w+Num|` +
			`UnixTimestamp\w*|String|UUID|Interval\w+)|\w+Hash\d+(_\d+)?|xxh3|halfMD5|intDiv|dateTrunc|lower|upper|length|substring|left|hex)$`)
	// closedFunctions return a float or a NULL only if they are given one.
	closedFunctions = strings.Fields("plus minus multiply modulo negate abs bitAnd bitShiftRight tuple")
	// fillers never return what lies beneath a NULL.
	fillers = strings.Fields("ifNull coalesce isNull isNotNull")
)

func equalityOfType(name string) equality {
	inner, isNullable := strings.CutPrefix(strings.TrimPrefix(name, "LowCardinality("), "Nullable(")
	switch {
	case strings.HasPrefix(inner, "Enum"), !looseTypes.MatchString(inner):
		if isNullable {
			return nullable
		}
		return identical
	}
	return loose
}

// expression is a term's text, opened for a walk.
type expression struct {
	*syntax.Statement
	types Types
}

func open(sql string, types Types) (expression, syntax.Span) {
	text := syntax.ParseExpression(sqltext.Scan(sql))
	return expression{text, types}, syntax.Span{End: len(text.Tokens)}
}

// call returns the function that begins at token i, which is "" for a mere bracket.
func (e expression) call(i int) (function string, args []syntax.Span, end int, ok bool) {
	if e.IsName(i) && !slices.Contains(keywords, e.Raw(i)) && e.Is(i+1, "(") {
		function, i = e.Value(i), i+1
	}
	if !e.IsAny(i, "(", "[") {
		return "", nil, i + 1, false
	}
	return function, e.Split(e.Inside(i), ","), e.After(i), true
}

// equality errs towards loose, since it does not know most functions' types.
func (e expression) equality(span syntax.Span) equality {
	least := identical
	for i := span.First; i < span.End; {
		function, args, end, isCall := e.call(i)
		switch {
		case isCall:
			least = min(least, e.equalityOfCall(function, args))
		case isColumnAt(e.Statement, i):
			least = min(least, equalityOfType(e.types.of(e.Value(i))))
		case e.IsAny(i, "/", ".", "NULL"), e.At(i).Kind == sqltext.Number && strings.Trim(e.Raw(i), "0123456789") != "":
			return loose
		}
		i = end
	}
	return least
}

func (e expression) equalityOfCall(function string, args []syntax.Span) equality {
	least := identical
	for _, arg := range args {
		least = min(least, e.equality(arg))
	}
	switch {
	case wholeFunctions.MatchString(function):
		if least == loose && !e.mayBeNull(args) {
			return identical
		}
		return max(least, nullable)
	case (function == "tuple" || function == "") && len(args) > 1 && least == nullable:
		return loose
	case function == "", slices.Contains(closedFunctions, function):
		return least
	case function == "assumeNotNull" && least == nullable:
		return identical
	case slices.Contains(fillers, function) && least != loose && len(args) > 1:
		return e.equality(args[len(args)-1])
	}
	return loose
}

// mayBeNull is false only of columns that cannot hold a NULL.
func (e expression) mayBeNull(args []syntax.Span) bool {
	return slices.ContainsFunc(args, func(arg syntax.Span) bool {
		return arg.End-arg.First > 1 || e.Is(arg.First, "NULL") || strings.Contains(e.types.of(e.Value(arg.First)), "Nullable")
	})
}

// Identical reports whether values of the term that the key takes as equal are
// the same value, and never NULL. Then =, IN, DISTINCT and min() agree with the key.
func (t Term) Identical(types Types) bool {
	e, whole := open(t.SQL, types)
	return e.equality(whole) == identical
}
