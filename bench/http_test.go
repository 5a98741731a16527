package bench

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"chproxy-dedup/internal/testkit/chtest"
)

// certificate returns a file with a certificate for 127.0.0.1 and its key, and what a client needs to trust it.
func certificate(b *testing.B) (file string, client *tls.Config) {
	source := httptest.NewTLSServer(nil)
	source.Close()
	pair := source.TLS.Certificates[0]
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	check(b, err)
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]})
	file = filepath.Join(b.TempDir(), "identity.pem")
	check(b, os.WriteFile(file, append(text, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600))
	client = &tls.Config{RootCAs: x509.NewCertPool()}
	client.RootCAs.AddCert(source.Certificate())
	return file, client
}

func listenWithTLS(identity string) string {
	return fmt.Sprintf("\nlisten:\n  tls: {cert_file: %s, key_file: %[1]s}", identity)
}

func postPoint(b *testing.B, client *http.Client, url, format string, n int) {
	response, err := client.Post(url, "", strings.NewReader(fmt.Sprintf(format, n*10%pointKeys)))
	check(b, err)
	defer response.Body.Close()
	if body, err := io.ReadAll(response.Body); string(body) != "new\n" || err != nil {
		b.Fatalf("got %q, %v; want the current row", body, err)
	}
}

// BenchmarkHTTPPointRead has haproxy in HTTP mode. With TLS, both end it and speak plain text to the server.
func BenchmarkHTTPPointRead(b *testing.B) {
	const rounds = 2000
	server := pointServer(b)
	identity, trust := certificate(b)
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: trust}}
	for _, way := range []struct{ name, scheme, listen, bind, params string }{
		{name: "HTTP point read", scheme: "http://"},
		{name: "HTTPS point read", scheme: "https://", bind: "ssl crt " + identity, listen: listenWithTLS(identity)},
		{name: "HTTP point read in a session", scheme: "http://", params: "?session_id=%s"},
	} {
		endpoint, err := chtest.FreeEndpoint()
		check(b, err)
		proxy := startProxy(b, everyTableExact+way.listen, server)
		haproxy := runHAProxy(b, endpoint, fmt.Sprintf("listen http\n  mode http\n  bind %s %s\n  server clickhouse %s\n",
			endpoint.HTTP, way.bind, server.HTTP))
		through := func(h hop, format string) func(int) {
			url := way.scheme + h.HTTP + "/" + strings.Replace(way.params, "%s", h.HTTP, 1)
			return func(n int) { postPoint(b, client, url, format, n) }
		}
		medians := alternate(rounds, through(proxy, plainPointRead), through(haproxy, finalPointRead))
		f := compare(way.name+": median time, beside haproxy", medians[0], medians[1], 1.15)
		if way.params != "" {
			f.limit = 0 // haproxy does not check the session's state
		}
		f.detail += fmt.Sprintf("; %s of CPU, beside %s",
			(proxy.cpu(b) / rounds).Round(time.Microsecond), (haproxy.cpu(b) / rounds).Round(time.Microsecond))
		report(f)
	}
}
