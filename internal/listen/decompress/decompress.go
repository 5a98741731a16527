// Package decompress reads compressed HTTP bodies within the memory budget. A body that was cut is an error.
package decompress

import (
	"bufio"
	"compress/bzip2"
	"errors"
	"io"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zlib"
	"github.com/pierrec/lz4/v4"

	"chproxy-dedup/internal/proxy/memory"
	"chproxy-dedup/internal/proxy/statement"
)

// decoder starts to read one compressed stream, and reads nothing past its end.
type decoder func(*bufio.Reader) (io.Reader, error)

const (
	// maxWindowBytes bounds the memory that a compressed body can ask for. It is
	// ClickHouse's default for zstd, and the largest frame that its Go drivers write.
	maxWindowBytes = 128 << 20
	// The most that the other decoders hold.
	smallWindowBytes  = 128 << 10
	blockWindowBytes  = 8 << 20
	brotliWindowBytes = 16 << 20
)

// window is the memory that one decoder holds.
type window struct {
	memory *memory.Hold
	size   int64
}

// widen waits until there is room for the decoder to grow to size bytes.
func (w *window) widen(size int64) error {
	if size <= w.size {
		return nil
	}
	err := w.memory.Take(size - w.size)
	if shortage, ok := errors.AsType[*memory.Shortage](err); ok {
		return statement.WindowMemory.Because("there is no room for a compression window of %d MiB: %s", size>>20, shortage)
	}
	w.size = size
	return err
}

func decoderFor(encoding string, w *window) (decoder, error) {
	switch strings.ToLower(encoding) {
	case "", "none", "auto", "identity":
		return nil, nil
	case "gzip", "gz":
		return func(r *bufio.Reader) (io.Reader, error) { return gzip.NewReader(r) }, w.widen(smallWindowBytes)
	case "deflate":
		return func(r *bufio.Reader) (io.Reader, error) { return zlib.NewReader(r) }, w.widen(smallWindowBytes)
	case "snappy":
		return func(r *bufio.Reader) (io.Reader, error) { return snappy.NewReader(r), nil }, w.widen(smallWindowBytes)
	case "br", "brotli":
		return func(r *bufio.Reader) (io.Reader, error) { return brotli.NewReader(r), nil }, w.widen(brotliWindowBytes)
	case "lz4":
		return func(r *bufio.Reader) (io.Reader, error) { return lz4.NewReader(r), nil }, w.widen(blockWindowBytes)
	case "bz2":
		return func(r *bufio.Reader) (io.Reader, error) { return bzip2.NewReader(r), nil }, w.widen(blockWindowBytes)
	case "xz", "lzma":
		return func(r *bufio.Reader) (io.Reader, error) { return newXZReader(r, w) }, nil
	case "zstd", "zst":
		return (&zstdFrames{window: w}).next, nil
	}
	return nil, statement.Unsupported.Because("the Content-Encoding %.40q is unknown", encoding).
		Advise("Use gzip, deflate, br, xz, zstd, lz4, bz2 or snappy")
}

// ContentEncoding undoes a Content-Encoding, which may be empty. The decoder's window is taken from hold.
func ContentEncoding(body io.Reader, encoding string, hold *memory.Hold) (io.Reader, error) {
	open, err := decoderFor(encoding, &window{memory: hold})
	if open == nil || err != nil {
		return body, err
	}
	return &streams{source: bufio.NewReader(body), open: open}, nil
}

// streams decodes compressed streams that follow one another, as the server
// does. It ends only when its source does, so a decoder cannot hide a cut body.
type streams struct {
	source  *bufio.Reader
	open    decoder
	current io.Reader
	err     error
}

func (s *streams) Read(p []byte) (n int, _ error) {
	for n == 0 && s.err == nil && len(p) > 0 {
		if s.current == nil {
			s.err = s.start()
		} else if n, s.err = s.current.Read(p); s.err == io.EOF { //nolint:errorlint // a wrapped EOF is a stream that was cut
			s.current, s.err = nil, nil
		}
	}
	return n, s.err
}

func (s *streams) start() (err error) {
	if _, err := s.source.Peek(1); err != nil {
		return err
	}
	if s.current, err = s.open(s.source); errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
