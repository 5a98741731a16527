package native

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"chproxy-dedup/internal/listen/gate"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/upstream/failover"
	"chproxy-dedup/pool"
	"chproxy-dedup/protocol"
)

const wrongPort = "HTTP/1.0 400 Bad Request\r\n\r\n" +
	"chproxy-dedup: this port speaks the native protocol. HTTP clients use the address in listen.http.\r\n"

// handshake has ClickHouse check the login on a new connection, which then goes
// to the pool. A pooled connection proves only that a password once was right.
func (c *client) handshake() error {
	if err := c.readHello(); err != nil {
		return err
	}
	up, err := c.logIn()
	if err != nil {
		return farewell(err)
	}
	if err := c.welcome(up); err != nil {
		up.Close()
		return err
	}
	c.Pool.Put(up)
	return c.conn.SetDeadline(time.Time{})
}

func (c *client) startHandshakeClock() error {
	return c.conn.SetDeadline(time.Now().Add(c.Pipeline.Policy().Limits.HandshakeTimeout))
}

func (c *client) readHello() error {
	// This may wait for a PROXY header, under a deadline of its own.
	if address, ok := c.conn.RemoteAddr().(*net.TCPAddr); ok {
		c.login.Client = address.AddrPort()
	}
	if err := c.startHandshakeClock(); err != nil {
		return err
	}
	code, err := c.in.Next()
	if code == 'G' || code == 'P' {
		return &lastWords{[]byte(wrongPort), errors.New("an HTTP request on the native port")}
	}
	if err == nil {
		c.login.Hello, err = c.in.ReadHello()
	}
	if err != nil {
		return c.handshakeFailed(err)
	}
	if err := gate.Refused(c.conn); err != nil {
		return farewell(err)
	}
	c.login.Hello.Revision = min(c.login.Hello.Revision, protocol.MaxRevision)
	return nil
}

func (c *client) logIn() (up *pool.Conn, err error) {
	err = c.route().Try(c.ctx, func(ctx context.Context, attempt failover.Attempt) (err error) {
		switch up, err = c.Pool.Dial(ctx, attempt.Upstream, c.login); {
		case atSessionLimit(err) && !attempt.Again:
			// This login may have overtaken the end of the same client's last connection.
			return fmt.Errorf("%w: %w", failover.ErrBusy, loginFailure(err))
		case err != nil:
			return loginFailure(err)
		}
		return nil
	})
	return up, err
}

func (c *client) welcome(up *pool.Conn) (err error) {
	hello := up.Server
	hello.Revision = up.Revision()
	c.login.Hello.Revision, c.format.Revision = hello.Revision, hello.Revision
	if err := c.startHandshakeClock(); err != nil {
		return err
	}
	if err := c.write(hello.Append(nil)); err != nil {
		return err
	}
	if c.login.QuotaKey, err = c.in.ReadAddendum(hello.Revision); err != nil {
		return c.handshakeFailed(err)
	}
	if err := up.Introduce(c.login.QuotaKey); err != nil {
		return farewell(err)
	}
	return nil
}

func (c *client) handshakeFailed(err error) error {
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return c.refuse(err)
	}
	c.Metrics.ConnectionsRefused.WithLabelValues(statement.HandshakeTimeout.Label).Inc()
	return farewell(statement.HandshakeTimeout.Because("the handshake took more than %s", c.Pipeline.Policy().Limits.HandshakeTimeout))
}
