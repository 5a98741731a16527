package http_test

import (
	"net/http"
	"testing"

	"chproxy-dedup/internal/testkit/proxytest"
)

// officeRules make reads exact except from one network.
const officeRules = `
callers:
  office: {network: 192.0.2.0/24}
tables:
  - match: "*.*"
    freshness: exact
    callers: {office: eventual}
`

func TestForwardedForIsBelievedOnlyFromTrustedBalancers(t *testing.T) {
	const balancers = "listen:\n  trusted_proxies: [127.0.0.1/32, 198.51.100.0/24]\n"
	for id, c := range map[string]struct {
		listen       string
		header       []string
		count, known string
	}{
		"untrusted":         {"", []string{"X-Forwarded-For: 192.0.2.7"}, "10", "127.0.0.1"},
		"untrusted junk":    {"", []string{"X-Forwarded-For: junk"}, "10", "127.0.0.1"},
		"absent":            {balancers, nil, "10", "127.0.0.1"},
		"trusted":           {balancers, []string{"X-Forwarded-For: 192.0.2.7"}, "12", "192.0.2.7"},
		"with a port":       {balancers, []string{"X-Forwarded-For: 192.0.2.7:4711"}, "12", "192.0.2.7"},
		"two balancers":     {balancers, []string{"X-Forwarded-For: 192.0.2.7", "X-Forwarded-For: 198.51.100.1"}, "12", "192.0.2.7"},
		"a clients own say": {balancers, []string{"X-Forwarded-For: junk, 192.0.2.7, 2001:db8::1"}, "10", "2001:db8::1"},
	} {
		t.Run(id, func(t *testing.T) {
			proxy := proxytest.Start(t, officeRules+c.listen, server.Endpoint)
			expect(t, send(t, proxy.Endpoint, post("/", count, append(c.header, "X-ClickHouse-Query-Id: "+id)...)), c.count)
			if got := logged(t, "forwarded_for", id); got != c.known {
				t.Errorf("the server was told %q, want %q", got, c.known)
			}
		})
	}
}

func TestAForwardedClientMustBeAllowedAndWellFormed(t *testing.T) {
	proxy := proxytest.Start(t, officeRules+"listen:\n  trusted_proxies: 127.0.0.1/32\n  allow_networks: 192.0.2.0/24\n", server.Endpoint)
	expect(t, send(t, proxy.Endpoint, post("/", count, "X-Forwarded-For: 192.0.2.7")), "12")
	expectRefusal(t, send(t, proxy.Endpoint, post("/", count, "X-Forwarded-For: 203.0.113.9")), http.StatusForbidden, "203.0.113.9")
	expectRefusal(t, send(t, proxy.Endpoint, post("/", count, "X-Forwarded-For: junk")), http.StatusBadRequest, "no IP address")
}
