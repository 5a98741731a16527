//go:build ops

package deploy

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

// run returns the output of a command that must succeed. env is added to the test's own.
func run(t *testing.T, dir string, env []string, name string, args ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), name, args...)
	command.Dir, command.Env = dir, append(os.Environ(), env...)
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, output)
	}
	return string(output)
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
}

func TestToolsAlertsFireWhenTheyShould(t *testing.T) {
	run(t, ".", nil, "promtool", "test", "rules", "alerts_test.yaml")
}

func TestToolsDashboardQueriesAreValidPromQL(t *testing.T) {
	rules := "groups:\n- name: dashboard\n  rules:\n"
	fill := strings.NewReplacer("$__rate_interval", "1m", "$__range", "1h", "$instance", ".*")
	for i, q := range dashboardQueries(t) {
		rules += fmt.Sprintf("  - {record: query%d, expr: %q}\n", i, fill.Replace(q.Expr))
	}
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "rules.yaml"), rules)
	run(t, dir, nil, "promtool", "check", "rules", "rules.yaml")
}

func TestToolsScrapePassesPromtoolsLint(t *testing.T) {
	server := chtest.New(t, chtest.Options{})
	proxy := proxytest.Start(t, "tables: [{match: '*.*', freshness: exact}]", server.Endpoint)
	proxy.Must(t, "CREATE TABLE t (k UInt8) ENGINE ReplacingMergeTree ORDER BY k", "INSERT INTO t VALUES (1)", "SELECT * FROM t")
	_, scrape := proxy.Get(t, "/metrics")
	lint := exec.CommandContext(t.Context(), "promtool", "check", "metrics")
	lint.Stdin = strings.NewReader(scrape)
	if output, err := lint.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}

// instruction returns the rest of the Dockerfile's line that starts with prefix.
func instruction(t *testing.T, prefix string) string {
	t.Helper()
	for line := range strings.Lines(strings.ReplaceAll(readFile(t, "../Dockerfile"), "\\\n", "")) {
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			return strings.TrimSpace(rest)
		}
	}
	t.Fatalf("the Dockerfile has no %s", prefix)
	return ""
}

// buildImage runs the Dockerfile's build command on what .dockerignore lets
// through, with no container engine. It returns the folder that stands for /.
func buildImage(t *testing.T) string {
	t.Helper()
	context, root := t.TempDir(), t.TempDir()
	for _, kept := range regexp.MustCompile(`(?m)^!(.*)`).FindAllStringSubmatch(readFile(t, "../.dockerignore"), -1) {
		run(t, "..", nil, "cp", "-R", kept[1], context)
	}
	build := "CGO_ENABLED=0 " + strings.ReplaceAll(instruction(t, "RUN CGO_ENABLED=0"), " /out/", " "+root+"/")
	run(t, context, []string{"TARGETOS=" + runtime.GOOS, "TARGETARCH=" + runtime.GOARCH, "VERSION=v9.9.9"}, "sh", "-c", build)
	return root
}

// entryPoint returns the image's default command, with its paths under root.
func entryPoint(t *testing.T, root string) (args []string) {
	t.Helper()
	for _, name := range []string{"ENTRYPOINT ", "CMD "} {
		var words []string
		if err := json.Unmarshal([]byte(instruction(t, name)), &words); err != nil {
			t.Fatalf("%smust be in exec form, or signals never reach the proxy: %v", name, err)
		}
		for _, word := range words {
			if filepath.IsAbs(word) {
				word = root + word
			}
			args = append(args, word)
		}
	}
	return args
}

func TestToolsImagesEntryPointServesTheComposePolicyAndDrains(t *testing.T) {
	root := buildImage(t)
	args := entryPoint(t, root)
	if got := run(t, root, nil, args[0], "version"); !strings.Contains(got, "v9.9.9") {
		t.Errorf("version: %s", got)
	}
	server := chtest.New(t, chtest.Options{})
	proxy, proxyErr := chtest.FreeEndpoint()
	admin, adminErr := chtest.FreeAddress()
	config := args[len(args)-1]
	if err := os.MkdirAll(filepath.Dir(config), 0o755); err != nil || proxyErr != nil || adminErr != nil {
		t.Fatal(err, proxyErr, adminErr)
	}
	writeFile(t, config, strings.NewReplacer(
		"0.0.0.0:9001", proxy.Native, "0.0.0.0:8124", proxy.HTTP, "0.0.0.0:9364", admin, "172.16.0.0/12", "127.0.0.1",
		"clickhouse:9000", server.Native, "clickhouse:8123", server.HTTP,
	).Replace(readFile(t, "compose/config/policies.yaml")))

	container := exec.CommandContext(t.Context(), args[0], args[1:]...)
	container.Env, container.Stderr = []string{"ADMIN_PASSWORD=x", "TMPDIR=" + t.TempDir()}, t.Output()
	if err := container.Start(); err != nil {
		t.Fatal(err)
	}
	chtest.Eventually(t, "the proxy is ready", func() bool {
		response, err := http.Get("http://" + admin + "/readyz")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
	count := proxy.Must(t, "CREATE TABLE t (k UInt8, v UInt8) ENGINE ReplacingMergeTree(v) ORDER BY k", "SYSTEM STOP MERGES t",
		"INSERT INTO t VALUES (1, 1)", "INSERT INTO t VALUES (1, 2)", "SELECT count() FROM t")
	if count != "1" {
		t.Errorf("the exact count is 1, not %s", count)
	}
	if err := container.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	if err := container.Wait(); err != nil {
		t.Errorf("after SIGTERM: %v", err)
	}
}

// One target keeps this quick. `make dist` builds all four.
func TestToolsDistArchiveMatchesItsChecksumAndRuns(t *testing.T) {
	dist := t.TempDir()
	run(t, "..", []string{"DIST=" + dist, "VERSION=v9.9.9", "TARGETS=" + runtime.GOOS + "/" + runtime.GOARCH}, "deploy/dist.sh")
	run(t, dist, nil, "sha256sum", "-c", "SHA256SUMS")
	name := "chproxy-dedup_v9.9.9_" + runtime.GOOS + "_" + runtime.GOARCH
	run(t, dist, nil, "tar", "-xzf", name+".tar.gz")
	unpacked := filepath.Join(dist, name)
	if got := run(t, unpacked, nil, "./chproxy-dedup", "version"); !strings.Contains(got, "v9.9.9") {
		t.Errorf("version: %s", got)
	}
	run(t, unpacked, nil, "./chproxy-dedup", "check", "--config", "policies.yaml")
}
