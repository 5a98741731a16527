// Package frame reads and writes ClickHouse's own compression, which both protocols use. ch-go's reader
// allocates whatever a header claims and cannot skip checksums, so it does not serve here.
package frame

import (
	"encoding/binary"
	"fmt"
	"sync"

	"github.com/go-faster/city"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// A frame is a checksum of all that follows it, the method, the size from
// the method on, the size once inflated, and the payload.
const (
	ChecksumBytes = 16
	HeaderBytes   = ChecksumBytes + 1 + 4 + 4
)

// The methods of compression.
const (
	None = 0x02
	LZ4  = 0x82
	ZSTD = 0x90
)

const (
	// maxBytes is the server's own limit.
	maxBytes = 1 << 30
	// bestLZ4Ratio keeps a short payload from claiming much memory.
	bestLZ4Ratio = 255
)

// Header has a frame's sizes in bytes.
type Header struct {
	method            byte
	Payload, Inflated uint64
}

// Parse reports whether start, which may be nil, can begin a frame.
func Parse(start []byte) (h Header, ok bool) {
	if len(start) < HeaderBytes {
		return Header{}, false
	}
	h = Header{
		method:   start[ChecksumBytes],
		Payload:  uint64(binary.LittleEndian.Uint32(start[ChecksumBytes+1:])) - (HeaderBytes - ChecksumBytes),
		Inflated: uint64(binary.LittleEndian.Uint32(start[ChecksumBytes+5:])),
	}
	plausible := h.method == None && h.Inflated == h.Payload || h.method == LZ4 && h.Inflated <= bestLZ4Ratio*h.Payload || h.method == ZSTD
	worstCase := h.Inflated + h.Inflated/128 + 128 // of data that does not compress
	return h, plausible && h.Inflated <= maxBytes && h.Payload <= worstCase
}

// Intact reports whether a whole frame matches its checksum.
func Intact(frame []byte) bool {
	stated := city.U128{Low: binary.LittleEndian.Uint64(frame), High: binary.LittleEndian.Uint64(frame[8:])}
	return stated == city.CH128(frame[ChecksumBytes:])
}

// zstdDecoder needs no window of its own, and stops at its destination's capacity.
var zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true))
})

// Inflate decodes payload into dst, which has the size that the header states.
func (h Header) Inflate(dst, payload []byte) (err error) {
	n := len(payload)
	switch h.method {
	case None:
		copy(dst, payload)
	case LZ4:
		n, err = lz4.UncompressBlock(payload, dst)
	case ZSTD:
		var decoder *zstd.Decoder
		if decoder, err = zstdDecoder(); err == nil {
			payload, err = decoder.DecodeAll(payload, dst[:0:len(dst)])
			n = len(payload)
		}
	}
	if err != nil {
		return fmt.Errorf("a compressed frame is corrupt: %w", err)
	}
	if n != len(dst) {
		return fmt.Errorf("a compressed frame holds %d bytes and declares %d", n, len(dst))
	}
	return nil
}

var zstdEncoder = sync.OnceValue(func() *zstd.Encoder {
	// It fails only for a wrong option.
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithLowerEncoderMem(true))
	return encoder
})

// Append appends data as one frame.
func Append(dst []byte, method byte, data []byte) []byte {
	payload := data
	switch method {
	case LZ4:
		payload = make([]byte, lz4.CompressBlockBound(len(data)))
		n, _ := lz4.CompressBlock(data, payload, nil) // cannot fail with that much room
		payload = payload[:n]
	case ZSTD:
		payload = zstdEncoder().EncodeAll(data, nil)
	}
	body := binary.LittleEndian.AppendUint32([]byte{method}, uint32(HeaderBytes-ChecksumBytes+len(payload)))
	body = append(binary.LittleEndian.AppendUint32(body, uint32(len(data))), payload...)
	checksum := city.CH128(body)
	dst = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(dst, checksum.Low), checksum.High)
	return append(dst, body...)
}
