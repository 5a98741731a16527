// Package gate decides who may connect, before any protocol is spoken. It
// learns the client's real address, counts connections and adds TLS.
//
// A client that may not connect is still handed to the listener, which alone
// can tell it why in its own protocol: see [Refused].
package gate

import (
	"crypto/tls"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/pires/go-proxyproto"

	"chproxy-dedup/internal/proxy/metrics"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/wire"
	"chproxy-dedup/policy"
)

// explainedRefusals is how many connections past the limit are held open to be told so.
const explainedRefusals = 256

// Rules are what a gate needs of the current policy.
type Rules struct {
	Listen policy.Listen
	Limits policy.Limits
	TLS    *tls.Config // nil for plain text
}

// Gate is shared by the listeners, so that one limit covers them all.
type Gate struct {
	rules     func() Rules
	metrics   *metrics.Metrics
	open      atomic.Int64
	longHeads chan struct{} // see head
}

// New returns a gate that asks for the rules at each use.
func New(rules func() Rules, m *metrics.Metrics) *Gate {
	return &Gate{rules: rules, metrics: m, longHeads: make(chan struct{}, longHeads)}
}

// Guard wraps a listener. RemoteAddr of its connections is the real client,
// and may wait for a PROXY header, so it must not be called in an accept loop.
func (g *Gate) Guard(inner *net.TCPListener, protocol statement.Protocol) net.Listener {
	return &listener{inner, g, protocol}
}

type listener struct {
	*net.TCPListener
	gate     *Gate
	protocol statement.Protocol
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		tcp, err := l.AcceptTCP()
		if err != nil {
			return nil, err
		}
		rules := l.gate.rules()
		ticket, excess := l.issueTicket(tcp, rules.Limits)
		if excess > explainedRefusals {
			l.gate.metrics.ConnectionsRefused.WithLabelValues(statement.ConnectionLimit.Label).Inc()
			ticket.release()
			tcp.Close()
			continue
		}
		return l.wrap(tcp, ticket, rules), nil
	}
}

func (l *listener) issueTicket(tcp *net.TCPConn, limits policy.Limits) (t *ticket, excess int64) {
	gauge := l.gate.metrics.Connections.WithLabelValues(string(l.protocol))
	gauge.Inc()
	excess = l.gate.open.Add(1) - int64(limits.MaxConnections)
	return &ticket{
		gate:      l.gate,
		peer:      addressOf(tcp),
		overLimit: excess > 0,
		socket:    tcp,
		release: sync.OnceFunc(func() {
			l.gate.open.Add(-1)
			gauge.Dec()
		}),
	}, excess
}

func (l *listener) wrap(tcp *net.TCPConn, t *ticket, rules Rules) net.Conn {
	var conn net.Conn = directConn{tcp, t}
	if rules.Listen.ProxyProtocol && within(rules.Listen.TrustedProxies, t.peer) {
		conn = balancedConn{proxyproto.NewConn(tcp,
			proxyproto.WithPolicy(proxyproto.REQUIRE), proxyproto.SetReadHeaderTimeout(rules.Limits.HandshakeTimeout)), t}
	}
	if l.protocol == statement.HTTP {
		conn = headConn{conn, t, wire.Socket(conn)}
	}
	if rules.TLS != nil {
		return tls.Server(conn, rules.TLS)
	}
	return conn
}

// directConn keeps the methods of *net.TCPConn, such as SyscallConn.
type directConn struct {
	*net.TCPConn
	*ticket
}

func (c directConn) Close() error {
	c.release()
	return c.TCPConn.Close()
}

// balancedConn starts with a load balancer's PROXY header.
type balancedConn struct {
	net.Conn
	*ticket
}

func (c balancedConn) Close() error {
	c.release()
	return c.Conn.Close()
}

func addressOf(conn net.Conn) netip.Addr {
	address, _ := conn.RemoteAddr().(*net.TCPAddr)
	return address.AddrPort().Addr()
}

func within(networks []netip.Prefix, address netip.Addr) bool {
	address = address.Unmap().WithZone("")
	return slices.ContainsFunc(networks, func(network netip.Prefix) bool { return network.Contains(address) })
}
