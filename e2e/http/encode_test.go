package http_test

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"io"
	"strings"
	"testing"

	"github.com/ClickHouse/ch-go/compress"
	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/ulikunitz/xz"
)

var encoders = map[string]func(io.Writer) (io.WriteCloser, error){
	"gzip":    func(w io.Writer) (io.WriteCloser, error) { return gzip.NewWriter(w), nil },
	"deflate": func(w io.Writer) (io.WriteCloser, error) { return zlib.NewWriter(w), nil },
	"br":      func(w io.Writer) (io.WriteCloser, error) { return brotli.NewWriter(w), nil },
	"zstd":    func(w io.Writer) (io.WriteCloser, error) { return zstd.NewWriter(w) },
	"lz4":     func(w io.Writer) (io.WriteCloser, error) { return lz4.NewWriter(w), nil },
	"xz":      func(w io.Writer) (io.WriteCloser, error) { return xz.NewWriter(w) },
	"snappy":  func(w io.Writer) (io.WriteCloser, error) { return snappy.NewBufferedWriter(w), nil },
}

func encode(t *testing.T, encoding, text string) string {
	t.Helper()
	var encoded bytes.Buffer
	writer, err := encoders[encoding](&encoded)
	if err == nil {
		_, err = io.WriteString(writer, text)
	}
	if err == nil {
		err = writer.Close()
	}
	if err != nil {
		t.Fatal(err)
	}
	return encoded.String()
}

// frame encodes text for decompress=1.
func frame(t *testing.T, method compress.Method, text string) string {
	t.Helper()
	writer := compress.NewWriter(compress.LevelZero, method)
	if err := writer.Compress([]byte(text)); err != nil {
		t.Fatal(err)
	}
	return string(writer.Data)
}

// form takes each part's Content-Disposition attributes and then its content.
func form(target string, parts ...string) request {
	var body strings.Builder
	for i := 0; i < len(parts); i += 2 {
		body.WriteString("--B\r\nContent-Disposition: form-data; " + parts[i] + "\r\n\r\n" + parts[i+1] + "\r\n")
	}
	return post(target, body.String()+"--B--\r\n", "Content-Type: multipart/form-data; boundary=B")
}
