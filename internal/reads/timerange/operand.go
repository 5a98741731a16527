package timerange

import (
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"chproxy-dedup/internal/sql/sqltext"
)

// role is what a statement does with a value.
type role uint8

const (
	other role = iota // an upper bound, or a value that may stand for one, such as an alias
	lower
	equal
)

// operand is a literal or a parameter.
type operand struct {
	first int // its token, or the opening brace
	role  role
	// typed tells that a function or a type makes a time of it, so that it may be a number.
	typed bool
	zone  *time.Location // if that function or type names one
}

var (
	makesTime = regexp.MustCompile(`(?i)^(toDateTime|fromUnixTimestamp|FROM_UNIXTIME|parseDateTime(32|64)?BestEffort|toDate(32)?$)`)
	digit     = regexp.MustCompile(`\d`)
	fraction  = regexp.MustCompile(`\.0+`)
)

// bracket is an open bracket, with what it makes of the values right inside it.
type bracket struct {
	open      int
	makesTime bool
	role      role
}

// operands lists the literals and parameters of a text, in one pass.
func operands(text *sqltext.Text) (found []operand) {
	brackets := []bracket{{open: -1}}
	for i := 0; i < len(text.Tokens); i++ {
		within := brackets[len(brackets)-1]
		switch kind := text.At(i).Kind; {
		case text.IsParam(i), kind == sqltext.String, kind == sqltext.Number:
			o, last := operand{first: i}, text.Closing(i)
			if !text.IsParam(i) {
				last = i
			}
			o.role = max(within.role, roleAt(text, i, last))
			switch {
			case last > i && strings.HasPrefix(text.Raw(i+3), "DateTime"):
				o.typed, o.zone = true, zoneIn(text, i+3)
			case text.Is(last+1, "::") && strings.HasPrefix(text.Raw(last+2), "DateTime"):
				o.typed, o.zone = true, zoneIn(text, last+2)
			case within.makesTime && i == within.open+1:
				o.typed, o.zone = true, zoneIn(text, within.open-1)
			}
			found, i = append(found, o), last
		case text.IsAny(i, "(", "["):
			brackets = append(brackets, bracketAt(text, i, within))
		case text.IsAny(i, ")", "]") && len(brackets) > 1:
			brackets = brackets[:len(brackets)-1]
		}
	}
	return found
}

// bracketAt gives the arguments of a call the role of the call, and the members of a list that of equals.
func bracketAt(text *sqltext.Text, open int, within bracket) bracket {
	b, call := bracket{open: open, role: within.role}, open-1
	switch {
	case text.IsAny(open+1, "SELECT", "WITH"):
		b.role = other
	case text.Is(open, "["), text.IsAny(call, "IN", "equals", "notEquals", "has"):
		b.role = equal
	case text.At(call).Kind == sqltext.Word && !text.IsAny(call, "AND", "OR", "NOT", "WHERE", "PREWHERE", "BETWEEN"):
		b.makesTime = makesTime.MatchString(text.Raw(call))
		b.role = max(b.role, roleAt(text, call, nearClosing(text, open)))
	default:
		b.role = max(b.role, roleAt(text, open, nearClosing(text, open)))
	}
	return b
}

// nearClosing looks only as far as a conversion of one value can reach, which keeps the pass linear.
func nearClosing(text *sqltext.Text, open int) int {
	const reach = 32
	depth := 0
	for i := open; i < open+reach; i++ {
		if text.IsAny(i, "(", "[") {
			depth++
		} else if text.IsAny(i, ")", "]") {
			if depth--; depth == 0 {
				return i
			}
		}
	}
	return len(text.Tokens)
}

// roleAt looks at the operators on either side of the tokens from first to last.
func roleAt(text *sqltext.Text, first, last int) role {
	equality := []string{"=", "==", "!=", "<>", "<=>", "IN", "LIKE", "ILIKE"}
	switch {
	case text.IsAny(first-1, equality...), text.IsAny(last+1, equality...):
		return equal
	case text.IsAny(first-1, ">", ">=", "BETWEEN", "FROM"), text.IsAny(last+1, "<", "<="):
		return lower
	}
	return other
}

// zoneIn finds the time zone that is the last argument of the function or type at token name.
func zoneIn(text *sqltext.Text, name int) *time.Location {
	if last := nearClosing(text, name+1) - 1; text.Is(name+1, "(") && text.At(last).Kind == sqltext.String {
		return Zone(text.Value(last))
	}
	return nil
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

func (o operand) time(value string, zone *time.Location) (time.Time, bool) {
	if parts := epoch.FindStringSubmatch(value); parts != nil {
		seconds, _ := strconv.ParseInt(parts[1], 10, 64) // the pattern allows only digits
		nanoseconds, _ := strconv.ParseInt((parts[2] + parts[3] + "000000000")[:9], 10, 64)
		return time.Unix(seconds, nanoseconds), o.typed
	}
	if o.zone != nil {
		zone = o.zone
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
