package keys

import (
	"strings"

	"chproxy-dedup/internal/sql/syntax"
)

// unit is a length of the calendar. Each lies within every later one, except the week.
type unit uint8

const (
	minute unit = iota + 1 // or any shorter
	hour
	day
	week
	month
	quarter
	year
)

func (u unit) liesWithin(larger unit) bool {
	return u < larger && u != week || u == larger && u != week && u != minute
}

// period is a function that gives one value for all times of a unit.
type period struct {
	unit unit
	// names says that it gives no other unit of that length the same value, within its type's range.
	names bool
	// wide says that its type can name the unit of every time.
	wide bool
}

var periods = map[string]period{
	"toStartOfSecond": {unit: minute, names: true}, "toStartOfMinute": {unit: minute, names: true},
	"toStartOfFiveMinutes": {unit: minute, names: true}, "toStartOfTenMinutes": {unit: minute, names: true},
	"toStartOfFifteenMinutes": {unit: minute, names: true}, "toUnixTimestamp": {unit: minute, names: true},
	"toStartOfHour": {unit: hour, names: true}, "toHour": {unit: hour},
	"toDate": {unit: day, names: true}, "toStartOfDay": {unit: day, names: true},
	"toDate32": {day, true, true}, "toYYYYMMDD": {day, true, true}, "toDayOfMonth": {unit: day}, "toDayOfWeek": {unit: day},
	"toMonday": {unit: week}, "toStartOfWeek": {unit: week}, "toISOWeek": {unit: week}, "toISOYear": {unit: week},
	// Some of their weeks end with the year.
	"toYearWeek": {unit: day}, "toWeek": {unit: day},
	"toYYYYMM": {month, true, true}, "toStartOfMonth": {unit: month, names: true}, "toMonth": {unit: month},
	"toStartOfQuarter": {unit: quarter, names: true}, "toQuarter": {unit: quarter},
	"toYear": {year, true, true}, "toStartOfYear": {unit: year, names: true},
}

// reading is a period of a column, in the column's time zone or in a given one.
type reading struct {
	period
	column, zone string
}

// reading recognises toYYYYMM(at) and toYYYYMM(at, 'Asia/Tokyo').
func (list expressions) reading(e *syntax.Expr) (reading, bool) {
	p, known := periods[e.Name]
	if !known || e.Kind != syntax.Call || len(e.Args) == 0 || columnOf(e.Args[0]) == "" {
		return reading{}, false
	}
	r := reading{period: p, column: columnOf(e.Args[0])}
	if len(e.Args) == 2 && e.Args[1].Kind == syntax.String {
		r.zone = list.Literal(e.Args[1])
		return r, true
	}
	return r, len(e.Args) == 1
}

// determinesPeriod finds a month in a key that has the day.
func (k Key) determinesPeriod(list expressions, e *syntax.Expr, masked bool) Certainty {
	wanted, ok := list.reading(e)
	if !ok || !list.isExact(e, masked) {
		return Never
	}
	best := Never
	for _, t := range k {
		term := open(t.SQL, list.types)
		if len(term.Exprs) != 1 {
			continue
		}
		if had, ok := term.reading(term.Exprs[0]); ok && had.column == wanted.column {
			best = max(best, had.determines(wanted, list.types.of(had.column)))
		}
	}
	return best
}

// determines is Always only where no two units can share a value:
//
//	SELECT toDate(toDateTime64('2200-01-01', 0, 'UTC'))  -- 2020-07-27
//	SELECT toDate(toDateTime(0, 'America/New_York'))     -- 1970-01-01, whose toYYYYMM is 196912
func (r reading) determines(wanted reading, columnType string) Certainty {
	columnType = strings.TrimPrefix(strings.TrimPrefix(columnType, "LowCardinality("), "Nullable(")
	kind, _, _ := strings.Cut(strings.TrimRight(columnType, ")"), "(")
	zone := func(of reading) string {
		if _, own, _ := strings.Cut(columnType, "'"); of.zone == "" {
			return strings.TrimRight(own, "')")
		}
		return of.zone
	}
	if !r.names || !r.unit.liesWithin(wanted.unit) || zone(r) != zone(wanted) || kind != "" && !strings.HasPrefix(kind, "Date") {
		return Never
	}
	// A Date outlasts a DateTime, which the shorter units and toStartOfDay return.
	if r.wide || kind == "" || kind == "DateTime" && zone(r) == "UTC" || kind == "Date" && r.unit > day {
		return Always
	}
	return Usually
}
