package protocol

import (
	"errors"
	"fmt"
	"io"
	"math"

	"chproxy-dedup/internal/wire"
)

// ClientCode is the kind of a client's packet.
type ClientCode byte

// The packets that a client sends, of which callers need to tell only some apart.
// Cancel and Ping are the code alone.
const (
	clientHello        ClientCode = 0
	ClientQuery        ClientCode = 1
	ClientData         ClientCode = 2
	ClientCancel       ClientCode = 3
	ClientPing         ClientCode = 4
	ClientTablesStatus ClientCode = 5
	clientScalar       ClientCode = 7
)

var (
	// ErrOpaque means that the end of a packet cannot be found. Every byte
	// consumed has gone to the writer, and CopyRest goes on from there.
	ErrOpaque = errors.New("the end of the packet cannot be found")
	// ErrTooLarge is wrapped by the error for a field that is over its limit.
	ErrTooLarge = errors.New("over the limit")
	// ErrMalformed is wrapped by the error for bytes that break the protocol.
	ErrMalformed = errors.New("malformed packet")
)

// maxNameBytes bounds names, ids and credentials.
const maxNameBytes = 64 << 10

// Reader reads one direction of a connection. It is used by one goroutine at a
// time. After an error other than ErrOpaque or one from Next, its place is lost.
type Reader struct {
	in *wire.Reader
}

// NewReader returns a reader that holds 1 KiB while it is idle.
func NewReader(src io.Reader) *Reader { return &Reader{in: wire.NewReader(src)} }

// Next waits for a client's packet and returns its kind, consuming nothing. It
// may be interrupted by a deadline and called again. A clean close is io.EOF.
func (r *Reader) Next() (ClientCode, error) {
	r.in.Await()
	if code := r.in.Peek(1); code != nil {
		return ClientCode(code[0]), nil
	}
	return 0, r.in.Done()
}

// SkipCode consumes a Cancel or a Ping that Next has announced.
func (r *Reader) SkipCode() { r.in.Byte() }

// Buffered is the number of bytes received and not yet consumed.
func (r *Reader) Buffered() int { return r.in.Buffered() }

// Release gives up the reader's buffer until the next read, if it is empty.
func (r *Reader) Release() { r.in.Release() }

// Budget grants a reader its buffer of 256 KiB. Without that it reads 4 KiB at a time.
type Budget = wire.Budget

// Charge has the reader take its buffers from a budget from now on. With nil they are free.
func (r *Reader) Charge(budget Budget) { r.in.Charge(budget) }

// CopyRest copies everything to w until reading or writing fails, and returns
// that error. If it was a deadline, the reader can be used again.
func (r *Reader) CopyRest(w io.Writer) error {
	r.in.Tee(w)
	r.in.Skip(math.MaxUint64)
	return r.finishCopy()
}

// finishCopy gives the writer what it is owed and lets go of it.
func (r *Reader) finishCopy() error {
	r.in.Flush()
	r.in.Tee(nil)
	return r.in.Done()
}

func (r *Reader) expect(code ClientCode) {
	if got := r.in.Byte(); got != byte(code) {
		r.in.Fail(fmt.Errorf("%w: its code is %d, not %d", ErrMalformed, got, code))
	}
}

// length consumes a string's length and holds it to a limit.
func (r *Reader) length(field string, limit uint64) uint64 {
	size := r.in.Uvarint()
	if size > limit {
		r.in.Fail(fmt.Errorf("%s of %d bytes is %w of %d", field, size, ErrTooLarge, limit))
		return 0
	}
	return size
}

func (r *Reader) text(field string, limit uint64) string {
	return string(r.in.Bytes(r.length(field, limit)))
}

func (r *Reader) name(field string) string { return r.text(field, maxNameBytes) }

func (r *Reader) skipNames(fields ...string) {
	for _, field := range fields {
		r.in.Skip(r.length(field, maxNameBytes))
	}
}

func (r *Reader) skipNumbers(n int) {
	for range n {
		r.in.Uvarint()
	}
}

// done ends a packet, and names it in the error.
func (r *Reader) done(packet string) error {
	if err := r.in.Done(); err != nil {
		return fmt.Errorf("read %s: %w", packet, err)
	}
	return nil
}
