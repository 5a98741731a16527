package catalog

import (
	"context"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// renewAge leaves a renewal a second to finish before anyone has to wait for it.
const renewAge = MaxAge - time.Second

type topic uint8

const (
	topicTable topic = iota
	topicListing
	topicWideListing
	topicFunctions
	topicServer
	topicWindows
	topicCluster
	topicReplicas
	topicDefinitions
)

type entryKey struct {
	view           *View
	topic          topic
	database, name string
}

// entry is the cache's place for one question.
type entry struct {
	kept atomic.Pointer[lookup] // the newest lookup that found something

	mu      sync.Mutex // guards running, and orders writes to kept
	running *lookup    // the newest one, until it ends
}

// lookup is one trip to the server. Its age counts from when it began.
type lookup struct {
	began time.Time
	done  chan struct{} // closed once value and err are set
	value any           // a *T of cached; nil if there is no such thing
	err   error
}

// cached answers from a lookup that began after since, within MaxAge and after
// the last Invalidate. That nothing was found is believed only of a lookup
// that began after this call.
func cached[T any](ctx context.Context, key entryKey, since time.Time, read func(context.Context, entryKey) (*T, error)) (*T, error) {
	c := key.view.catalog
	now := c.now()
	since = latest(since, latest(now.Add(-MaxAge), *c.invalidated.Load()))
	e := c.entry(key)
	if kept := e.kept.Load(); kept != nil && kept.began.After(since) {
		if now.Sub(kept.began) > renewAge {
			begin(e, key, since, read)
		}
		return kept.value.(*T), nil
	}
	for {
		l := begin(e, key, since, read)
		select {
		case <-l.done:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if l.value != nil {
			return l.value.(*T), nil
		}
		if l.err != nil || !l.began.Before(now) {
			return nil, l.err
		}
		since = now
	}
}

// current answers from a lookup that begins after this call. It first lets a
// running one end, so that all who come meanwhile share the next.
func current[T any](ctx context.Context, key entryKey, read func(context.Context, entryKey) (*T, error)) (*T, error) {
	c := key.view.catalog
	now, e := c.now(), c.entry(key)
	e.mu.Lock()
	running := e.running
	e.mu.Unlock()
	if running != nil {
		select {
		case <-running.done:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return cached(ctx, key, now, read)
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func (c *Catalog) entry(key entryKey) *entry {
	if e, ok := c.entries.Get(key); ok {
		return e
	}
	// The names may be slices of a long statement, which must not be kept alive.
	key.database, key.name = strings.Clone(key.database), strings.Clone(key.name)
	e := new(entry)
	if first, ok, _ := c.entries.PeekOrAdd(key, e); ok {
		return first
	}
	return e
}

// begin returns a lookup that began after since, starting one if none is running.
func begin[T any](e *entry, key entryKey, since time.Time, read func(context.Context, entryKey) (*T, error)) *lookup {
	c := key.view.catalog
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.running != nil && e.running.began.After(since) {
		return e.running
	}
	l := &lookup{began: c.now(), done: make(chan struct{})}
	e.running = l
	c.lookups.Go(func() {
		value, err := read(c.lookupCtx, key)
		if l.err = err; err == nil && value != nil {
			l.value = value
		}
		e.finish(l)
	})
	return l
}

func (e *entry) finish(l *lookup) {
	e.mu.Lock()
	defer e.mu.Unlock()
	defer close(l.done)
	if e.running == l {
		e.running = nil
	}
	kept := e.kept.Load()
	if l.err != nil || kept != nil && kept.began.After(l.began) {
		return
	}
	if l.value == nil {
		e.kept.Store(nil)
		return
	}
	if kept != nil && reflect.DeepEqual(kept.value, l.value) {
		l.value = kept.value
	}
	e.kept.Store(l)
}
