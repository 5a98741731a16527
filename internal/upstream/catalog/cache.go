package catalog

import (
	"context"
	"crypto/sha256"
	"reflect"
	"sync"
	"sync/atomic"
	"time"
)

// renewLead is how long before an answer expires the account asks again, so that nobody waits.
const renewLead = 500 * time.Millisecond

// moment is a time that only moves forward. It is safe for concurrent use.
type moment struct{ at atomic.Pointer[time.Time] }

func (m *moment) get() time.Time {
	if at := m.at.Load(); at != nil {
		return *at
	}
	return time.Time{}
}

func (m *moment) advance(to time.Time) {
	for {
		last := m.at.Load()
		if last != nil && last.After(to) || m.at.CompareAndSwap(last, &to) {
			return
		}
	}
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// entryKey holds a digest, since a question can be long, or a slice of a long statement.
type entryKey struct {
	view     *View
	question [sha256.Size]byte
}

// entry is the cache's place for one question.
type entry struct {
	kept atomic.Pointer[lookup] // the newest lookup that found something to keep

	mu      sync.Mutex // guards running
	running *lookup
}

// lookup is one trip to the server. Its age counts from when it began.
type lookup struct {
	began time.Time
	done  chan struct{} // closed once value and err are set
	value any
	err   error
}

// question is something to ask the server once for all who want to know.
type question[T any] struct {
	view *View
	key  string
	// since is when a lookup must have begun, at the earliest, to answer it.
	since time.Time
	// read returns nil for an answer that is not to be kept.
	read func(context.Context) (*T, error)
	// once shares the answer only among those who wait for it.
	once bool
}

// cached answers a question that all users of v's login share, from a lookup that began after since.
func cached[T any](ctx context.Context, v *View, key string, since time.Time, read func(*View, context.Context) (*T, error)) (*T, error) {
	return question[T]{view: v.own, key: key, since: since, read: func(ctx context.Context) (*T, error) { return read(v.own, ctx) }}.answer(ctx)
}

// Remember answers from a call of read that began after since, and has calls with
// one key share it. An error or a nil answer is not kept. The call can outlive ctx.
func Remember[T any](ctx context.Context, v *View, key string, since time.Time, read func(context.Context) (*T, error)) (*T, error) {
	return question[T]{view: v, key: "remember " + key, since: since, read: read}.answer(ctx)
}

func (q question[T]) answer(ctx context.Context) (*T, error) {
	e := q.entry()
	if kept := e.kept.Load(); kept != nil && kept.began.After(q.since) {
		q.renewAhead(e)
		return kept.value.(*T), nil
	}
	// A running lookup that is too old ends first, so that all who come meanwhile share the next.
	for {
		l := q.begin(e)
		select {
		case <-l.done:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if l.began.After(q.since) {
			return l.value.(*T), l.err
		}
	}
}

// renewAhead begins a lookup, as the account only, if the kept answer is about to expire.
func (q question[T]) renewAhead(e *entry) {
	var began time.Time
	if kept := e.kept.Load(); kept != nil {
		began = kept.began
	}
	if q.view.isAccount && began.Sub(q.since) < renewLead && q.view.catalog.now().Sub(began) > MaxAge-renewLead {
		q.begin(e)
	}
}

func (q question[T]) entry() *entry {
	entries, key := q.view.catalog.entries, entryKey{q.view, sha256.Sum256([]byte(q.key))}
	if e, ok := entries.Get(key); ok {
		return e
	}
	e := new(entry)
	if first, ok, _ := entries.PeekOrAdd(key, e); ok {
		return first
	}
	return e
}

// begin returns the running lookup, and starts one if there is none.
func (q question[T]) begin(e *entry) *lookup {
	c := q.view.catalog
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.running != nil {
		return e.running
	}
	l := &lookup{began: c.now(), done: make(chan struct{})}
	e.running = l
	c.lookups.Go(func() {
		defer close(l.done)
		value, err := q.read(c.lookupCtx)
		l.value, l.err = value, err
		switch kept := e.kept.Load(); {
		case err != nil || q.once:
		case value == nil:
			e.kept.Store(nil)
		case kept != nil && reflect.DeepEqual(kept.value, l.value):
			l.value = kept.value
			e.kept.Store(l)
		default:
			e.kept.Store(l)
		}
		e.mu.Lock()
		defer e.mu.Unlock()
		e.running = nil
	})
	return l
}
