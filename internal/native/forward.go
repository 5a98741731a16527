package native

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"time"

	"chproxy-dedup/internal/statement"
	"chproxy-dedup/pool"
	"chproxy-dedup/protocol"
)

// A server stops a query within about 100 ms of losing its connection. Until
// then it turns away a second one with the same id.
const (
	stopPause = 50 * time.Millisecond
	stopWaits = 40
)

// forward sends a request and relays its reply to out. It reports whether that
// reply is complete: seen to its end, with no exception and no Cancel. An error
// is for fail, since the client has not been told.
//
// A read whose connection fails before the reply's first byte is sent again.
func (c *client) forward(req *request, out io.Writer) (complete bool, err error) {
	x := exchange{out: out, finish: req.finish, onOpaque: req.onOpaque, brief: req.decision.Retryable && !req.opaque}
	x.resent = c.lastID != "" && c.lastID == req.query.ID && c.mayResend(req)
	c.lastID = ""
	counted := false
	left := attempts{upstreams: c.Cluster.ForRead(), waits: stopWaits}
	up, err := c.acquire(left.upstreams...)
	for err == nil {
		c.pin(up, req)
		upstream, reused := up.Upstream, up.Reused()
		var end ending
		end, err = c.run(up, req, x)
		lost, _ := errors.AsType[*lostError](err)
		if lost == nil || lost.replied || end.clientSent || !c.mayResend(req) || !left.after(lost, upstream, reused) {
			if end.complete() {
				c.lastID = req.query.ID
			}
			return end.complete(), err
		}
		if x.resent = true; !counted {
			counted = true
			c.Metrics.ReadRetries.WithLabelValues(string(statement.Native)).Inc()
		}
		up, err = c.borrow(c.Pool.Fresh, left.upstreams...)
	}
	return false, err
}

func (c *client) mayResend(req *request) bool {
	return req.decision.Retryable && !req.opaque && c.pinned == nil && c.ctx.Err() == nil
}

// attempts are what is left to try for a read.
type attempts struct {
	upstreams []*pool.Upstream
	waits     int
}

// after reports whether anything is left once failed has. Each server gets one
// attempt, and another at the end if the first was on a pooled connection.
func (a *attempts) after(lost *lostError, failed *pool.Upstream, reused bool) bool {
	if errors.Is(lost.cause, errStillRunning) && a.waits > 0 {
		a.waits--
		time.Sleep(stopPause)
		return true
	}
	a.upstreams = a.upstreams[slices.Index(a.upstreams, failed)+1:]
	if reused {
		a.upstreams = slices.Concat(a.upstreams, []*pool.Upstream{failed})
	}
	return len(a.upstreams) > 0
}

// run sends a request on up, relays the reply and releases up.
func (c *client) run(up *lease, req *request, x exchange) (ending, error) {
	if err := req.send(up, req.query); err != nil {
		c.release(up, broken)
		return ending{}, err
	}
	if req.opaque {
		x.start = opaqueTables
	}
	return c.relay(up, x)
}

// ping is answered here unless there is a connection for it to keep alive, or
// reason to think that no server would answer.
func (c *client) ping() error {
	c.in.SkipCode()
	if c.pinned == nil && slices.ContainsFunc(c.Cluster.Upstreams(), (*pool.Upstream).Up) {
		return c.write([]byte{byte(protocol.ServerPong)})
	}
	return c.pass([]byte{byte(protocol.ClientPing)})
}

// tablesStatus serves a ClickHouse server that reads through the proxy.
func (c *client) tablesStatus() error {
	var packet bytes.Buffer
	if err := c.in.CopyTablesStatus(&packet, uint64(c.Pipeline.Policy().Limits.MaxQueryBytes)); err != nil {
		return c.unreadable(err)
	}
	return c.pass(packet.Bytes())
}

// pass relays a request that is no statement.
func (c *client) pass(packet []byte) error {
	up, err := c.acquire(c.Cluster.ForRead()...)
	if err == nil {
		_, err = c.relay(up, exchange{out: c.conn, backlog: bytes.NewReader(packet)})
	}
	return c.fail(&request{}, err)
}
