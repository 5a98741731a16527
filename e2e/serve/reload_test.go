package serve

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

func TestAChangedFileReachesOpenConnectionsAndABadOneChangesNothing(t *testing.T) {
	t.Parallel()
	table, count := duplicates(t, server.Endpoint)
	proxy := proxytest.Start(t, "tables: [{match: "+table+", freshness: exact}]", server.Endpoint)
	native, web := chtest.Open(t, proxy.DriverOptions(clickhouse.Native, "checkout")), chtest.Open(t, proxy.DriverOptions(clickhouse.HTTP, "checkout"))
	expectOnBoth := func(want string) {
		t.Helper()
		expect(t.Context(), t, native, count, want)
		expect(t.Context(), t, web, count, want)
	}
	expectOnBoth(exact)

	proxy.WritePolicy(t, "tables: [{match: "+table+", freshnes: eventual}]")
	proxy.AwaitLog(t, "policies.yaml:1")
	expectMetric(t, proxy, 0, "config_last_reload_successful")
	expectOnBoth(exact)

	proxy.WritePolicy(t, "tables: [{match: "+table+", freshness: eventual}]")
	proxy.AwaitLog(t, "policy reloaded")
	expectMetric(t, proxy, 1, "config_last_reload_successful")
	expectOnBoth(stale)
	if _, loosened, _ := strings.Cut(proxy.Logs(), "loosens"); !strings.Contains(strings.Split(loosened, "\n")[0], table) {
		t.Error("the log does not say what was loosened")
	}
}

// Kubernetes links the file through ..data, and swaps that link.
func TestASwapOfSymbolicLinksReloads(t *testing.T) {
	t.Parallel()
	_, count := duplicates(t, server.Endpoint)
	proxy := proxytest.Start(t, "", server.Endpoint)
	dir, name := filepath.Split(proxy.PolicyFile)
	link := func(target, path string) {
		must(t, os.Symlink(target, path+".new"))
		must(t, os.Rename(path+".new", path))
	}
	publish := func(version, rules string) {
		must(t, os.Mkdir(dir+version, 0o700))
		must(t, os.WriteFile(filepath.Join(dir, version, name), []byte(proxy.Policy(rules)), 0o600))
		link(version, dir+"..data")
	}
	publish("..1", "")
	link(filepath.Join("..data", name), proxy.PolicyFile)
	publish("..2", allExact)
	proxy.AwaitLog(t, "policy reloaded")
	if got := proxy.Must(t, count); got != exact {
		t.Errorf("got %s, want %s", got, exact)
	}
}

func TestTheBinaryReloadsOnSIGHUPAndDrainsOnSIGTERM(t *testing.T) {
	t.Parallel()
	proxy := proxytest.StartProcess(t, "limits: {drain_timeout: 1m}", server.Endpoint)
	must(t, proxy.Signal(syscall.SIGHUP))
	proxy.AwaitLog(t, "policy reloaded")

	must(t, chtest.Open(t, proxy.DriverOptions(clickhouse.Native, "default")).Ping(t.Context()))
	ended := make(chan error)
	for _, protocol := range chtest.Protocols {
		conn, marker := chtest.Open(t, proxy.DriverOptions(protocol, "default")), "drained_"+protocol.String()
		go func() { ended <- conn.Exec(t.Context(), "SELECT sleep(3) AS "+marker) }()
		awaitRunning(t, marker)
	}
	must(t, proxy.Signal(syscall.SIGTERM))
	proxy.AwaitLog(t, "draining")
	if status, _ := proxy.Get(t, "/readyz"); status != http.StatusServiceUnavailable {
		t.Errorf("/readyz gives %d during the drain", status)
	}
	for range chtest.Protocols {
		must(t, <-ended)
	}
	must(t, proxy.Wait())
	if strings.Contains(proxy.Logs(), "cut running statements") {
		t.Error("the idle client held up the drain")
	}
}

func TestTheDrainCutsWhatOutlastsItsLimit(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(t *testing.T, protocol clickhouse.Protocol) {
		proxy := proxytest.Start(t, "limits: {drain_timeout: 100ms}", server.Endpoint)
		conn, marker := chtest.Open(t, proxy.DriverOptions(protocol, "default")), "endless_"+protocol.String()
		ended := make(chan error)
		go func() {
			_, err := chtest.Rows(t.Context(), conn, "SELECT sum(sleepEachRow(0.05)) AS "+marker+" FROM numbers(2000) SETTINGS max_block_size = 1")
			ended <- err
		}()
		awaitRunning(t, marker)
		proxy.Stop()
		if <-ended == nil {
			t.Error("the client was not told that its read was cut")
		}
	})
}
