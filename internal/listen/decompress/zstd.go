package decompress

import (
	"bufio"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
)

const (
	zstdBlockHeaderBytes = 3
	zstdChecksumBytes    = 4
	zstdRepeatedByte     = 1 // the type of a block that holds one byte, whatever its size
)

// zstdFrames decodes one frame at a time, since each states its own window
// and the decoder allocates that at once.
type zstdFrames struct {
	window  *window
	decoder *zstd.Decoder // starts no goroutine, so it needs no Close
}

func (z *zstdFrames) next(source *bufio.Reader) (_ io.Reader, err error) {
	var header zstd.Header
	start, peekErr := source.Peek(zstd.HeaderMaxSize)
	if peekErr != nil && peekErr != io.EOF {
		return nil, peekErr
	}
	if err := header.Decode(start); err != nil {
		return nil, err
	}
	size := header.WindowSize
	if header.SingleSegment {
		size = header.FrameContentSize
	}
	if size > maxWindowBytes {
		return nil, fmt.Errorf("its zstd window is larger than %d MiB", maxWindowBytes>>20)
	}
	if err := z.window.widen(int64(size)); err != nil {
		return nil, err
	}
	if z.decoder == nil {
		if z.decoder, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindowBytes)); err != nil {
			return nil, err
		}
	}
	headerBytes := int64(header.HeaderSize) + int64(header.SkippableSize)
	frame := &zstdFrame{source: source, left: headerBytes, last: header.Skippable, checksum: header.HasCheckSum}
	return z.decoder, z.decoder.Reset(frame)
}

// zstdFrame reads up to the end of a frame, which only its blocks' headers show.
type zstdFrame struct {
	source         *bufio.Reader
	left           int64 // until the next block, or the end
	last, checksum bool
}

func (f *zstdFrame) Read(p []byte) (n int, err error) {
	if f.left == 0 && f.last {
		return 0, io.EOF
	}
	if f.left == 0 {
		err = f.measureBlock()
	}
	if err == nil {
		n, err = f.source.Read(p[:min(int64(len(p)), f.left)])
		f.left -= int64(n)
	}
	if err == io.EOF { //nolint:errorlint // a wrapped EOF already says that the body was cut
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func (f *zstdFrame) measureBlock() error {
	head, err := f.source.Peek(zstdBlockHeaderBytes)
	if err != nil {
		return err
	}
	bits := int64(head[0]) | int64(head[1])<<8 | int64(head[2])<<16
	f.last, f.left = bits&1 != 0, zstdBlockHeaderBytes+bits>>3
	if bits>>1&3 == zstdRepeatedByte {
		f.left = zstdBlockHeaderBytes + 1
	}
	if f.last && f.checksum {
		f.left += zstdChecksumBytes
	}
	return nil
}
