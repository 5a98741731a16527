package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"chproxy-dedup/internal/insert"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/upstream/failover"
	"chproxy-dedup/protocol"
)

// receive holds the client's blocks. The server sees none of them until the client has sent the last.
func (t *tokened) receive(upload *insert.Upload) error {
	t.blocks, t.intake.recall = upload, upload.ReadLast
	err := t.readBlocks(upload)
	_ = t.conn.SetDeadline(time.Time{})
	switch {
	case err == nil, errors.Is(err, context.Canceled), errors.Is(err, upload.Full()), errors.Is(err, protocol.ErrOpaque):
		return err
	case errors.Is(err, os.ErrDeadlineExceeded):
		return farewell(statement.ClientStalled.Because("the insert's data stopped arriving for receive_timeout, so nothing was stored"))
	}
	return unreadable(err)
}

func (t *tokened) extendPatience() { _ = t.conn.SetDeadline(time.Now().Add(t.plan.Patience())) }

// patient extends the client's time whenever its data arrives.
type patient struct{ *tokened }

func (p patient) Write(data []byte) (int, error) {
	p.extendPatience()
	return len(data), nil
}

// readBlocks reads up to the closing block, or until the upload is full.
func (t *tokened) readBlocks(upload *insert.Upload) error {
	wire := io.MultiWriter(patient{t}, upload.Wire())
	for t.extendPatience(); upload.Full() == nil; {
		code, err := t.in.Next()
		if err != nil {
			return err
		}
		switch code {
		case protocol.ClientCancel:
			t.in.SkipCode()
			return context.Canceled
		case protocol.ClientPing:
			t.in.SkipCode()
			if err := t.write([]byte{byte(protocol.ServerPong)}); err != nil {
				return err
			}
		case protocol.ClientData:
			block, err := t.in.CopyData(wire, upload.Content(), t.format)
			upload.EndBlock(block)
			if err != nil || block.End {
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
func (t *tokened) stream(*insert.Upload) error {
	err := t.job.Route("").Try(t.ctx, func(_ context.Context, attempt failover.Attempt) error {
		up, err := t.open(attempt, t.outgoing(nil))
		if err == nil {
			t.last, err = t.relayPackets(up, exchange{backlog: t.blocks, start: opaqueUpload})
		}
		return err
	})
	switch _, final := errors.AsType[*lastWords](err); {
	case err == nil || t.last.whole:
		return cmp.Or(t.close(), err)
	case !final:
		return farewell(err)
	}
	return err
}
