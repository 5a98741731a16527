package tap

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"
)

// stepwise sends each piece once the client has seen a line of the one before.
func stepwise(seen <-chan struct{}, pieces ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			panic(err)
		}
		defer conn.Close()
		for i, piece := range pieces {
			if i > 0 {
				<-seen
			}
			_, _ = io.WriteString(conn, piece)
		}
	}
}

func TestLinesOfAnUnfinishedHeadAreSeenAsTheyArrive(t *testing.T) {
	for name, start := range map[string]func(http.Handler) *httptest.Server{"plain": httptest.NewServer, "TLS": httptest.NewTLSServer} {
		t.Run(name, func(t *testing.T) {
			seen := make(chan struct{}, 8)
			server := start(stepwise(seen, "HTTP/1.1 200 OK\r\nA:", " 1\r\n", "B: 2\r\n\r\nbody\r\n"))
			defer server.Close()
			transport := server.Client().Transport.(*http.Transport)
			transport.DialContext, transport.TLSHandshakeTimeout = new(net.Dialer).DialContext, time.Minute
			Install(transport)

			var lines []string
			ctx, stop := Watch(t.Context(), func(line []byte) {
				lines = append(lines, string(line))
				seen <- struct{}{}
			})
			response, err := transport.RoundTrip(httptest.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil))
			if stop(); err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			if want := []string{"HTTP/1.1 200 OK\r\n", "A: 1\r\n"}; !slices.Equal(lines, want) || response.Header.Get("B") != "2" {
				t.Errorf("saw %q and got the headers %v, want %q", lines, response.Header, want)
			}
		})
	}
}

func TestAnUnknownCertificateIsStillRefused(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	transport := &http.Transport{DialContext: new(net.Dialer).DialContext, TLSHandshakeTimeout: time.Minute}
	Install(transport)
	response, err := transport.RoundTrip(httptest.NewRequest(http.MethodGet, server.URL, nil))
	if err == nil {
		response.Body.Close()
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); !ok {
		t.Errorf("got %v", err)
	}
}
