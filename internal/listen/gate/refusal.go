package gate

import (
	"crypto/tls"
	"net"
	"net/netip"
	"syscall"

	"chproxy-dedup/internal/proxy/journal"
	"chproxy-dedup/internal/proxy/statement"
)

// ticket is what the gate knows of one connection.
type ticket struct {
	gate      *Gate
	peer      netip.Addr
	overLimit bool
	release   func()
	socket    *net.TCPConn
	head      head
}

// Refused returns the error with which to answer this connection's request
// before closing it, or nil. Ask for each request, since the rules can change.
func Refused(conn net.Conn) error {
	return RefusedFrom(conn, addressOf(conn))
}

// RefusedFrom is Refused for a request whose client a trusted load balancer has named.
func RefusedFrom(conn net.Conn, client netip.Addr) error {
	if t := ticketOf(conn); t != nil {
		return t.judge(client)
	}
	return nil
}

func (t *ticket) self() *ticket { return t }

// ticketOf returns nil for a connection that no gate has guarded.
func ticketOf(conn net.Conn) *ticket {
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	if guarded, ok := conn.(interface{ self() *ticket }); ok {
		return guarded.self()
	}
	return nil
}

// Socket returns the TCP connection beneath conn, or nil if no gate has guarded it.
func Socket(conn net.Conn) syscall.Conn {
	if t := ticketOf(conn); t != nil {
		return t.socket
	}
	return nil
}

// Trusts reports whether address is a load balancer whose headers count.
func Trusts(trusted []netip.Prefix, address netip.Addr) bool { return within(trusted, address) }

func (t *ticket) judge(client netip.Addr) error {
	refusal := t.refusal(t.gate.rules(), client)
	problems, source := &t.gate.metrics.Problems, journal.SourceOf(client)
	if refusal == nil {
		problems.Observe(source)
		return nil
	}
	problems.Observe(source, journal.Problem{Kind: journal.RefusedConnection, Reason: refusal.Reason, Cause: refusal.Cause, Remedy: refusal.Remedy})
	t.gate.metrics.ConnectionsRefused.WithLabelValues(refusal.Reason).Inc()
	return refusal
}

func (t *ticket) refusal(rules Rules, client netip.Addr) *statement.Refusal {
	// With no list the peer itself must be local, whatever was bound: a reload
	// can take the list away, but cannot move a listener.
	allowed := t.peer.IsLoopback()
	if len(rules.Listen.AllowNetworks) > 0 {
		allowed = within(rules.Listen.AllowNetworks, client)
	}
	switch {
	case !allowed:
		return statement.Network.Because("connections from %s are not allowed", client.Unmap())
	case t.overLimit:
		return statement.ConnectionLimit.Because("the limit of %d client connections is reached", rules.Limits.MaxConnections)
	}
	return nil
}
