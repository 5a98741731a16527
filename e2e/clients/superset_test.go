//go:build superset

package clients

import (
	"crypto/rand"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"chproxy-dedup/internal/testkit/proxytest"
)

func TestSupersetCountsExactlyThroughTheProxy(t *testing.T) {
	bin := filepath.Join(install(t, "superset"), "bin")
	env := []string{"SUPERSET_HOME=" + t.TempDir(), "SUPERSET_SECRET_KEY=" + rand.Text(), "FLASK_APP=superset"}
	superset := filepath.Join(bin, "superset")
	run(t, env, superset, "db", "upgrade")
	run(t, env, superset, "fab", "create-admin", "--username=admin", "--password=admin", "--firstname=a", "--lastname=a",
		"--email=admin@localhost")
	run(t, env, superset, "init")

	proxy := proxytest.Start(t, rules, server.Endpoint)
	got := parseTranscript(run(t, env, filepath.Join(bin, "python"), "testdata/with_superset.py",
		"direct=clickhousedb://dashboard:dashboard@"+server.HTTP+"/shop",
		"proxied=clickhousedb://dashboard:dashboard@"+proxy.HTTP+"/shop",
		"readonly=clickhousedb://viewer:viewer@"+proxy.HTTP+"/shop"))

	want := transcript{}
	for database, counts := range map[string]struct{ all, byCountry string }{
		"direct":   {"1200", "NO 1000,SE 200"},
		"proxied":  {"1000", "NO 800,SE 200"},
		"readonly": {"1000", "NO 800,SE 200"},
	} {
		want[database+" tables"] = "customers,events"
		want[database+" columns"] = "id,country,version"
		want[database+" sql lab"] = counts.all
		want[database+" chart"] = counts.byCountry
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if rewrites := proxy.Metric(t, "rewrites_total", "table=shop.customers", "caller=superset"); rewrites < 4 {
		t.Errorf("%v rewrites are counted for the caller superset, want its queries and charts", rewrites)
	}
}
