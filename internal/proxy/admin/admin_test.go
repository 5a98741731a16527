package admin

import (
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"chproxy-dedup/internal/insert/drops"
	"chproxy-dedup/internal/proxy/audit"
	"chproxy-dedup/internal/proxy/journal"
	"chproxy-dedup/internal/proxy/metrics"
	"chproxy-dedup/internal/proxy/pipeline"
	"chproxy-dedup/internal/tools/doctor"
	"chproxy-dedup/internal/upstream/replicas"
	"chproxy-dedup/policy"
	"chproxy-dedup/pool"
)

const rules = `
tables:
  - {match: hr.salaries, freshness: exact}
  - {match: hr.idle}
`

// private is what only a trusted viewer may see: a statement, a rule, a warning, a reload's error, a drop and a grant.
var private = []string{"SELECT secret_column", "hr.salaries", "hr.idle sets nothing", "quoted from the file", "a dropped batch", "GRANT SELECT", "hr.rollup"}

// testConfig's upstream is never dialled.
func testConfig(t *testing.T, text string) Config {
	t.Helper()
	p, err := policy.Parse("p.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	m := metrics.New()
	m.Rewrites.WithLabelValues("shop.orders", "other", "final").Inc()
	return Config{
		Metrics: m,
		Policy: func() PolicyState {
			return PolicyState{Policy: p, ReloadError: errors.New("quoted from the file"), Baseline: NewBaseline(metrics.New(), "the start")}
		},
		Recent:  func() []pipeline.Record { return []pipeline.Record{{SQL: "SELECT secret_column"}} },
		Shapes:  func() []journal.Shape { return nil },
		Cluster: pool.NewCluster([]pool.Server{{Native: "ch:9000"}}, slog.New(slog.DiscardHandler)),
		Audit: func() audit.Report {
			return audit.Report{Findings: []doctor.Finding{{Table: "hr.rollup", Severity: doctor.Error}}, FindingsTime: time.Now()}
		},
		Faults: func() []Fault { return nil },
		Drops: func() drops.Report {
			return drops.Report{Recent: []drops.Drop{{QueryID: "a dropped batch"}}, Unchecked: 1, Remedy: "GRANT SELECT"}
		},
		Replica: func(*pool.Upstream) replicas.Status {
			return replicas.Status{Known: true, Tables: 3, ReadOnly: 2, Lag: 95 * time.Second}
		},
		Draining: func() bool { return false },
	}
}

func request(method, peer, url string) *http.Request {
	r := httptest.NewRequest(method, url, nil)
	r.RemoteAddr = peer
	return r
}

func serve(config Config, r *http.Request) (status int, body string) {
	recorder := httptest.NewRecorder()
	New(config).ServeHTTP(recorder, r)
	return recorder.Code, recorder.Body.String()
}

func TestOnlyALocalViewerSeesStatementsAndRules(t *testing.T) {
	config := testConfig(t, rules)
	for _, c := range []struct {
		viewer, peer, url, header string
		trusted                   bool
	}{
		{"loopback", "127.0.0.1:1", "http://127.0.0.1:9364/", "", true},
		{"IPv6 loopback", "[::1]:1", "http://[::1]:9364/", "", true},
		{"a tunnel", "127.0.0.1:1", "http://localhost/", "", true},
		{"another host", "192.0.2.1:1", "http://localhost:9364/", "", false},
		{"a name pointed at loopback", "127.0.0.1:1", "http://site.example:9364/", "", false},
		{"a local reverse proxy", "127.0.0.1:1", "http://127.0.0.1:9364/", "X-Forwarded-For", false},
	} {
		r := request(http.MethodGet, c.peer, c.url)
		if c.header != "" {
			r.Header.Set(c.header, "192.0.2.1")
		}
		status, body := serve(config, r)
		if status != http.StatusOK || !strings.Contains(body, "shop.orders") || !strings.Contains(body, "The last reload failed") {
			t.Errorf("%s: status %d, or the page lacks what /metrics shows", c.viewer, status)
		}
		for _, text := range private {
			if strings.Contains(body, text) != c.trusted {
				t.Errorf("%s: want %q shown: %v", c.viewer, text, c.trusted)
			}
		}
	}
}

func TestALoginGuardsThePageButNotTheProbes(t *testing.T) {
	t.Setenv("TEST_ADMIN_PASSWORD", "pw")
	config := testConfig(t, rules+"admin: {user: ops, password_env: TEST_ADMIN_PASSWORD}")
	for _, c := range []struct {
		peer, path, user, password string
		want                       int
	}{
		{"192.0.2.1:1", "/", "ops", "pw", http.StatusOK},
		{"192.0.2.1:1", "/", "ops", "wrong", http.StatusUnauthorized},
		{"192.0.2.1:1", "/", "other", "pw", http.StatusUnauthorized},
		{"127.0.0.1:1", "/", "", "", http.StatusUnauthorized},
		{"192.0.2.1:1", "/metrics", "", "", http.StatusOK},
		{"192.0.2.1:1", "/healthz", "", "", http.StatusOK},
		{"192.0.2.1:1", "/readyz", "", "", http.StatusOK},
	} {
		r := request(http.MethodGet, c.peer, "http://localhost"+c.path)
		r.SetBasicAuth(c.user, c.password)
		status, body := serve(config, r)
		if status != c.want || strings.Contains(body, private[0]) != (c.path == "/" && c.want == http.StatusOK) {
			t.Errorf("%+v: status %d, body %.80q", c, status, body)
		}
	}
}

func TestAnEmptyPasswordAdmitsNobody(t *testing.T) {
	t.Setenv("TEST_ADMIN_PASSWORD", "")
	r := request(http.MethodGet, "127.0.0.1:1", "http://localhost/")
	r.SetBasicAuth("ops", "")
	if status, _ := serve(testConfig(t, "admin: {user: ops, password_env: TEST_ADMIN_PASSWORD}"), r); status != http.StatusUnauthorized {
		t.Errorf("status %d", status)
	}
}

func TestADrainingProxyIsAliveButNotReady(t *testing.T) {
	config := testConfig(t, rules)
	config.Draining = func() bool { return true }
	for path, want := range map[string]int{"/healthz": http.StatusOK, "/readyz": http.StatusServiceUnavailable, "/other": http.StatusNotFound} {
		if status, _ := serve(config, request(http.MethodGet, "127.0.0.1:1", path)); status != want {
			t.Errorf("%s: status %d, want %d", path, status, want)
		}
	}
	if status, _ := serve(config, request(http.MethodPost, "127.0.0.1:1", "/")); status != http.StatusMethodNotAllowed {
		t.Errorf("POST: status %d", status)
	}
}

func TestLatencyMergesBothProtocols(t *testing.T) {
	m := metrics.New()
	for range 18 {
		m.QueryDuration.WithLabelValues("native", "other", "rewritten").Observe(0.002)
	}
	m.QueryDuration.WithLabelValues("http", "other", "rewritten").Observe(0.064)
	m.QueryDuration.WithLabelValues("http", "other", "rewritten").Observe(1.9)
	all, err := gather(m, NewBaseline(metrics.New(), "the start"))
	if err != nil {
		t.Fatal(err)
	}
	if got, want := *all["query_duration_seconds"].latency(), (latency{Mean: 100 * time.Millisecond, P95: 100 * time.Millisecond}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAnyViewerSeesLagReadOnlyTablesAndThatDropsAreUnknown(t *testing.T) {
	_, page := serve(testConfig(t, rules), request(http.MethodGet, "192.0.2.1:1", "http://localhost/"))
	for _, want := range []string{`Retries dropped</dt><dd class="attention">unknown`, "2 read-only", "1m35s"} {
		if !strings.Contains(page, want) {
			t.Errorf("the page lacks %s", want)
		}
	}
}
