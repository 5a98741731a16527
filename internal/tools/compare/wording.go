package compare

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
	"golang.org/x/text/number"

	"chproxy-dedup/internal/reads/answerdiff"
)

// This file has the sentences that the text and the page share.

var english = message.NewPrinter(language.English)

// formatNumber keeps four decimals, or four digits of a number below 1.
func formatNumber(n float64) string {
	if math.Abs(n) < 1 {
		return strconv.FormatFloat(n, 'g', 4, 64)
	}
	return english.Sprint(number.Decimal(n, number.MaxFractionDigits(4)))
}

func formatCount[N int | uint64](n N) string { return english.Sprint(n) }

// counted gives "1 row" or "1,200 rows".
func counted[N int | uint64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return formatCount(n) + " " + noun
}

// formatError gives a relative error in percent: whole from 10% up, and to two digits below that.
func formatError(relative float64) string {
	switch percent := 100 * math.Abs(relative); {
	case percent == 0:
		return "–"
	case percent < 0.001:
		return "under 0.001%"
	case percent < 10:
		return strconv.FormatFloat(percent, 'g', 2, 64) + "%"
	default:
		return english.Sprintf("%.0f%%", percent)
	}
}

// formatRatio gives a cost beside another.
func formatRatio(cost, baseline float64) string {
	if baseline == 0 {
		return "–"
	}
	return english.Sprintf("%.2fx", cost/baseline)
}

func formatSeconds(seconds float64) string { return english.Sprintf("%.0f ms", 1000*seconds) }

// String says when and where the reads ran, and what was left out.
func (c Coverage) String() string {
	const layout = "2006-01-02 15:04 MST"
	text := fmt.Sprintf("Run at %s on %s, ClickHouse %s.", c.Time.Format(layout), c.Server, c.ServerVersion)
	if c.Log == nil {
		return text
	}
	text += fmt.Sprintf(" Since %s, the query log of %s has %s of tables", c.Log.From.In(time.UTC).Format(layout),
		strings.Join(c.Log.Sources, " and "), counted(c.Log.Runs, "read"))
	if c.Log.ShapesLeftOut == 0 {
		return text + ", and no shape was left out."
	}
	leftOut := counted(c.Log.ShapesLeftOut, "rarer shape")
	if len(c.Log.Sources) > 1 {
		leftOut = "at least " + leftOut
	}
	return text + fmt.Sprintf(". The shapes taken stand for %s of them, which leaves out %s; --top takes more.", formatCount(c.Log.RunsTaken), leftOut)
}

// Headline sums the report up in a sentence or two.
func (r *Report) Headline() string {
	var counts []string
	for _, verdict := range slices.Concat(compared, []Verdict{Refused, Skipped, Failed}) {
		if n := r.Count(verdict); n > 0 {
			counts = append(counts, fmt.Sprintf("%s: %d", verdict, n))
		}
	}
	headline := "No read was compared."
	if len(r.Reads) > 0 {
		headline = fmt.Sprintf("Reads compared: %d of %d (%s).", r.Compared(), len(r.Reads), strings.Join(counts, ", "))
	}
	if r.Incomplete {
		headline += " The comparison stopped early."
	}
	return headline
}

// Traffic says how often the read ran, and whether its callers got the raw answer.
func (r Read) Traffic() string {
	text := counted(r.Runs, "run") + " by " + r.User
	if r.Rewritten > 0 {
		text += ", of which the proxy made " + formatCount(r.Rewritten) + " exact"
	}
	return text
}

// Findings are the parts of Detail.
func (r Read) Findings() []string {
	if r.Detail == "" {
		return nil
	}
	return strings.Split(r.Detail, "\n")
}

// describe words the verdict of a read that was compared, with one finding on each line.
func (r *Read) describe() string {
	var lines []string
	if r.Tried > 1 {
		lines = append(lines, fmt.Sprintf("the raw answer is wrong for %d of the %d statements tried", r.Wrong, r.Tried))
	}
	switch r.Verdict {
	case Fault:
		lines = append(lines, "beside the plain form, the rewrite is wrong: "+strings.Join(describeDifference(r.gravest.fault, ""), "; "))
	case Unsettled:
		lines = append(lines, "its answer changes from run to run, so the data is changing or the query is not deterministic")
	case Same:
		if r.Cost == nil {
			return "it needs no rewrite"
		}
		if r.Tried > 1 {
			return fmt.Sprintf("the raw answer is right for all %d statements tried", r.Tried)
		}
	case Differs:
		scope := ""
		if r.Tried > 1 {
			scope = "over all statements, "
		}
		lines = append(lines, describeDifference(r.Difference, scope)...)
		if r.gravest.allowsOtherAnswers {
			lines = append(lines, "its SQL may allow both answers")
		}
	}
	return strings.Join(lines, "\n")
}

// describeDifference gives the totals, the worst measure and the rows that have no match. scope starts a line that adds statements up.
func describeDifference(d *answerdiff.Difference, scope string) (lines []string) {
	oneRow, worstShown := d.Rows <= 1 && d.TrueRows <= 1, false
	for _, total := range d.Totals {
		if total.Error() == 0 {
			continue
		}
		subject := scope + "the total of " + total.Column
		if oneRow && scope == "" {
			subject, worstShown = total.Column, worstShown || d.Worst != nil && d.Worst.Column == total.Column
		}
		lines = append(lines, subject+" is "+versus(formatNumber(total.Value), formatNumber(total.True), total.Error()))
	}
	if d.Worst != nil && !worstShown {
		lines = append(lines, describeWorst(d, oneRow))
	}
	if d.Extra > 0 || d.Missing > 0 {
		lines = append(lines, scope+describeRows(d))
	}
	return lines
}

func describeWorst(d *answerdiff.Difference, oneRow bool) string {
	worst := d.Worst
	text := worst.Column + " has another value"
	if worst.Numeric {
		text = worst.Column + " is " + versus(formatCell(worst.Value), formatCell(worst.True), worst.Error)
	} else if worst.Value != worst.True {
		text = fmt.Sprintf("%s is %.80q and should be %.80q", worst.Column, worst.Value, worst.True)
	}
	if worst.Group != "" {
		text = fmt.Sprintf("where %.200s, %s", worst.Group, text)
	}
	if oneRow {
		return text
	}
	return fmt.Sprintf("values are wrong in %s; at worst, %s", counted(d.Changed, "row"), text)
}

// formatCell keeps every digit of an integer, which a float64 would not.
func formatCell(text string) string {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return english.Sprint(n)
	}
	n, _ := strconv.ParseFloat(text, 64) // the measure is numeric
	return formatNumber(n)
}

func versus(value, truth string, relative float64) string {
	text := value + " and should be " + truth
	switch {
	case truth == "0":
	case relative > 0:
		text += ": " + formatError(relative) + " too high"
	case relative < 0:
		text += ": " + formatError(relative) + " too low"
	}
	return text
}

func describeRows(d *answerdiff.Difference) string {
	var parts []string
	if d.Extra > 0 {
		parts = append(parts, formatCount(d.Extra)+" extra")
	}
	if d.Missing > 0 {
		parts = append(parts, formatCount(d.Missing)+" missing")
	}
	if d.Rows == d.TrueRows {
		return fmt.Sprintf("it has other rows: %s of %s", strings.Join(parts, " and "), formatCount(d.Rows))
	}
	return fmt.Sprintf("it has %s and should have %s: %s", counted(d.Rows, "row"), formatCount(d.TrueRows), strings.Join(parts, " and "))
}
