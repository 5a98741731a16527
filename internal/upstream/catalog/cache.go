package catalog

import (
	"context"
	"crypto/sha256"
	"errors"
	"reflect"
	"sync/atomic"
	"time"

	"chproxy-dedup/internal/upstream/memo"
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

// lookupKey holds a digest, since a subject can be long, or a slice of a long statement.
type lookupKey struct {
	view    *View
	subject [sha256.Size]byte
}

func (v *View) key(subject string) lookupKey { return lookupKey{v, sha256.Sum256([]byte(subject))} }

// errAbsent keeps the memo from remembering that something is not there.
var errAbsent = errors.New("not found")

// cached is Remember for an answer that all users of v's login share.
func cached[T any](ctx context.Context, v *View, subject string, since time.Time, read func(*View, context.Context) (*T, error)) (*T, error) {
	return Remember(ctx, v.own, subject, since, func(ctx context.Context) (*T, error) { return read(v.own, ctx) })
}

// Remember is [memo.Memo.Get] for one login. A nil answer is not remembered, and an unchanged one keeps its pointer.
func Remember[T any](ctx context.Context, v *View, subject string, since time.Time, read memo.Lookup[*T]) (*T, error) {
	answers, key := v.catalog.answers, v.key(subject)
	lookup := func(ctx context.Context) (any, error) {
		value, err := read(ctx)
		if err != nil {
			return nil, err
		}
		if value == nil {
			return nil, errAbsent
		}
		if last, _ := answers.Last(key); reflect.DeepEqual(last.Value, value) {
			return last.Value, nil
		}
		return value, nil
	}
	value, err := answers.Get(ctx, key, since, lookup)
	switch {
	case errors.Is(err, errAbsent):
		return nil, nil
	case err != nil:
		return nil, err
	}
	v.renewAhead(key, since, lookup)
	return value.(*T), nil
}

// renewAhead starts a lookup, as the account only, if its last answer is about to expire.
func (v *View) renewAhead(key lookupKey, since time.Time, lookup memo.Lookup[any]) {
	if !v.isAccount {
		return
	}
	c := v.catalog
	if last, _ := c.answers.Last(key); last.Began.Sub(since) < renewLead && c.Now().Sub(last.Began) > MaxAge-renewLead {
		c.answers.Start(key, last.Began, lookup)
	}
}
