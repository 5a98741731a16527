package answers

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"chproxy-dedup/internal/proxy/memory"
	"chproxy-dedup/internal/proxy/metrics"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/upstream/memo"
	"chproxy-dedup/policy"
)

const window = 30 * time.Second

var limits = policy.Cache{MaxBytes: 6000, MaxAnswerBytes: 1000}

func readOf(key Key, window time.Duration) Read {
	return Read{Key: key, Oldest: time.Now().Add(-window), Planned: time.Now()}
}

// lead looks up a key that must miss, and starts its recording.
func lead(t *testing.T, c *Cache, key Key, client io.Writer) *Recording {
	t.Helper()
	answer, recording, err := c.Lookup(t.Context(), readOf(key, window))
	if answer != nil || err != nil {
		t.Fatalf("got %v, %v; want a miss", answer, err)
	}
	recording.Start(client)
	return recording
}

func finish(t *testing.T, r *Recording, ending Ending, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if _, err := io.WriteString(r, part); err != nil {
			t.Error(err)
		}
	}
	if err := r.Finish(ending); err != nil {
		t.Error(err)
	}
}

// cached returns the reply that a lookup gets, or "" for a miss.
func cached(t *testing.T, c *Cache, key Key, window time.Duration) string {
	t.Helper()
	answer, recording, err := c.Lookup(t.Context(), readOf(key, window))
	if err != nil {
		t.Error(err)
	}
	if answer != nil {
		defer answer.Close()
		return string(answer.Reply)
	}
	finish(t, recording, Failed)
	return ""
}

func TestAgeCountsFromTheStartOfTheQuery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(limits, new(memo.Clock), nil, metrics.New())
		recording := lead(t, c, Key{}, io.Discard)
		time.Sleep(20 * time.Second)
		finish(t, recording, Complete, "a", "b")
		time.Sleep(10 * time.Second)
		if got := cached(t, c, Key{}, window); got != "ab" {
			t.Errorf("at the window's end got %q", got)
		}
		if got := cached(t, c, Key{}, window/2); got != "" {
			t.Errorf("a caller with a shorter window got %q", got)
		}
		time.Sleep(time.Nanosecond)
		if got := cached(t, c, Key{}, window); got != "" {
			t.Errorf("past the window got %q", got)
		}
	})
}

func TestAStalledClientDoesNotHoldUpThoseWhoShareItsQuery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(limits, new(memo.Clock), nil, metrics.New())
		stalled, client := io.Pipe()
		recording := lead(t, c, Key{}, client)
		shared := make(chan string)
		go func() { shared <- cached(t, c, Key{}, window) }()
		synctest.Wait()
		go func() {
			finish(t, recording, Complete, "a", "b", "c")
			client.Close()
		}()
		if got := <-shared; got != "abc" {
			t.Errorf("the second reader got %q", got)
		}
		if got, _ := io.ReadAll(stalled); string(got) != "abc" {
			t.Errorf("the first reader got %q", got)
		}
	})
}

func TestAQueryOlderThanTheWindowIsNotShared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(limits, new(memo.Clock), nil, metrics.New())
		slow := lead(t, c, Key{}, io.Discard)
		time.Sleep(window + time.Second)
		finish(t, lead(t, c, Key{}, io.Discard), Complete, "new")
		finish(t, slow, Complete, "old")
		if got := cached(t, c, Key{}, time.Hour); got != "new" {
			t.Errorf("got %q, want the later query's answer", got)
		}
	})
}

func TestAWaitingReaderCanGiveUp(t *testing.T) {
	c := New(limits, new(memo.Clock), nil, metrics.New())
	running := lead(t, c, Key{}, io.Discard)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, _, err := c.Lookup(ctx, readOf(Key{}, window)); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	finish(t, running, Failed)
}

func TestRepliesThatAreNotKeptStillReachTheirClientWhole(t *testing.T) {
	large := strings.Repeat("x", 600)
	for name, test := range map[string]struct {
		parts  []string
		ending Ending
		reset  bool
	}{
		"failed":             {parts: []string{"a", "error"}},
		"too large":          {parts: []string{large, "y", large, "z"}, ending: Complete},
		"reset while it ran": {parts: []string{"a"}, ending: Complete, reset: true},
	} {
		t.Run(name, func(t *testing.T) {
			c := New(limits, new(memo.Clock), nil, metrics.New())
			var client bytes.Buffer
			recording := lead(t, c, Key{}, &client)
			if test.reset {
				c.Reset(limits)
			}
			finish(t, recording, test.ending, test.parts...)
			if want := strings.Join(test.parts, ""); client.String() != want {
				t.Errorf("the client got %q, want %q", &client, want)
			}
			if size, count := c.Size(); size != 0 || count != 0 {
				t.Errorf("the cache holds %d bytes in %d answers", size, count)
			}
		})
	}
}

func TestTheLeastRecentlyUsedAnswersMakeRoom(t *testing.T) {
	c := New(limits, new(memo.Clock), nil, metrics.New())
	reply := strings.Repeat("x", 900)
	for i := range byte(20) {
		finish(t, lead(t, c, Key{i}, io.Discard), Complete, reply)
		if size, _ := c.Size(); size > limits.MaxBytes {
			t.Fatalf("the cache holds %d bytes", size)
		}
		if cached(t, c, Key{0}, window) != reply {
			t.Fatalf("answer %d evicted the one in use", i)
		}
	}
	if _, count := c.Size(); count != 3 {
		t.Errorf("the cache holds %d answers, and has room for 3", count)
	}
}

func TestAnAnswerCountsUntilItsLastReaderIsDone(t *testing.T) {
	budget := memory.New(func() int64 { return 1 << 20 })
	c := New(limits, new(memo.Clock), budget, metrics.New())
	finish(t, lead(t, c, Key{}, io.Discard), Complete, strings.Repeat("x", 900))
	answer, _, _ := c.Lookup(t.Context(), readOf(Key{}, window))
	c.Reset(limits)
	if held, _ := c.Size(); held < 900 || budget.Used() != held {
		t.Errorf("while it is being sent, the cache counts %d bytes and the budget %d", held, budget.Used())
	}
	answer.Close()
	if held, _ := c.Size(); held != 0 || budget.Used() != 0 {
		t.Errorf("afterwards the cache counts %d bytes and the budget %d", held, budget.Used())
	}
}

func TestEverythingThatShapesAReplyIsInItsKey(t *testing.T) {
	a, b := statement.Setting{Name: "a", Value: "1"}, statement.Setting{Name: "b", Value: "1"}
	a2, profile := statement.Setting{Name: "a", Value: "2"}, statement.Setting{Name: "profile", Value: "p"}
	seen := map[Key]int{KeyOf(&statement.Statement{}, "x"): -1}
	for i, stmt := range []statement.Statement{
		{}, {Protocol: "x"}, {SQL: "x"}, {Database: "x"},
		{Login: statement.Login{User: "x"}}, {Login: statement.Login{Password: "x"}},
		{Login: statement.Login{QuotaKey: "x"}}, {Login: statement.Login{Roles: []string{"x"}}},
		{Params: map[string]string{"a": "1"}}, {Params: map[string]string{"a1": ""}},
		{Settings: []statement.Setting{a}}, {Settings: []statement.Setting{a, a2}}, {Settings: []statement.Setting{a2, a}},
		{Settings: []statement.Setting{a, profile}}, {Settings: []statement.Setting{profile, a}},
	} {
		if earlier, ok := seen[KeyOf(&stmt)]; ok {
			t.Errorf("statements %d and %d share a key", earlier, i)
		}
		seen[KeyOf(&stmt)] = i
	}
	if KeyOf(&statement.Statement{Settings: []statement.Setting{a, b}, QueryID: "1", ClientName: "ann"}) !=
		KeyOf(&statement.Statement{Settings: []statement.Setting{b, a}, QueryID: "2", ClientName: "bob"}) {
		t.Error("the viewer, the query id or the order of settings changed the key")
	}
}

func TestAReadPlannedBeforeAResetIsNotKept(t *testing.T) {
	c := New(limits, new(memo.Clock), nil, metrics.New())
	planned := time.Now().Add(-time.Millisecond)
	c.Reset(limits)
	_, recording, err := c.Lookup(t.Context(), Read{Planned: planned})
	if err != nil {
		t.Fatal(err)
	}
	var client strings.Builder
	recording.Start(&client)
	finish(t, recording, Complete, "by the old plan")
	if held, _ := c.Size(); client.String() != "by the old plan" || cached(t, c, Key{}, window) != "" || held != 0 {
		t.Errorf("its client got %q, and the cache holds %d bytes", &client, held)
	}
}
