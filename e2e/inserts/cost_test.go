package inserts

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ClickHouse/ch-go/compress"

	"chproxy-dedup/internal/testkit/chtest"
)

// watch returns how often a text has passed to the server, or with no text how many bytes have.
func (l *link) watch(text string) *atomic.Int64 {
	var count atomic.Int64
	l.filter(func() chtest.Filter {
		return func(chunk chtest.Chunk) (int, bool) {
			if chunk.ToServer {
				count.Add(int64(bytes.Count(chunk.Data, []byte(text))))
			}
			return len(chunk.Data), false
		}
	})
	return &count
}

func (f *fixture) postPacked(query, coding, body string) {
	f.Helper()
	var packed bytes.Buffer
	values, header := url.Values{"query": {f.named(query)}}, http.Header{}
	if coding == "gzip" {
		header.Set("Content-Encoding", coding)
		writer := gzip.NewWriter(&packed)
		if _, err := io.WriteString(writer, f.named(body)); err != nil || writer.Close() != nil {
			f.Fatal(err)
		}
	} else {
		values.Set("decompress", "1")
		writer := compress.NewWriter(compress.LevelZero, compress.ZSTD)
		if err := writer.Compress([]byte(f.named(body))); err != nil {
			f.Fatal(err)
		}
		packed.Write(writer.Data)
	}
	request, err := http.NewRequestWithContext(f.Context(), http.MethodPost, f.proxy.URL()+"/?"+values.Encode(), &packed)
	if err != nil {
		f.Fatal(err)
	}
	request.Header, request.Close = header, true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		f.Fatal(err)
	}
	defer response.Body.Close()
	if answer, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
		f.Fatalf("%s: %s", response.Status, answer)
	}
}

func TestCompressedUploadTravelsCompressed(t *testing.T) {
	t.Parallel()
	const rows, insert = 20_000, "INSERT INTO $.wide FORMAT "
	var tsv, values strings.Builder
	for random := rand.New(rand.NewPCG(1, 1)); tsv.Len() < rows*117; {
		id, note := 100_000+random.IntN(900_000), strings.Repeat("x", 107)
		fmt.Fprintf(&tsv, "%d\t%s\t7\n", id, note)
		fmt.Fprintf(&values, "(%d,'%s',7)", id, note)
	}
	const overflow = "spool: {memory_bytes: 10KB, max_insert_bytes: 20KB}\n"
	for name, c := range map[string]struct {
		rules, query, body string
		tokens             float64
		inflated           bool
	}{
		"statement in the URL":  {query: insert + "TSV", body: tsv.String(), tokens: 2},
		"statement in the body": {body: insert + "TSV\n" + tsv.String(), tokens: 2},
		"VALUES":                {rules: rule("freshness: exact"), body: insert + "Values " + values.String(), tokens: 2},
		"relayed":               {rules: rule("token: off"), body: insert + "TSV\n" + tsv.String()},
		"over the limit":        {rules: overflow, query: insert + "TSV", body: tsv.String()},
		"VALUES that must be searched as they pass": {
			rules: overflow + rule("freshness: exact"), body: insert + "Values " + values.String(), inflated: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, false, server)
			f.exec("CREATE TABLE $.wide (id UInt64, note String, at UInt64 DEFAULT rand64())" + windowed)
			sent := f.serveBehindLink(c.rules).watch("")
			f.postPacked(c.query, "gzip", c.body)
			f.postPacked(c.query, "frames", c.body)
			f.expect("SELECT count(), sum(at), uniqExact(note) FROM $.wide", fmt.Sprintf("%d\t%d\t1", rows, 7*rows))
			f.expectMetric(c.tokens, "inserts_total", "token=injected")
			if inflated := sent.Load() > int64(len(c.body)/2); inflated != c.inflated {
				t.Errorf("twice %d bytes went to the server as %d", len(c.body), sent.Load())
			}
		})
	}
}
