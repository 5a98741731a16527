package native

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"chproxy-dedup/internal/proxy/pipeline"
	"chproxy-dedup/internal/reads/answers"
	"chproxy-dedup/internal/upstream/failover"
	"chproxy-dedup/protocol"
)

// Collect implements [pipeline.Client].
func (r *request) Collect(ctx context.Context, attempt failover.Attempt) (*answers.Answer, error) {
	up, err := r.acquire(attempt)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { up.Close() })()
	var packets []packet
	if err = r.send(up, r.outgoing(nil)); err == nil {
		packets, err = readPackets(up.Reader, r.format)
	}
	if err != nil {
		r.release(up, broken)
		return nil, up.lost(err, failover.Sent)
	}
	if exception := packets[len(packets)-1].Exception; exception != nil {
		r.release(up, doubtful)
		return nil, rejection{exception}
	}
	r.release(up, clean)
	reply := new(answers.Answer)
	for _, p := range packets {
		reply.Reply = append(reply.Reply, p.raw...)
	}
	return reply, nil
}

// Merge joins the rows and the logs of all replies, under one header.
func (r *request) Merge(replies []*answers.Answer) *answers.Answer {
	var merged []byte
	hasHeader := false
	for _, reply := range replies {
		packets, _ := readPackets(protocol.NewReader(bytes.NewReader(reply.Reply)), r.format) // Collect has read them
		for _, p := range packets {
			switch p.Code {
			case protocol.ServerLog:
				merged = append(merged, p.raw...)
			case protocol.ServerData:
				columns, err := protocol.ParseHeader(p.raw, r.format)
				if hasRows := err != nil; hasRows || len(columns) > 0 && !hasHeader {
					merged = append(merged, p.raw...)
					hasHeader = true
				}
			}
		}
	}
	return &answers.Answer{Reply: append(merged, byte(protocol.ServerEndOfStream))}
}

// Replay implements [pipeline.Client].
func (r *request) Replay(answer *answers.Answer) error {
	r.job.Finish(pipeline.Result{})
	_, err := r.impatient().Write(answer.Reply)
	return err
}

// deadlineBytes are written under one deadline.
const deadlineBytes = 256 << 10

// impatient returns a writer for replies that are held in memory. The server's
// send_timeout cannot end those for a client that stops reading.
func (r *request) impatient() io.Writer {
	return writerFunc(func(reply []byte) (int, error) {
		for piece := range slices.Chunk(reply, deadlineBytes) {
			_ = r.conn.SetWriteDeadline(time.Now().Add(requestPatience * r.job.Policy.Limits.HandshakeTimeout))
			if err := r.write(piece); err != nil {
				return 0, &lastWords{cause: err}
			}
		}
		return len(reply), r.conn.SetWriteDeadline(time.Time{})
	})
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// WireFormat implements [pipeline.Client].
func (r *request) WireFormat() []string { return []string{r.query.Shape()} }

// Recheck has nothing to do: the server checked the login in the handshake.
func (r *request) Recheck(context.Context) error { return nil }

// Watch consumes nothing, and the client may be read again after stop.
func (r *request) Watch(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	stopPeeking := peek(r.conn, r.in, func(code protocol.ClientCode, err error) {
		if err != nil || code == protocol.ClientCancel {
			cancel()
		}
	})
	return ctx, func() {
		stopPeeking()
		cancel()
	}
}

// peek calls arrived if in gets a packet or fails before stop. in reads from conn.
func peek(conn interface{ SetReadDeadline(time.Time) error }, in *protocol.Reader, arrived func(protocol.ClientCode, error)) (stop func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		if code, err := in.Next(); !errors.Is(err, os.ErrDeadlineExceeded) {
			arrived(code, err)
		}
	}()
	return func() {
		_ = conn.SetReadDeadline(interrupt)
		<-done
		_ = conn.SetReadDeadline(time.Time{})
	}
}
