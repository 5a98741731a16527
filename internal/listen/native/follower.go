package native

import (
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"chproxy-dedup/protocol"
)

// position is where a client's stream stands while a reply is relayed.
type position int

const (
	atPacket position = iota
	// The client is inside a block whose end cannot be found. Its bytes are
	// copied until the server's first block, or until the end of the reply.
	opaqueTables
	opaqueUpload
)

// interrupt is a deadline that has passed.
var interrupt = time.Unix(1, 0)

// forgiving keeps its first error to itself, so that a client's packet is read
// to its end even when the server is gone. Reading the reply shows the failure.
type forgiving struct {
	w   io.Writer
	err error
}

func (f *forgiving) Write(p []byte) (int, error) {
	if f.err == nil {
		_, f.err = f.w.Write(p)
	}
	return len(p), nil
}

// follower reads a client while a reply is relayed. It passes Data and Cancel
// to the server, stops the query of a client that vanishes, and leaves any other
// packet unread: a Query never reaches the server this way.
type follower struct {
	client *client
	up     *lease
	done   chan struct{}
	delay  *time.Timer // nil unless the start was put off
	// copying is set while the client's bytes are passed on unread.
	copying atomic.Bool

	mu        sync.Mutex // guards the fields below
	inPacket  bool
	stopping  bool
	forbidden bool // to begin copying

	// These may be read after stop.
	server       forgiving
	cancelled    bool
	sentData     bool
	ends         int   // empty blocks
	ended        bool  // the last block was one
	requestWaits bool  // the client has sent its next request
	err          error // why the client's connection cannot go on
}

func (c *client) follow(up *lease, backlog io.WriterTo, start position) *follower {
	f := c.newFollower(up)
	f.inPacket = backlog != nil
	f.copying.Store(start != atPacket)
	go f.run(backlog)
	return f
}

// followAfter calls first and follows a client between packets, unless stop comes sooner than delay.
func (c *client) followAfter(delay time.Duration, up *lease, first func()) *follower {
	f := c.newFollower(up)
	f.delay = time.AfterFunc(delay, func() {
		first()
		f.run(nil)
	})
	return f
}

func (c *client) newFollower(up *lease) *follower {
	return &follower{client: c, up: up, done: make(chan struct{}), server: forgiving{w: up}}
}

// startIn changes the delay of followAfter, unless that is over.
func (f *follower) startIn(delay time.Duration) {
	if f.delay != nil && f.delay.Stop() {
		f.delay.Reset(delay)
	}
}

func (f *follower) run(backlog io.WriterTo) {
	defer close(f.done)
	defer f.client.survivePanic()
	if backlog != nil {
		// The socket itself can take a file by sendfile.
		if _, err := backlog.WriteTo(f.up.Conn.Conn); err != nil {
			// Nothing may follow a gap. A server that has failed is still heard out.
			f.server.err = err
			_ = f.up.SetReadDeadline(time.Now().Add(lingerTimeout))
		}
	}
	for f.setInPacket(false) && f.step() {
	}
}

// step handles one packet, and reports whether to go on.
func (f *follower) step() bool {
	in := f.client.in
	if f.copying.Load() {
		f.sentData = true
		if err := in.CopyRest(&f.server); !errors.Is(err, os.ErrDeadlineExceeded) {
			f.abandon(err)
		}
		return false
	}
	code, err := in.Next()
	if !f.setInPacket(true) {
		return false
	}
	switch {
	case err != nil:
	case code == protocol.ClientCancel:
		in.SkipCode()
		f.cancelled = true
		_, _ = f.server.Write([]byte{byte(code)})
	case code == protocol.ClientData:
		err = f.passData()
	default:
		f.requestWaits = true
		_ = f.up.SetReadDeadline(interrupt)
		return false
	}
	if err != nil {
		f.abandon(err)
	}
	return err == nil
}

func (f *follower) passData() error {
	block, err := f.client.in.CopyData(&f.server, nil, f.client.format)
	f.sentData, f.ended = true, block.End
	if block.End {
		f.ends++
	}
	if !errors.Is(err, protocol.ErrOpaque) {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.forbidden {
		return errBothOpaque
	}
	f.copying.Store(true)
	return nil
}

// abandon stops the query by closing its connection. An upload is never given
// an end that the client did not send, since that would commit a part of it.
func (f *follower) abandon(cause error) {
	f.err = cause
	f.up.Close()
}

// setInPacket reports whether to go on.
func (f *follower) setInPacket(inPacket bool) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.inPacket = inPacket
	return !f.stopping
}

// forbidCopying reports whether the client's packets can still be told apart,
// and makes sure that they stay so.
func (f *follower) forbidCopying() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.forbidden = true
	return !f.copying.Load()
}

// stop returns when the follower has. One in mid-packet has a short time to end it.
func (f *follower) stop() {
	if f.delay != nil && f.delay.Stop() {
		close(f.done)
		return
	}
	conn := f.client.conn
	f.mu.Lock()
	f.stopping = true
	deadline := interrupt
	if f.inPacket {
		deadline = time.Now().Add(lingerTimeout)
	}
	_ = conn.SetReadDeadline(deadline)
	if f.inPacket || f.copying.Load() {
		_ = f.up.SetWriteDeadline(time.Now().Add(lingerTimeout))
	}
	f.mu.Unlock()
	<-f.done
	_ = conn.SetReadDeadline(time.Time{})
}

// resumeAtPacket replaces a copying follower when the client is known to be
// between packets.
func (f *follower) resumeAtPacket() *follower {
	if f.stop(); f.err != nil || f.up.SetWriteDeadline(time.Time{}) != nil {
		return f
	}
	return f.client.follow(f.up, nil, atPacket)
}
