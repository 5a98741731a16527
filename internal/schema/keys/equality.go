package keys

import (
	"regexp"
	"slices"
	"strings"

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
	closedFunctions = strings.Fields(`plus minus multiply modulo negate abs bitAnd bitShiftRight tuple array arrayElement
		equals notEquals less greater lessOrEquals greaterOrEquals in notIn like notLike ilike notILike and or not isNull isNotNull`)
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

// equality errs towards loose, since it does not know most functions' types.
func (list expressions) equality(e *syntax.Expr) equality {
	switch {
	case e.Kind == syntax.Call:
		return list.equalityOfCall(e)
	case columnOf(e) != "":
		return equalityOfType(list.types.of(columnOf(e)))
	case e.Kind == syntax.String, e.Kind == syntax.Number && strings.Trim(list.Literal(e), "-0123456789") == "":
		return identical
	case e.Kind == syntax.Constant && (e.Name == "true" || e.Name == "false"):
		return identical
	}
	return loose
}

func (list expressions) equalityOfCall(call *syntax.Expr) equality {
	least := identical
	for _, arg := range call.Args {
		least = min(least, list.equality(arg))
	}
	switch {
	case wholeFunctions.MatchString(call.Name):
		if least == loose && !slices.ContainsFunc(call.Args, list.mayBeNull) {
			return identical
		}
		return max(least, nullable)
	case call.IsCall("tuple", "array") && least == nullable:
		return loose
	case call.IsCall(closedFunctions...):
		return least
	case call.IsCall("assumeNotNull") && least == nullable:
		return identical
	case call.IsCall(fillers...) && least != loose && len(call.Args) > 1:
		return list.equality(call.Args[len(call.Args)-1])
	}
	return loose
}

// mayBeNull is false only of numbers, strings, and columns that cannot hold a NULL.
func (list expressions) mayBeNull(e *syntax.Expr) bool {
	if column := columnOf(e); column != "" {
		return strings.Contains(list.types.of(column), "Nullable")
	}
	return e.Kind != syntax.Number && e.Kind != syntax.String
}

// Identical reports whether values of the term that the key takes as equal are
// the same value, and never NULL. Then =, IN, DISTINCT and min() agree with the key.
func (t Term) Identical(types Types) bool {
	list := open(t.SQL, types)
	return !slices.ContainsFunc(list.Exprs, func(e *syntax.Expr) bool { return list.equality(e) != identical })
}
