//go:build clients || superset || loaders

package clients

import (
	"bytes"
	"context"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
)

// shop.customers has 1,200 rows, of which 1,000 are current.
const schema = `
CREATE DATABASE shop;
CREATE TABLE shop.customers (id UInt32, country LowCardinality(String), version UInt8) ENGINE = ReplacingMergeTree(version) ORDER BY id;
CREATE TABLE shop.events (id UInt32, note Nullable(String), tags Array(String)) ENGINE = MergeTree ORDER BY id
	SETTINGS non_replicated_deduplication_window = 100;
SYSTEM STOP MERGES shop.customers;
INSERT INTO shop.customers SELECT number, 'NO', 1 FROM numbers(1000);
INSERT INTO shop.customers SELECT number, 'SE', 2 FROM numbers(200);
`

// rules hold the caller entries of docs/clients.md. A read is exact only if
// its client is recognised.
const rules = `
callers:
  grafana: {client: "grafana/*"}
  superset: {client: "superset/*"}
  connect: {client: "clickhouse-connect/*"}
  driver: {client: "*python-driver*"}
  node: {client: "clickhouse-js/*"}
  jdbc: {client: "jdbc-v2/*"}
tables:
  - match: "shop.*"
    freshness: eventual
    callers: {grafana: exact, superset: exact, connect: exact, driver: exact, node: exact, jdbc: exact}
`

// The user grafana is read-only in the way that the plugin's manual advises.
var serverOptions = chtest.Options{
	Config: `<access_control_improvements>
		<settings_constraints_replace_previous>true</settings_constraints_replace_previous></access_control_improvements>`,
	Profiles: `<grafana><readonly>1</readonly>
		<constraints><max_execution_time><changeable_in_readonly/></max_execution_time></constraints></grafana>`,
	Users: chtest.User("grafana", "grafana", ""),
}

var server *chtest.Server

func TestMain(m *testing.M) {
	var err error
	if server, err = chtest.Start(serverOptions); err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	if err := server.RunScript(context.Background(), schema); err != nil {
		panic(err)
	}
	m.Run()
}

// install returns the folder in the user's cache that holds a tool of setup.sh.
func install(t *testing.T, tool string) string {
	t.Helper()
	cache, err := os.UserCacheDir()
	if err != nil {
		t.Fatal(err)
	}
	dir := filepath.Join(cache, "chproxy-dedup", "clients", tool)
	run(t, nil, "./setup.sh", tool, dir)
	return dir
}

// run returns a program's standard output, with env added to its environment.
func run(t *testing.T, env []string, program string, arguments ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	command := exec.CommandContext(t.Context(), program, arguments...)
	command.Env, command.Stderr = append(os.Environ(), env...), &stderr
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s\n%s", command, err, output, &stderr)
	}
	return string(output)
}

// transcript holds what a client saw at each step.
type transcript map[string]string

// parseTranscript reads lines of a step, a tab and a value.
func parseTranscript(output string) transcript {
	steps := transcript{}
	for line := range strings.Lines(output) {
		if step, value, ok := strings.Cut(strings.TrimSuffix(line, "\n"), "\t"); ok {
			steps[step] = value
		}
	}
	return steps
}
