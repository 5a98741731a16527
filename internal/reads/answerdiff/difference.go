package answerdiff

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Difference is how an answer differs from the true one. Worst and Totals hold values of the result.
type Difference struct {
	Rows     int `json:"rows"`
	TrueRows int `json:"true_rows"`
	// Extra rows have no counterpart in the true answer, and Missing ones are only there.
	Extra   int `json:"extra_rows"`
	Missing int `json:"missing_rows"`
	// Changed rows have the group columns of a true row, and another measure. The row of WITH TOTALS counts too.
	Changed int `json:"changed_rows"`
	// Worst is the measure with the greatest error in any changed row. One that is a number comes before any other.
	Worst *Measure `json:"worst,omitempty"`
	// Totals are those of the columns that are sums or counts, whether or not they differ.
	Totals []Total `json:"totals,omitempty"`
}

// Measure is one aggregate's value in one row of both answers.
type Measure struct {
	Column string `json:"column"`
	// Group has the row's group columns as "name = value". It is empty if there are none, and in the row of WITH TOTALS.
	Group string `json:"group,omitempty"`
	// Value and True are in the TabSeparated format.
	Value string `json:"value,omitempty"`
	True  string `json:"true_value,omitempty"`
	// Numeric says that both are numbers. Error is then their [RelativeError].
	Numeric bool    `json:"numeric"`
	Error   float64 `json:"error"`
}

// Total is the sum of one column over all rows of both answers.
type Total struct {
	Column string  `json:"column"`
	Value  float64 `json:"value"`
	True   float64 `json:"true_value"`
}

// Error is the total's [RelativeError], and 0 within the tolerance for floats.
func (t Total) Error() float64 {
	if math.Abs(t.Value-t.True) < 1 && compareFloats(t.Value, t.True) == 0 {
		return 0
	}
	return RelativeError(t.Value, t.True)
}

// RelativeError is 2 for a value that is three times the true one, and -0.5 for one that is half of it.
// Where the true value is 0, all of the value is error, which gives 1 or -1.
func RelativeError(value, truth float64) float64 {
	if value == truth {
		return 0
	}
	return finite((value - truth) / math.Abs(cmp.Or(truth, value)))
}

// finite keeps a result that has overflowed printable.
func finite(n float64) float64 { return max(-math.MaxFloat64, min(n, math.MaxFloat64)) }

// Compare matches the rows of two answers to one read by their group columns.
func Compare(answer, truth *Answer) *Difference {
	d := &Difference{Rows: answer.Rows(), TrueRows: truth.Rows()}
	for i, column := range truth.columns {
		if column.role == sumRole {
			d.Totals = append(d.Totals, Total{column.name, answer.total(i), truth.total(i)})
		}
	}
	wrong, right := answer.rows, truth.rows
	for len(wrong) > 0 && len(right) > 0 {
		group := slices.MinFunc([]cells{wrong[0].group, right[0].group}, cells.compare)
		inWrong, inRight := leading(wrong, group), leading(right, group)
		d.addGroup(truth.columns, wrong[:inWrong], right[:inRight])
		wrong, right = wrong[inWrong:], right[inRight:]
	}
	d.Extra += len(wrong)
	d.Missing += len(right)
	if wrong, right = withoutCommon(answer.totals, truth.totals); len(wrong) == 1 && len(right) == 1 {
		d.addRow(truth.columns, wrong[0], right[0], "")
	}
	return d
}

func (a *Answer) total(column int) (sum float64) {
	for _, r := range a.rows {
		if value, ok := asNumber(r.value(column)); ok {
			sum = finite(sum + value)
		}
	}
	return sum
}

// leading counts the first rows that are in a group.
func leading(rows []row, group cells) int {
	if end := slices.IndexFunc(rows, func(r row) bool { return r.group.compare(group) != 0 }); end >= 0 {
		return end
	}
	return len(rows)
}

// addGroup takes the rows of one group. A group has several if the read leaves out one of its keys, as
// SELECT sum(x) … GROUP BY k does. They are then matched by rank, which gives the least error that can be true.
func (d *Difference) addGroup(columns []column, wrong, right []row) {
	if len(wrong) != len(right) {
		wrong, right = withoutCommon(wrong, right)
		d.Extra += len(wrong)
		d.Missing += len(right)
		return
	}
	if first := slices.IndexFunc(columns, func(c column) bool { return c.numeric }); first >= 0 && len(wrong) > 1 {
		byMeasure := func(a, b row) int {
			x, _ := asNumber(a.value(first))
			y, _ := asNumber(b.value(first))
			return cmp.Compare(x, y)
		}
		wrong, right = slices.SortedStableFunc(slices.Values(wrong), byMeasure), slices.SortedStableFunc(slices.Values(right), byMeasure)
	}
	for i := range wrong {
		if wrong[i].compare(right[i]) != 0 {
			d.addRow(columns, wrong[i], right[i], right[i].describeGroup(columns))
		}
	}
}

func (d *Difference) addRow(columns []column, wrong, right row, group string) {
	d.Changed++
	values, trueValues := strings.Split(wrong.line, "\t"), strings.Split(right.line, "\t")
	for i, column := range columns[:min(len(columns), len(values), len(trueValues))] {
		var got, want cells
		got.add(values[i], column.dataType)
		want.add(trueValues[i], column.dataType)
		if got.compare(want) == 0 {
			continue
		}
		measure := Measure{Column: column.name, Group: group, Value: values[i], True: trueValues[i]}
		value, isNumber := asNumber(values[i])
		if truth, ok := asNumber(trueValues[i]); ok && isNumber && column.numeric {
			measure.Numeric, measure.Error = true, RelativeError(value, truth)
		}
		d.consider(&measure)
	}
}

func (d *Difference) consider(measure *Measure) {
	switch {
	case measure == nil:
	case d.Worst == nil, measure.Numeric && !d.Worst.Numeric, math.Abs(measure.Error) > math.Abs(d.Worst.Error):
		d.Worst = measure
	}
}

// Add takes in the difference of another statement of the same shape. Rows and totals add up.
func (d *Difference) Add(other *Difference) {
	d.Rows += other.Rows
	d.TrueRows += other.TrueRows
	d.Extra += other.Extra
	d.Missing += other.Missing
	d.Changed += other.Changed
	d.consider(other.Worst)
	for i, total := range other.Totals {
		if i == len(d.Totals) {
			d.Totals = append(d.Totals, Total{Column: total.Column})
		}
		d.Totals[i].Value = finite(d.Totals[i].Value + total.Value)
		d.Totals[i].True = finite(d.Totals[i].True + total.True)
	}
}

// Size is the greatest relative error of a measure or a total, or the wrong rows as a share of the true ones if that is more.
// It is never negative, and gives away no value.
func (d *Difference) Size() float64 {
	wrongRows, size := max(d.Extra, d.Missing), 0.0
	if d.Worst != nil && d.Worst.Numeric {
		size = math.Abs(d.Worst.Error)
	} else {
		wrongRows += d.Changed
	}
	for _, total := range d.Totals {
		size = max(size, math.Abs(total.Error()))
	}
	return max(size, float64(wrongRows)/float64(cmp.Or(d.TrueRows, wrongRows, 1)))
}

func (r row) value(column int) string {
	for value := range strings.SplitSeq(r.line, "\t") {
		if column--; column < 0 {
			return value
		}
	}
	return ""
}

func (r row) describeGroup(columns []column) string {
	var terms []string
	for i, column := range columns {
		if column.role == groupRole {
			terms = append(terms, column.name+" = "+r.value(i))
		}
	}
	return strings.Join(terms, ", ")
}

func asNumber(text string) (value float64, ok bool) {
	value, err := strconv.ParseFloat(text, 64)
	return value, err == nil && !math.IsNaN(value) && !math.IsInf(value, 0)
}
