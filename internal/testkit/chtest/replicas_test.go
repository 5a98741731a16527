//go:build cluster

package chtest

import (
	"strings"
	"testing"
)

func TestAReplicaCatchesUpAfterACutAndAKill(t *testing.T) {
	pair := NewReplicas(t, Options{})
	pair.MustOnBoth(t, "CREATE TABLE t (k UInt8) ENGINE = ReplicatedMergeTree ORDER BY k")
	pair.Second.CutFromKeeper()
	Eventually(t, "the table is read-only", func() bool { return pair.Second.Must(t, "SELECT is_readonly FROM system.replicas") == "1" })
	pair.First.Must(t, "INSERT INTO t VALUES (1)")
	pair.Second.RejoinKeeper()
	pair.Second.AwaitWritable(t)
	// A server that is killed amid a fetch can stay read-only after its restart, at "Loading unexpected part".
	pair.Second.Must(t, "SYSTEM SYNC REPLICA t")
	pair.Second.Kill()
	pair.First.Must(t, "INSERT INTO t VALUES (2)")
	if err := pair.Second.Restart(); err != nil {
		t.Fatal(err)
	}
	pair.Second.AwaitWritable(t)
	if got := pair.Second.Must(t, "SYSTEM SYNC REPLICA t", "SELECT sum(k) FROM t"); got != "3" {
		t.Errorf("the sum is %s, want 3", got)
	}
}

func TestReplicasWithoutABinaryNameTheVariable(t *testing.T) {
	t.Setenv("CLICKHOUSE_BINARY", "")
	if _, err := StartReplicas(Options{}); err == nil || !strings.Contains(err.Error(), "set CLICKHOUSE_BINARY") {
		t.Errorf("got %v", err)
	}
}
