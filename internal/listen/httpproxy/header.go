package httpproxy

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"chproxy-dedup/internal/listen/gate"
)

// hopHeaders describe one connection or one framing of the body.
var hopHeaders = []string{
	"Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authenticate", "Proxy-Authorization",
	"Te", "Trailer", "Transfer-Encoding", "Upgrade", "Expect", "Content-Length",
}

// endToEnd returns a copy of the headers that a proxy passes on.
func endToEnd(header http.Header) http.Header {
	kept := header.Clone()
	for _, list := range header["Connection"] {
		for name := range strings.SplitSeq(list, ",") {
			kept.Del(strings.TrimSpace(name))
		}
	}
	for _, name := range hopHeaders {
		delete(kept, name)
	}
	return kept
}

func forwardedHeader(header http.Header, client netip.Addr) http.Header {
	forwarded := endToEnd(header)
	forwarded.Set("X-Forwarded-For", client.String())
	// Left empty, it keeps net/http from putting its own name there.
	forwarded.Set("User-Agent", forwarded.Get("User-Agent"))
	// With either of these net/http would send a write again on its own.
	forwarded.Del("Idempotency-Key")
	forwarded.Del("X-Idempotency-Key")
	return forwarded
}

// copyReplyHeader keeps net/http from guessing a type that the server did not give.
func copyReplyHeader(to, from http.Header) {
	to["Content-Type"] = nil
	for name, values := range endToEnd(from) {
		to[restoreCase(name)] = values
	}
}

// restoreCase undoes net/http's spelling, for scripts that match ClickHouse's.
func restoreCase(name string) string {
	if rest, ok := strings.CutPrefix(name, "X-Clickhouse-"); ok {
		return "X-ClickHouse-" + rest
	}
	return name
}

// clientAddress follows X-Forwarded-For from the right for as long as the one
// who wrote the entry is a trusted load balancer.
func clientAddress(r *http.Request, trusted []netip.Prefix) (netip.AddrPort, error) {
	address, err := parseAddress(r.RemoteAddr)
	if err != nil || !gate.Trusts(trusted, address.Addr()) {
		return address, err
	}
	entries := strings.FieldsFunc(strings.Join(r.Header["X-Forwarded-For"], ","), func(c rune) bool { return c == ',' || c == ' ' })
	for _, entry := range slices.Backward(entries) {
		if address, err = parseAddress(entry); err != nil {
			return address, unreadable("X-Forwarded-For has an entry that is no IP address",
				"Make the load balancer append the client's address")
		}
		if !gate.Trusts(trusted, address.Addr()) {
			break
		}
	}
	return address, nil
}

// parseAddress takes an IP address with or without a port.
func parseAddress(text string) (netip.AddrPort, error) {
	address, err := netip.ParseAddrPort(text)
	ip := address.Addr()
	if err != nil {
		ip, err = netip.ParseAddr(strings.Trim(text, "[]"))
	}
	return netip.AddrPortFrom(ip.Unmap().WithZone(""), address.Port()), err
}
