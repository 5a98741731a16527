package states

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"chproxy-dedup/internal/schema"
	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/internal/sql/datatype"
)

// rangeTerms returns the start of the sorting key on which all stored rows of one current row agree.
func rangeTerms(table *schema.Table, rowKey keys.Key) (terms keys.Key) {
	for _, term := range table.Key() {
		if !rowKey.Has(term) || !term.Identical(table.TypeOf) {
			break
		}
		terms = append(terms, term)
	}
	return terms
}

// layout shares a table's keys out into ranges: by the values of the first terms of its sorting key, the last of which may be rounded.
type layout struct {
	terms keys.Key
	// formats have %s for each term, and give a value whose text tells it from all others.
	formats []string
}

func (l layout) under(qualifier string) (values []string) {
	for n, term := range l.terms {
		values = append(values, fmt.Sprintf(l.formats[n], term.Under(qualifier)))
	}
	return values
}

// formatOf makes a time a number, since one text can mean two moments in a zone with summer time.
func formatOf(kind datatype.Type) (format string, isNumber bool) {
	switch {
	case kind.Is(datatype.Date | datatype.DateTime):
		return "toUInt32(%s)", true
	case kind.Is(datatype.Calendar):
		return "toInt64(%s)", true
	}
	return "%s", kind.Is(datatype.Integer)
}

// sampledKey is a key's values as text, under formatOf.
type sampledKey []string

// rangeOf tells the ranges of sampled keys apart. It need not round as the server does.
func (k sampledKey) rangeOf(whole int, width float64) string {
	name := strings.Join(k[:whole], "\x00")
	if width > 0 {
		value, _ := strconv.ParseFloat(k[whole], 64) // the server printed it from an integer
		name += "\x00" + strconv.FormatFloat(math.Floor(value/width), 'g', -1, 64)
	}
	return name
}

// cut is a way to make ranges: so many whole terms, and the next in steps of width unless that is 0.
type cut struct {
	whole int
	width float64
}

func (c cut) count(sample []sampledKey) int {
	ranges := map[string]bool{}
	for _, key := range sample {
		ranges[key.rangeOf(c.whole, c.width)] = true
	}
	return len(ranges)
}

// finestCut returns the one that makes the most ranges of the sample, up to limit.
func finestCut(sample []sampledKey, types []datatype.Type, limit int) (best cut) {
	for best.whole < len(types) && (cut{whole: best.whole + 1}).count(sample) <= limit {
		best.whole++
	}
	if best.whole == len(types) {
		return best
	}
	if _, isNumber := formatOf(types[best.whole]); isNumber {
		for width := 2.0; width <= 1<<62; width *= 2 {
			if rounded := (cut{best.whole, width}); rounded.count(sample) <= limit {
				return rounded
			}
		}
	}
	return best
}

func (c cut) layout(terms keys.Key, types []datatype.Type) (l layout) {
	for n := range c.whole {
		format, _ := formatOf(types[n])
		l.terms, l.formats = append(l.terms, terms[n]), append(l.formats, format)
	}
	if c.width > 0 {
		format, _ := formatOf(types[c.whole])
		l.terms, l.formats = append(l.terms, terms[c.whole]), append(l.formats, fmt.Sprintf("intDiv(%s, %.0f)", format, c.width))
	}
	return l
}
