package bench

import (
	"bytes"
	"crypto/tls"
	"io"
	"net/http"
	"net/url"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
)

// webClient keeps its connection.
type webClient struct {
	b      *testing.B
	base   string
	client *http.Client
}

func newWebClient(b *testing.B, to chtest.Endpoint, secure *tls.Config) webClient {
	c := webClient{b, "http://" + to.HTTP, &http.Client{Transport: &http.Transport{TLSClientConfig: secure}}}
	if secure != nil {
		c.base = "https://" + to.HTTP
	}
	b.Cleanup(c.client.CloseIdleConnections)
	return c
}

func (c webClient) post(sql, encoding string, body []byte) {
	request, err := http.NewRequestWithContext(c.b.Context(), http.MethodPost, c.base+"/?query="+url.QueryEscape(sql), bytes.NewReader(body))
	check(c.b, err)
	if encoding != "" {
		request.Header.Set("Content-Encoding", encoding)
	}
	response, err := c.client.Do(request)
	check(c.b, err)
	defer response.Body.Close()
	if answer, err := io.ReadAll(response.Body); err != nil || response.StatusCode != http.StatusOK {
		c.b.Fatalf("%s: %s %v", response.Status, answer, err)
	}
}
