package native

import (
	"context"
	"errors"
	"os"
	"time"

	"chproxy-dedup/internal/answers"
	"chproxy-dedup/internal/pipeline"
	"chproxy-dedup/protocol"
)

// forwardCached answers a read with a freshness window.
func (c *client) forwardCached(req *request) error {
	ctx, stop := c.untilCancel()
	answer, recording, err := c.Answers.Lookup(ctx, answers.KeyOf(req.stmt, req.query.Shape()), req.decision.Window, req.asked)
	stop()
	switch {
	case err != nil: // a cancelled query just ends
		req.finish(pipeline.Result{})
		return c.write([]byte{byte(protocol.ServerEndOfStream)})
	case answer != nil:
		req.finish(pipeline.Result{Cached: true})
		return c.write(answer.Reply)
	}
	recording.Start(c.conn)
	// Nobody should wait for a reply whose end only the client's next request will show.
	req.onOpaque = func() { _ = recording.Finish(false) }
	complete, err := c.forward(req, recording)
	if err := recording.Finish(complete && err == nil); err != nil {
		return err
	}
	return c.fail(req, err)
}

// untilCancel returns a context that ends when the client cancels or leaves.
// It consumes nothing, and the client may be read again after stop.
func (c *client) untilCancel() (ctx context.Context, stop func()) {
	ctx, cancel := context.WithCancel(c.ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		code, err := c.in.Next()
		if err == nil && code == protocol.ClientCancel || err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			cancel()
		}
	}()
	return ctx, func() {
		_ = c.conn.SetReadDeadline(interrupt)
		<-done
		_ = c.conn.SetReadDeadline(time.Time{})
		cancel()
	}
}
