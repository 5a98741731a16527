//go:build ops

package ops

import (
	"cmp"
	"flag"
	"os"
	"os/exec"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/proxytest"
)

var screenshot = flag.String("screenshot", "", "save a picture of the status page at this absolute `path`")

// browse returns the status page's DOM as Chromium built it. $CHROMIUM names another binary.
func browse(t *testing.T, proxy *proxytest.Proxy, extra ...string) string {
	t.Helper()
	args := append([]string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
		"--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--enable-logging=stderr", "--user-data-dir=" + t.TempDir(), "--dump-dom",
	}, extra...)
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // Chromium does not start as root without it
	}
	browser := exec.CommandContext(t.Context(), cmp.Or(os.Getenv("CHROMIUM"), "chromium"), append(args, "http://"+proxy.Admin+"/")...)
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
	requireShopStatus(t, browse(t, busyShop(t), extra...))
}

func TestToolsBrowserShowsClientsMarkupAsText(t *testing.T) {
	requireEscaped(t, browse(t, markupEverywhere(t)))
}
