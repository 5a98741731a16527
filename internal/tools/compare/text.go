package compare

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"unicode"
)

const faultAdvice = "A rewrite that disagrees with the plain form is a fault of chproxy-dedup: please report it. " +
	"If the table has keys_stay_in_partition, check that promise first with `doctor --duplicates`. " +
	"Until it is fixed, `strategy: final` turns the table's shortcuts off."

// WriteText writes the report for a terminal.
func (r *Report) WriteText(out io.Writer) error {
	var text strings.Builder
	fmt.Fprintf(&text, "%s\n\n", printable(r.Coverage.String()))
	for _, read := range r.Reads {
		fmt.Fprintf(&text, "%-10s %s\n", read.Verdict, printable(read.SQL))
		for _, line := range read.details() {
			fmt.Fprintf(&text, "%-10s %s\n", "", printable(line))
		}
		text.WriteString("\n")
	}
	if len(r.Tables) > 0 {
		table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "TABLE\tCALLER\tPOLICY\tREADS\tDIFFER\tOFF BY UP TO\tREFUSED\tCPU VS RAW\tCPU VS FINAL")
		for _, s := range r.Tables {
			fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%d\t%s\t%d\t%s\t%s\n", printable(s.Name), s.Caller, s.Freshness, s.Reads, s.Differ,
				formatError(s.LargestError), s.Refused, formatRatio(s.RewrittenSeconds, s.RawSeconds), formatRatio(s.RewrittenSeconds, s.PlainSeconds))
		}
		_ = table.Flush() // a Builder never fails
		text.WriteString("\n")
	}
	fmt.Fprintln(&text, r.Headline())
	for _, note := range r.Remarks() {
		fmt.Fprintln(&text, printable(note))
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
	lines := r.Findings()
	if r.Runs > 1 || r.Rewritten > 0 {
		lines = append(lines, r.Traffic())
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
