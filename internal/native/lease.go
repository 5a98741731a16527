package native

import (
	"context"
	"errors"
	"fmt"

	"chproxy-dedup/internal/statement"
	"chproxy-dedup/pool"
	"chproxy-dedup/protocol"
)

// errStateLost ends a client: on another connection its statements would
// silently run without the settings, database or tables that it set up.
var errStateLost = errors.New("the connection to ClickHouse that held this session's state (SET, USE, temporary tables) is lost. Reconnect and set it again")

// lease is an upstream connection in a client's hands. It closes when the client goes.
type lease struct {
	*pool.Conn
	detach func() bool
}

func (c *client) leaseOf(conn *pool.Conn) *lease {
	return &lease{conn, context.AfterFunc(c.ctx, func() { conn.Close() })}
}

// unreachable reports whether another server might succeed where one failed to
// give a connection. A refused login would be refused everywhere.
func unreachable(err error) bool {
	_, refused := errors.AsType[*protocol.Exception](err)
	return err != nil && !refused
}

// acquire returns the client's own connection if it has one, and else one to
// the first of upstreams that can be reached. Nothing has been sent if it fails.
// The statement counts as running there until release.
func (c *client) acquire(upstreams ...*pool.Upstream) (*lease, error) {
	if c.pinned == nil {
		return c.borrow(c.Pool.Get, upstreams...)
	}
	if !c.pinned.Quiet() {
		c.pinned.Close()
		return nil, errStateLost
	}
	c.pinned.Upstream.Begin()
	return c.pinned, nil
}

// source is Pool.Get or Pool.Fresh.
type source func(context.Context, *pool.Upstream, pool.Login) (*pool.Conn, error)

func (c *client) borrow(get source, upstreams ...*pool.Upstream) (up *lease, err error) {
	for _, upstream := range upstreams {
		var conn *pool.Conn
		if conn, err = get(c.ctx, upstream, c.login); err == nil {
			upstream.Begin()
			return c.leaseOf(conn), nil
		}
		if !unreachable(err) {
			break
		}
	}
	return nil, err
}

// fate is what may become of an upstream connection after a request.
type fate int

const (
	broken   fate = iota // its place in the stream is lost
	doubtful             // in step, but only its own client may use it again
	clean
)

// release ends an acquire.
func (c *client) release(up *lease, f fate) {
	up.Upstream.End()
	switch {
	case up == c.pinned && f != broken:
		up.Reader.Release()
	case up.detach() && f == clean:
		c.Pool.Put(up.Conn)
	default:
		up.Close()
	}
}

// pin keeps up for this client alone, until one of them closes, if req may leave state on it.
func (c *client) pin(up *lease, req *request) {
	if c.pinned == nil && req.decision.KeepsState {
		c.pinned, c.session, c.template = up, statement.NewSession(c.ask), req.query.Aside("")
	}
}

// lostError is an upstream connection that failed during a request, which the
// server may or may not have carried out.
type lostError struct {
	upstream string
	cause    error
	// replied says that part of the reply was relayed, and midPacket that it
	// stopped where no exception can follow.
	replied, midPacket bool
}

func (up *lease) lost(cause error) *lostError {
	return &lostError{upstream: up.Upstream.Name(), cause: cause}
}

func (e *lostError) Error() string {
	return fmt.Sprintf("the connection to ClickHouse at %s failed before the reply ended, so the statement's outcome is unknown: %v", e.upstream, e.cause)
}
