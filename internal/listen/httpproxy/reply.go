package httpproxy

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"

	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/proxy/memory"
	"chproxy-dedup/internal/proxy/pipeline"
	"chproxy-dedup/internal/reads/answers"
	"chproxy-dedup/internal/upstream/failover"
	"chproxy-dedup/pool"
)

// maxHeldReplyBytes bounds the answers that the proxy reads for itself.
const maxHeldReplyBytes = 16 << 20

// reply is a server's answer whose first bytes have arrived.
type reply struct {
	response *http.Response
	upstream *pool.Upstream
	sent     *loan
	buffer   []byte
	release  func() // gives buffer back
	size     int64  // of the body so far
	pending  []byte // in buffer, not relayed yet
	err      error  // what follows pending
	onBreak  func() // runs on Close if the body was not read to its end
}

// startReply waits for the body to begin, so that a server which dies after
// its headers still counts as having given no answer.
func startReply(response *http.Response, upstream *pool.Upstream, sent *loan, hold *memory.Hold) (*reply, error) {
	r := &reply{response: response, upstream: upstream, sent: sent}
	r.buffer, r.release = borrowBuffer(hold)
	r.fill()
	if len(r.pending) == 0 && !errors.Is(r.err, io.EOF) {
		response.Body.Close()
		r.release()
		return nil, r.err
	}
	return r, nil
}

func (r *reply) fill() {
	for r.pending = nil; len(r.pending) == 0 && r.err == nil; {
		var n int
		n, r.err = r.response.Body.Read(r.buffer)
		r.pending, r.size = r.buffer[:n], r.size+int64(n)
	}
}

// code is that of the exception which the reply starts with, or 0.
func (r *reply) code() proto.Error {
	code, _ := strconv.Atoi(r.response.Header.Get("X-Clickhouse-Exception-Code"))
	return proto.Error(code)
}

func (r *reply) failed() bool { return r.response.StatusCode >= http.StatusBadRequest || r.code() != 0 }

func (r *reply) isBusy() bool {
	return r.code() == proto.ErrQueryWithSameIDIsAlreadyRunning || r.code() == proto.ErrSessionIsLocked
}

// busy closes the reply, and returns its exception as one that passes.
func (r *reply) busy() error {
	_, err := r.hold()
	return fmt.Errorf("%w: %w", failover.ErrBusy, err)
}

// abandon closes a reply that the client is not to get. The server stops its query at its next write.
func (r *reply) abandon() {
	if r.failed() {
		_, _ = r.hold() // which keeps the connection
	} else {
		r.Close()
	}
}

// Close must be called once, unless relay or hold is.
func (r *reply) Close() {
	r.response.Body.Close()
	_ = r.sent.recall()
	r.release()
	if !errors.Is(r.err, io.EOF) && r.onBreak != nil {
		r.onBreak()
	}
}

// copyTo passes each piece on as it comes, and reports whether the body ended properly.
func (r *reply) copyTo(w io.Writer, flush func() error) bool {
	for ; ; r.fill() {
		if _, err := w.Write(r.pending); err != nil {
			return false
		}
		if r.err != nil {
			return errors.Is(r.err, io.EOF)
		}
		if flush() != nil {
			return false
		}
	}
}

// relay streams a reply to the client, through the recording unless that is nil, and closes
// it. The client does not get the end of the body until the handler returns, and then only if the server sent it.
func (x *exchange) relay(r *reply, recording *answers.Recording) pipeline.Result {
	defer r.Close()
	copyReplyHeader(x.client.Header(), r.response.Header)
	body, flush := io.Writer(x.client), x.client.control.Flush
	if recording != nil {
		body, flush = x.record(recording), func() error { return nil }
	}
	x.writeHeader(r.response.StatusCode, nil)
	whole := r.copyTo(body, flush)
	result := resultOf(r.response.Header)
	result.Code, result.Failed = r.code(), !whole || r.failed()
	result.ReplyBytes = r.size
	result.Abandoned = !whole && (r.err == nil || x.left())
	x.client.aborted = !whole
	return result
}

// resultOf gives the figures up to the first byte of the body: the server sends no later ones.
func resultOf(header http.Header) pipeline.Result {
	var summary struct {
		Rows  uint64 `json:"read_rows,string"`
		Bytes uint64 `json:"read_bytes,string"`
	}
	_ = json.Unmarshal([]byte(header.Get("X-Clickhouse-Summary")), &summary)
	return pipeline.Result{RowsRead: summary.Rows, BytesRead: summary.Bytes}
}

// hold reads the reply to its end and closes it. An exception is a *serverError.
func (r *reply) hold() (*answers.Answer, error) {
	defer r.Close()
	var body bytes.Buffer
	withinLimit := func() error {
		if body.Len() > maxHeldReplyBytes {
			return io.ErrShortBuffer
		}
		return nil
	}
	if !r.copyTo(&body, withinLimit) {
		cause := cmp.Or(r.err, fmt.Errorf("the answer is over %d MiB", maxHeldReplyBytes>>20))
		return nil, &failover.Lost{Upstream: r.upstream, Cause: cause, Stage: failover.Sent}
	}
	answer := &answers.Answer{Header: http.Header{}, Reply: body.Bytes()}
	copyReplyHeader(answer.Header, r.response.Header)
	if r.failed() {
		return nil, &serverError{answer, r.response.StatusCode, r.code()}
	}
	return answer, nil
}
