package ops

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

func TestReadinessFollowsTheUpstream(t *testing.T) {
	t.Parallel()
	upstream := chtest.New(t, chtest.Options{})
	proxy := proxytest.Start(t, shopPolicy, upstream.Endpoint)
	await := func(want int) {
		chtest.Eventually(t, fmt.Sprint("/readyz gives ", want), func() bool {
			status, _ := proxy.Get(t, "/readyz")
			return status == want
		})
	}
	await(http.StatusOK)
	upstream.Kill()
	await(http.StatusServiceUnavailable)
	alive, _ := proxy.Get(t, "/healthz")
	if _, page := proxy.Get(t, "/"); alive != http.StatusOK || !strings.Contains(textOf(page), upstream.Native+" down") {
		t.Errorf("/healthz gives %d, and the page says: %s", alive, textOf(page))
	}
	if err := upstream.Restart(); err != nil {
		t.Fatal(err)
	}
	await(http.StatusOK)
}

func awaitReadiness(t *testing.T, proxy *proxytest.Instance, want int, says string) {
	t.Helper()
	chtest.Eventually(t, fmt.Sprintf("/readyz gives %d and %q", want, says), func() bool {
		status, body := proxy.Get(t, "/readyz")
		return status == want && strings.Contains(body, says)
	})
}

func TestReadinessAndTheLogTellOfADeadPort(t *testing.T) {
	t.Parallel()
	dead, err := chtest.FreeEndpoint()
	if err != nil {
		t.Fatal(err)
	}
	noNative, noHTTP := chtest.Endpoint{Native: dead.Native, HTTP: server.HTTP}, chtest.Endpoint{Native: server.Native, HTTP: dead.HTTP}
	proxy := proxytest.Start(t, shopPolicy, noNative)
	awaitReadiness(t, proxy.Instance, http.StatusServiceUnavailable, "the native port of "+dead.Native+" is down")
	proxy.AwaitLog(t, dead.Native)
	awaitReadiness(t, proxytest.Start(t, shopPolicy, noHTTP).Instance, http.StatusServiceUnavailable, "the HTTP port of")
	awaitReadiness(t, proxytest.Start(t, shopPolicy, noNative, server.Endpoint).Instance, http.StatusOK, "ok\nthe native port of")
}

func TestReadinessAndTheLogTellOfASpoolThatCannotBeWritten(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "spool")
	proxy := proxytest.Start(t, fmt.Sprintf("spool: {dir: %q}", dir), server.Endpoint)
	awaitReadiness(t, proxy.Instance, http.StatusServiceUnavailable, "spool")
	proxy.AwaitLog(t, dir)
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	awaitReadiness(t, proxy.Instance, http.StatusOK, "ok")
}

func TestAProxyWithoutAFileListensWhereItsFlagsSayAndLogsWhatIsAmiss(t *testing.T) {
	t.Parallel()
	endpoint, err := chtest.FreeEndpoint()
	admin, adminErr := chtest.FreeAddress()
	if err != nil || adminErr != nil {
		t.Fatal(err, adminErr)
	}
	var log strings.Builder
	command := exec.CommandContext(t.Context(), "sh", "-c", `ulimit -n 1024 && exec "$@"`, "sh", proxytest.Binary(t), "serve",
		"--upstream", server.Native, "--upstream-http", server.URL(),
		"--listen-native", endpoint.Native, "--listen-http", endpoint.HTTP, "--listen-admin", admin, "--allow-networks", "127.0.0.0/8, ::1")
	command.Stderr = &log
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	chtest.Eventually(t, "the proxy serves", func() bool {
		_, err := endpoint.Post(t.Context(), "default", nil, "SELECT 1")
		return err == nil
	})
	awaitReadiness(t, &proxytest.Instance{Admin: admin}, http.StatusServiceUnavailable, "too few file descriptors")
	table := server.Database(t) + ".users"
	server.Must(t, "CREATE TABLE "+table+" (id UInt8, is_deleted Int8) ENGINE = ReplacingMergeTree ORDER BY id")
	endpoint.Must(t, "SELECT count() FROM "+table, "SELECT * FROM "+table)
	if err := command.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	if err := command.Wait(); err != nil || !strings.Contains(log.String(), "may open 1024 files") || strings.Count(log.String(), "table="+table) != 1 {
		t.Errorf("%v:\n%s", err, &log)
	}
}

func TestNewClientsAreServedDuringTheDrainDelay(t *testing.T) {
	proxy := proxytest.StartProcess(t, "limits: {drain_delay: 1h}", server.Endpoint)
	if err := proxy.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	awaitReadiness(t, proxy.Instance, http.StatusServiceUnavailable, "draining")
	if got := proxy.Must(t, "SELECT 1"); got != "1" {
		t.Errorf("got %s", got)
	}
}

func TestReadinessAndTheLogTellOfABadCatalogLogin(t *testing.T) {
	t.Setenv("WRONG_PASSWORD", "wrong")
	t.Setenv("RIGHT_PASSWORD", chtest.Password("ingest"))
	proxy := proxytest.Start(t, "catalog: {user: ingest, password_env: WRONG_PASSWORD}", server.Endpoint)
	awaitReadiness(t, proxy.Instance, http.StatusServiceUnavailable, "the catalog account cannot log in")
	proxy.AwaitLog(t, "the catalog account cannot log in")
	if err := proxy.Reload(t, "catalog: {user: ingest, password_env: RIGHT_PASSWORD}"); err != nil {
		t.Fatal(err)
	}
	awaitReadiness(t, proxy.Instance, http.StatusOK, "ok")
}
