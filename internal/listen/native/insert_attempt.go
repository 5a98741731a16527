package native

import (
	"bytes"
	"io"
	"time"

	"chproxy-dedup/internal/insert"
	"chproxy-dedup/internal/upstream/failover"
	"chproxy-dedup/protocol"
)

// attempt relays the reply up to its last packet, and returns an exception as
// its error. The client gets only whole packets, so that a replay's can follow them.
func (t *tokened) attempt(attempt insert.Attempt) error {
	t.last = ending{}
	query := *t.outgoing(attempt.Settings)
	if t.blocks != nil && t.blocks.Width() <= len(t.header) && t.plan.Outgrew(t.header) {
		query.Text = t.plan.Naming(t.header) // open would come to that too, after a first try that a quota counts
	}
	up, err := t.open(attempt.Attempt, &query)
	if err != nil {
		return err
	}
	if t.blocks == nil {
		t.last, err = t.relayPackets(up, exchange{})
	} else {
		t.last, err = t.sendBlocks(up)
	}
	if err == nil && t.last.exception != nil {
		return rejection{t.last.exception}
	}
	return err
}

// relayPackets is relay for all but the last packet, and less the server's
// answers to blocks that the proxy has answered. The client may cancel.
func (t *tokened) relayPackets(up *lease, x exchange) (ending, error) {
	var packet bytes.Buffer
	var withheld events
	x.out, x.afterPacket = &packet, func(reply protocol.Reply) {
		if reply.Last() {
			return
		}
		defer packet.Reset()
		due := packet.Bytes()
		if reply.Code == protocol.ServerProfileEvents && (t.answered > 0 || withheld.rows > 0) {
			withheld.add(due)
			if t.answered > 0 {
				t.answered--
				return
			}
			due = withheld.take()
		}
		if t.write(due) != nil {
			t.cancel()
		}
	}
	end, err := t.relay(up, x)
	end.closing = packet.Bytes()
	return end, err
}

// sendBlocks pays no heed to the client, which has ended its upload: if its
// leaving cut the transfer, the server would keep a part. It releases up.
func (t *tokened) sendBlocks(up *lease) (result ending, _ error) {
	sent := make(chan bool, 1) // whether every block was
	send := func(to io.Writer) {
		_, err := t.blocks.WriteTo(to)
		if err != nil {
			// A server that has failed is still heard out.
			_ = up.SetReadDeadline(time.Now().Add(lingerTimeout))
		}
		sent <- err == nil
	}
	if t.blocks.IsShort() {
		send(up)
	} else {
		go send(up.Conn.Conn) // the socket itself can take a file by sendfile
	}
	var withheld events
	for !result.whole {
		p, err := readPacket(up.Reader, t.format)
		if err != nil {
			up.Close()
			<-sent
			t.release(up, broken)
			return result, up.lost(err, failover.Sent)
		}
		result.add(p.Reply)
		switch {
		case p.Code == protocol.ServerProfileEvents && t.answers:
			withheld.add(p.raw)
			if t.answered > 1 { // for one block the client has one long wait, as it has directly
				_ = t.write(emptyProgress(t.format))
			}
		case result.whole && t.answers:
			result.closing = append(withheld.take(), p.raw...)
		case result.whole:
			result.closing = p.raw
		default:
			_ = t.write(p.raw)
		}
	}
	// After an exception the server discards the remaining blocks, or closes.
	_ = up.SetWriteDeadline(time.Now().Add(lingerTimeout))
	switch {
	case !<-sent || up.SetDeadline(time.Time{}) != nil:
		t.release(up, broken)
	case result.Failed:
		t.release(up, doubtful)
	default:
		t.release(up, clean)
	}
	return result, nil
}
