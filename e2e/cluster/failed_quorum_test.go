//go:build cluster

package cluster_test

import (
	"fmt"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

// The first attempt's part is on one replica only. That one leaves while a retry waits on the other, which gives the part up.
func TestRetryIsStoredWhenItsFirstAttemptMissesTheQuorum(t *testing.T) {
	t.Parallel()
	const insert, count = "INSERT INTO $.events SETTINGS insert_quorum_timeout = %d VALUES (1)", "SELECT count() FROM $.events"
	for _, protocol := range chtest.Protocols {
		t.Run(protocol.String(), func(t *testing.T) {
			f := newFixture(t, events)
			through := func(replica *chtest.Replica) asker {
				return f.connect(proxytest.Start(t, f.expand(account+quorum), replica.Endpoint).Endpoint, protocol, "ingest")
			}
			first, second := through(pair.First), through(pair.Second)
			resume := f.stall(pair.Second, "events")
			f.wantRefusal(first, fmt.Sprintf(insert, 50), "unknown")
			f.wantRefusal(second, fmt.Sprintf(insert, 50), "unknown")

			retried := make(chan error, 1)
			go func() {
				_, err := second(fmt.Sprintf(insert, 60_000))
				retried <- err
			}()
			chtest.Eventually(t, "the retry waits for the quorum", func() bool {
				return f.on(pair.Second, "SELECT count() FROM system.processes WHERE query LIKE 'INSERT INTO $.%' AND elapsed > 0.5") == "1"
			})
			f.on(pair.First, "DETACH TABLE $.events")
			resume()
			if err := <-retried; err == nil {
				t.Errorf("the retry was acknowledged with %s rows stored", f.on(pair.Second, count))
			}

			f.on(pair.First, "ATTACH TABLE $.events")
			chtest.Eventually(t, "a retry is acknowledged", func() bool {
				_, err := second(fmt.Sprintf(insert, 60_000))
				return err == nil
			})
			if got := f.on(pair.Second, count); got != "1" {
				t.Errorf("%s rows are stored", got)
			}
		})
	}
}
