package serve

import (
	"context"
	"fmt"
	"net"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

// behindBalancer starts each connection with a PROXY header that names client.
func behindBalancer(options *clickhouse.Options, client string) *clickhouse.Options {
	options.DialContext = func(ctx context.Context, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err == nil {
			_, err = fmt.Fprintf(conn, "PROXY TCP4 %s 127.0.0.1 40000 9001\r\n", client)
		}
		return conn, err
	}
	return options
}

func TestAClientOutsideTheAllowedNetworksIsToldWhyAlsoOnAnOpenConnection(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol clickhouse.Protocol) {
		proxy := proxytest.Start(t, "listen:\n  allow_networks: 127.0.0.0/8", server.Endpoint)
		open := chtest.Open(t, proxy.DriverOptions(protocol, "default"))
		expect(t.Context(), t, open, "SELECT 1", "1")
		must(t, proxy.Reload(t, "listen:\n  allow_networks: 192.0.2.0/24"))
		expectError(t, open, "SELECT 1", "chproxy-dedup:", "127.0.0.1", "allow_networks")
		expectError(t, chtest.Open(t, proxy.DriverOptions(protocol, "default")), "SELECT 1", "allow_networks")
		if proxy.Metric(t, "connections_refused_total", "reason=network") < 2 {
			t.Error("the refusals were not counted")
		}
	})
}

func TestAPROXYHeaderCountsOnlyFromATrustedBalancer(t *testing.T) {
	table, count := duplicates(t, server.Endpoint)
	start := func(trusted string) *proxytest.Proxy {
		return proxytest.Start(t, `
listen:
  allow_networks: [192.0.2.0/24, 127.0.0.1]
  trusted_proxies: `+trusted+`
  proxy_protocol: true
callers: {office: {network: 192.0.2.0/28}}
tables: [{match: `+table+`, callers: {office: exact}}]`, server.Endpoint)
	}
	trusting, wary := start("127.0.0.1"), start("198.51.100.1")
	eachProtocol(t, func(t *testing.T, protocol clickhouse.Protocol) {
		from := func(proxy *proxytest.Proxy, client string) clickhouse.Conn {
			return chtest.Open(t, behindBalancer(proxy.DriverOptions(protocol, "default"), client))
		}
		expect(t.Context(), t, from(trusting, "192.0.2.1"), count, exact)
		expect(t.Context(), t, from(trusting, "192.0.2.99"), count, stale)
		expectError(t, from(trusting, "203.0.113.1"), count, "203.0.113.1", "allow_networks")
		if chtest.Open(t, trusting.DriverOptions(protocol, "default")).Ping(t.Context()) == nil {
			t.Error("a balancer's connection with no header was taken for a local client")
		}
		if from(wary, "192.0.2.1").Ping(t.Context()) == nil {
			t.Error("a header from another peer was accepted")
		}
	})
}

// The test server has no PROXY port, so a second proxy stands in for one.
func TestTheClientsAddressIsPassedOn(t *testing.T) {
	table, count := duplicates(t, server.Endpoint)
	for protocol, expectsHeader := range map[clickhouse.Protocol]bool{clickhouse.Native: true, clickhouse.HTTP: false} {
		inner := proxytest.Start(t, fmt.Sprintf(`
listen:
  trusted_proxies: 127.0.0.1
  proxy_protocol: %v
callers: {office: {network: 192.0.2.1}}
tables: [{match: %s, callers: {office: exact}}]`, expectsHeader, table), server.Endpoint)
		outer := proxytest.Start(t, fmt.Sprintf(`
listen:
  trusted_proxies: 127.0.0.1
  proxy_protocol: true
upstreams: [{native: %q, http: %q, proxy_protocol: %v}]`, inner.Native, inner.URL(), expectsHeader))
		for _, test := range [][2]string{{"192.0.2.1", exact}, {"192.0.2.2", stale}, {"192.0.2.1", exact}} {
			expect(t.Context(), t, chtest.Open(t, behindBalancer(outer.DriverOptions(protocol, "default"), test[0])), count, test[1])
		}
	}
}

func TestPastTheConnectionLimitClientsAreRefusedUntilOneLeaves(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol clickhouse.Protocol) {
		proxy := proxytest.Start(t, "limits: {max_connections: 1}", server.Endpoint)
		first := chtest.Open(t, proxy.DriverOptions(clickhouse.Native, "default"))
		must(t, first.Ping(t.Context()))
		expectError(t, chtest.Open(t, proxy.DriverOptions(protocol, "default")), "SELECT 1", "chproxy-dedup:", "limits.max_connections")
		must(t, first.Close())
		chtest.Eventually(t, "no client is connected", func() bool { return proxy.Metric(t, "client_connections") == 0 })
		expect(t.Context(), t, chtest.Open(t, proxy.DriverOptions(protocol, "default")), "SELECT 1", "1")
	})
}
