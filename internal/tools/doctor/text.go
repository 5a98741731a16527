package doctor

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"
)

// Text is the report for people. Findings of one kind share their consequence
// and advice, and only the first few are listed, unless all are asked for.
func (r *Report) Text(all bool) string {
	var out strings.Builder
	counts := map[Severity]int{}
	for rest := r.Findings; len(rest) > 0; {
		first := rest[0]
		end := slices.IndexFunc(rest, func(f Finding) bool { return f.Consequence != first.Consequence || f.Severity != first.Severity })
		if end < 0 {
			end = len(rest)
		}
		listed := min(end, fewFindings)
		if all {
			listed = end
		}
		writeGroup(&out, rest[:listed])
		if listed < end {
			fmt.Fprintf(&out, "  * and %d more, which --all lists\n", end-listed)
		}
		out.WriteByte('\n')
		counts[first.Severity] += end
		rest = rest[end:]
	}
	writeShares(&out, r.Duplicates)
	fmt.Fprintf(&out, "Checked against ClickHouse %s. Tables: %d, errors: %d, warnings: %d.\n",
		r.ServerVersion, r.Tables, counts[Error], counts[Warning])
	return out.String()
}

const fewFindings = 10

func writeGroup(out *strings.Builder, group []Finding) {
	first := group[0]
	fmt.Fprintf(out, "%s %s\n  Consequence: %s\n", strings.ToUpper(string(first.Severity)), first.ID, first.Consequence)
	advice := ""
	for _, f := range group {
		if f.Fix.Advice != advice {
			advice = f.Fix.Advice
			fmt.Fprintf(out, "  Fix: %s\n", printable(advice))
		}
		place := ""
		if f.Table != "" {
			place = f.Table + ": "
		}
		if f.Line > 0 {
			place = fmt.Sprintf("line %d: %s", f.Line, place)
		}
		fmt.Fprintf(out, "  * %s\n", printable(place+f.Problem))
		for _, statement := range f.Fix.SQL {
			fmt.Fprintf(out, "      %s;\n", printable(statement))
		}
		if f.Fix.YAML != "" {
			fmt.Fprintf(out, "      %s\n", f.Fix.YAML)
		}
	}
}

func writeShares(out *strings.Builder, shares []Share) {
	if len(shares) == 0 {
		return
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "TABLE\tSTORED\tCURRENT\tDUPLICATES\tKEYS ACROSS PARTITIONS\tUNDECIDED KEYS")
	for _, share := range shares {
		duplicates := fmt.Sprintf("%.1f%%", 100*share.Share)
		if share.Rollup {
			duplicates = "-"
		}
		if share.Error != "" {
			fmt.Fprintf(table, "%s\t-\t-\t-\tnot measured: %s\n", printable(share.Table), printable(share.Error))
		} else {
			fmt.Fprintf(table, "%s\t%d\t%d\t%s\t%d\t%d\n",
				printable(share.Table), share.Stored, share.Current, duplicates, share.SpreadKeys, share.UndecidedKeys)
		}
	}
	table.Flush()
	out.WriteByte('\n')
}

// printable keeps a name from breaking a line or steering the terminal. It
// escapes as ClickHouse does within quotes, so that SQL keeps its meaning.
func printable(text string) string {
	var out strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsPrint(r) && r != utf8.RuneError {
			out.WriteRune(r)
		} else {
			for _, b := range []byte(text[:size]) {
				fmt.Fprintf(&out, `\x%02X`, b)
			}
		}
		text = text[size:]
	}
	return out.String()
}
