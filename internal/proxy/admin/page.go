package admin

import (
	"bytes"
	"embed"
	"html/template"
	"net/http"
	"strings"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"chproxy-dedup/internal/tools/look"
)

//go:embed status.html
var files embed.FS

var page = template.Must(template.New("status.html").Funcs(template.FuncMap{
	"styles":    look.Styles,
	"count":     formatCount,
	"rows":      func(n uint64) string { return formatCount(float64(n)) },
	"duration":  formatDuration,
	"deadPorts": deadPorts,
	"join":      strings.Join,
}).ParseFS(files, "status.html"))

// The page has no script and loads nothing, whatever text ends up in it.
const contentPolicy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"

func (c *Config) serveStatus(w http.ResponseWriter, r *http.Request) {
	current := c.Policy()
	guarded := current.Admin.User != ""
	if guarded && !loggedIn(r, current.Admin) {
		w.Header().Set("WWW-Authenticate", `Basic realm="chproxy-dedup", charset="UTF-8"`)
		http.Error(w, "log in with the policy's admin account", http.StatusUnauthorized)
		return
	}
	var body bytes.Buffer
	shown, err := c.status(current, guarded || isLocal(r), r.URL.Query().Get("q"))
	if err == nil {
		err = page.Execute(&body, shown)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", contentPolicy)
	w.Header().Set("Cache-Control", "no-store")
	_, _ = body.WriteTo(w) // a viewer who left needs no answer
}

var english = message.NewPrinter(language.English)

func formatCount(n float64) string { return english.Sprintf("%.0f", n) }

func formatDuration(d time.Duration) string {
	if d < 100*time.Microsecond {
		return "<0.1 ms"
	}
	number, unit := d.Seconds(), " s"
	if d < time.Second {
		number, unit = 1000*number, " ms"
	}
	return strings.TrimSuffix(english.Sprintf("%.1f", number), ".0") + unit
}
