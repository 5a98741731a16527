package decompress

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"chproxy-dedup/internal/proxy/memory"
	"chproxy-dedup/internal/wire/frame"
)

// Frames undoes ClickHouse's own compression, which a client announces with decompress=1.
func Frames(body io.Reader, verifyChecksums bool, hold *memory.Hold) io.Reader {
	f := &frames{verifyChecksums: verifyChecksums, window: window{memory: hold}}
	return &streams{source: bufio.NewReader(body), open: f.next}
}

type frames struct {
	verifyChecksums bool
	window          window
	current         bytes.Buffer
	inflated        []byte
}

// next returns the content of one frame, which is valid until the next call.
func (f *frames) next(source *bufio.Reader) (io.Reader, error) {
	f.current.Reset()
	if _, err := io.CopyN(&f.current, source, frame.HeaderBytes); err != nil {
		return nil, err
	}
	header, ok := frame.Parse(f.current.Bytes())
	if !ok || header.Inflated > maxWindowBytes {
		return nil, fmt.Errorf("a frame of decompress=1 is malformed, larger than %d MiB, or not LZ4, ZSTD or NONE", maxWindowBytes>>20)
	}
	if err := f.window.widen(int64(header.Payload + header.Inflated)); err != nil {
		return nil, err
	}
	if _, err := io.CopyN(&f.current, source, int64(header.Payload)); err != nil {
		return nil, err
	}
	if f.verifyChecksums && !frame.Intact(f.current.Bytes()) {
		return nil, errors.New("a frame of decompress=1 does not match its checksum")
	}
	f.inflated = slices.Grow(f.inflated[:0], int(header.Inflated))[:header.Inflated]
	return bytes.NewReader(f.inflated), header.Inflate(f.inflated, f.current.Bytes()[frame.HeaderBytes:])
}
