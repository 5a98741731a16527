package proxytest

import (
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
)

var built = sync.OnceValues(func() (string, error) { return chtest.BuildShared("chproxy-dedup/cmd/chproxy-dedup") })

// Binary returns the path of the built command. Tests share the file and its folder, and must not write there.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := built()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// Process is the real binary, for tests of signals, crashes and memory.
type Process struct {
	*Instance
	*os.Process
	binary string
	exited chan struct{}
	status error // set before exited is closed
}

// StartProcess is [Start] in a process of its own.
func StartProcess(t testing.TB, rules string, upstreams ...chtest.Endpoint) *Process {
	t.Helper()
	p := &Process{Instance: newInstance(t, rules, upstreams), binary: Binary(t)}
	t.Cleanup(p.Crash)
	p.Restart(t)
	return p
}

// Restart crashes the process if it runs, and starts it on the same addresses.
func (p *Process) Restart(t testing.TB) {
	t.Helper()
	p.Crash()
	logged := len(p.Logs())
	command := exec.Command(p.binary, "serve", "--config", p.PolicyFile)
	command.Stderr = &p.logs
	command.Env = append(os.Environ(), "GOGC=") // the tests' own value would change its memory
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	p.Process, p.exited = command.Process, make(chan struct{})
	go func() {
		p.status = command.Wait()
		close(p.exited)
	}()
	chtest.Eventually(t, "the proxy serves", func() bool {
		select {
		case <-p.exited:
			t.Fatalf("the proxy ended: %v", p.status)
		default:
		}
		return strings.Contains(p.Logs()[logged:], "msg=serving")
	})
}

// Crash ends the process with SIGKILL, and waits for it.
func (p *Process) Crash() {
	if p.Process != nil {
		_ = p.Kill()
		<-p.exited
	}
}

// Wait returns the exit status once the process has ended.
func (p *Process) Wait() error {
	<-p.exited
	return p.status
}
