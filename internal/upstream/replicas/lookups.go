package replicas

import (
	"context"
	"time"

	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/internal/upstream/memo"
	"chproxy-dedup/pool"
)

// question is what one login asks of one server.
type question struct {
	upstream *pool.Upstream
	view     *catalog.View
	subject  string
}

// outcome makes a denial a result, so that a login without the grant is not tried again for each statement.
type outcome[V any] struct {
	value  V
	denial error
}

type lookups[V any] struct {
	*memo.Memo[question, outcome[V]]
}

func newLookups[V any](c *catalog.Catalog) lookups[V] {
	return lookups[V]{memo.New[question, outcome[V]](c.Lookups(), maxRemembered)}
}

// get returns the result of a lookup that began at most maxAge before a statement arrived. A denial lasts [catalog.MaxAge].
func (l lookups[V]) get(ctx context.Context, key question, arrived time.Time, maxAge time.Duration, lookup memo.Lookup[V]) (V, error) {
	notBefore := arrived.Add(-maxAge)
	if last, _ := l.Last(key); last.Value.denial != nil {
		if last.Began.After(arrived.Add(-catalog.MaxAge)) {
			return last.Value.value, last.Value.denial
		}
		notBefore = arrived
	}
	found, err := l.Get(ctx, key, notBefore, func(ctx context.Context) (outcome[V], error) {
		value, err := lookup(ctx)
		if denied(err) {
			return outcome[V]{denial: err}, nil
		}
		return outcome[V]{value: value}, err
	})
	if err != nil {
		return found.value, err
	}
	return found.value, found.denial
}
