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
	"count":   func(n uint64) string { return formatNumber(float64(n)) },
	"share":   formatShare,
	"ratio":   formatRatio,
	"seconds": formatSeconds,
	"bars":    bars,
}).ParseFS(files, "report.html"))

// WriteHTML writes the report as one page that loads nothing and has no script.
func (r *Report) WriteHTML(out io.Writer) error { return page.Execute(out, r) }

// bar is one form's cost in a read's chart.
type bar struct {
	Form       string
	Seconds    float64
	Top, Width float64 // in pixels
}

func bars(costs *Costs) []bar {
	const rowHeight, fullWidth = 17, 170
	chart := []bar{
		{Form: "raw", Seconds: costs.Raw.CPUSeconds},
		{Form: "rewritten", Seconds: costs.Rewritten.CPUSeconds},
		{Form: "FINAL", Seconds: costs.Plain.CPUSeconds},
	}
	dearest := max(chart[0].Seconds, chart[1].Seconds, chart[2].Seconds, 1e-6)
	for i := range chart {
		chart[i].Top = float64(i * rowHeight)
		chart[i].Width = fullWidth * chart[i].Seconds / dearest
	}
	return chart
}
