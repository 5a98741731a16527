// Package proxytest runs the proxy for tests, inside the test's process or as the real binary.
package proxytest

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"chproxy-dedup/internal/proxy/server"
	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/upstream/memo"
)

// Instance is what both kinds of proxy have.
type Instance struct {
	chtest.Endpoint
	Admin      string // host:port
	PolicyFile string

	upstreams []chtest.Endpoint
	logs      logBuffer
}

// newInstance reserves addresses and writes the policy file.
func newInstance(t testing.TB, rules string, upstreams []chtest.Endpoint) *Instance {
	t.Helper()
	endpoint, err := chtest.FreeEndpoint()
	if err != nil {
		t.Fatal(err)
	}
	admin, err := chtest.FreeAddress()
	if err != nil {
		t.Fatal(err)
	}
	i := &Instance{Endpoint: endpoint, Admin: admin, PolicyFile: filepath.Join(t.TempDir(), "policies.yaml"), upstreams: upstreams}
	i.WritePolicy(t, rules)
	t.Cleanup(func() {
		if t.Failed() {
			logs := i.Logs()
			t.Logf("the end of the proxy's log:\n%s", logs[max(0, len(logs)-4000):])
		}
	})
	return i
}

// Policy completes rules to a policy file, whose first lines they stay. It adds
// the version, the listen addresses and the upstreams. Further keys for
// `listen` go in a block of that name, indented by two spaces.
func (i *Instance) Policy(rules string) string {
	text := "\n" + rules + "\n"
	if !strings.Contains(text, "\nversion:") {
		text += "version: 1\n"
	}
	if !strings.Contains(text, "\naudit:") { // whose queries would show in any test that counts the server's
		text += "audit: {budget: 0%}\n"
	}
	if !strings.Contains(text, "\nlisten:\n") {
		text += "listen:\n"
	}
	text = strings.Replace(text, "\nlisten:\n", fmt.Sprintf("\nlisten:\n  native: %s\n  http: %s\n  admin: %s\n", i.Native, i.HTTP, i.Admin), 1)
	if len(i.upstreams) > 0 {
		text += "upstreams:\n"
	}
	for _, upstream := range i.upstreams {
		text += fmt.Sprintf("  - {native: %q, http: %q}\n", upstream.Native, upstream.URL())
	}
	return text[1:]
}

// WritePolicy replaces the policy file. The proxy notices by itself, a second later.
func (i *Instance) WritePolicy(t testing.TB, rules string) {
	t.Helper()
	if err := os.WriteFile(i.PolicyFile, []byte(i.Policy(rules)), 0o600); err != nil {
		t.Fatal(err)
	}
}

// Logs returns all that the proxy has logged.
func (i *Instance) Logs() string {
	i.logs.mu.Lock()
	defer i.logs.mu.Unlock()
	return i.logs.text.String()
}

// AwaitLog returns once the log holds text.
func (i *Instance) AwaitLog(t testing.TB, text string) {
	t.Helper()
	chtest.Eventually(t, "the proxy logs "+text, func() bool { return strings.Contains(i.Logs(), text) })
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(line)
}

// Proxy runs in the test's process, and logs at the debug level.
type Proxy struct {
	*Instance
	// Stop drains the proxy and waits for it, as the end of the test does.
	Stop func()
	// Clock ages the catalog, the replicas' state and the kept answers, so that a test need not wait.
	Clock  *memo.Clock
	server *server.Server
}

// Start serves rules, as completed by [Instance.Policy], until the test ends.
func Start(t testing.TB, rules string, upstreams ...chtest.Endpoint) *Proxy {
	t.Helper()
	instance := newInstance(t, rules, upstreams)
	log := slog.New(slog.NewTextHandler(&instance.logs, &slog.HandlerOptions{Level: slog.LevelDebug}))
	clock := new(memo.Clock)
	clock.SetGrace(chtest.Patience / 2)
	running, err := server.Listen(server.Options{PolicyFile: instance.PolicyFile, Version: "test", Log: log, Clock: clock})
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan error, 1)
	go func() { stopped <- running.Run(ctx) }()
	stop := sync.OnceFunc(func() {
		cancel()
		if err := <-stopped; err != nil {
			t.Errorf("the proxy stopped with: %v", err)
		}
	})
	t.Cleanup(stop)
	instance.AwaitLog(t, "msg=serving")
	return &Proxy{instance, stop, clock, running}
}

// KeepEveryRead has each read that can be kept checked and kept from its first run, however little it costs.
func (p *Proxy) KeepEveryRead() { p.server.Answers().Repeats.Force() }

// Reload writes the policy file and has it loaded at once.
func (p *Proxy) Reload(t testing.TB, rules string) error {
	t.Helper()
	p.WritePolicy(t, rules)
	return p.server.Reload()
}
