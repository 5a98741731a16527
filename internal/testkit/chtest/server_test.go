package chtest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestDataSurvivesAKill(t *testing.T) {
	server := New(t, Options{})
	server.Must(t, "CREATE TABLE t (k UInt8, s Nullable(String)) ENGINE = MergeTree ORDER BY k", "INSERT INTO t VALUES (1, 'a'), (2, NULL)")
	if err := server.RestartWith(Options{Users: User("added", "default", "")}); err != nil {
		t.Fatal(err)
	}
	for _, protocol := range Protocols {
		got, err := Rows(t.Context(), Open(t, server.DriverOptions(protocol, "added")), "SELECT * FROM t ORDER BY k")
		if want := "1\ta\n2\t\\N"; got != want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", protocol, got, err, want)
		}
	}
}

func TestAnArchiveWithAnotherDigestIsRefused(t *testing.T) {
	archive := filepath.Join(t.TempDir(), "engine.tgz")
	if err := os.WriteFile(archive, []byte("something else"), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := enginePackages["linux/amd64"].verify(archive); err == nil || !strings.Contains(err.Error(), "not the pinned") {
		t.Errorf("got %v, want a digest mismatch", err)
	}
}
