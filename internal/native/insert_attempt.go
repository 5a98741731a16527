package native

import (
	"bytes"
	"errors"
	"time"

	"chproxy-dedup/pool"
	"chproxy-dedup/protocol"
)

// outcome is how an attempt ended.
type outcome struct {
	ending
	closing []byte // the end of the reply, which the client has not got
}

// attempt relays the reply up to its last packet, and returns an exception as
// its error. The client gets only whole packets, so that a replay's can follow them.
func (t *tokened) attempt(upstream *pool.Upstream, query *protocol.Query) (result outcome, err error) {
	up, err := t.open(upstream, query)
	if err != nil {
		return outcome{}, err
	}
	if t.blocks == nil {
		result, err = t.relayPackets(up, exchange{})
	} else {
		result, err = t.sendBlocks(up)
	}
	if err == nil && result.exception != nil {
		err = rejection{result.exception}
	}
	return result, err
}

// relayPackets is relay for all but the last packet, and less the server's
// answers to blocks that the proxy has answered. The client may cancel.
func (t *tokened) relayPackets(up *lease, x exchange) (outcome, error) {
	var packet bytes.Buffer
	var withheld events
	x.out, x.afterPacket = &packet, func(reply protocol.Reply) {
		if reply.Last() {
			return
		}
		defer packet.Reset()
		due := packet.Bytes()
		if reply.Code == protocol.ServerProfileEvents && (t.answered > 0 || withheld.rows > 0) {
			if withheld.add(due); t.answered > 0 {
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
	if lost, ok := errors.AsType[*lostError](err); ok {
		lost.midPacket = false
	}
	return outcome{end, packet.Bytes()}, err
}

// sendBlocks pays no heed to the client, which has ended its upload: if its
// leaving cut the transfer, the server would keep a part. It releases up.
func (t *tokened) sendBlocks(up *lease) (result outcome, _ error) {
	sent := make(chan bool, 1) // whether every block was
	go func() {
		// The socket itself can take a file by sendfile.
		_, err := t.blocks.WriteTo(up.Conn.Conn)
		if err != nil {
			// A server that has failed is still heard out.
			_ = up.SetReadDeadline(time.Now().Add(lingerTimeout))
		}
		sent <- err == nil
	}()
	var withheld events
	for !result.whole {
		p, err := readPacket(up.Reader, t.format)
		if err != nil {
			up.Close()
			<-sent
			t.release(up, broken)
			return result, up.lost(err)
		}
		switch result.add(p.Reply); {
		case p.Code == protocol.ServerProfileEvents && t.answers:
			withheld.add(p.raw)
			_ = t.write(emptyProgress(t.format))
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
