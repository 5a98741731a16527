package inserts

import (
	"bytes"
	"sync/atomic"
	"testing"
	"time"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/upstream/catalog"
)

func TestAStreamRenewsItsChecksWithoutWaitingForThem(t *testing.T) {
	t.Parallel()
	for _, systemTable := range []string{"system.tables", "system.events"} {
		t.Run(systemTable, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, false, server)
			var hangs, asked atomic.Bool
			f.serveBehindLink("").filter(func() chtest.Filter {
				return func(chunk chtest.Chunk) (int, bool) {
					if hangs.Load() && bytes.Contains(chunk.Data, []byte(systemTable)) {
						asked.Store(true)
						return 0, false
					}
					return len(chunk.Data), false
				}
			})
			f.insert(hundred, hundred, hundred, hundred)
			f.proxy.Clock.Advance(catalog.MaxAge - time.Second)
			f.insert(hundred)

			hangs.Store(true)
			f.proxy.Clock.Advance(900 * time.Millisecond)
			chtest.Eventually(t, "the check is renewed", func() bool {
				f.insert(hundred)
				return asked.Load()
			})
			f.insert(hundred)
			f.expectRows("t", 100)
			f.expectMetric(0, "inserts_unprotected_total")
		})
	}
}
