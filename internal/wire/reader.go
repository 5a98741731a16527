// Package wire reads the primitives of ClickHouse's binary encoding from a
// stream that is not trusted, and copies what it consumes to a writer.
//
// No length read from the stream is allocated before the bytes have arrived.
// Errors are sticky: after the first, every read returns a zero value and
// consumes nothing, so a decoder reads in wire order and checks once.
package wire

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync"
)

const (
	// bufferSize makes system calls a small part of relaying a large result.
	bufferSize = 256 << 10
	// smallSize takes the place of bufferSize while memory is short.
	smallSize = 4 << 10
	// idleSize holds a usual query whole, and is all that an idle peer costs.
	idleSize = 1 << 10
)

// ErrVarint is a variable-length integer of more than 64 bits.
var ErrVarint = errors.New("a number is longer than 64 bits")

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// tap is a writer that is owed the consumed bytes from buf[from] on.
type tap struct {
	w    io.Writer
	from int
}

// Reader is a buffered reader. It is used by one goroutine at a time.
type Reader struct {
	src          io.Reader
	buf          []byte // what has been read; buf[pos:] is not yet consumed
	pos          int
	tee, excerpt tap
	err          error
	borrowed     *[bufferSize]byte
	budget, paid Budget // for the next borrowed buffer, and for this one
	idle         [idleSize]byte
}

// NewReader returns a reader that borrows a buffer only while it needs one.
func NewReader(src io.Reader) *Reader {
	r := &Reader{src: src}
	r.buf = r.idle[:0]
	return r
}

// Budget grants a reader its large buffer. Without one it reads in small pieces.
type Budget interface {
	TakeSpare(n int64) bool
	Give(n int64)
}

// Charge has the buffers that are borrowed from now on taken from a budget. With nil they are free.
func (r *Reader) Charge(budget Budget) { r.budget = budget }

// ChargeLike has r charged to the budget of other.
func (r *Reader) ChargeLike(other *Reader) { r.budget = other.budget }

// Lender is a source that looks after the memory with which its bytes are decoded.
type Lender interface {
	// Lend sets how much is held, and may wait for that.
	Lend(total int64) error
	// Recall returns what reads back the last bytes that the Tee was given, or nil.
	Recall() func([]byte) error
}

// Borrow tells the source, if it is a [Lender], how much memory is now held to decode it.
func (r *Reader) Borrow(total uint64) {
	if lender, ok := r.src.(Lender); ok {
		r.Fail(lender.Lend(int64(total)))
	}
}

// Gather consumes n bytes into the buffer that room returns, and borrows extra
// bytes more. If the source can recall them, nothing is held until all have arrived.
func (r *Reader) Gather(n, extra uint64, room func() []byte) []byte {
	var recall func([]byte) error
	if lender, ok := r.src.(Lender); ok && n > uint64(r.Buffered()) {
		recall = lender.Recall()
	}
	if recall == nil {
		r.Borrow(n + extra)
		return r.Append(room()[:0], n)
	}
	r.Skip(n)
	r.Flush()
	if r.err == nil {
		r.Borrow(n + extra)
	}
	if r.err != nil {
		return nil
	}
	gathered := slices.Grow(room()[:0], int(n))[:n]
	r.Fail(recall(gathered))
	return gathered
}

// Err returns the first error since the last Done.
func (r *Reader) Err() error { return r.err }

// Fail sets the error, unless there is one.
func (r *Reader) Fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

// Done returns the error and clears it.
func (r *Reader) Done() error {
	err := r.err
	r.err = nil
	return err
}

// Tee sends the bytes consumed from now on to w, which may be nil. They are
// written before the reader blocks, and by Flush. What the previous writer is
// still owed is dropped.
func (r *Reader) Tee(w io.Writer) { r.tee = tap{w, r.pos} }

// Excerpt is a second Tee, for a part of the stream.
func (r *Reader) Excerpt(w io.Writer) { r.excerpt = tap{w, r.pos} }

// Flush writes the consumed bytes that are owed, even after an error.
func (r *Reader) Flush() {
	r.write(&r.tee, r.pos)
	r.write(&r.excerpt, r.pos)
}

// FlushAhead also gives the Tee's writer the bytes that are not yet consumed.
func (r *Reader) FlushAhead() { r.write(&r.tee, len(r.buf)) }

func (r *Reader) write(t *tap, end int) {
	if t.from >= end {
		return
	}
	owed := r.buf[t.from:end]
	t.from = end
	if t.w == nil {
		return
	}
	if _, err := t.w.Write(owed); err != nil {
		r.err, t.w = err, nil
	}
}

// Buffered is the number of bytes that can be consumed without blocking.
func (r *Reader) Buffered() int { return len(r.buf) - r.pos }

// Release gives the borrowed buffer back, unless it holds unread bytes.
func (r *Reader) Release() {
	if r.Buffered() > 0 {
		return
	}
	r.Flush()
	r.moveTo(r.idle[:0])
	if r.borrowed != nil {
		buffers.Put(r.borrowed)
		r.borrowed = nil
	}
	if r.paid != nil {
		r.paid.Give(bufferSize)
		r.paid = nil
	}
}

// Await blocks until there is a byte to consume, with no buffer borrowed.
func (r *Reader) Await() {
	r.Release()
	for r.err == nil && r.Buffered() == 0 {
		r.read()
	}
}

// moveTo puts the unread bytes at the start of buf. The taps must be flushed.
func (r *Reader) moveTo(buf []byte) {
	r.buf = append(buf, r.buf[r.pos:]...)
	r.tee.from -= r.pos
	r.excerpt.from -= r.pos
	r.pos = 0
}

func (r *Reader) read() {
	n, err := r.src.Read(r.buf[len(r.buf):cap(r.buf)])
	r.buf = r.buf[:len(r.buf)+n]
	if n == 0 {
		r.err = err
	}
}

// need blocks until n bytes, at most smallSize, are buffered.
func (r *Reader) need(n int) bool {
	return r.err == nil && (len(r.buf)-r.pos >= n || r.fill(n))
}

func (r *Reader) fill(n int) bool {
	r.Flush()
	r.moveTo(r.room())
	for r.err == nil && len(r.buf) < n {
		r.read()
	}
	if errors.Is(r.err, io.EOF) {
		r.err = io.ErrUnexpectedEOF
	}
	return r.err == nil
}

// room returns an empty buffer of at least smallSize, which may be the present one.
func (r *Reader) room() []byte {
	if r.borrowed == nil && (r.budget == nil || r.budget.TakeSpare(bufferSize)) {
		r.borrowed, r.paid = buffers.Get().(*[bufferSize]byte), r.budget
	}
	switch {
	case r.borrowed != nil:
		return r.borrowed[:0]
	case cap(r.buf) >= smallSize:
		return r.buf[:0]
	}
	return make([]byte, 0, smallSize)
}

// Peek returns the next n bytes, a few hundred at most, or nil after an error.
// They are valid until the next read.
func (r *Reader) Peek(n int) []byte {
	if !r.need(n) {
		return nil
	}
	return r.buf[r.pos : r.pos+n]
}

// Chunk consumes at least one byte and at most limit, blocking only for the
// first. They are valid until the next read.
func (r *Reader) Chunk(limit uint64) []byte {
	if !r.need(1) {
		return nil
	}
	n := int(min(limit, uint64(r.Buffered())))
	r.pos += n
	return r.buf[r.pos-n : r.pos]
}

// Skip consumes n bytes.
func (r *Reader) Skip(n uint64) {
	for n > 0 && r.err == nil {
		n -= uint64(len(r.Chunk(n)))
	}
}

// Append consumes n bytes and appends them to dst.
func (r *Reader) Append(dst []byte, n uint64) []byte {
	for n > 0 && r.err == nil {
		chunk := r.Chunk(n)
		dst = append(dst, chunk...)
		n -= uint64(len(chunk))
	}
	return dst
}

// Bytes consumes n bytes, which are valid until the next read. The caller bounds n.
func (r *Reader) Bytes(n uint64) []byte {
	if n > smallSize && n > uint64(r.Buffered()) {
		return r.Append(nil, n)
	}
	b := r.Peek(int(n))
	r.pos += len(b)
	return b
}

// Byte consumes one byte.
func (r *Reader) Byte() byte {
	if !r.need(1) {
		return 0
	}
	r.pos++
	return r.buf[r.pos-1]
}

// Uint consumes a little-endian integer of 1 to 8 bytes.
func (r *Reader) Uint(width uint64) uint64 {
	var b [8]byte
	copy(b[:], r.Bytes(width))
	return binary.LittleEndian.Uint64(b[:])
}

// Uvarint consumes a variable-length integer.
func (r *Reader) Uvarint() uint64 {
	var value uint64
	for shift := 0; shift < 64; shift += 7 {
		b := r.Byte()
		value |= uint64(b&0x7f) << shift
		if r.err != nil {
			return 0
		}
		if b < 0x80 {
			return value
		}
	}
	r.Fail(ErrVarint)
	return 0
}

// SkipStrings consumes n length-prefixed strings.
func (r *Reader) SkipStrings(n uint64) {
	for n > 0 && r.err == nil {
		// Short strings that are buffered whole are most of an uncompressed result.
		buf, pos := r.buf, r.pos
		for n > 0 && pos < len(buf)-0x80 && buf[pos] < 0x80 {
			pos += 1 + int(buf[pos])
			n--
		}
		r.pos = pos
		if n > 0 {
			r.Skip(r.Uvarint())
			n--
		}
	}
}

// AppendString appends s with its length in front.
func AppendString(dst []byte, s string) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(s))), s...)
}
