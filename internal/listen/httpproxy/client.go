package httpproxy

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// A client may stall for these multiples of the handshake timeout. By default
// that is 30 s within a statement, as ClickHouse allows, and 5 minutes within
// an upload or a reply.
const (
	statementPatience = 3
	dataPatience      = 30
)

// client is the caller's side of one request: its body to read and its reply
// to write, each with a limit on stalling.
type client struct {
	writer    http.ResponseWriter
	control   *http.ResponseController
	handshake time.Duration

	// reading guards body, patience and readErr: the upstream transport reads
	// from a goroutine of its own, which can outlast the reply.
	reading  sync.Mutex
	body     io.Reader
	patience time.Duration
	readErr  error
	received atomic.Bool // the body was read to its proper end

	progress progress
	begun    bool // the reply's head is written
	// lateError marks a failure that the status, already sent as 200, cannot show.
	lateError bool
	// aborted makes the reply end without its last chunk, which is how
	// ClickHouse marks an error after the status was sent.
	aborted bool
}

func newClient(w http.ResponseWriter, r *http.Request, handshake time.Duration) *client {
	c := &client{writer: w, control: http.NewResponseController(w), handshake: handshake, body: r.Body}
	c.progress = progress{conn: connOf(r), timeout: dataPatience * handshake}
	c.setPatience(statementPatience)
	if r.Body == http.NoBody {
		c.readErr = io.EOF
		c.received.Store(true)
	}
	return c
}

func (c *client) setPatience(multiple int) {
	c.reading.Lock()
	defer c.reading.Unlock()
	c.patience = time.Duration(multiple) * c.handshake
}

// Read sets no deadline after the body's end, where it would cancel the request.
func (c *client) Read(p []byte) (n int, err error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	if c.readErr == nil {
		_ = c.control.SetReadDeadline(time.Now().Add(c.patience))
		n, c.readErr = c.body.Read(p)
		c.received.Store(errors.Is(c.readErr, io.EOF))
	}
	return n, c.readErr
}

func (c *client) Header() http.Header { return c.writer.Header() }

func (c *client) WriteHeader(status int) {
	c.begun = true
	if !c.received.Load() {
		_ = c.control.EnableFullDuplex()
		c.Header().Set("Connection", "close")
	}
	if c.progress.begun {
		c.lateError = status != http.StatusOK
		if c.lateError {
			return
		}
		c.progress.yield(c.Header())
	}
	c.writer.WriteHeader(status)
}

// noteHeaderLine takes a line of an upstream reply's unfinished head.
func (c *client) noteHeaderLine(line []byte) {
	if c.received.Load() {
		c.progress.forward(line)
	}
}

func (c *client) Write(p []byte) (int, error) {
	if c.lateError {
		return 0, http.ErrAbortHandler
	}
	_ = c.control.SetWriteDeadline(time.Now().Add(dataPatience * c.handshake))
	return c.writer.Write(p)
}

// finish takes in the rest of an unread body for a while. Most drivers read no
// reply until they have sent everything, and would see only a reset.
func (c *client) finish() {
	if c.lateError {
		panic(http.ErrAbortHandler)
	}
	if c.aborted || !c.received.Load() {
		_ = c.control.Flush()
	}
	c.reading.Lock()
	if c.readErr == nil {
		_ = c.control.SetReadDeadline(time.Now().Add(c.handshake))
		_, _ = io.Copy(io.Discard, c.body)
		c.readErr = http.ErrBodyReadAfterClose
	}
	c.reading.Unlock()
	if c.aborted {
		panic(http.ErrAbortHandler)
	}
}
