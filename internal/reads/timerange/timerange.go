// Package timerange finds the times that a dashboard writes into a read, which move with the clock.
package timerange

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"time"

	"chproxy-dedup/internal/sql/function"
	"chproxy-dedup/internal/sql/splice"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// maxTimes bounds what is kept of a read. A range has two, though a query may repeat them.
const maxTimes = 64

// Range is a read with its times taken out.
type Range struct {
	// SQL and Params have a mark in place of each time. They are for comparing, and cannot be run.
	SQL    string
	Params map[string]string
	Times  []time.Time
	// Start is the earliest time that is not an upper bound, and End the latest that is not a lower one. Either may be zero.
	Start, End time.Time
	// Paged tells that the read takes a limited number of rows, so that a time may be the cursor of a page.
	Paged bool
	// limited tells that it takes a limited number of groups. Pages of those have one start, and ends that differ.
	limited bool
}

// Find takes out of a read the literals and parameters that are sure to be times, other than
// those that something must equal. zone is that of a time which names none.
func Find(text *sqltext.Text, params map[string]string, zone *time.Location) Range {
	r, st, editor := Range{Params: maps.Clone(params)}, syntax.Parse(text), splice.Statement(text)
	// A parameter moves only if every use of it is a time.
	otherUses, types := map[string]int{}, map[string]string{}
	for _, p := range text.Placeholders() {
		otherUses[p.Name]++
		types[p.Name] = p.Type
	}
	for _, s := range st.Selects {
		if s.Limit != nil || s.Other { // Other covers TOP, OFFSET and FETCH
			r.limited, r.Paged = true, r.Paged || !aggregates(s)
		}
		for e := range syntax.Walk(s.Roots()...) {
			switch e.Kind {
			case syntax.String, syntax.Number:
				if r.add(st.Literal(e), conversionOf(st, e), roleOf(e), zone) {
					editor.Replace(e.Span, splice.Raw(mark(st.Spelling(e.Span))))
				}
			case syntax.Parameter:
				if r.add(params[e.Name], cmp.Or(conversionTo(types[e.Name]), conversionOf(st, e)), roleOf(e), zone) {
					otherUses[e.Name]--
				}
			}
		}
	}
	for name, uses := range otherUses {
		if uses == 0 {
			r.Params[name] = mark(params[name])
		}
	}
	r.SQL = editor.Template().SQL()
	return r
}

// add reports whether a value is a time that may move.
func (r *Range) add(value string, converted conversion, used role, zone *time.Location) bool {
	at, isTime := converted.time(value, zone)
	if !isTime || used == fixed || len(r.Times) == maxTimes {
		return false
	}
	r.Times = append(r.Times, at)
	if used != lower && at.After(r.End) {
		r.End = at
	}
	if used != upper && (r.Start.IsZero() || at.Before(r.Start)) {
		r.Start = at
	}
	return true
}

// aggregates reports whether the rows of a SELECT are groups, its own or those of its one subquery.
func aggregates(s *syntax.Select) bool {
	if s == nil {
		return false
	}
	for e := range syntax.Walk(s.Items...) {
		if e.Kind == syntax.Call && function.Of(e.Name).Aggregate && (e.Modifiers == nil || !e.Modifiers.Over) {
			return true
		}
	}
	return s.GroupBy != nil || len(s.Sources) == 1 && aggregates(s.Sources[0].Query.Single())
}

var (
	digit    = regexp.MustCompile(`\d`)
	fraction = regexp.MustCompile(`\.0+`)
)

// mark keeps a literal's form up to its seconds, since that decides its type. A fraction
// comes and goes, as programs drop its last zeros.
func mark(literal string) string {
	return "\x00" + fraction.ReplaceAllLiteralString(digit.ReplaceAllLiteralString(literal, "0"), "")
}

// EndsNear reports whether the range has both ends, and ends within slack of a time.
func (r Range) EndsNear(now time.Time, slack time.Duration) bool {
	return !r.Start.IsZero() && r.Start.Before(r.End) && r.End.Sub(now).Abs() <= slack
}

// Follows reports whether the read asks the same question as one with the earlier times, at most slack later: a range
// of the same length, or a longer one from the same start, as in "today so far". Both are from reads of the same SQL.
func (r Range) Follows(earlier []time.Time, slack time.Duration) bool {
	next := r.Times
	if r.Paged || len(earlier) != len(next) || len(next) == 0 {
		return false
	}
	end := slices.MaxFunc(next, time.Time.Compare)
	length, step := end.Sub(slices.MinFunc(next, time.Time.Compare)), end.Sub(slices.MaxFunc(earlier, time.Time.Compare))
	// A program may read its clock once for each end, or write one time in seconds and in milliseconds.
	jitter := min(time.Second, length/1000)
	// Viewers can overtake each other. A range that lies mostly beside the earlier one is another question.
	return step > -jitter && step <= min(slack, length/2) && slices.EqualFunc(earlier, next, func(was, is time.Time) bool {
		moved := is.Sub(was)
		return moved == 0 && (step == 0 || step > 0 && !r.limited) || moved != 0 && (moved-step).Abs() < jitter
	})
}
