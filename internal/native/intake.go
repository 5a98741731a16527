package native

import (
	"io"
	"net"
	"time"

	"chproxy-dedup/internal/statement"
)

// requestPatience is how many handshake timeouts a client may pause within a
// request. By default that is the server's receive_timeout of 5 minutes.
const requestPatience = 30

// intake reads a client, and bounds the time and memory of a request that is
// on its way. One that has arrived in a single read costs nothing here.
type intake struct {
	conn     net.Conn
	socket   io.Reader            // conn, made cheaper
	patience time.Duration        // zero between requests
	room     *statement.Allowance // nil unless what is read stays in memory
	timed    bool
}

func (i *intake) Read(p []byte) (int, error) {
	if i.patience > 0 {
		i.timed = true
		_ = i.conn.SetReadDeadline(time.Now().Add(i.patience))
	}
	n, err := i.socket.Read(p)
	if i.room != nil {
		if err := i.room.Take(n); err != nil {
			return 0, err
		}
	}
	return n, err
}

// arrived ends a request's limits.
func (i *intake) arrived() {
	if i.timed {
		_ = i.conn.SetReadDeadline(time.Time{})
	}
	i.patience, i.room, i.timed = 0, nil, false
}
