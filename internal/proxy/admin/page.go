package admin

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"html/template"
	"net/http"
	"strings"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"chproxy-dedup/internal/tools/look"
)

var (
	//go:embed status.html rows.html
	templates embed.FS
	//go:embed status.css
	styles string
	//go:embed refresh.js
	script string
)

var page = template.Must(template.New("status.html").Funcs(template.FuncMap{
	"styles":   func() template.CSS { return look.Styles() + template.CSS(styles) },
	"script":   func() template.JS { return template.JS(script) },
	"count":    formatCount,
	"percent":  formatPercent,
	"duration": formatDuration,
	"when":     formatTime,
	"join":     strings.Join,
}).ParseFS(templates, "*.html"))

// contentPolicy lets the page run its own script and fetch itself, and nothing else, whatever text ends up in it.
var contentPolicy = func() string {
	digest := sha256.Sum256([]byte(script))
	return "default-src 'none'; script-src 'sha256-" + base64.StdEncoding.EncodeToString(digest[:]) + "'; connect-src 'self'; " +
		"style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
}()

func (c *Config) serveStatus(w http.ResponseWriter, r *http.Request) {
	current := c.Policy()
	guarded := current.Admin.User != ""
	if guarded && !loggedIn(r, current.Admin) {
		w.Header().Set("WWW-Authenticate", `Basic realm="chproxy-dedup", charset="UTF-8"`)
		http.Error(w, "log in with the policy's admin account", http.StatusUnauthorized)
		return
	}
	var body bytes.Buffer
	shown, err := c.status(current, viewOf(r.URL.Query(), guarded || isLocal(r)))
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

// formatCount takes any kind of number.
func formatCount(n any) string {
	if fraction, ok := n.(float64); ok {
		return english.Sprintf("%.0f", fraction)
	}
	return english.Sprintf("%d", n)
}

func formatPercent(fraction float64) string {
	if fraction > 0 && fraction < 0.001 {
		return "<0.1%"
	}
	return strings.TrimSuffix(english.Sprintf("%.1f", 100*fraction), ".0") + "%"
}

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

// formatTime leaves out today's date.
func formatTime(t time.Time) string {
	return strings.TrimPrefix(t.UTC().Format(time.DateTime), time.Now().UTC().Format(time.DateOnly)+" ")
}
