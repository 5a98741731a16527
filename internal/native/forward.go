package native

import (
	"bytes"
	"errors"
	"io"
	"slices"

	"chproxy-dedup/internal/statement"
	"chproxy-dedup/pool"
	"chproxy-dedup/protocol"
)

// forward sends a request and relays its reply to out. It reports whether that
// reply is complete: seen to its end, with no exception and no Cancel. An error
// is for fail, since the client has not been told.
//
// A read whose connection fails before the reply's first byte is sent again: to
// each server at most once, and once more if the connection came from the pool.
func (c *client) forward(req *request, out io.Writer) (complete bool, err error) {
	upstreams := c.Cluster.ForRead()
	up, err := c.acquire(upstreams...)
	for err == nil {
		c.pin(up, req)
		failed, stale := up.Upstream, up.Reused()
		var end ending
		end, err = c.run(up, req, exchange{out: out, finish: req.finish, onOpaque: req.onOpaque})
		if !c.mayRetry(req, end, err) {
			return end.complete(), err
		}
		upstreams = upstreams[slices.Index(upstreams, failed)+1:]
		if stale {
			upstreams = slices.Concat(upstreams, []*pool.Upstream{failed})
		}
		if len(upstreams) == 0 {
			break
		}
		c.Metrics.ReadRetries.WithLabelValues(string(statement.Native)).Inc()
		up, err = c.borrow(c.Pool.Fresh, upstreams...)
	}
	return false, err
}

func (c *client) mayRetry(req *request, end ending, err error) bool {
	lost, ok := errors.AsType[*lostError](err)
	return ok && !lost.replied && !end.clientSent && req.decision.Retryable && !req.opaque && c.pinned == nil && c.ctx.Err() == nil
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
