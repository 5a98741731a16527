package httpproxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"chproxy-dedup/internal/insert"
	"chproxy-dedup/internal/listen/gate"
	"chproxy-dedup/internal/proxy/pipeline"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads/answers"
	"chproxy-dedup/internal/upstream/failover"
)

// orphanPatience is how long an insert may go on after its client has left.
const orphanPatience = 5 * time.Minute

// needsGuard reports whether the data must be searched for a subquery as it passes.
func (x *exchange) needsGuard() bool { return x.request.unseenValues && x.job.MayNeedExact }

// decodedData returns what is left of an INSERT's data, or nil.
func (x *exchange) decodedData() io.Reader {
	if _, guarded := x.request.data.(*valuesGuard); x.needsGuard() && !guarded {
		x.request.data = &valuesGuard{data: x.request.data}
	}
	return x.request.data
}

// dropTape lets the data travel decoded.
func (r *request) dropTape() {
	if r.tape != nil {
		r.tape.tear()
		r.tape = nil
	}
}

// relayedData is the data of an insert that goes on as it comes. The guard must see VALUES before the server does.
func (x *exchange) relayedData() io.Reader {
	r := x.request
	if x.job.SQL != r.statement.SQL || x.needsGuard() {
		r.dropTape()
	}
	if r.tape == nil {
		return x.decodedData()
	}
	return packed{r.tape.rest(r.data), r.tape.coding}
}

// Upload implements [pipeline.Client].
func (x *exchange) Upload(ctx context.Context, plan *insert.Plan) (result pipeline.Result, err error) {
	var answer *answers.Answer
	send := func(ctx context.Context, attempt insert.Attempt) (err error) {
		answer, err = x.attempt(ctx, attempt)
		return err
	}
	carrier := insert.Carrier{
		Route:  insert.Route{Choose: x.job.Route, QueryID: x.job.QueryID, Send: send},
		Socket: gate.Socket(x.client.progress.conn),
		Acknowledge: func(flush bool) error {
			if err := x.Replay(answer); err != nil || !flush {
				return err
			}
			return x.client.control.Flush()
		},
		Stream: func(upload *insert.Upload) error {
			x.rewind(upload)
			return x.job.Route("").Try(ctx, func(ctx context.Context, attempt failover.Attempt) (err error) {
				result, err = x.Relay(ctx, attempt, nil)
				return err
			})
		},
	}
	if x.request.data != nil {
		carrier.Receive = x.receive
	}
	if x.job.SQL != x.request.statement.SQL {
		x.request.dropTape()
	}
	if kept := x.request.tape; kept != nil {
		carrier.Decode = func(held io.Reader) io.Reader { return x.request.unpack(packed{held, kept.coding}, x.job.Memory) }
	}
	err = plan.Run(ctx, carrier)
	return result, err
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

func (x *exchange) receive(upload *insert.Upload) error {
	buffer, release := borrowBuffer(x.job.Memory)
	defer release()
	out := io.MultiWriter(upload.Wire(), upload.Content())
	if kept := x.request.tape; kept != nil {
		out = draining{kept, upload.Wire(), upload.Content()}
		defer kept.pending.WriteTo(upload.Wire()) //nolint:errcheck // Wire never fails
	}
	// The bare Reader hides a WriteTo, which would bring a buffer of its own.
	_, err := io.CopyBuffer(out, struct{ io.Reader }{x.decodedData()}, buffer)
	return err
}

// rewind makes the request's data begin again with what is held.
func (x *exchange) rewind(upload *insert.Upload) {
	r, kept := x.request, x.request.tape
	r.tape = nil
	switch {
	case kept == nil:
		r.data = io.MultiReader(upload.Reader(), r.data)
		r.unseenValues = false // the rest has its guard
	case x.needsGuard():
		r.data = r.unpack(packed{io.MultiReader(upload.Reader(), kept.body), kept.coding}, x.job.Memory)
	default:
		r.data = packed{io.MultiReader(upload.Reader(), kept.rest(r.data)), kept.coding}
	}
}

// attempt returns the server's acknowledgement, or an error as [insert.Route] wants it.
func (x *exchange) attempt(ctx context.Context, attempt insert.Attempt) (*answers.Answer, error) {
	m := x.message(attempt.Settings...)
	if x.request.data != nil {
		m.data = attempt.Upload.Reader()
	}
	if kept := x.request.tape; kept != nil {
		m.data = packed{m.data, kept.coding}
	}
	if attempt.Replay && x.request.inSession() {
		// A server that has restarted would begin a new session, without the old one's state.
		m.settings = append(m.settings, statement.Setting{Name: "session_check", Value: "1"})
	}
	reply, err := x.send(ctx, attempt.Upstream, m)
	if err != nil {
		return nil, err
	}
	answer, err := reply.hold()
	if own, ok := errors.AsType[*serverError](err); ok && own.code == 0 && own.status >= http.StatusInternalServerError {
		return nil, fmt.Errorf("something in front of ClickHouse at %s answered with status %d", attempt.Upstream.Name(), own.status)
	}
	return answer, err
}
