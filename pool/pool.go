package pool

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// sweepInterval is how late an expired connection may be closed. It is never used late.
const sweepInterval = time.Second

// Limits bound the connections that a Pool keeps.
type Limits struct {
	MaxIdle     int // per upstream and user
	IdleTimeout time.Duration
	// MaxAge is also how long a connection can outlive its password.
	MaxAge time.Duration
}

// idleKey names the connections that count against one MaxIdle.
type idleKey struct {
	upstream *Upstream
	user     string
}

// Pool keeps native connections between queries. It is safe for concurrent use.
//
// It never checks a password: call Get only for a login that Dial has accepted
// from the same client.
type Pool struct {
	limits func() Limits
	open   atomic.Int64

	mu      sync.Mutex          // guards the fields below; no I/O happens under it
	idle    map[idleKey][]*Conn // longest idle first
	sweeper *time.Timer         // nil while no sweep is due
	closed  bool
}

// New returns a pool that asks for its limits at each use.
func New(limits func() Limits) *Pool {
	return &Pool{limits: limits, idle: map[idleKey][]*Conn{}}
}

// Get returns an idle connection with the same login, or else a new one.
func (p *Pool) Get(ctx context.Context, u *Upstream, login Login) (*Conn, error) {
	if err := u.wake(ctx); err != nil {
		return nil, err
	}
	for c := p.take(u, login); c != nil; c = p.take(u, login) {
		// A silent server gets nothing before it has answered a login.
		if !c.expired(p.limits(), time.Now()) && !u.silent() && c.Quiet() {
			return c, nil
		}
		c.Close()
	}
	return p.Fresh(ctx, u, login)
}

// Fresh is Get for a new connection.
func (p *Pool) Fresh(ctx context.Context, u *Upstream, login Login) (*Conn, error) {
	c, err := p.Dial(ctx, u, login)
	if err != nil {
		return nil, err
	}
	if c.Revision() != login.Hello.Revision {
		err = fmt.Errorf("ClickHouse at %s speaks protocol revision %d, and this client has settled on %d",
			u.Name(), c.Revision(), login.Hello.Revision)
	} else {
		err = c.Introduce(login.QuotaKey)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// take prefers the connection used last, so that spare ones expire.
func (p *Pool) take(u *Upstream, login Login) *Conn {
	key := idleKey{u, login.Hello.User}
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, c := range slices.Backward(p.idle[key]) {
		if c.serves(login) {
			p.idle[key] = slices.Delete(p.idle[key], i, i+1)
			return c
		}
	}
	return nil
}

// Put hands back a connection that holds no state and whose last reply was
// read to its end. If there is any doubt about either, close it instead.
func (p *Pool) Put(c *Conn) {
	limits := p.limits()
	c.idle = time.Now()
	if c.closed.Load() || c.Reader.Buffered() > 0 || c.expired(limits, c.idle) {
		c.Close()
		return
	}
	c.Reader.Release()
	closeAll(p.store(c, limits.MaxIdle))
}

// store returns the connections for which there is no room.
func (p *Pool) store(c *Conn, maxIdle int) (surplus []*Conn) {
	key := idleKey{c.Upstream, c.login.Hello.User}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return []*Conn{c}
	}
	conns := p.idle[key]
	conns = append(conns, c)
	excess := max(0, len(conns)-maxIdle)
	surplus = append(surplus, conns[:excess]...)
	p.idle[key] = slices.Delete(conns, 0, excess)
	if p.sweeper == nil {
		p.sweeper = time.AfterFunc(sweepInterval, p.sweep)
	}
	return surplus
}

func (c *Conn) expired(limits Limits, now time.Time) bool {
	return now.Sub(c.idle) >= limits.IdleTimeout || now.Sub(c.opened) >= limits.MaxAge
}

func (p *Pool) sweep() {
	limits, now := p.limits(), time.Now()
	closeAll(p.remove(func(c *Conn) bool { return c.expired(limits, now) }))
}

// remove takes out the unwanted connections, and sets the next sweep if any stay.
func (p *Pool) remove(unwanted func(*Conn) bool) (removed []*Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, conns := range p.idle {
		var kept []*Conn
		for _, c := range conns {
			if unwanted(c) {
				removed = append(removed, c)
			} else {
				kept = append(kept, c)
			}
		}
		if p.idle[key] = kept; kept == nil {
			delete(p.idle, key)
		}
	}
	if len(p.idle) > 0 {
		p.sweeper.Reset(sweepInterval)
	} else if p.sweeper != nil {
		p.sweeper.Stop()
		p.sweeper = nil
	}
	return removed
}

// Leave is for a client that disconnects. It closes an idle connection with the client's login, so
// that a server counts no more sessions for a user than the user's clients would have directly.
func (p *Pool) Leave(u *Upstream, login Login) {
	if c := p.take(u, login); c != nil {
		c.Close()
	}
}

// CloseIdle closes a user's idle connections to a server.
func (p *Pool) CloseIdle(u *Upstream, user string) {
	closeAll(p.remove(func(c *Conn) bool { return c.Upstream == u && cmp.Or(c.login.Hello.User, "default") == user }))
}

// Size returns how many connections wait in the pool, and how many are in use.
func (p *Pool) Size() (idle, busy int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conns := range p.idle {
		idle += len(conns)
	}
	return idle, int(p.open.Load()) - idle
}

// Close closes the idle connections, and from then on any that is Put.
func (p *Pool) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	closeAll(p.remove(func(*Conn) bool { return true }))
}

func closeAll(conns []*Conn) {
	for _, c := range conns {
		c.Close()
	}
}
