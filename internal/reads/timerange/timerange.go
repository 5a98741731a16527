// Package timerange finds the times that a dashboard writes into a read, which move with the clock.
package timerange

import (
	"maps"
	"slices"
	"strings"
	"time"

	"chproxy-dedup/internal/sql/sqltext"
)

// maxTimes bounds what is kept of a read. A range has two, though a query may repeat them.
const maxTimes = 64

// Range is a read with its times taken out.
type Range struct {
	// SQL and Params have a mark in place of each time. They are for comparing, and cannot be run.
	SQL    string
	Params map[string]string
	Times  []time.Time
	// End is the latest time that is not a lower bound. It is zero if there is none.
	End time.Time
}

// Find takes out of a read the literals and parameters that are sure to be times, other than
// those that something must equal. zone is that of a time which names none.
func Find(text *sqltext.Text, params map[string]string, zone *time.Location) Range {
	var r Range
	var sql strings.Builder
	var copied int32
	moving, fixed := map[string]bool{}, map[string]bool{}
	for _, operand := range operands(text) {
		value, name := text.Value(operand.first), ""
		if text.IsParam(operand.first) {
			name = text.Value(operand.first + 1)
			value = params[name]
		}
		at, isTime := operand.time(value, zone)
		if !isTime || operand.role == equal || len(r.Times) == maxTimes {
			fixed[name] = true
			continue
		}
		r.Times = append(r.Times, at)
		if operand.role != lower && at.After(r.End) {
			r.End = at
		}
		if moving[name] = true; name == "" {
			sql.WriteString(text.SQL[copied:text.At(operand.first).Start])
			sql.WriteString(mark(text.Raw(operand.first)))
			copied = text.At(operand.first).End
		}
	}
	r.SQL, r.Params = sql.String()+text.SQL[copied:], maps.Clone(params)
	for name, value := range params {
		if moving[name] && !fixed[name] {
			r.Params[name] = mark(value)
		}
	}
	return r
}

// mark keeps a literal's form up to its seconds, since that decides its type. A fraction
// comes and goes, as programs drop its last zeros.
func mark(literal string) string {
	return "\x00" + fraction.ReplaceAllLiteralString(digit.ReplaceAllLiteralString(literal, "0"), "")
}

// EndsNear reports whether the range ends within slack of a time.
func (r Range) EndsNear(now time.Time, slack time.Duration) bool {
	return !r.End.IsZero() && r.End.Sub(now).Abs() <= slack
}

// rounding is how far two times can drift apart when each is cut to whole seconds.
const rounding = 2 * time.Second

// MovedOn reports whether next are the times of the same question as earlier, asked at most slack later.
// Both are from reads of the same SQL. A range of another length is another question, and so
// is one that lies mostly beside the earlier one or ends before it, such as the next page of a list.
func MovedOn(earlier, next []time.Time, slack time.Duration) bool {
	if len(earlier) != len(next) || len(next) == 0 {
		return false
	}
	first, last := slices.MinFunc(next, time.Time.Compare), slices.MaxFunc(next, time.Time.Compare)
	if length := last.Sub(first); length > 0 {
		slack = min(slack, length/2)
	}
	step := last.Sub(slices.MaxFunc(earlier, time.Time.Compare))
	return step > -rounding && slices.EqualFunc(earlier, next, func(was, is time.Time) bool {
		// A start may stay where it is, as in "today so far".
		moved := is.Sub(was)
		return moved == 0 || moved.Abs() <= slack && (moved-step).Abs() < rounding
	})
}
