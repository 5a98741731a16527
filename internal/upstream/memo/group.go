package memo

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
)

// Group owns the goroutines of some memos, and their clock. A lookup runs under
// the group's context and not a client's, since other clients may wait for it too.
type Group struct {
	*Clock
	ctx  context.Context
	stop context.CancelFunc

	mu      sync.Mutex // orders Go before Close
	running sync.WaitGroup
}

// NewGroup returns a group, which the caller must close.
func NewGroup(clock *Clock) *Group {
	ctx, stop := context.WithCancel(context.Background())
	return &Group{Clock: clock, ctx: ctx, stop: stop}
}

// Close cancels the running lookups and waits for them. Later ones get a cancelled context.
func (g *Group) Close() {
	g.mu.Lock()
	g.stop()
	g.mu.Unlock()
	g.running.Wait()
}

func (g *Group) start(work func(context.Context)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		go work(g.ctx)
		return
	}
	g.running.Go(func() { work(g.ctx) })
}

// recovering turns a panic into an error. Nothing above a lookup's goroutine could keep it from ending the process.
func recovering[V any](ctx context.Context, lookup Lookup[V]) (_ V, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			slog.Error("a lookup panicked", "cause", cause, "stack", string(debug.Stack()))
			err = fmt.Errorf("a lookup of the proxy's own panicked: %v", cause)
		}
	}()
	return lookup(ctx)
}
