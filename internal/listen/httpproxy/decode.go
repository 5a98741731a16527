package httpproxy

import (
	"io"
	"strings"

	"chproxy-dedup/internal/listen/decompress"
	"chproxy-dedup/internal/proxy/memory"
)

// decode undoes Content-Encoding and then decompress=1.
func (r *request) decode(body io.Reader, hold *memory.Hold) (io.Reader, error) {
	body, err := decompress.ContentEncoding(body, r.header.Get("Content-Encoding"), hold)
	if err != nil {
		return nil, err
	}
	framed, err := r.flag("decompress")
	if err != nil {
		return nil, err
	}
	if framed {
		unchecked, err := r.flag("http_native_compression_disable_checksumming_on_decompress")
		if err != nil {
			return nil, err
		}
		body = decompress.Frames(body, !unchecked, hold)
	}
	r.params = r.params.without("decompress")
	return bodyReader{body}, nil
}

// flag reads a Boolean parameter, whose last value counts.
func (r *request) flag(name string) (bool, error) {
	values := r.params.all(name)
	if len(values) == 0 {
		return false, nil
	}
	switch strings.ToLower(values[len(values)-1]) {
	case "0", "false":
		return false, nil
	case "1", "true":
		return true, nil
	}
	return false, unreadable("the parameter "+name+" is neither 0 nor 1", "Correct it")
}

// bodyReader turns its errors into the client's fault.
type bodyReader struct{ io.Reader }

func (b bodyReader) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // a wrapped EOF is a body that was cut
		err = brokenBody(err)
	}
	return n, err
}
