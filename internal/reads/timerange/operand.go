package timerange

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"chproxy-dedup/internal/sql/datatype"
	"chproxy-dedup/internal/sql/syntax"
)

// role is what a statement does with a value. Of several, the greatest counts.
type role uint8

const (
	either role = iota // a value that may stand for either bound, such as an alias
	upper
	lower
	fixed // something must equal it, or lie outside its range
)

// roles are those of the arguments of each comparison.
var roles = map[string][]role{
	"less": {lower, upper}, "lessOrEquals": {lower, upper}, "greater": {upper, lower}, "greaterOrEquals": {upper, lower},
	"between": {either, lower, upper},
}

var fixesArguments = strings.Fields(`equals notEquals isDistinctFrom isNotDistinctFrom like ilike notLike notILike
	in notIn globalIn globalNotIn has array not notBetween`)

func roleOf(e *syntax.Expr) (found role) {
	for ; e.Parent != nil && !e.Parent.IsCall("and", "or"); e = e.Parent {
		if e.Parent.IsCall(fixesArguments...) {
			return fixed
		}
		if byPlace := roles[e.Parent.Name]; byPlace != nil {
			found = max(found, byPlace[min(max(slices.Index(e.Parent.Args, e), 0), len(byPlace)-1)])
		}
	}
	return found
}

var makesTime = regexp.MustCompile(`(?i)^(toDateTime|fromUnixTimestamp|FROM_UNIXTIME|parseDateTime(32|64)?BestEffort|toDate(32)?$)`)

// conversion is what a type or a function says of a value.
type conversion struct {
	// toTime lets a number be a time.
	toTime bool
	zone   *time.Location // if it names one
}

// conversionOf looks at the call around a value, as in toDateTime64(1772344800123 / 1000, 3, 'UTC').
func conversionOf(st *syntax.Statement, e *syntax.Expr) conversion {
	if e.Parent.IsCall("divide") && e.Parent.Args[0] == e {
		e = e.Parent
	}
	call := e.Parent
	if call == nil || call.Kind != syntax.Call || len(call.Args) == 0 || call.Args[0] != e {
		return conversion{}
	}
	last := call.Args[len(call.Args)-1]
	switch {
	case strings.EqualFold(call.Name, "CAST"):
		return conversionTo(st.Literal(last))
	case !makesTime.MatchString(call.Name):
		return conversion{}
	case last.Kind == syntax.String:
		return conversion{true, Zone(st.Literal(last))}
	}
	return conversion{toTime: true}
}

func conversionTo(typeName string) conversion {
	if kind := datatype.Parse(typeName); strings.HasPrefix(kind.Family, "DateTime") {
		return conversion{true, Zone(kind.Zone)}
	}
	return conversion{}
}

var (
	zones    sync.Map // by name; only those that exist, which bounds it
	zoneName = regexp.MustCompile(`^[A-Z][\w+-]*(/[A-Z][\w+-]*)*$`)
)

// Zone returns nil for a name that is not a time zone's.
func Zone(name string) *time.Location {
	if zone, ok := zones.Load(name); ok {
		return zone.(*time.Location)
	}
	if !zoneName.MatchString(name) {
		return nil
	}
	zone, err := time.LoadLocation(name)
	if err != nil {
		return nil
	}
	zones.Store(strings.Clone(name), zone)
	return zone
}

// layouts also take a fraction after the seconds.
var layouts = []string{time.DateTime, "2006-01-02T15:04:05", time.RFC3339, "2006-01-02 15:04:05Z07:00"}

// epoch is a time since 1970 in seconds, or in their thousandths, millionths or billionths.
var epoch = regexp.MustCompile(`^(\d{10})(?:\.(\d{0,9})|(\d{3}|\d{6}|\d{9}))?$`)

func (c conversion) time(value string, zone *time.Location) (time.Time, bool) {
	if parts := epoch.FindStringSubmatch(value); parts != nil {
		seconds, _ := strconv.ParseInt(parts[1], 10, 64) // the pattern allows only digits
		nanoseconds, _ := strconv.ParseInt((parts[2] + parts[3] + "000000000")[:9], 10, 64)
		return time.Unix(seconds, nanoseconds), c.toTime
	}
	if c.zone != nil {
		zone = c.zone
	}
	for _, layout := range layouts {
		if len(value) < len(time.DateTime) {
			break
		}
		if at, err := time.ParseInLocation(layout, value, zone); err == nil {
			return at, true
		}
	}
	return time.Time{}, false
}
