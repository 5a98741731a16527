package memo

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func newMemo(t *testing.T, size int) *Memo[string, int] {
	group := NewGroup(new(Clock))
	t.Cleanup(group.Close)
	return New[string, int](group, size)
}

// counter takes a second, and returns how often it has been called.
func counter() Lookup[int] {
	calls := 0
	return func(ctx context.Context) (int, error) {
		calls++
		time.Sleep(time.Second)
		return calls, ctx.Err()
	}
}

func TestACallerSharesOnlyALookupThatBeganAfterItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, lookup := newMemo(t, 1), counter()
		var callers sync.WaitGroup
		defer callers.Wait()
		for arrival, want := range map[int]int{0: 1, 100: 2, 900: 2, 1100: 3, 5000: 4} {
			callers.Go(func() {
				time.Sleep(time.Duration(arrival) * time.Millisecond)
				if got, err := m.Get(t.Context(), "k", time.Now(), lookup); got != want {
					t.Errorf("a caller at %d ms got lookup %d, %v; want %d", arrival, got, err, want)
				}
			})
		}
	})
}

func TestAResultAgesByTheClockAndOnlySoManyAreRemembered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, lookup := newMemo(t, 1), counter()
		expect := func(m *Memo[string, int], key string, want int) {
			t.Helper()
			if got, err := m.Get(t.Context(), key, m.group.Now().Add(-time.Minute), lookup); got != want {
				t.Errorf("got lookup %d, %v; want %d", got, err, want)
			}
		}
		expect(m, "a", 1)
		expect(m, "a", 1)
		m.group.Advance(time.Minute)
		expect(m, "a", 2)
		expect(m, "b", 3)
		expect(m, "a", 4)
		forgetful := newMemo(t, 0)
		expect(forgetful, "a", 5)
		expect(forgetful, "a", 6)
	})
}

func TestALookupOutlivesTheCallerThatStartedIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, lookup := newMemo(t, 1), counter()
		impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if _, err := m.Get(impatient, "k", time.Time{}, lookup); !errors.Is(err, context.DeadlineExceeded) || !m.Running("k") {
			t.Errorf("got %v, and the lookup runs: %v", err, m.Running("k"))
		}
		if got, err := m.Get(t.Context(), "k", time.Time{}, lookup); got != 1 || err != nil {
			t.Errorf("got lookup %d, %v; want the first", got, err)
		}
	})
}

func TestAPanicIsAnErrorForAllWhoWaitAndIsNotRemembered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMemo(t, 1)
		var callers sync.WaitGroup
		for range 3 {
			callers.Go(func() {
				_, err := m.Get(t.Context(), "k", time.Time{}, func(context.Context) (int, error) {
					time.Sleep(time.Second)
					panic("a short row")
				})
				if err == nil || !strings.Contains(err.Error(), "a short row") {
					t.Errorf("got %v", err)
				}
			})
		}
		callers.Wait()
		if got, err := m.Get(t.Context(), "k", time.Time{}, counter()); got != 1 || err != nil {
			t.Errorf("after the panic: %d, %v", got, err)
		}
	})
}

func TestCloseCancelsALookupAndWaitsForIt(t *testing.T) {
	m, ended := newMemo(t, 1), false
	m.Start("k", time.Time{}, func(ctx context.Context) (int, error) {
		<-ctx.Done()
		ended = true
		return 0, ctx.Err()
	})
	m.group.Close()
	if !ended {
		t.Error("Close returned before the lookup")
	}
}
