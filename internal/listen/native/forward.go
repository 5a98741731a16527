package native

import (
	"bytes"
	"context"
	"slices"

	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/proxy/pipeline"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads/answers"
	"chproxy-dedup/internal/upstream/failover"
	"chproxy-dedup/pool"
	"chproxy-dedup/protocol"
)

// Relay implements [pipeline.Client].
func (r *request) Relay(ctx context.Context, attempt failover.Attempt, recording *answers.Recording) (pipeline.Result, error) {
	up, err := r.acquire(attempt)
	if err != nil {
		return pipeline.Result{}, err
	}
	if r.pinned == nil && r.job.KeepsState {
		r.pinned, r.session, r.template = up, statement.NewSession(r.ask), r.query.Aside("")
	}
	x := exchange{out: r.out, finish: r.job.Finish, brief: r.job.ReadOnly && !r.stmt.Opaque}
	mayHoldID := x.brief && r.pinned == nil && (attempt.Again || r.reusesID)
	x.busy = func(e *protocol.Exception) bool {
		code := proto.Error(e.Code)
		return mayHoldID && code == proto.ErrQueryWithSameIDIsAlreadyRunning ||
			!r.stmt.Opaque && r.job.CrowdedOut(code, e.Message)
	}
	if x.brief {
		x.confirm = func(code proto.Error) error { return r.job.Confirm(ctx, code) }
	}
	if r.stmt.Opaque {
		x.start = opaqueTables
	}
	if recording != nil {
		recording.Start(r.impatient())
		x.out = recording
		// Nobody should wait for a reply whose end only the client's next request will show.
		x.onOpaque = func() { _ = recording.Finish(answers.Failed) }
	}
	if err := r.send(up, r.outgoing(nil)); err != nil {
		r.release(up, broken)
		return pipeline.Result{}, up.lost(err, failover.Sent)
	}
	end, err := r.relay(up, x)
	if err == nil && end.Complete() {
		r.lastID = r.query.ID
	}
	return end.Result, err
}

// ping is answered here unless there is a connection for it to keep alive, or
// reason to think that no server would answer.
func (c *client) ping() error {
	c.in.SkipCode()
	if c.pinned == nil && slices.ContainsFunc(c.route().Upstreams, (*pool.Upstream).Up) {
		return c.write([]byte{byte(protocol.ServerPong)})
	}
	return c.pass([]byte{byte(protocol.ClientPing)})
}

// maxStatusBytes bounds the names of the tables whose status a server asks for.
const maxStatusBytes = 1 << 20

// tablesStatus serves a ClickHouse server that reads through the proxy.
func (c *client) tablesStatus() error {
	var packet bytes.Buffer
	if err := c.in.CopyTablesStatus(&packet, maxStatusBytes); err != nil {
		return c.refuse(err)
	}
	return c.pass(packet.Bytes())
}

// pass relays a request that is no statement.
func (c *client) pass(packet []byte) error {
	return c.fail(c.route().Try(c.ctx, func(_ context.Context, attempt failover.Attempt) error {
		up, err := c.acquire(attempt)
		if err == nil {
			_, err = c.relay(up, exchange{out: c.conn, backlog: bytes.NewReader(packet)})
		}
		return err
	}))
}
