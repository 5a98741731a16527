package httpproxy

import (
	"bytes"
	"net"
	"net/http"
	"time"
)

const progressHeader = "X-ClickHouse-Progress"

// progress passes on the headers that the server sends while a query runs.
// Drivers rely on them to keep a long query's connection from timing out.
//
// net/http writes a head only as a whole, so these go straight to the
// connection. As with the server, they commit the reply to status 200.
type progress struct {
	conn    net.Conn
	timeout time.Duration // of a write
	begun   bool
	// Of the current upstream reply: whether its status is 200, and how many headers went on.
	ok   bool
	sent int
}

func (p *progress) forward(line []byte) {
	if bytes.HasPrefix(line, []byte("HTTP/")) {
		p.ok, p.sent = bytes.Contains(line, []byte(" 200 ")), 0
	}
	if !p.ok || !bytes.HasPrefix(line, []byte(progressHeader+":")) {
		return
	}
	if !p.begun {
		p.begun = true
		p.write("HTTP/1.1 200 OK\r\n")
	}
	p.sent++
	p.write(string(line))
}

// yield lets net/http finish a head that was begun: the status line that it
// is about to write becomes the value of one more header.
func (p *progress) yield(header http.Header) {
	values := header[progressHeader] //nolint:staticcheck // replies keep ClickHouse's spelling
	header[progressHeader] = values[min(p.sent, len(values)):]
	p.write("X-Chproxy-Dedup-Status: ")
}

// write leaves errors to the writes of the reply that follow.
func (p *progress) write(text string) {
	_ = p.conn.SetWriteDeadline(time.Now().Add(p.timeout))
	_, _ = p.conn.Write([]byte(text))
}
