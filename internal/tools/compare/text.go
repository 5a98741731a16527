package compare

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"unicode"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
	digits "golang.org/x/text/number"
)

const faultAdvice = "A rewrite that disagrees with the plain form is a fault of chproxy-dedup: please report it. " +
	"If the table has keys_stay_in_partition, check that promise first with `doctor --duplicates`. " +
	"Until it is mended, `strategy: final` turns the table's shortcuts off."

var english = message.NewPrinter(language.English)

func formatNumber(n float64) string {
	return english.Sprint(digits.Decimal(n, digits.MaxFractionDigits(4)))
}

func formatShare(share float64) string {
	if share == 0 {
		return "–"
	}
	return english.Sprint(digits.Percent(share, digits.Precision(2)))
}

// formatRatio gives a cost beside another.
func formatRatio(cost, baseline float64) string {
	if baseline == 0 {
		return "–"
	}
	return english.Sprintf("%.2fx", cost/baseline)
}

func formatSeconds(seconds float64) string { return english.Sprintf("%.0f ms", 1000*seconds) }

// Headline sums the report up in a sentence or two.
func (r *Report) Headline() string {
	if len(r.Reads) == 0 {
		return "No read was compared."
	}
	var counts []string
	for _, verdict := range []Verdict{Fault, Differs, Same, Unsettled, Refused, Skipped, Failed} {
		if n := r.Count(verdict); n > 0 {
			counts = append(counts, fmt.Sprintf("%s: %d", verdict, n))
		}
	}
	headline := fmt.Sprintf("Reads compared: %d (%s).", len(r.Reads), strings.Join(counts, ", "))
	if r.Incomplete {
		headline += " The comparison stopped early."
	}
	return headline
}

// WriteText writes the report for a terminal.
func (r *Report) WriteText(out io.Writer) error {
	var text strings.Builder
	for _, read := range r.Reads {
		fmt.Fprintf(&text, "%-10s %s\n", read.Verdict, printable(read.SQL))
		for _, line := range read.details() {
			fmt.Fprintf(&text, "%-10s %s\n", "", printable(line))
		}
		text.WriteString("\n")
	}
	if len(r.Tables) > 0 {
		table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "TABLE\tCALLER\tTODAY\tREADS\tDIFFER\tBY UP TO\tREFUSED\tCPU VS RAW\tCPU VS FINAL")
		for _, s := range r.Tables {
			fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%d\t%s\t%d\t%s\t%s\n", printable(s.Name), s.Caller, s.Freshness, s.Reads, s.Differ,
				formatShare(s.LargestShare), s.Refused, formatRatio(s.RewrittenSeconds, s.RawSeconds), formatRatio(s.RewrittenSeconds, s.PlainSeconds))
		}
		_ = table.Flush() // a Builder never fails
		text.WriteString("\n")
	}
	fmt.Fprintln(&text, r.Headline())
	for _, note := range r.Remarks() {
		fmt.Fprintln(&text, note)
	}
	if len(r.Advice) > 0 {
		text.WriteString("\nChanges to the policy that follow:\n")
	}
	for _, advice := range r.Advice {
		fmt.Fprintf(&text, "  Make %s %s for the caller %s: %s.\n", printable(advice.Table), advice.Freshness, advice.Caller, advice.Reason)
	}
	_, err := io.WriteString(out, text.String())
	return err
}

// Remarks are the notes, and what to do about a fault.
func (r *Report) Remarks() []string {
	if r.Count(Fault) > 0 {
		return append([]string{faultAdvice}, r.Notes...)
	}
	return r.Notes
}

func (r Read) details() []string {
	var lines []string
	if r.Detail != "" {
		lines = append(lines, r.Detail)
	}
	if r.Runs > 1 {
		lines = append(lines, fmt.Sprintf("%s runs by %s", formatNumber(float64(r.Runs)), r.User))
	}
	if r.Cost != nil {
		lines = append(lines, fmt.Sprintf("server CPU: %s raw, %s rewritten, %s with FINAL",
			formatSeconds(r.Cost.Raw.CPUSeconds), formatSeconds(r.Cost.Rewritten.CPUSeconds), formatSeconds(r.Cost.Plain.CPUSeconds)))
	}
	return lines
}

// printable keeps other people's text from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}
