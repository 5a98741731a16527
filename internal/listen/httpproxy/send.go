package httpproxy

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"chproxy-dedup/internal/proxy/memory"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/upstream/failover"
	"chproxy-dedup/internal/wire/tap"
	"chproxy-dedup/pool"
)

// message is what to put in the place of the client's statement. The rest of
// its request goes along unchanged.
type message struct {
	sql      string
	settings []statement.Setting // beat the request's own
	// data follows sql as an INSERT's data. If reading it fails, the upstream
	// request is cut off, never completed. It is not read once the reply is
	// closed or send has failed.
	data io.Reader
	// stoppable marks a read, which is stopped if its client leaves.
	stoppable bool
}

// call is one upstream request, ready to go to any server.
type call struct {
	method, path string
	params       params
	hasQuery     bool
	header       http.Header
	body         io.Reader
	length       int64        // of body, or -1 if unknown
	memory       *memory.Hold // for the reply's buffer; nil for a short reply to the proxy itself
}

// send returns once the server has begun its reply, which the caller relays or
// closes. An error from the message's data is returned as it is.
func (x *exchange) send(ctx context.Context, upstream *pool.Upstream, m message) (*reply, error) {
	c, err := x.request.call(m)
	if err != nil {
		return nil, err
	}
	c.memory = x.job.Memory
	var queryID string
	if m.stoppable {
		queryID = x.request.nameForStopping(&c)
	}
	stopIfLeft := func() {
		if x.left() {
			x.stop(upstream, queryID)
		}
	}
	ctx, unwatch := tap.Watch(ctx, x.client.noteHeaderLine)
	reply, err := c.do(ctx, upstream)
	unwatch()
	if lost, ok := errors.AsType[*failover.Lost](err); ok && x.client.progress.begun {
		lost.Stage = failover.Answered
	}
	if err != nil {
		stopIfLeft()
		return nil, err
	}
	reply.onBreak = stopIfLeft
	return reply, nil
}

// call keeps the method, since that is what makes a GET read-only.
func (r *request) call(m message) (call, error) {
	c := call{method: r.method, path: r.path, params: r.params.withSettings(m.settings...), hasQuery: r.hasQuery, header: r.header.Clone()}
	if body, compressed := m.data.(packed); compressed {
		c.setPacked(body)
		return c, nil
	}
	if r.form != nil {
		return c, c.setForm(r.form, m)
	}
	text, keepsURL := strings.CutPrefix(m.sql, r.urlText)
	if !keepsURL {
		c.params = c.params.without("query")
		// Some load balancers refuse a GET with a body, so that is the last resort.
		if short, ok := strings.CutSuffix(text, "\n"); ok && r.method != http.MethodPost && len(url.QueryEscape(short)) <= maxFieldBytes {
			c.params, text = c.params.with("query", short), ""
		}
	}
	c.setText(text)
	if m.data != nil {
		c.body, c.length = io.MultiReader(c.body, m.data), -1
	}
	return c, nil
}

func (c *call) setText(text string) { c.body, c.length = strings.NewReader(text), int64(len(text)) }

// setForm reads all data, which came from the form's own fields and so is bounded.
func (c *call) setForm(f *form, m message) error {
	text := []byte(m.sql)
	if m.data != nil {
		data, err := io.ReadAll(m.data)
		if err != nil {
			return err
		}
		text = append(text, data...)
	}
	c.params = c.params.without("query")
	c.header.Set("Content-Type", f.writer.FormDataContentType())
	c.body, c.length = f.body(text)
	return nil
}

func (c call) do(ctx context.Context, upstream *pool.Upstream) (*reply, error) {
	base := upstream.URL()
	if base == nil { // since a reload
		return nil, failover.PassOver(statement.NoHTTPServer.Because("the upstream %s has no HTTP URL", upstream.Name()))
	}
	target := *base
	target.Path, target.RawPath = strings.TrimSuffix(base.Path, "/")+c.path, ""
	target.RawQuery, target.ForceQuery = c.params.encode(), c.hasQuery
	request := &http.Request{Method: c.method, URL: &target, Header: c.header, ContentLength: c.length}
	body := &loan{source: c.body}
	if c.length != 0 {
		request.Body = io.NopCloser(body)
	}
	response, err := upstream.RoundTrip(request.WithContext(ctx))
	var answer *reply
	if err == nil {
		answer, err = startReply(response, upstream, body, c.memory)
	}
	if err == nil {
		return answer, nil
	}
	if bodyErr := body.recall(); bodyErr != nil {
		return nil, bodyErr
	}
	if failover.NothingDone(err) {
		return nil, err
	}
	return nil, &failover.Lost{Upstream: upstream, Cause: err, Stage: failover.Sent}
}

// loan lends a reader to the transport, which may go on reading after RoundTrip.
type loan struct {
	mu     sync.Mutex
	source io.Reader
	err    error
}

func (l *loan) Read(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.source == nil {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := l.source.Read(p)
	if err != io.EOF {
		l.err = err
	}
	return n, err
}

// recall waits for a running Read, fails all later ones, and returns the source's error.
func (l *loan) recall() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.source = nil
	return l.err
}
