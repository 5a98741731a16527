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
	closing []byte // the reply's last packet, which the client has not got
}

// attempt relays the reply up to its last packet, and returns an exception as
// its error. The client gets only whole packets, so that a replay's can follow them.
func (t *tokened) attempt(upstream *pool.Upstream, query *protocol.Query) (result outcome, err error) {
	up, err := t.open(upstream, query)
	if err != nil {
		return outcome{}, err
	}
	if t.blocks == nil {
		result, err = t.awaitInline(up)
	} else {
		result, err = t.sendBlocks(up)
	}
	if err == nil && result.exception != nil {
		err = rejection{result.exception}
	}
	return result, err
}

// awaitInline lets the client cancel, as the server does while it parses a statement's own data.
func (t *tokened) awaitInline(up *lease) (outcome, error) {
	var packet bytes.Buffer
	end, err := t.relay(up, exchange{out: &packet, afterPacket: func(reply protocol.Reply) {
		if !reply.Last() {
			if _, err := packet.WriteTo(t.conn); err != nil {
				t.cancel()
			}
		}
	}})
	if lost, ok := errors.AsType[*lostError](err); ok {
		lost.midPacket = false
	}
	return outcome{end, packet.Bytes()}, err
}

// sendBlocks pays no heed to the client, which has ended its upload: if its
// leaving cut the transfer, the server would keep a part. It releases up.
func (t *tokened) sendBlocks(up *lease) (result outcome, _ error) {
	sent := make(chan error, 1)
	go func() {
		// The socket itself can take a file by sendfile.
		_, err := t.blocks.WriteTo(up.Conn.Conn)
		if err != nil {
			// A server that has failed is still heard out.
			_ = up.SetReadDeadline(time.Now().Add(lingerTimeout))
		}
		sent <- err
	}()
	for !result.whole {
		p, err := readPacket(up.Reader, t.format)
		if err != nil {
			up.Close()
			<-sent
			t.release(up, broken)
			return result, up.lost(err)
		}
		if result.add(p.Reply); result.whole {
			result.closing = p.raw
		} else {
			_ = t.write(p.raw)
		}
	}
	// After an exception the server discards the remaining blocks, or closes.
	_ = up.SetWriteDeadline(time.Now().Add(lingerTimeout))
	switch {
	case <-sent != nil || up.SetDeadline(time.Time{}) != nil:
		t.release(up, broken)
	case result.Failed:
		t.release(up, doubtful)
	default:
		t.release(up, clean)
	}
	return result, nil
}
