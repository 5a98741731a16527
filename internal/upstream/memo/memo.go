// Package memo lets concurrent statements share one lookup on a server, and remembers its result.
// A result's age counts from when its lookup began, so it shows every change made before then.
package memo

import (
	"context"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

// Lookup asks a server. It can outlive the statement that started it, so it needs a time limit of its own.
type Lookup[V any] func(context.Context) (V, error)

// Result is what a lookup found.
type Result[V any] struct {
	Value V
	Began time.Time
}

// Memo runs at most one lookup for a key at a time. It is safe for concurrent use.
type Memo[K comparable, V any] struct {
	group   *Group
	results *lru.Cache[K, Result[V]] // nil if none are remembered

	mu      sync.Mutex // guards running, and makes a lookup's end and the storing of its result one step
	running map[K]*run[V]
}

type run[V any] struct {
	Result[V]
	err  error
	done chan struct{} // closed once Value and err are set
}

// New returns a memo that remembers the results of the size most recently used
// keys. With a size of 0, a result goes only to those who wait for it.
func New[K comparable, V any](group *Group, size int) *Memo[K, V] {
	m := &Memo[K, V]{group: group, running: map[K]*run[V]{}}
	if size > 0 {
		m.results, _ = lru.New[K, Result[V]](size) // fails only for a size below 1
	}
	return m
}

// Get returns the result of a lookup that began after notBefore, and starts one if need be.
// An error goes to those who wait for it, and is not remembered. ctx ends only the wait.
func (m *Memo[K, V]) Get(ctx context.Context, key K, notBefore time.Time, lookup Lookup[V]) (none V, _ error) {
	for {
		if last, ok := m.Last(key); ok && last.Began.After(notBefore) {
			return last.Value, nil
		}
		if err := ctx.Err(); err != nil {
			return none, err
		}
		r, started := m.join(key, notBefore, lookup)
		if r == nil {
			continue
		}
		// A lookup that began too early ends first, so that all who arrive meanwhile share the next.
		select {
		case <-r.done:
		case <-ctx.Done():
			return none, ctx.Err()
		}
		if started || r.Began.After(notBefore) {
			return r.Value, r.err
		}
	}
}

// Start is Get without the wait.
func (m *Memo[K, V]) Start(key K, notBefore time.Time, lookup Lookup[V]) {
	m.join(key, notBefore, lookup)
}

// Last returns the newest result, however old it is.
func (m *Memo[K, V]) Last(key K) (_ Result[V], ok bool) {
	if m.results == nil {
		return Result[V]{}, false
	}
	return m.results.Get(key)
}

// Running reports whether a lookup is under way, for a caller that would rather use the last result than wait.
func (m *Memo[K, V]) Running(key K) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.running[key] != nil
}

// join returns the running lookup, or starts one. It returns nil if the last result is new enough.
func (m *Memo[K, V]) join(key K, notBefore time.Time, lookup Lookup[V]) (_ *run[V], started bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if last, ok := m.Last(key); ok && last.Began.After(notBefore) {
		return nil, false
	}
	if r := m.running[key]; r != nil {
		return r, false
	}
	r := &run[V]{Result: Result[V]{Began: m.group.Now()}, done: make(chan struct{})}
	m.running[key] = r
	m.group.start(func(ctx context.Context) {
		defer close(r.done)
		r.Value, r.err = recovering(ctx, lookup)
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.running, key)
		if r.err == nil && m.results != nil {
			m.results.Add(key, r.Result)
		}
	})
	return r, true
}
