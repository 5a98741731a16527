package native

import (
	"io"
	"net"
	"time"

	"chproxy-dedup/internal/proxy/memory"
)

// requestPatience is how many handshake timeouts a client may pause within a
// request. By default that is the server's receive_timeout of 5 minutes.
const requestPatience = 30

// intake reads a client, and bounds the time and memory of a request that is on its way.
type intake struct {
	conn   net.Conn
	socket io.Reader // conn, made cheaper

	// These are set between begin and end.
	patience time.Duration
	memory   *memory.Hold
	keepsAll bool  // what is read stays in memory
	lent     int64 // for a frame that is inflated
	timed    bool
	// recall is set while an upload is spooled.
	recall func([]byte) error
}

// begin starts a request's limits. One that has arrived in a single read costs nothing here.
func (i *intake) begin(patience time.Duration, hold *memory.Hold) {
	i.patience, i.memory, i.keepsAll = patience, hold, true
}

func (i *intake) Read(p []byte) (int, error) {
	if i.patience > 0 {
		i.timed = true
		_ = i.conn.SetReadDeadline(time.Now().Add(i.patience))
	}
	n, err := i.socket.Read(p)
	if i.keepsAll {
		if err := i.memory.Take(int64(n)); err != nil {
			return 0, err
		}
	}
	return n, err
}

// Lend implements [wire.Lender].
func (i *intake) Lend(total int64) error {
	if total <= i.lent {
		i.memory.Give(i.lent - total)
	} else if err := i.memory.Take(total - i.lent); err != nil {
		return err
	}
	i.lent = total
	return nil
}

// Recall implements [wire.Lender].
func (i *intake) Recall() func([]byte) error { return i.recall }

// end lifts the limits of time. Frames are charged to the request until it is over.
func (i *intake) end() {
	if i.timed {
		_ = i.conn.SetReadDeadline(time.Time{})
	}
	i.patience, i.keepsAll, i.timed = 0, false, false
}
