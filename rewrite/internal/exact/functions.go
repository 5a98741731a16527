package exact

import (
	"regexp"
	"strings"

	"chproxy-dedup/internal/schema/volatile"
)

// A cheaper form tries a condition on superseded rows too, so it must know which functions no value makes fail.
var (
	totalFunctions = setOf(`and or not in notIn equals notEquals less greater lessOrEquals greaterOrEquals plus minus multiply negate abs
		isNull isNotNull ifNull coalesce nullIf if multiIf least greatest round floor ceil bitAnd bitOr tuple array
		empty notEmpty length lower upper lowerUTF8 upperUTF8 concat startsWith endsWith position positionCaseInsensitive toString
		has hasAny hasAll mapContains cityHash64 sipHash64 intHash32 intHash64`)
	// calendarFunctions take every time and every integer, and fail on some strings.
	calendarFunctions = setOf(`toDate toDate32 toDateTime toDateTime64 toYear toQuarter toMonth toYYYYMM toYYYYMMDD toHour toDayOfWeek
		toDayOfMonth toMonday toStartOfMinute toStartOfHour toStartOfDay toStartOfWeek toStartOfMonth toStartOfQuarter toStartOfYear
		toStartOfInterval dateTrunc date_trunc toTimeZone toUnixTimestamp toUnixTimestamp64Milli fromUnixTimestamp fromUnixTimestamp64Milli
		toFloat64`)
	// clocks give one value for the whole statement, in every subquery.
	clocks = setOf("now now64 today yesterday current_date current_timestamp")
	// rowFunctions are more that look at one row and give one value. No aggregate has such a name.
	rowFunctions = regexp.MustCompile(
		`^((to|from|add|subtract|parse|format|date|replace|trim|split|extract|array|map|JSON|simpleJSON)[A-Z]\w*|` +
			`(?i:cast|date|date_\w+|dateDiff|substring|left|right|trim|hex|match|like|ilike|divide|modulo|intDiv|pow|sqrt|log|exp|transform))$`)
	// commonFunctions are built in as well, which saves asking.
	commonFunctions = setOf(`count sum avg min max any argMax argMin uniq uniqExact countIf sumIf groupArray cast
		version timezone displayName revision currentDatabase currentUser`)
)

// sqlFunction returns the definition of a SQL function, or "". One can differ
// from a built-in function by letter case alone.
func (w *rewriter) sqlFunction(name string) string {
	if w.err != nil || totalFunctions.spells(name) || calendarFunctions.spells(name) ||
		clocks.spells(name) || commonFunctions.spells(name) {
		return ""
	}
	definition, err := w.Function(name)
	w.fail(err)
	return definition
}

// isRowFunction reports whether a function gives one value for one row, and the same in each pass of a statement.
func (w *rewriter) isRowFunction(name string) bool {
	known := totalFunctions.has(name) || calendarFunctions.has(name) || clocks.has(name) ||
		rowFunctions.MatchString(name) && volatile.Function(name) == volatile.Steady && !strings.EqualFold(name, "arrayJoin")
	return known && w.sqlFunction(name) == ""
}
