package pool

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"

	"chproxy-dedup/internal/wire"
	"chproxy-dedup/protocol"
)

// loginTimeout is for a server that accepts connections and does not answer.
const loginTimeout = 10 * time.Second

// Login is all that a server keeps from a connection's handshake. Only equal
// logins share a connection.
type Login struct {
	// Hello includes the client's name and version, which a server can be set to
	// compare with those of each query. Its Revision is at most protocol.MaxRevision.
	Hello    protocol.Hello
	QuotaKey string
	// Client's IP address counts only for an upstream that is told it.
	Client netip.AddrPort
}

// Conn is a native connection that has logged in. Read from it only through
// Reader. It ends in [Pool.Put] or Close. Close may be called at any time and
// from any goroutine.
type Conn struct {
	net.Conn
	Reader   *protocol.Reader
	Server   protocol.ServerHello
	Upstream *Upstream

	socket io.ReadWriter   // Conn, made cheaper
	life   context.Context // of its port
	detach *func() bool    // from life; a pointer keeps Conn comparable
	pool   *Pool
	route  *route // the upstream's settings when it was dialled
	login  Login
	opened time.Time
	idle   time.Time // when it was last Put
	closed atomic.Bool
}

// Dial has the server check a login on a new connection. Revisions are settled
// by it, and the quota key comes after them, so [Conn.Introduce] must follow.
// A login that the server refuses is a *protocol.Exception.
func (p *Pool) Dial(ctx context.Context, u *Upstream, login Login) (*Conn, error) {
	route := u.route.Load()
	socket, err := u.Dial(ctx, login.Client)
	if err != nil {
		return nil, err
	}
	p.open.Add(1)
	c := &Conn{Conn: socket, socket: wire.Socket(socket), Upstream: u, pool: p, route: route, login: login, opened: time.Now()}
	c.life = u.native.lifetime()
	c.detach = new(context.AfterFunc(c.life, func() { socket.Close() }))
	c.Reader = protocol.NewReader(watchedReader{c.socket, u.native, c.life})
	if err := c.greet(ctx); err != nil {
		c.Close()
		if _, refused := errors.AsType[*protocol.Exception](err); refused {
			return nil, err
		}
		return nil, u.dialFailed(ctx, u.native, u.Name(), err)
	}
	c.login.Hello.Revision = min(login.Hello.Revision, c.Server.Revision)
	return c, nil
}

func (c *Conn) greet(ctx context.Context) (err error) {
	defer context.AfterFunc(ctx, func() { c.Close() })()
	if err := c.SetDeadline(time.Now().Add(loginTimeout)); err != nil {
		return err
	}
	if _, err := c.Write(c.login.Hello.Append(nil)); err != nil {
		return err
	}
	if c.Server, err = c.Reader.ReadServerHello(); err != nil {
		return err
	}
	c.Reader.Release()
	return c.SetDeadline(time.Time{})
}

// Write is for one goroutine at a time.
func (c *Conn) Write(p []byte) (int, error) {
	n, err := c.socket.Write(p)
	return n, explainCut(c.life, err)
}

// Revision is the one that the connection speaks.
func (c *Conn) Revision() uint64 { return c.login.Hello.Revision }

// Introduce ends the handshake that Dial began.
func (c *Conn) Introduce(quotaKey string) error {
	c.login.QuotaKey = quotaKey
	if _, err := c.Write(protocol.AppendAddendum(nil, c.Revision(), quotaKey)); err != nil {
		return fmt.Errorf("log in to %s: %w", c.Upstream.Name(), err)
	}
	return nil
}

// Quiet reports, without blocking, that the server has neither sent anything
// unread nor closed the connection. Between requests, anything else is a fault.
func (c *Conn) Quiet() bool {
	socket := c.Conn
	if secured, ok := socket.(*tls.Conn); ok {
		socket = secured.NetConn()
	}
	return c.Reader.Buffered() == 0 && wire.Silent(socket.(syscall.Conn))
}

// Close ends the connection, which stops any query that runs on it.
func (c *Conn) Close() error {
	if c.closed.Swap(true) {
		return nil
	}
	c.pool.open.Add(-1)
	(*c.detach)()
	return c.Conn.Close()
}

// serves reports whether c is the connection that dialling now would give.
func (c *Conn) serves(login Login) bool {
	return c.route == c.Upstream.route.Load() && c.login.Hello == login.Hello && c.login.QuotaKey == login.QuotaKey &&
		(!c.route.ProxyProtocol || c.login.Client.Addr() == login.Client.Addr())
}
