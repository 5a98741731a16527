package native

import (
	"context"
	"errors"

	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/proxy/pipeline"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/upstream/failover"
	"chproxy-dedup/pool"
	"chproxy-dedup/protocol"
)

// errStateLost ends a client: on another connection its statements would
// silently run without the settings, database or tables that it set up.
var errStateLost = errors.New("the connection to ClickHouse that held this session's state (SET, USE, temporary tables) is lost. " +
	"Reconnect and set it again")

// lease is an upstream connection in a client's hands. It closes when the client goes.
type lease struct {
	*pool.Conn
	detach func() bool
}

func (up *lease) lost(cause error, stage failover.Stage) error {
	return &failover.Lost{Upstream: up.Upstream, Cause: cause, Stage: stage}
}

// Place implements [pipeline.Client].
func (c *client) Place() pipeline.Place {
	if c.pinned == nil {
		return pipeline.Place{}
	}
	return pipeline.Place{Upstream: c.pinned.Upstream}
}

// route has the servers for a request that is no statement.
func (c *client) route() failover.Route {
	return c.Pipeline.Route(statement.Native, c.user(), c.Place())
}

// acquire returns the client's own connection if it has one to that server,
// and else borrows one. Nothing has been sent if it fails.
func (c *client) acquire(attempt failover.Attempt) (*lease, error) {
	if c.pinned != nil && c.pinned.Upstream == attempt.Upstream {
		if !c.pinned.Quiet() {
			c.pinned.Close()
			return nil, errStateLost
		}
		c.pinned.Reader.Charge(c.intake.memory)
		return c.pinned, nil
	}
	get := c.Pool.Get
	if attempt.Again {
		get = c.Pool.Fresh
	}
	conn, err := get(c.ctx, attempt.Upstream, c.login)
	if atSessionLimit(err) {
		// Directly, this client would still have the session of its login.
		c.Pool.CloseIdle(attempt.Upstream, c.user())
		c.Pipeline.Occupy(c.user())()
	}
	if err != nil {
		return nil, loginFailure(err)
	}
	conn.Reader.Charge(c.intake.memory)
	return &lease{conn, context.AfterFunc(c.ctx, func() { conn.Close() })}, nil
}

// leave ends the sessions that the client's queries have left on the servers.
func (c *client) leave() {
	defer c.Pipeline.Occupy(c.user())()
	if c.pinned != nil {
		c.pinned.Close()
	}
	for _, upstream := range c.Pipeline.Upstreams() {
		if c.pinned == nil || c.pinned.Upstream != upstream {
			c.Pool.Leave(upstream, c.login)
		}
	}
}

func atSessionLimit(err error) bool {
	exception, refused := errors.AsType[*protocol.Exception](err)
	return refused && exception.Code == int32(proto.ErrUserSessionLimitExceeded)
}

// loginFailure makes a refused login final, since it would be refused everywhere.
func loginFailure(err error) error {
	if exception, refused := errors.AsType[*protocol.Exception](err); refused {
		return rejection{exception}
	}
	return failover.PassOver(err)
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
	up.Reader.Charge(nil)
	switch {
	case up == c.pinned && f != broken:
		up.Reader.Release()
	case up.detach() && f == clean:
		c.Pool.Put(up.Conn)
	default:
		up.Close()
	}
}
