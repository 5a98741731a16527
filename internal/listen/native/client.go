package native

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime/debug"
	"sync"
	"time"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/wire"
	"chproxy-dedup/pool"
	"chproxy-dedup/protocol"
)

// lingerTimeout is how long a client may go on sending what will not be used.
const lingerTimeout = 5 * time.Second

// client is one client connection. Only drain and cut may be called from
// outside its goroutine.
//
// The methods that handle a request answer the client themselves. An error from
// one means that the connection cannot go on.
type client struct {
	*Config
	conn   net.Conn
	in     *protocol.Reader // on intake
	intake intake
	out    io.Writer // conn, made cheaper
	// ctx ends when the client is gone. That closes any upstream connection it holds.
	ctx    context.Context
	cancel context.CancelFunc

	login  pool.Login
	format protocol.Format // of the latest query
	// lastID is that of the latest read, if it ended well. A server frees an id only
	// after the reply, which a query on another connection can overtake.
	lastID string
	// pinned holds this client's state, which session learns by queries made from
	// template. All are nil until a statement may have left some.
	pinned   *lease
	session  *statement.Session
	template *protocol.Query

	mu             sync.Mutex // guards the fields below
	busy, draining bool
}

func newClient(config *Config, conn net.Conn) *client {
	socket := wire.Socket(conn)
	c := &client{Config: config, conn: conn, out: socket, intake: intake{conn: conn, socket: socket}}
	c.in = protocol.NewReader(&c.intake)
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

func (c *client) serve() {
	defer c.cut()
	defer c.survivePanic()
	err := c.handshake()
	if err == nil {
		for err == nil {
			err = c.serveRequest()
		}
		c.leave()
	}
	if last, ok := errors.AsType[*lastWords](err); ok {
		c.linger(last.packet)
		err = last.cause
	}
	if !errors.Is(err, io.EOF) {
		c.Log.Debug("native client closed", "address", c.login.Client, "cause", loggable(err))
	}
}

// survivePanic confines a bug to the client that met it.
func (c *client) survivePanic() {
	if cause := recover(); cause != nil {
		c.Log.Error("panic while serving a native client", "cause", cause, "stack", string(debug.Stack()))
		c.cut()
	}
}

// awaitRequest closes an idle client when the server closes the connection with
// its state, as after idle_connection_timeout. Its driver then knows to reconnect.
func (c *client) awaitRequest() (protocol.ClientCode, error) {
	if c.pinned != nil && c.in.Buffered() == 0 {
		defer peek(c.pinned, c.pinned.Reader, func(protocol.ClientCode, error) { c.cut() })()
	}
	return c.in.Next()
}

func (c *client) serveRequest() error {
	code, err := c.awaitRequest()
	if err != nil {
		return err
	}
	if !c.setBusy(true) {
		return net.ErrClosed
	}
	if err := c.dispatch(code); err != nil {
		return err
	}
	if !c.setBusy(false) {
		return net.ErrClosed
	}
	return nil
}

func (c *client) dispatch(code protocol.ClientCode) error {
	switch code {
	case protocol.ClientQuery:
		return c.serveQuery()
	case protocol.ClientPing:
		return c.ping()
	case protocol.ClientTablesStatus:
		return c.tablesStatus()
	case protocol.ClientCancel: // it crossed the end of its query
		c.in.SkipCode()
		return nil
	case protocol.ClientData: // the rest of an INSERT that has failed
		if _, err := c.in.CopyData(nil, nil, c.format); err != nil {
			return c.refuse(err)
		}
		return nil
	}
	return c.refuse(fmt.Errorf("a packet with code %d is %w", code, protocol.ErrUnsupported))
}

// setBusy reports whether the client may go on.
func (c *client) setBusy(busy bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.busy = busy
	return !c.draining
}

// drain closes the connection now if it is idle, and else after its request.
func (c *client) drain() {
	c.mu.Lock()
	c.draining = true
	busy := c.busy
	c.mu.Unlock()
	if !busy {
		c.cut()
	}
}

func (c *client) cut() {
	c.cancel()
	c.conn.Close()
}

func (c *client) write(packet []byte) error {
	_, err := c.out.Write(packet)
	return err
}

// linger reads on after its last packet. Closing with unread data would reset
// the connection, and a client that is still writing would never see the packet.
func (c *client) linger(packet []byte) {
	c.setBusy(false)
	if c.conn.SetDeadline(time.Now().Add(lingerTimeout)) != nil || c.write(packet) != nil {
		return
	}
	if conn, ok := c.conn.(interface{ CloseWrite() error }); ok {
		_ = conn.CloseWrite()
	}
	_, _ = io.Copy(io.Discard, c.conn)
}
