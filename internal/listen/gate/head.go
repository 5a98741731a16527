package gate

import (
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"
)

// net/http holds a request's head before anything can check its login. So only
// a few connections at once may be sending one that is longer than usual.
const (
	usualHeadBytes = 16 << 10
	longHeads      = 16
)

// head meters what a connection reads while it is between requests.
type head struct {
	arrived atomic.Bool
	bytes   atomic.Int64
	hasTurn atomic.Bool
}

// headConn is a connection of the HTTP listener.
type headConn struct {
	net.Conn
	*ticket
	transfers io.ReadWriter // see [wire.Socket]
}

func (c headConn) Write(p []byte) (int, error) { return c.transfers.Write(p) }

func (c headConn) Read(p []byte) (int, error) {
	h := &c.head
	if !h.arrived.Load() && h.bytes.Load() > usualHeadBytes && !h.hasTurn.Load() {
		select {
		case c.gate.longHeads <- struct{}{}:
			h.hasTurn.Store(true)
		case <-time.After(c.gate.rules().Limits.HandshakeTimeout):
			return 0, os.ErrDeadlineExceeded
		}
	}
	n, err := c.transfers.Read(p)
	h.bytes.Add(int64(n))
	return n, err
}

// CloseWrite lets net/http end a reply to a client that is still sending.
func (c headConn) CloseWrite() error { return c.socket.CloseWrite() }

// AwaitHead tells whether what conn reads next is the head of an HTTP request. Call it with false when conn closes.
func AwaitHead(conn net.Conn, next bool) {
	t := ticketOf(conn)
	if t == nil {
		return
	}
	t.head.bytes.Store(0)
	t.head.arrived.Store(!next)
	if t.head.hasTurn.Swap(false) {
		<-t.gate.longHeads
	}
}
