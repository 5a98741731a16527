package pool

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/pires/go-proxyproto"
	"golang.org/x/sync/singleflight"

	"chproxy-dedup/internal/wire/tap"
)

const (
	dialTimeout = 5 * time.Second
	// Below the shortest keep_alive_timeout that ClickHouse has had as its
	// default (3 s), so the server never closes a connection as it is reused.
	httpIdleTimeout = 2500 * time.Millisecond
	httpMaxIdle     = 128
)

var dialer = net.Dialer{Timeout: dialTimeout}

// Server says how to reach one ClickHouse server.
type Server struct {
	Native    string      // host:port; also the server's name
	HTTP      *url.URL    // nil if it takes no HTTP
	NativeTLS *tls.Config // nil for plain text
	HTTPTLS   *tls.Config // for an https URL; nil verifies against the system's roots
	// ProxyProtocol starts each native connection with a PROXY v1 header.
	ProxyProtocol bool
	// WakeTimeout marks a service that may sleep. It is not checked while it is
	// idle, and a connection waits this long for it to wake.
	WakeTimeout time.Duration
}

// Upstream is one server, with its health and load. It is safe for concurrent use.
type Upstream struct {
	route       atomic.Pointer[route]
	running     atomic.Int64
	native, web *port
	watched     atomic.Bool // a check of Watch is under way
	probes      singleflight.Group
	log         *slog.Logger
}

type route struct {
	Server
	transport *http.Transport
}

// DialError reports that no connection came about, so nothing was sent.
type DialError struct {
	Address string
	Err     error
}

func (e *DialError) Error() string {
	return fmt.Sprintf("cannot reach ClickHouse at %s: %v", e.Address, e.Err)
}

func (e *DialError) Unwrap() error { return e.Err }

// configure applies to connections opened from now on.
func (u *Upstream) configure(server Server) {
	transport := &http.Transport{
		DialContext:         dialer.DialContext,
		TLSClientConfig:     server.HTTPTLS,
		TLSHandshakeTimeout: dialTimeout,
		DisableCompression:  true,
		MaxIdleConnsPerHost: httpMaxIdle,
		IdleConnTimeout:     httpIdleTimeout,
	}
	tap.Install(transport)
	if old := u.route.Swap(&route{server, transport}); old != nil {
		old.transport.CloseIdleConnections()
	}
}

// Name is the native address.
func (u *Upstream) Name() string { return u.route.Load().Native }

// URL returns the HTTP base URL, which must not be modified, or nil.
func (u *Upstream) URL() *url.URL { return u.route.Load().HTTP }

// SendsAddress reports whether a native connection is tied to one client's address.
func (u *Upstream) SendsAddress() bool { return u.route.Load().ProxyProtocol }

// Up reports whether the server passed its last check and took every connection since.
func (u *Upstream) Up() bool { return u.native.err() == nil && u.web.err() == nil }

// Health says why each port is down, or nil for one that is up or not configured.
func (u *Upstream) Health() (native, web error) { return u.native.err(), u.web.err() }

// silent reports that a port is down in the way that makes a caller wait.
func (u *Upstream) silent() bool { return timedOut(u.native.err()) || timedOut(u.web.err()) }

// Running returns the number of statements between Begin and End.
func (u *Upstream) Running() int { return int(u.running.Load()) }

// Begin counts a statement as running here until End.
func (u *Upstream) Begin() { u.running.Add(1) }

// End closes a Begin.
func (u *Upstream) End() { u.running.Add(-1) }

// Dial connects to the native port on behalf of client, or of the proxy itself
// if client is the zero value. Its error is a *DialError.
func (u *Upstream) Dial(ctx context.Context, client netip.AddrPort) (net.Conn, error) {
	if err := u.wake(ctx); err != nil {
		return nil, err
	}
	return u.dialNative(ctx, client)
}

func (u *Upstream) dialNative(ctx context.Context, client netip.AddrPort) (net.Conn, error) {
	server := u.route.Load()
	conn, err := dialer.DialContext(ctx, "tcp", server.Native)
	if err != nil {
		return nil, u.dialFailed(ctx, u.native, server.Native, err)
	}
	ready, err := server.greet(ctx, conn, client)
	if err != nil {
		conn.Close()
		return nil, u.dialFailed(ctx, u.native, server.Native, err)
	}
	return ready, nil
}

// greet sends the PROXY header, which precedes TLS, and then shakes hands.
func (s *Server) greet(ctx context.Context, conn net.Conn, client netip.AddrPort) (net.Conn, error) {
	if s.ProxyProtocol {
		if _, err := proxyHeader(conn, client).WriteTo(conn); err != nil {
			return nil, err
		}
	}
	if s.NativeTLS == nil {
		return conn, nil
	}
	config := s.NativeTLS
	if config.ServerName == "" {
		config = config.Clone()
		config.ServerName, _, _ = net.SplitHostPort(s.Native)
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	secured := tls.Client(conn, config)
	return secured, secured.HandshakeContext(ctx)
}

func proxyHeader(conn net.Conn, client netip.AddrPort) *proxyproto.Header {
	if !client.IsValid() {
		return proxyproto.HeaderProxyFromAddrs(1, conn.LocalAddr(), conn.RemoteAddr())
	}
	// Both ends of a header are of one family, and ClickHouse reads only the source.
	destination := netip.IPv6Loopback()
	if client.Addr().Unmap().Is4() {
		destination = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return proxyproto.HeaderProxyFromAddrs(1,
		net.TCPAddrFromAddrPort(client), net.TCPAddrFromAddrPort(netip.AddrPortFrom(destination, client.Port())))
}

// RoundTrip sends a request whose URL was built from [Upstream.URL], and
// leaves the response's encoding alone. A *DialError means that nothing was sent.
func (u *Upstream) RoundTrip(request *http.Request) (*http.Response, error) {
	err := u.wake(request.Context())
	// A frozen server would take the request and leave its outcome unknown.
	if err == nil && !answered(u.web.err()) {
		err = u.awaitAnswer(request.Context(), u.web, u.ping, 0)
	}
	if err != nil {
		if request.Body != nil {
			request.Body.Close()
		}
		return nil, err
	}
	life := u.web.lifetime()
	ctx, cancel := context.WithCancel(request.Context())
	detach := context.AfterFunc(life, cancel)
	release := func() {
		detach()
		cancel()
	}
	response, err := u.send(request.WithContext(ctx))
	if err != nil {
		release()
		if _, unsent := errors.AsType[*DialError](err); unsent {
			return nil, err
		}
		return nil, explainCut(life, err)
	}
	u.web.hear()
	response.Body = &watchedBody{watchedReader{response.Body, u.web, life}, response.Body, release}
	return response, nil
}

// send takes any failure before there is a connection, such as that of TLS, for a *DialError.
func (u *Upstream) send(request *http.Request) (*http.Response, error) {
	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	ctx := httptrace.WithClientTrace(request.Context(), trace)
	response, err := u.route.Load().transport.RoundTrip(request.WithContext(ctx))
	if err != nil && !connected.Load() {
		return nil, u.dialFailed(ctx, u.web, request.URL.Host, err)
	}
	return response, err
}

type watchedBody struct {
	watchedReader
	body    io.Closer
	release func()
}

func (b *watchedBody) Close() error {
	defer b.release()
	return b.body.Close()
}

// scheme says how a port is spoken to, since the usual mistake is a port that expects something else.
func (u *Upstream) scheme(p *port) string {
	switch server := u.route.Load(); {
	case p == u.web && server.HTTP != nil:
		return server.HTTP.Scheme
	case server.NativeTLS != nil:
		return "the native protocol with TLS"
	default:
		return "the native protocol without TLS"
	}
}

// dialFailed marks the port down, unless it was the caller who gave up.
func (u *Upstream) dialFailed(ctx context.Context, p *port, address string, cause error) error {
	err := &DialError{address, fmt.Errorf("over %s: %w", u.scheme(p), cause)}
	if ctx.Err() == nil {
		u.setHealth(p, err)
	}
	return err
}
