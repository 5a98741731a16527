//go:build versions

package versions

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
)

// release is a ClickHouse engine as its makers publish it for Python.
type release struct {
	version, requirement string
	// script runs it as a server.
	script string
}

var (
	releases = []release{
		{"24.8", "chdb==3.2.0", "bridge.py"},
		{"25.8", "chdb==4.0.2", "bridge.py"},
		{"26.3", "chdb-core==26.3.0", "bridge.py"},
		newest,
	}
	newest = release{"26.9", "chdb-core==26.9.0", "listen.py"}
)

// use makes each server that the test starts one of this release.
func (r release) use(t *testing.T) {
	t.Helper()
	cache, err := os.UserCacheDir()
	if err != nil {
		t.Fatal(err)
	}
	folder := filepath.Join(cache, "chproxy-dedup", r.requirement)
	if _, err := os.Stat(folder); err != nil {
		pip := exec.Command("python3", "-m", "pip", "install", "--no-deps", "--no-compile", "--only-binary=:all:", "--target", folder,
			r.requirement)
		if output, err := pip.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", pip, err, output)
		}
	}
	script, err := filepath.Abs(filepath.Join("testdata", r.script))
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("PYTHONPATH", folder)
	t.Setenv("CLICKHOUSE_BINARY", script)
}

func onEachRelease(t *testing.T, options chtest.Options, test func(t *testing.T, server *chtest.Server)) {
	for _, r := range releases {
		t.Run(r.version, func(t *testing.T) {
			r.use(t)
			server := chtest.New(t, options)
			if version := server.Must(t, "SELECT version()"); !strings.HasPrefix(version, r.version+".") {
				t.Fatalf("%s holds ClickHouse %s", r.requirement, version)
			}
			test(t, server)
		})
	}
}
