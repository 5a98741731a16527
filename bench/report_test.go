package bench

import (
	"cmp"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"testing"
	"text/tabwriter"
)

var chartFile = flag.String("chart", "", "also draw the ratios into this SVG file")

// figure is one measured value beside its target.
type figure struct {
	name   string
	value  float64
	unit   string  // "x" for a ratio of our cost to the baseline's
	limit  float64 // the target is at most this; 0 for none
	detail string  // the values behind a ratio
}

var figures []figure

func report(f figure) { figures = append(figures, f) }

func (f figure) missed() bool { return f.limit > 0 && f.value > f.limit }

// format spells a large saving as its inverse.
func (f figure) format(value float64) string {
	if f.unit == "x" && value < 0.5 {
		return fmt.Sprintf("%.1fx less", 1/value)
	}
	if f.unit == "x" {
		return fmt.Sprintf("%.2fx", value)
	}
	return fmt.Sprintf("%.1f %s", value, f.unit)
}

func TestMain(m *testing.M) {
	m.Run()
	if len(figures) == 0 {
		return
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nMeasurement\tResult\tTarget\t\tFrom")
	for _, f := range figures {
		target, verdict := "", ""
		if f.limit > 0 {
			target, verdict = f.format(f.limit), "met"
		}
		if f.missed() {
			verdict = "MISSED"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", f.name, f.format(f.value), target, verdict, f.detail)
	}
	table.Flush()
	if *chartFile != "" {
		if err := os.WriteFile(*chartFile, chart(figures), 0o644); err != nil {
			log.Fatal(err)
		}
	}
}

func median[T cmp.Ordered](samples []T) T {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}
