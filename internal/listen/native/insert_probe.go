package native

import (
	"context"
	"errors"
	"time"

	"chproxy-dedup/internal/upstream/failover"
	"chproxy-dedup/protocol"
)

// invitation is the server's answer to an INSERT, up to the header that asks for blocks.
type invitation struct {
	packets []byte
	header  []protocol.Column // nil if the statement ended without one
}

// invite sends an INSERT that has no inline data. On an error, nothing is stored and up is released.
func (t *tokened) invite(up *lease, query *protocol.Query) (invitation, error) {
	invited, exception, err := t.readInvitation(up, query)
	switch {
	case err != nil:
		t.release(up, broken)
		return invitation{}, up.lost(err, failover.Unsent)
	case exception != nil:
		t.release(up, doubtful)
		return invitation{}, rejection{exception}
	}
	return invited, nil
}

func (t *tokened) readInvitation(up *lease, query *protocol.Query) (invited invitation, _ *protocol.Exception, _ error) {
	if err := up.SetDeadline(time.Now().Add(t.plan.Patience())); err != nil {
		return invited, nil, err
	}
	if err := t.send(up, query); err != nil {
		return invited, nil, err
	}
	for {
		p, err := readPacket(up.Reader, t.format)
		if err != nil {
			return invited, nil, err
		}
		invited.packets = append(invited.packets, p.raw...)
		if p.Code == protocol.ServerData {
			invited.header, err = protocol.ParseHeader(p.raw, t.format)
		}
		if p.Code == protocol.ServerData || p.Last() {
			return invited, p.Exception, errors.Join(err, up.SetDeadline(time.Time{}))
		}
	}
}

// decline ends an insert before its first block, which stores nothing and
// spends no token, and releases up.
func (t *tokened) decline(up *lease, invited invitation) {
	if invited.header == nil {
		t.release(up, clean)
		return
	}
	err := up.SetDeadline(time.Now().Add(asideTimeout))
	if err == nil {
		_, err = up.Write(protocol.AppendEnd(nil, t.format))
	}
	var packets []packet
	if err == nil {
		packets, err = readPackets(up.Reader, t.format)
	}
	switch {
	case err != nil || up.SetDeadline(time.Time{}) != nil:
		t.release(up, broken)
	case packets[len(packets)-1].Exception != nil:
		t.release(up, doubtful)
	default:
		t.release(up, clean)
	}
}

// probe finds the header and passes it to the client, which then sends its
// blocks. A statement that takes none is over when probe returns.
func (t *tokened) probe(ctx context.Context) error {
	if header, predicted := t.plan.Header(ctx); predicted {
		return t.pass(invitation{appendHeader(nil, header, t.format), header.Columns})
	}
	query := t.outgoing(t.plan.ProbeSettings())
	query.ID = ""
	return t.route().Try(ctx, func(_ context.Context, attempt failover.Attempt) error { return t.probeAt(attempt, query) })
}

func (t *tokened) probeAt(attempt failover.Attempt, query *protocol.Query) error {
	up, err := t.acquire(attempt)
	if err != nil {
		return err
	}
	invited, err := t.invite(up, query)
	if err != nil {
		return err
	}
	// The client can encode its first block while the probe ends.
	defer t.decline(up, invited)
	return t.pass(invited)
}

func (t *tokened) pass(invited invitation) error {
	t.header = invited.header
	if err := t.write(invited.packets); err != nil {
		return &lastWords{cause: err}
	}
	return nil
}
