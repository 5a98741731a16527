package pipeline

import (
	"testing"
	"testing/synctest"
	"time"

	"chproxy-dedup/internal/proxy/memory"
	"chproxy-dedup/internal/proxy/metrics"
	"chproxy-dedup/internal/reads/answers"
	"chproxy-dedup/internal/upstream/memo"
	"chproxy-dedup/policy"
)

func TestAPanicInASharedReadFreesTheReadersWhoWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache := answers.New(policy.Cache{}, new(memo.Clock), (*memory.Budget)(nil), metrics.New())
		read := answers.Read{Planned: time.Now()}
		_, first, _ := cache.Lookup(t.Context(), read)
		go func() {
			defer func() {
				if recover() == nil {
					t.Error("a read without a sender should have panicked")
				}
			}()
			time.Sleep(time.Second)
			_, _ = new(Job).recordAnswer(t.Context(), first, nil)
		}()
		if _, second, err := cache.Lookup(t.Context(), read); second == nil {
			t.Errorf("the second reader was not told to run its own query: %v", err)
		}
	})
}
