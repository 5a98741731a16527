package replicas

import (
	"context"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/pool"
)

// question is what one login asks of one server.
type question struct {
	upstream *pool.Upstream
	view     *catalog.View
	subject  string
}

// questions lets concurrent statements share an answer. Each question is under way at most once.
type questions[V any] struct {
	mu     sync.Mutex // makes looking for an asking and starting one a single step
	latest *lru.Cache[question, *asking[V]]
}

type asking[V any] struct {
	began time.Time
	done  chan struct{} // closed once the fields below are set
	value V
	err   error
}

func newQuestions[V any]() *questions[V] {
	return &questions[V]{latest: newCache[question, *asking[V]]()}
}

// need says which askings will do for a statement.
type need struct {
	arrived time.Time
	// maxAge is how long before that a successful one may have begun.
	maxAge time.Duration
}

func (a *asking[V]) meets(n need) bool {
	switch {
	case a.err == nil:
		return a.began.After(n.arrived.Add(-n.maxAge))
	case denied(a.err):
		return a.began.After(n.arrived.Add(-catalog.MaxAge))
	default:
		return a.began.After(n.arrived)
	}
}

// get waits for an asking that meets the need. The asking outlives ctx, since
// others may wait for it too, and so ask must have a time limit of its own.
func (q *questions[V]) get(ctx context.Context, key question, n need, ask func(context.Context) (V, error)) (none V, _ error) {
	for ctx.Err() == nil {
		a := q.join(context.WithoutCancel(ctx), key, n, ask)
		select {
		case <-a.done:
			if a.meets(n) {
				return a.value, a.err
			}
		case <-ctx.Done():
		}
	}
	return none, ctx.Err()
}

// join returns the asking that is under way, or one that has met the need, or else a new one.
func (q *questions[V]) join(ctx context.Context, key question, n need, ask func(context.Context) (V, error)) *asking[V] {
	q.mu.Lock()
	defer q.mu.Unlock()
	if last, ok := q.latest.Get(key); ok {
		select {
		case <-last.done:
			if last.meets(n) {
				return last
			}
		default:
			return last
		}
	}
	a := &asking[V]{began: time.Now(), done: make(chan struct{})}
	q.latest.Add(key, a)
	go func() {
		defer close(a.done)
		a.value, a.err = ask(ctx)
	}()
	return a
}
