// Package answerdiff compares two answers to one read, and says by how much one is wrong.
//
// Describe the read with [NewRead], [Read.Fetch] each answer, and [Compare] them. The package plans
// nothing and opens no connection: its queries go through a function of the caller's.
package answerdiff

import (
	"cmp"
	"context"
	"errors"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/sql/datatype"
)

// Sender runs a query with the caller's login, settings and limits, as [ch.Client.Do] does.
// It may add to the query, but must keep its Result, OnResult and OnProfile.
type Sender func(context.Context, ch.Query) error

// Limits bound an answer, which is held in memory.
type Limits struct{ Rows, Bytes int }

// ErrTooLarge is the error of an answer that is past its [Limits].
var ErrTooLarge = errors.New("the answer is too large to compare")

// Answer is the rows of a result. It keeps no order, since most SQL promises none.
type Answer struct {
	columns []column
	// rows are sorted, so that those of one group lie together.
	rows []row
	// totals is the row of WITH TOTALS, if there is one.
	totals []row
}

// row is a line of TabSeparated.
type row struct {
	line            string
	group, measures cells
}

// cells are values as text, with the floats taken out so that they can be compared with a tolerance.
type cells struct {
	text   string
	floats []float64
}

// Fetch runs the read's SQL, or a rewrite of it. The server writes each row as text, which serves every type alike.
func (r *Read) Fetch(ctx context.Context, send Sender, sql string, limits Limits) (*Answer, error) {
	answer := &Answer{columns: r.columns}
	var lines proto.ColStr
	size, dataRows := 0, math.MaxInt
	err := send(ctx, ch.Query{
		Body:   "SELECT toString(formatRowNoNewline('TabSeparated', *)) FROM " + asSubquery(sql),
		Result: proto.Results{{Data: &lines}},
		OnResult: func(context.Context, proto.Block) error {
			size += len(lines.Buf)
			if len(answer.rows)+lines.Rows() > limits.Rows || size > limits.Bytes {
				return ErrTooLarge
			}
			for i := range lines.Rows() {
				answer.rows = append(answer.rows, r.parse(lines.Row(i)))
			}
			return nil
		},
		// The row of WITH TOTALS arrives last, and like any other. Only this count leaves it out.
		OnProfile: func(_ context.Context, profile proto.Profile) error {
			dataRows = int(profile.Rows)
			return nil
		},
	})
	if err != nil {
		return nil, err
	}
	dataRows = min(dataRows, len(answer.rows))
	answer.rows, answer.totals = answer.rows[:dataRows], answer.rows[dataRows:]
	slices.SortFunc(answer.rows, row.compare)
	return answer, nil
}

func (r *Read) parse(line string) row {
	parsed := row{line: line}
	values := strings.Split(line, "\t")
	for i, column := range r.columns[:min(len(values), len(r.columns))] {
		if column.role == groupRole {
			parsed.group.add(values[i], column.dataType)
		} else {
			parsed.measures.add(values[i], column.dataType)
		}
	}
	return parsed
}

var numberPattern = regexp.MustCompile(`-?\d+(\.\d+)?(e-?\d+)?`)

func (c *cells) add(value string, of datatype.Type) {
	if of.Contains(datatype.Float | datatype.Geometry) {
		value = numberPattern.ReplaceAllStringFunc(value, func(text string) string {
			number, _ := strconv.ParseFloat(text, 64) // out of range gives an infinity, which still compares
			c.floats = append(c.floats, number)
			return "#"
		})
	}
	c.text += value + "\t"
}

func (c cells) compare(other cells) int {
	return cmp.Or(strings.Compare(c.text, other.text), slices.CompareFunc(c.floats, other.floats, compareFloats))
}

func (r row) compare(other row) int {
	return cmp.Or(r.group.compare(other.group), r.measures.compare(other.measures))
}

// floatTolerance is relative. A sum of floats depends on the order of its terms:
// SELECT (0.1 + 0.2) + 0.3 = 0.1 + (0.2 + 0.3) gives 0.
const floatTolerance = 1e-9

func compareFloats(a, b float64) int {
	if math.Abs(a-b) <= floatTolerance*max(math.Abs(a), math.Abs(b), 1) {
		return 0
	}
	return cmp.Compare(a, b)
}

// Rows counts the rows, without that of WITH TOTALS.
func (a *Answer) Rows() int { return len(a.rows) }

// Equal reports whether two answers have the same rows in any order, with floats equal to nine digits.
func (a *Answer) Equal(other *Answer) bool {
	return slices.CompareFunc(a.rows, other.rows, row.compare) == 0 && slices.CompareFunc(a.totals, other.totals, row.compare) == 0
}

// PicksFrom reports whether every row is among those of another answer, which has the same row of totals.
// With the answer to [Read.WithoutLimit], that tells whether a LIMIT allows this one.
func (a *Answer) PicksFrom(allowed *Answer) bool {
	extra, _ := withoutCommon(a.rows, allowed.rows)
	return len(extra) == 0 && slices.CompareFunc(a.totals, allowed.totals, row.compare) == 0
}

// withoutCommon takes two sorted lists, and returns what only each has.
func withoutCommon(a, b []row) (onlyA, onlyB []row) {
	for len(a) > 0 && len(b) > 0 {
		switch order := a[0].compare(b[0]); {
		case order < 0:
			onlyA, a = append(onlyA, a[0]), a[1:]
		case order > 0:
			onlyB, b = append(onlyB, b[0]), b[1:]
		default:
			a, b = a[1:], b[1:]
		}
	}
	return append(onlyA, a...), append(onlyB, b...)
}
