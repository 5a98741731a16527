package compare

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// floatTolerance is relative. A sum of floats depends on the order of its terms:
// SELECT (0.1 + 0.2) + 0.3 = 0.1 + (0.2 + 0.3) gives 0.
const floatTolerance = 1e-9

var (
	number      = regexp.MustCompile(`-?\d+(\.\d+)?(e-?\d+)?`)
	numericType = regexp.MustCompile(`^((Nullable|LowCardinality)\(|SimpleAggregateFunction\(\w+, )*(U?Int|B?Float|Decimal)`)
)

type column struct{ name, dataType string }

// row is a line of TabSeparated, with the floats taken out of it.
type row struct {
	text   string
	floats []float64
}

// answer is a result's rows in a fixed order, since most SQL promises none.
type answer struct {
	columns []column
	rows    []row
	totals  map[int]float64 // of the numeric columns
	cost    Cost
}

func (a *answer) add(line string) {
	if a.totals == nil {
		a.totals = map[int]float64{}
	}
	var r row
	cells := strings.Split(line, "\t")
	for i, column := range a.columns[:min(len(cells), len(a.columns))] {
		value, err := strconv.ParseFloat(cells[i], 64)
		if err == nil && numericType.MatchString(column.dataType) && !math.IsNaN(value) && !math.IsInf(value, 0) {
			a.totals[i] += value
		}
		if strings.Contains(column.dataType, "Float") {
			cells[i] = number.ReplaceAllStringFunc(cells[i], r.takeFloat)
		}
	}
	r.text = strings.Join(cells, "\t")
	a.rows = append(a.rows, r)
}

func (r *row) takeFloat(text string) string {
	value, _ := strconv.ParseFloat(text, 64) // out of range gives an infinity, which still compares
	r.floats = append(r.floats, value)
	return "#"
}

func (r row) compare(other row) int {
	return cmp.Or(strings.Compare(r.text, other.text), slices.CompareFunc(r.floats, other.floats, compareFloats))
}

func compareFloats(a, b float64) int {
	if math.Abs(a-b) <= floatTolerance*max(math.Abs(a), math.Abs(b), 1) {
		return 0
	}
	return cmp.Compare(a, b)
}

func (a *answer) sort() { slices.SortFunc(a.rows, row.compare) }

func (a *answer) equal(other *answer) bool {
	return slices.CompareFunc(a.rows, other.rows, row.compare) == 0
}

// Change is how an answer differs from the one before it.
type Change struct {
	RowsBefore int `json:"rows_before"`
	RowsAfter  int `json:"rows_after"`
	// RowsChanged counts the rows of the longer answer that the other lacks.
	RowsChanged int `json:"rows_changed"`
	// Column is the numeric one whose total moved most, if any moved.
	Column      string  `json:"column,omitempty"`
	TotalBefore float64 `json:"total_before"`
	TotalAfter  float64 `json:"total_after"`
	// Share is how far the total or else the rows moved, where 1 is all of the greater.
	Share float64 `json:"share"`
}

func measure(before, after *answer) *Change {
	longer := max(len(before.rows), len(after.rows))
	change := &Change{RowsBefore: len(before.rows), RowsAfter: len(after.rows), RowsChanged: longer - commonRows(before.rows, after.rows)}
	if change.RowsBefore != change.RowsAfter {
		change.Share = distance(float64(change.RowsBefore), float64(change.RowsAfter))
		return change
	}
	for i, column := range before.columns {
		was, is := before.totals[i], after.totals[i]
		if compareFloats(was, is) != 0 && distance(was, is) > change.Share {
			change.Column, change.TotalBefore, change.TotalAfter, change.Share = column.name, was, is, distance(was, is)
		}
	}
	if change.Column == "" && longer > 0 {
		change.Share = float64(change.RowsChanged) / float64(longer)
	}
	return change
}

func commonRows(a, b []row) (common int) {
	for len(a) > 0 && len(b) > 0 {
		order := a[0].compare(b[0])
		if order == 0 {
			common++
		}
		if order <= 0 {
			a = a[1:]
		}
		if order >= 0 {
			b = b[1:]
		}
	}
	return common
}

func distance(a, b float64) float64 { return math.Abs(a-b) / max(math.Abs(a), math.Abs(b)) }

// String completes "the answer has".
func (c *Change) String() string {
	switch {
	case c.RowsBefore != c.RowsAfter:
		return fmt.Sprintf("%s rows in place of %s", formatNumber(float64(c.RowsAfter)), formatNumber(float64(c.RowsBefore)))
	case c.Column != "":
		return fmt.Sprintf("a total of %s in %s, in place of %s", formatNumber(c.TotalAfter), c.Column, formatNumber(c.TotalBefore))
	}
	return fmt.Sprintf("other values in %s of %s rows", formatNumber(float64(c.RowsChanged)), formatNumber(float64(c.RowsAfter)))
}
