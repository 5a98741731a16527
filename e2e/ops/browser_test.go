//go:build ops

package ops

import (
	"cmp"
	"flag"
	"fmt"
	"html"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/proxytest"
)

var screenshot = flag.String("screenshot", "", "save a picture of the status page at this absolute `path`")

func statusURL(proxy *proxytest.Proxy) string { return "http://" + proxy.Admin + "/" }

// browse returns a page's DOM as Chromium built it. $CHROMIUM names another binary.
func browse(t *testing.T, url string, extra ...string) string {
	t.Helper()
	args := append([]string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
		"--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--enable-logging=stderr", "--user-data-dir=" + t.TempDir(), "--dump-dom",
	}, extra...)
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // Chromium does not start as root without it
	}
	browser := exec.CommandContext(t.Context(), cmp.Or(os.Getenv("CHROMIUM"), "chromium"), append(args, url)...)
	var log strings.Builder
	browser.Stderr = &log
	dom, err := browser.Output()
	// The console would report anything that the page tried to load or run, since its policy forbids both.
	if err != nil || strings.Contains(log.String(), ":CONSOLE") {
		t.Fatalf("chromium: %v\n%s", err, &log)
	}
	return string(dom)
}

func TestToolsBrowserShowsTheStatusPageWithNoOutsideAssets(t *testing.T) {
	var extra []string
	if *screenshot != "" {
		extra = []string{"--screenshot=" + *screenshot, "--window-size=1280,1400", "--hide-scrollbars"}
	}
	page := browse(t, statusURL(busyShop(t)), extra...)
	requireShopStatus(t, page)
	requireFit(t, page)
}

func TestToolsBrowserShowsClientsMarkupAsText(t *testing.T) {
	requireEscaped(t, browse(t, statusURL(markupEverywhere(t))))
}

// frames shows a page at the widths of a phone and of paper, and notes how wide it then is, with what scrolls within it.
const frames = `<body><iframe width="360" srcdoc="%s"></iframe><iframe width="700" srcdoc="%s"></iframe><script>
onload = () => document.title = "spills " + [...document.querySelectorAll("iframe")].map(frame => {
  const edges = [...frame.contentDocument.querySelectorAll("td, p, h1, h2, pre, li")].map(e => e.getBoundingClientRect().right);
  return edges.length ? Math.max(0, Math.floor(Math.max(...edges)) - frame.width) : "nothing to measure";
}).join(" and ");
</script>`

// requireFit fails if any text lies beyond the edge of a phone's screen or of a printed page.
func requireFit(t *testing.T, page string) {
	t.Helper()
	printed := strings.NewReplacer("@media print", "@media all", "@media screen", "@media print").Replace(page)
	file := filepath.Join(t.TempDir(), "frames.html")
	if err := os.WriteFile(file, fmt.Appendf(nil, frames, html.EscapeString(page), html.EscapeString(printed)), 0o600); err != nil {
		t.Fatal(err)
	}
	if title := regexp.MustCompile("<title>(.*?)</title>").FindString(browse(t, "file://"+file)); title != "<title>spills 0 and 0</title>" {
		t.Errorf("in pixels, on a phone and in print, the page %s", title)
	}
}

func TestToolsBrowserFitsTheReportOfCompareOnAPhoneAndOnPaper(t *testing.T) {
	proxy := busyShop(t)
	const sql = "SELECT status, count() AS orders_with_a_rather_long_name_for_a_narrow_screen FROM shop.orders GROUP BY status"
	report, err := exec.CommandContext(t.Context(), proxytest.Binary(t), "compare", "--config", proxy.PolicyFile, "--html", sql).Output()
	if err != nil {
		t.Fatal(err)
	}
	requireFit(t, string(report))
}
