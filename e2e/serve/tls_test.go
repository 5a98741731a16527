package serve

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

// identity is a self-signed certificate for 127.0.0.1, which is its own authority.
type identity struct{ cert, key string }

func newIdentity(t *testing.T) identity {
	dir := t.TempDir()
	id := identity{filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")}
	id.renew(t)
	return id
}

func (id identity) renew(t *testing.T) {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	must(t, os.WriteFile(id.cert, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600))
	must(t, os.WriteFile(id.key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
}

func (id identity) keys() string { return fmt.Sprintf("cert_file: %s, key_file: %s", id.cert, id.key) }

// trusted makes a client accept the certificate as it is now, and no other.
func (id identity) trusted(t *testing.T, options *clickhouse.Options) *clickhouse.Options {
	cert, err := os.ReadFile(id.cert)
	must(t, err)
	options.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
	options.TLS.RootCAs.AppendCertsFromPEM(cert)
	return options
}

func TestListenersSpeakTLSAndLoadARenewedCertificate(t *testing.T) {
	_, count := duplicates(t, server.Endpoint)
	eachProtocol(t, func(t *testing.T, protocol clickhouse.Protocol) {
		id := newIdentity(t)
		proxy := proxytest.Start(t, "listen:\n  tls: {"+id.keys()+"}\n"+allExact, server.Endpoint)
		before := chtest.Open(t, id.trusted(t, proxy.DriverOptions(protocol, "checkout")))
		expect(t.Context(), t, before, count, exact)
		if chtest.Open(t, proxy.DriverOptions(protocol, "checkout")).Ping(t.Context()) == nil {
			t.Error("a client without TLS was served")
		}
		id.renew(t)
		proxy.AwaitLog(t, "policy reloaded")
		expect(t.Context(), t, chtest.Open(t, id.trusted(t, proxy.DriverOptions(protocol, "checkout"))), count, exact)
		expect(t.Context(), t, before, count, exact)
	})
}

// The test server has no TLS, so a second proxy that changes nothing ends it.
func TestUpstreamsAreVerifiedAndShownTheClientCertificate(t *testing.T) {
	_, count := duplicates(t, server.Endpoint)
	upstream, client, stranger := newIdentity(t), newIdentity(t), newIdentity(t)
	terminator := proxytest.Start(t, "listen:\n  tls: {"+upstream.keys()+", ca_file: "+client.cert+"}", server.Endpoint)
	for name, test := range map[string]struct{ tls, failure string }{
		"the right authority":   {"ca_file: " + upstream.cert + ", " + client.keys(), ""},
		"verification off":      {"insecure_skip_verify: true, " + client.keys(), ""},
		"the system's roots":    {client.keys(), "failed to verify certificate"},
		"another authority":     {"ca_file: " + stranger.cert + ", " + client.keys(), "failed to verify certificate"},
		"another name":          {"server_name: clickhouse.example, ca_file: " + upstream.cert + ", " + client.keys(), "failed to verify certificate"},
		"no client certificate": {"ca_file: " + upstream.cert, "chproxy-dedup:"},
	} {
		t.Run(name, func(t *testing.T) {
			proxy := proxytest.Start(t, fmt.Sprintf("upstreams: [{native: %q, http: \"https://%s\", tls: {%s}}]\n%s",
				terminator.Native, terminator.HTTP, test.tls, allExact))
			for _, protocol := range chtest.Protocols {
				conn := chtest.Open(t, proxy.DriverOptions(protocol, "checkout"))
				if test.failure == "" {
					expect(t.Context(), t, conn, count, exact)
				} else {
					expectError(t, conn, count, test.failure)
				}
			}
		})
	}
}
