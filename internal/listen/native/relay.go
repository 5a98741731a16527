package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/proxy/pipeline"
	"chproxy-dedup/internal/upstream/failover"
	"chproxy-dedup/protocol"
)

var (
	errBothOpaque = errors.New("both the client's data and the server's reply hold a type whose size cannot be worked out. " +
		"Turn on compression in the client")
	errTooEarly = errors.New("the client sent a request before the reply to its last had ended")
)

// A read that ends soon needs no follower, and its reply leaves in one write.
// It has these times to begin its reply, and then to end it. A server itself
// reports progress and looks for a Cancel every 100 ms.
const (
	briefWait  = 200 * time.Millisecond
	briefReply = 50 * time.Millisecond
)

// exchange says how to relay one reply.
type exchange struct {
	out io.Writer
	// finish, if set, is called before out gets the reply's last byte.
	finish func(pipeline.Result)
	// confirm, if set, is called before out gets any of the first block or exception. Its error ends the query.
	confirm func(proto.Error) error
	// onOpaque, if set, is called when the reply turns out to have no end that can be found.
	onOpaque func()
	// afterPacket, if set, is called whenever out has got a packet to its end.
	afterPacket func(protocol.Reply)
	// backlog, if set, goes to the server before anything more from the client.
	// The reply is read meanwhile, so it can be of any size.
	backlog io.WriterTo
	// start is where the client's stream stands once the backlog is sent.
	start position
	// busy, if set, tells whether a reply that is only this exception is worth another attempt:
	// the server has not yet freed the id of the client's earlier query, or a query of the proxy's own.
	busy func(*protocol.Exception) bool
	// brief marks a read, whose reply is held and whose client is not followed at first.
	brief bool
}

// ending is how a reply ended.
type ending struct {
	pipeline.Result
	exception *protocol.Exception
	blocks    int    // Data packets
	whole     bool   // its last packet was seen
	closing   []byte // that packet, if the client has yet to get it
}

func (e *ending) add(packet protocol.Reply) {
	e.RowsRead += packet.RowsRead
	e.BytesRead += packet.BytesRead
	e.Deduplicated = e.Deduplicated || packet.Deduplicated
	e.exception, e.Failed, e.whole = packet.Exception, packet.Exception != nil, packet.Last()
	if e.Failed {
		e.Code = proto.Error(e.exception.Code)
	}
	if packet.Code == protocol.ServerData {
		e.blocks++
	}
}

// relaying is one run of relay.
type relaying struct {
	exchange
	ending
	up       *lease
	format   protocol.Format
	output   output
	follower *follower
	// midPacket tells that the reply broke off where no exception can follow.
	midPacket   bool
	unconfirmed bool
	turnedAway  bool // by a server that is busy
}

// relay copies the reply to a request that was sent on up, and passes the
// client's Data and Cancel the other way. It releases up.
//
// Its error is for fail. It is a *failover.Lost if the upstream connection failed.
func (c *client) relay(up *lease, x exchange) (ending, error) {
	r := &relaying{exchange: x, up: up, format: c.format, output: output{w: x.out, holding: x.brief}}
	if x.brief {
		r.follower = c.followAfter(briefWait, up, func() { _ = r.output.release() })
	} else {
		r.follower = c.follow(up, x.backlog, x.start)
	}
	up.Reader.Forward(&r.output)
	err := r.copyReply()
	up.Reader.Forward(nil)
	if r.output.release() != nil {
		c.cancel()
	}
	f := r.follower
	if err != nil && !r.whole && !r.unconfirmed && !r.turnedAway {
		up.Close() // the follower may be blocked on it
	}
	f.stop()
	if f.err == nil && f.copying.Load() && (err != nil || r.Failed) {
		f.err = protocol.ErrOpaque // the client may be anywhere in its data
	}
	r.Abandoned = f.cancelled || f.err != nil || c.ctx.Err() != nil
	c.release(up, c.fateOf(r, err))
	return r.ending, r.verdict(err)
}

func (r *relaying) copyReply() error {
	for first := true; !r.whole; first = false {
		if err := r.up.Reader.Await(); err != nil {
			return r.lost(err, false)
		}
		if first {
			r.follower.startIn(briefReply)
		}
		if err := r.confirmNext(); err != nil {
			return err
		}
		packet, err := r.up.Reader.ReadReply(r.format)
		if errors.Is(err, protocol.ErrOpaque) {
			return r.copyOpaque()
		}
		if err != nil {
			return r.lost(err, true)
		}
		if e := packet.Exception; e != nil && r.busy != nil && !r.output.used && r.blocks == 0 && r.busy(e) {
			r.turnedAway = true
			return fmt.Errorf("%w: %w", failover.ErrBusy, rejection{e})
		}
		r.add(packet)
		if r.afterPacket != nil && r.up.Reader.Flush() == nil {
			r.afterPacket(packet)
		}
		if packet.Code == protocol.ServerData && r.blocks == 1 && r.start == opaqueTables {
			// A server answers only when it has read all external tables.
			r.follower = r.follower.resumeAtPacket()
		}
	}
	// Once the client has the last byte, its next Query may come at any moment.
	if r.follower.copying.Load() {
		r.follower.stop()
	}
	if r.finish != nil {
		r.finish(r.Result)
	}
	if err := r.up.Reader.Flush(); err != nil {
		return err
	}
	return r.output.release()
}

// confirmNext waits for a packet that shows the tables to be open. Progress and logs can come sooner.
func (r *relaying) confirmNext() error {
	if r.confirm == nil {
		return nil
	}
	// An unread byte is buffered, so this neither blocks nor fails.
	next, _ := r.up.Reader.Next()
	if code := protocol.ServerCode(next); code != protocol.ServerData && code != protocol.ServerException {
		return nil
	}
	var failure proto.Error
	if protocol.ServerCode(next) == protocol.ServerException {
		failure = proto.Error(r.up.Reader.PeekExceptionCode())
	}
	err := r.confirm(failure)
	r.confirm, r.unconfirmed = nil, err != nil
	if err != nil {
		return cmp.Or(r.up.Reader.Flush(), err)
	}
	return nil
}

// discard cancels a query and reads its reply to the end, so that its connection keeps its state.
func (r *relaying) discard() fate {
	err := r.up.SetDeadline(time.Now().Add(asideTimeout))
	if err == nil {
		_, err = r.up.Write([]byte{byte(protocol.ClientCancel)})
	}
	for packet := (protocol.Reply{}); err == nil && !packet.Last(); {
		packet, err = r.up.Reader.ReadReply(r.format)
	}
	if err != nil || r.up.SetDeadline(time.Time{}) != nil {
		return broken
	}
	return doubtful
}

// copyOpaque copies a reply that cannot be walked. Only the client knows where
// it ends, and shows that with its next request.
func (r *relaying) copyOpaque() error {
	r.Unmeasured = true
	if err := r.output.release(); err != nil {
		return r.lost(err, true)
	}
	r.follower.startIn(0)
	if r.onOpaque != nil {
		r.onOpaque()
	}
	if !r.follower.forbidCopying() {
		return r.lost(errBothOpaque, true)
	}
	err := r.up.Reader.CopyRest(&r.output)
	r.follower.stop()
	if !r.follower.requestWaits && !errors.Is(r.follower.err, io.EOF) {
		return r.lost(err, true)
	}
	if r.finish != nil {
		r.finish(r.Result)
	}
	return nil
}

func (r *relaying) lost(cause error, midPacket bool) error {
	r.midPacket = midPacket && r.output.used && r.afterPacket == nil
	return r.up.lost(cause, failover.Sent)
}

// verdict adds to the reply's error what the follower has found.
func (r *relaying) verdict(err error) error {
	f := r.follower
	lost, wasLost := errors.AsType[*failover.Lost](err)
	if wasLost && (r.output.used || f.cancelled || f.sentData) {
		lost.Stage = failover.Answered
	}
	switch {
	case wasLost && f.requestWaits && (r.brief || r.midPacket || r.Unmeasured):
		// During a read a server closes without a word, and a driver then takes another connection for that request.
		return &lastWords{cause: errTooEarly}
	case wasLost && f.requestWaits:
		return farewell(errTooEarly)
	case f.err != nil && !r.whole && !r.midPacket && !r.Unmeasured:
		if errors.Is(f.err, protocol.ErrMalformed) || errors.Is(f.err, protocol.ErrTooLarge) {
			return farewell(f.err)
		}
		if errors.Is(f.err, io.EOF) {
			return &lastWords{cause: errors.Join(f.err, context.Canceled)}
		}
		return farewell(err)
	case f.err != nil || r.midPacket: // no place for an exception, or no need
		return &lastWords{cause: errors.Join(f.err, err)}
	case r.turnedAway && f.sentData:
		// The client sent rows without waiting for the header. Another attempt would lack them.
		return farewell(err)
	case f.cancelled && (r.unconfirmed || errors.Is(err, failover.ErrBusy)):
		return context.Canceled
	}
	return err
}

// fateOf judges the upstream connection, and brings a client's own back in step.
func (c *client) fateOf(r *relaying, err error) fate {
	f := r.follower
	if r.unconfirmed && f.err == nil {
		return r.discard()
	}
	if err != nil && !r.turnedAway || f.err != nil || f.server.err != nil || r.up.SetDeadline(time.Time{}) != nil {
		return broken
	}
	unread := r.Unmeasured || r.start != atPacket || f.copying.Load()
	// Data is in order only between an INSERT's one header and its end.
	expected := !f.sentData || f.ends == 1 && f.ended && r.blocks == 1
	switch {
	case r.Complete() && !r.turnedAway && !unread && expected:
		return clean
	case r.up != c.pinned:
		return doubtful
	case unread && !c.inStep(r.up):
		return broken
	case r.Failed && f.sentData && !f.ended:
		// The server discards a failed INSERT's data until its end. The client's is dropped here.
		if _, err := r.up.Write(protocol.AppendEnd(nil, r.format)); err != nil {
			return broken
		}
	}
	return doubtful
}
