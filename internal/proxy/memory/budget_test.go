package memory

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

const (
	limit     = 64 << 20
	loneShare = limit / 4 * 3
)

func newBudget() *Budget { return New(func() int64 { return limit }) }

func holding(t *testing.T, b *Budget, n int64) *Hold {
	t.Helper()
	return holdingAs(t, b, "ann", n)
}

func holdingAs(t *testing.T, b *Budget, user string, n int64) *Hold {
	t.Helper()
	h := b.Request(t.Context(), time.Minute, func() (string, error) { return user, nil })
	if err := errors.Join(h.Authenticate(), h.Take(n)); err != nil {
		t.Fatal(err)
	}
	return h
}

func TestLargeRequestsLeaveRoomForOrdinaryOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget()
		holding(t, b, loneShare-loneShare/ordinaryDivisor)
		holding(t, b, ordinaryBytes)
		began := time.Now()
		shortage, ok := errors.AsType[*Shortage](holding(t, b, 0).Take(ordinaryBytes + 1))
		if !ok || shortage.Lasting || time.Since(began) != time.Minute {
			t.Errorf("got %v after %s, want a shortage after a minute", shortage, time.Since(began))
		}
	})
}

func TestRequestsThatWaitCannotBlockEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget()
		first, second := holding(t, b, 20<<20), holding(t, b, 20<<20)
		granted := make(chan error)
		go func() { granted <- first.Take(20 << 20) }()
		synctest.Wait()
		began := time.Now()
		if err := second.Take(20 << 20); err == nil {
			t.Error("the second request was granted what the first waits for")
		}
		second.Release()
		if err := <-granted; err != nil || time.Since(began) > 0 {
			t.Errorf("the first request got %v after %s", err, time.Since(began))
		}
	})
}

func TestCachesGiveWayOnlyToWhatCanFit(t *testing.T) {
	b := newBudget()
	var cache *Hold
	cache = b.Cache(func() bool {
		cache.Give(10 << 20)
		return b.Used() > 0
	})
	if !cache.TryTake(40 << 20) {
		t.Fatal("an idle budget has no room")
	}
	if shortage, ok := errors.AsType[*Shortage](holding(t, b, 0).Take(limit)); !ok || !shortage.Lasting || b.Used() != 40<<20 {
		t.Errorf("a request that can never fit got %v, and left %d bytes", shortage, b.Used())
	}
	holding(t, b, 20<<20)
	if b.Used() != 50<<20 {
		t.Errorf("%d bytes are held, want the request's 20 MiB and 30 of the cache", b.Used())
	}
}

func TestAUserAtItsShareDelaysNobodyElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, began := newBudget(), time.Now()
		var holds []*Hold
		for _, user := range []string{"ann", "bob", "cy"} {
			for taken := true; taken; {
				h := holdingAs(t, b, user, 0)
				holds, taken = append(holds, h), h.TryTake(64<<10)
			}
		}
		holds = append(holds, holdingAs(t, b, "di", 512<<10))
		if waited := time.Since(began); waited > 0 {
			t.Errorf("the fourth user waited %s", waited)
		}
		for _, h := range holds {
			h.Release()
		}
		if b.Used() != 0 || len(b.users) != 0 {
			t.Errorf("%d bytes and %d users are left", b.Used(), len(b.users))
		}
	})
}

func TestARequestGetsWhatAnotherUserGivesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget()
		time.AfterFunc(time.Second, holdingAs(t, b, "ann", 40<<20).Release)
		holdingAs(t, b, "bob", 40<<20)
	})
}

func TestSpareMemoryLeavesMostOfAShareForWhatIsNeeded(t *testing.T) {
	b := newBudget()
	for holding(t, b, 0).TakeSpare(256 << 10) {
	}
	if b.Used() != loneShare/spareDivisor {
		t.Errorf("spare buffers hold %d bytes", b.Used())
	}
}

func TestUnauthenticatedRequestsHoldLittleAloneAndTogether(t *testing.T) {
	b, denied := newBudget(), errors.New("wrong password")
	request := func(err error) *Hold {
		return b.Request(t.Context(), time.Minute, func() (string, error) { return "ann", err })
	}
	if err := request(denied).Take(unauthenticatedBytes + 1); !errors.Is(err, denied) {
		t.Errorf("a large request got %v", err)
	}
	for range 1000 {
		_ = request(denied).Take(unauthenticatedBytes)
	}
	if b.Used() != limit/unauthenticatedDivisor {
		t.Errorf("they hold %d bytes", b.Used())
	}
	if err := request(nil).Take(10 << 20); err != nil {
		t.Errorf("a valid login got %v", err)
	}
}
