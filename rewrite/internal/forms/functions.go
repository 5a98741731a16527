package forms

import (
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/datatype"
	"chproxy-dedup/internal/sql/syntax"
)

// names is a set of functions, in lower case.
type names map[string]bool

func namesOf(list string) names {
	set := names{}
	for name := range strings.FieldsSeq(strings.ToLower(list)) {
		set[name] = true
	}
	return set
}

func (n names) has(call *syntax.Expr) bool { return n[strings.ToLower(call.Name)] }

// A form tries a condition on superseded rows too, so it must know which functions no value makes fail.
var (
	// tests compute no new value from a column, so an index judges them by the column's own values.
	tests = namesOf(`and or not in notIn equals notEquals less greater lessOrEquals greaterOrEquals between notBetween isNull isNotNull
		tuple array arrayElement empty notEmpty startsWith endsWith has hasAny hasAll mapContains`)
	// searches are tests that fail on an invalid pattern.
	searches       = namesOf("like ilike notLike notILike")
	totalFunctions = namesOf(`plus minus multiply negate abs ifNull coalesce nullIf if multiIf caseWithExpression least greatest round
		floor ceil bitAnd bitOr length lower upper lowerUTF8 upperUTF8 concat position positionCaseInsensitive toString
		cityHash64 sipHash64 intHash32 intHash64`)
	// calendarFunctions take every time and every integer, and fail on some strings.
	calendarFunctions = namesOf(`toDate toDate32 toDateTime toDateTime64 toYear toQuarter toMonth toYYYYMM toYYYYMMDD toHour toDayOfWeek
		toDayOfMonth toMonday toStartOfMinute toStartOfHour toStartOfDay toStartOfWeek toStartOfMonth toStartOfQuarter toStartOfYear
		toStartOfInterval dateTrunc date_trunc toTimeZone toUnixTimestamp toUnixTimestamp64Milli fromUnixTimestamp fromUnixTimestamp64Milli
		toFloat64`)

	yearFunctions = namesOf("toYear toYYYYMM toYYYYMMDD")
	dayFunctions  = namesOf("toDate toMonday toStartOfWeek toStartOfMonth toStartOfQuarter toStartOfYear")
)

// keepsOrder reports whether a call never gives a later time of some type an earlier result. The server's
// indexes take that for granted of more calls, such as this one, which gives a day in 2013:
//
//	SELECT toStartOfDay(toDate('2149-06-06'))
func keepsOrder(call *syntax.Expr, toDate bool, of datatype.Type) bool {
	return yearFunctions.has(call) && of.Is(datatype.Calendar) || (toDate || dayFunctions.has(call)) && of.Is(datatype.Date|datatype.DateTime)
}

// neverFails judges a call other than a calendar function's. args are its arguments, and e is all of them together.
func neverFails(call *syntax.Expr, e expression, args []expression) bool {
	hasDecimal := slices.ContainsFunc(e.columns, func(name string) bool { return e.of.table.Type(name).Contains(datatype.Decimal) })
	switch {
	case call.IsCall("multiply", "divide") && hasDecimal: // which is an error when it does not fit
		return false
	case call.IsCall("divide", "modulo"): // by zero, or the least integer by -1
		divisor := call.Args[len(call.Args)-1]
		return divisor.Kind == syntax.Number && divisor.Span.End-divisor.Span.First == 1
	case searches.has(call):
		return !slices.ContainsFunc(args[1:], func(arg expression) bool { return arg.of != nil })
	}
	return tests.has(call) || totalFunctions.has(call)
}
