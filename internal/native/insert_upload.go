package native

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/insert"
	"chproxy-dedup/internal/spool"
	"chproxy-dedup/internal/statement"
	"chproxy-dedup/protocol"
)

var errCancelled = errors.New("the client cancelled the insert")

// upload handles an INSERT whose data comes in blocks. The server sees none of
// them until the client has sent the last.
func (t *tokened) upload() error {
	if err := t.probe(); err != nil || t.header == nil {
		return err
	}
	t.plan.ExpectBlocks(t.header)
	held := &heldBlocks{spool: t.plan.NewSpool(), arrived: t.extendPatience}
	defer held.spool.Close()
	t.blocks, t.answers = held, t.expectsAnswers()

	err := t.receive(held)
	_ = t.conn.SetDeadline(time.Time{})
	switch {
	case errors.Is(err, errCancelled):
		return t.write([]byte{byte(protocol.ServerEndOfStream)})
	case held.full != nil && (err == nil || errors.Is(err, held.full)):
		return t.stream(held.full)
	case errors.Is(err, protocol.ErrOpaque):
		return t.stream(insert.ErrOpaque)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return farewell(&statement.Refusal{Code: proto.ErrSocketTimeout, Cause: "the insert's data stopped arriving for receive_timeout, so nothing was stored"})
	case err != nil:
		if explained, ok := errors.AsType[*lastWords](t.unreadable(err)); ok {
			return explained
		}
		return &lastWords{cause: err}
	}
	return t.deliver()
}

func (t *tokened) extendPatience() { _ = t.conn.SetDeadline(time.Now().Add(t.plan.Patience())) }

// receive reads up to the closing block, or until the spool is full.
func (t *tokened) receive(held *heldBlocks) error {
	for t.extendPatience(); held.full == nil; {
		code, err := t.in.Next()
		if err != nil {
			return err
		}
		switch code {
		case protocol.ClientCancel:
			t.in.SkipCode()
			return errCancelled
		case protocol.ClientPing:
			t.in.SkipCode()
			if err := t.write([]byte{byte(protocol.ServerPong)}); err != nil {
				return err
			}
		case protocol.ClientData:
			block, err := t.in.CopyData(held, untilFull{held, t.plan}, t.format)
			if t.plan.EndBlock(); err != nil || block.End {
				return err
			}
			if err := t.answerBlock(); err != nil {
				return err
			}
		default:
			return fmt.Errorf("%w: expected an INSERT's data, and its code is %d", protocol.ErrMalformed, code)
		}
	}
	return nil
}

// stream sends what is held without a token, and copies the rest unread: the
// client may be anywhere in a block.
func (t *tokened) stream(cause error) error {
	t.plan.Withhold(cause)
	var up *lease
	var err error
	for _, upstream := range t.Cluster.ForRead() {
		if up, err = t.open(upstream, t.req.query); !errors.Is(err, insert.ErrNotSent) {
			break
		}
	}
	if err != nil {
		return farewell(err)
	}
	result, err := t.relayPackets(up, exchange{finish: t.req.finish, backlog: t.blocks, start: opaqueUpload})
	if result.whole {
		if err := t.write(result.closing); err != nil {
			return &lastWords{cause: err}
		}
	}
	return err
}

// heldBlocks keeps the client's packets as they came.
type heldBlocks struct {
	spool   *spool.Spool
	arrived func()
	// full is why the spool took no more. What was read before the copy could
	// stop, at most a compressed frame, is in excess.
	full   error
	excess bytes.Buffer
}

func (h *heldBlocks) Write(p []byte) (int, error) {
	h.arrived()
	if h.full == nil {
		if _, h.full = h.spool.Write(p); h.full == nil {
			return len(p), nil
		}
	}
	return h.excess.Write(p)
}

func (h *heldBlocks) WriteTo(w io.Writer) (int64, error) {
	n, err := h.spool.WriteTo(w)
	if err != nil || h.full == nil {
		return n, err
	}
	// Without a token there is no second attempt, and the rest may take long.
	h.spool.Close()
	more, err := h.excess.WriteTo(w)
	return n + more, err
}

// untilFull stops a copy once the spool is full. An error from this writer,
// unlike one from the packets' own, loses no byte.
type untilFull struct {
	held    *heldBlocks
	content io.Writer
}

func (u untilFull) Write(p []byte) (int, error) {
	if u.held.full != nil {
		return 0, u.held.full
	}
	return u.content.Write(p)
}
