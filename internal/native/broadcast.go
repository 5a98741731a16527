package native

import (
	"bytes"
	"errors"

	"chproxy-dedup/internal/pipeline"
	"chproxy-dedup/pool"
	"chproxy-dedup/protocol"
)

// broadcast runs a KILL on every server, since any may have the query, and
// answers with the rows of all. A server that is down runs nothing to kill.
func (c *client) broadcast(req *request) error {
	upstreams := c.Cluster.Upstreams()
	if len(upstreams) == 1 {
		_, err := c.forward(req, c.conn)
		return c.fail(req, err)
	}
	var merged mergedReply
	var down error
	for _, upstream := range upstreams {
		packets, err := c.collect(upstream, req)
		_, undialled := errors.AsType[*pool.DialError](err)
		_, final := errors.AsType[*lastWords](err)
		switch {
		case final:
			return err
		case undialled:
			c.Log.Warn("a KILL did not reach an upstream", "cause", err)
			down = err
		case err != nil:
			merged.failure = err
		default:
			merged.add(packets, c.format)
		}
	}
	if merged.failure == nil && merged.replies == 0 {
		merged.failure = down
	}
	if merged.failure != nil {
		return c.fail(req, merged.failure)
	}
	req.finish(pipeline.Result{})
	return c.write(append(merged.raw, byte(protocol.ServerEndOfStream)))
}

// collect runs a request on one server and holds its reply.
func (c *client) collect(upstream *pool.Upstream, req *request) ([]packet, error) {
	var up *lease
	var err error
	if c.pinned != nil && c.pinned.Upstream == upstream {
		up, err = c.acquire()
	} else {
		up, err = c.borrow(c.Pool.Get, upstream)
	}
	if err != nil {
		return nil, err
	}
	var reply bytes.Buffer
	if _, err := c.run(up, req, exchange{out: &reply}); err != nil {
		return nil, err
	}
	return readPackets(protocol.NewReader(&reply), c.format)
}

// mergedReply is several replies to one statement, without their ends.
type mergedReply struct {
	raw       []byte
	replies   int
	hasHeader bool
	failure   error
}

func (m *mergedReply) add(packets []packet, format protocol.Format) {
	m.replies++
	for _, p := range packets {
		switch p.Code {
		case protocol.ServerException:
			m.failure = p.Exception
		case protocol.ServerLog:
			m.raw = append(m.raw, p.raw...)
		case protocol.ServerData:
			columns, err := protocol.ParseHeader(p.raw, format)
			if hasRows := err != nil; hasRows || len(columns) > 0 && !m.hasHeader {
				m.raw, m.hasHeader = append(m.raw, p.raw...), true
			}
		}
	}
}
