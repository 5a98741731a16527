package compare

import (
	"embed"
	"html/template"
	"io"

	"chproxy-dedup/internal/tools/look"
)

//go:embed report.html
var files embed.FS

var page = template.Must(template.New("report.html").Funcs(template.FuncMap{
	"styles":  look.Styles,
	"error":   formatError,
	"ratio":   formatRatio,
	"seconds": formatSeconds,
	"bars":    bars,
}).ParseFS(files, "report.html"))

// WriteHTML writes the report as one page that loads nothing and has no script.
func (r *Report) WriteHTML(out io.Writer) error { return page.Execute(out, r) }

// bar is one form's cost in a read's chart.
type bar struct {
	Form    string
	Seconds float64
	Percent float64 // of the most expensive form
}

func bars(costs *Costs) []bar {
	chart := []bar{
		{Form: "raw", Seconds: costs.Raw.CPUSeconds},
		{Form: "rewritten", Seconds: costs.Rewritten.CPUSeconds},
		{Form: "FINAL", Seconds: costs.Plain.CPUSeconds},
	}
	highest := max(chart[0].Seconds, chart[1].Seconds, chart[2].Seconds)
	for i := range chart {
		chart[i].Percent = 100 * chart[i].Seconds / highest
	}
	return chart
}
