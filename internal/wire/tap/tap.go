// Package tap shows the head of an HTTP response while it arrives. net/http
// reveals nothing until the last header, but ClickHouse reports progress by
// adding headers for as long as a query runs.
package tap

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"

	"chproxy-dedup/internal/wire"
)

// Install makes a transport's connections watchable. It takes over TLS, since
// it must see the plain text, and needs DialContext and TLSHandshakeTimeout set.
func Install(transport *http.Transport) {
	dial := transport.DialContext
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		plain, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &conn{Conn: plain, socket: wire.Socket(plain)}, nil
	}
	transport.DialTLSContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		plain, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		secured := tls.Client(plain, configFor(transport.TLSClientConfig, address))
		ctx, cancel := context.WithTimeout(ctx, transport.TLSHandshakeTimeout)
		defer cancel()
		if err := secured.HandshakeContext(ctx); err != nil {
			plain.Close()
			return nil, err
		}
		return &conn{Conn: secured, socket: secured}, nil
	}
}

func configFor(base *tls.Config, address string) *tls.Config {
	config := &tls.Config{}
	if base != nil {
		config = base.Clone()
	}
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(address)
	}
	return config
}

// Watch returns a context for one request. While the response's head is
// unfinished, onLine gets each of its lines, the status first, with the line
// break. Lines that arrive together with the head's end are left out. No call
// runs or follows once stop has returned.
func Watch(ctx context.Context, onLine func(line []byte)) (_ context.Context, stop func()) {
	w := &watcher{onLine: onLine}
	trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		if tapped, ok := info.Conn.(*conn); ok {
			tapped.watcher.Store(w)
		}
	}}
	return httptrace.WithClientTrace(ctx, trace), func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.onLine = nil
	}
}

type conn struct {
	net.Conn
	socket  io.ReadWriter
	watcher atomic.Pointer[watcher]
}

func (c *conn) Write(p []byte) (int, error) { return c.socket.Write(p) }

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.socket.Read(p)
	if w := c.watcher.Load(); w != nil && !w.see(p[:n]) {
		c.watcher.CompareAndSwap(w, nil)
	}
	return n, err
}

type watcher struct {
	mu      sync.Mutex
	onLine  func([]byte)
	partial []byte // the start of a line
}

// see reports whether the head goes on.
func (w *watcher) see(received []byte) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.partial) > 0 {
		received = append(w.partial, received...)
	}
	if w.onLine == nil || bytes.HasPrefix(received, []byte("\r\n")) || bytes.Contains(received, []byte("\r\n\r\n")) {
		return false
	}
	complete := bytes.LastIndexByte(received, '\n') + 1
	for line := range bytes.Lines(received[:complete]) {
		w.onLine(line)
	}
	w.partial = bytes.Clone(received[complete:])
	return true
}
