package httpproxy

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"chproxy-dedup/internal/insert"
	"chproxy-dedup/internal/pipeline"
	"chproxy-dedup/internal/spool"
	"chproxy-dedup/internal/statement"
)

// orphanPatience is how long an insert may go on after its client has left.
const orphanPatience = 5 * time.Minute

// insert sends an INSERT, with a token if the decision wants one. On an error
// nothing was written to the client.
func (x *exchange) insert(decision *pipeline.Decision) (pipeline.Result, error) {
	if x.request.data != nil {
		defer x.outliveClient()()
	}
	plan := decision.Insert
	if plan == nil {
		return x.streamInsert(decision, x.request.data)
	}
	held := plan.NewSpool()
	defer held.Close()
	rest, err := x.receive(plan, held)
	if err != nil {
		return pipeline.Result{}, err
	}
	if rest != nil {
		return x.streamInsert(decision, io.MultiReader(held.Reader(), rest))
	}
	settings, err := plan.Seal(x.ctx)
	if err != nil {
		return pipeline.Result{}, err
	}
	m := message{sql: decision.SQL, settings: slices.Concat(decision.Settings, settings)}
	var answer *heldReply
	err = plan.Deliver(x.ctx, insert.Route{Cluster: x.Cluster, Session: x.home, Send: func(_ context.Context, attempt insert.Attempt) (err error) {
		if x.request.data != nil {
			m.data = held.Reader()
		}
		answer, err = x.attempt(attempt, m)
		return err
	}})
	if err != nil {
		return pipeline.Result{}, err
	}
	answer.writeTo(x.client)
	return resultOf(answer.header), nil
}

// outliveClient lets the exchange go on when its client leaves. ClickHouse
// stores a request that arrived whole, and one that was cut fails as it is read.
func (x *exchange) outliveClient() (end func()) {
	ctx, cancel := context.WithCancel(x.lifetime)
	stop := context.AfterFunc(x.ctx, func() {
		select {
		case <-time.After(orphanPatience):
			cancel()
		case <-ctx.Done():
		}
	})
	client := x.ctx
	x.ctx = ctx
	return func() {
		stop()
		cancel()
		x.ctx = client
	}
}

// streamInsert sends data as it comes, to the first server that can be reached.
func (x *exchange) streamInsert(decision *pipeline.Decision, data io.Reader) (pipeline.Result, error) {
	reply, err := x.sendToFirst(x.upstreams(decision.Affinity), false, message{sql: decision.SQL, settings: decision.Settings, data: data})
	if err != nil {
		return pipeline.Result{}, err
	}
	return x.relay(x.client, reply), nil
}

// receive spools the request's data. If that does not fit, it gives up the token and returns the rest.
func (x *exchange) receive(plan *insert.Plan, held *spool.Spool) (rest io.Reader, err error) {
	if x.request.data == nil {
		return nil, nil
	}
	buffer := relayBuffers.Get().(*[relayBufferBytes]byte)
	defer relayBuffers.Put(buffer)
	for {
		n, err := x.request.data.Read(buffer[:])
		if err != nil && err != io.EOF {
			return nil, err
		}
		if _, full := held.Write(buffer[:n]); full != nil {
			plan.Withhold(full)
			return io.MultiReader(bytes.NewReader(bytes.Clone(buffer[:n])), x.request.data), nil
		}
		if _, _ = plan.Write(buffer[:n]); err == io.EOF {
			return nil, nil
		}
	}
}

// attempt returns the server's acknowledgement, or an error as [insert.Route] wants it.
func (x *exchange) attempt(attempt insert.Attempt, m message) (*heldReply, error) {
	m.settings = append(slices.Clip(m.settings), statement.Setting{Name: "query_id", Value: attempt.QueryID})
	if attempt.Replay && x.request.inSession() {
		// A server that has restarted would begin a new session, without the old one's state.
		m.settings = append(m.settings, statement.Setting{Name: "session_check", Value: "1"})
	}
	reply, err := x.send(attempt.Upstream, m)
	if unsent(err) || attempt.Upstream.URL() == nil {
		return nil, fmt.Errorf("%w: %w", insert.ErrNotSent, err)
	}
	if err != nil {
		return nil, err
	}
	answer, err := reply.hold()
	switch {
	case err != nil:
		return nil, err
	case answer.code == 0 && answer.status >= http.StatusInternalServerError:
		return nil, fmt.Errorf("something in front of ClickHouse at %s answered with status %d", attempt.Upstream.Name(), answer.status)
	case answer.failed:
		return nil, &serverError{answer}
	}
	return answer, nil
}
