package protocol

import (
	"bytes"
	"errors"
	"fmt"

	"chproxy-dedup/internal/wire"
	"chproxy-dedup/internal/wire/column"
)

// Block describes a packet that carries a block of rows.
type Block struct {
	Table string // of an external table or a scalar; otherwise empty
	// Columns and Rows are zero in a compressed block that was not inflated.
	Columns, Rows uint64
	// End marks the block without columns that closes a run of Data packets.
	End bool
}

// The numbered fields in front of a block.
const (
	infoEnd       = 0
	infoOverflows = 1
	infoBucket    = 2
)

// blockWalker consumes one uncompressed block: begin, then a header and values
// for each column. What it cannot measure fails the reader with column.ErrUnknown.
type blockWalker struct {
	in       *wire.Reader
	revision uint64
}

func (w blockWalker) begin() Block {
	for field := w.in.Uvarint(); field != infoEnd; field = w.in.Uvarint() {
		switch field {
		case infoOverflows:
			w.in.Skip(1)
		case infoBucket:
			w.in.Skip(4)
		default:
			w.in.Fail(column.ErrUnknown)
		}
	}
	b := Block{Columns: w.in.Uvarint(), Rows: w.in.Uvarint()}
	b.End = b.Columns == 0 && w.in.Err() == nil
	return b
}

// word consumes a column's name or type, which is valid until the next read.
func (w blockWalker) word() []byte {
	size := w.in.Uvarint()
	if size > column.MaxTypeBytes {
		w.in.Fail(column.ErrUnknown)
	}
	return w.in.Bytes(size)
}

// typeName consumes a type that is given as text. A setting can have types sent
// in a binary code instead, whose first byte is no length to wait for. A name
// is told from that by its capital letter.
func (w blockWalker) typeName() []byte {
	size := w.in.Uvarint()
	if first := w.in.Peek(1); size == 0 || size > column.MaxTypeBytes || first != nil && (first[0] < 'A' || first[0] > 'Z') {
		w.in.Fail(column.ErrUnknown)
	}
	return w.in.Bytes(size)
}

// plainEncoding consumes the flag that ends a column's header.
func (w blockWalker) plainEncoding() {
	if w.revision >= revisionCustomSerialization && w.in.Byte() != 0 {
		w.in.Fail(column.ErrUnknown)
	}
}

// columnType consumes a column's header after its name. With no rows, any type will do.
func (w blockWalker) columnType(rows uint64) (t column.Type) {
	if name := w.typeName(); rows > 0 {
		t = column.Parse(w.in, name)
	}
	w.plainEncoding()
	return t
}

func (w blockWalker) skip() Block {
	b := w.begin()
	for n := b.Columns; n > 0 && w.in.Err() == nil; n-- {
		w.in.SkipStrings(1)
		if t := w.columnType(b.Rows); b.Rows > 0 {
			t.Skip(w.in, b.Rows)
		}
	}
	return b
}

// unmeasurable reports whether a walk ended on its input and not on I/O.
func unmeasurable(err error) bool {
	return errors.Is(err, column.ErrUnknown) || errors.Is(err, wire.ErrVarint)
}

// Column is a column's name and type.
type Column struct{ Name, Type string }

// ParseHeader returns the columns of a server's whole Data packet that has no
// rows, such as the one that invites an INSERT's data.
func ParseHeader(packet []byte, f Format) ([]Column, error) {
	w, b, release := openBlock(packet, f)
	defer release()
	if b.Rows > 0 {
		w.in.Fail(fmt.Errorf("%w: it has rows", ErrMalformed))
	}
	var columns []Column
	for n := b.Columns; n > 0 && w.in.Err() == nil; n-- {
		name := string(w.word())
		columns = append(columns, Column{Name: name, Type: string(w.typeName())})
		w.plainEncoding()
	}
	if err := w.in.Done(); err != nil {
		return nil, fmt.Errorf("read a header block: %w", err)
	}
	return columns, nil
}

// ParseString returns the first value of a server's whole Data or Totals packet
// whose first column is a String.
func ParseString(packet []byte, f Format) (string, error) {
	w, b, release := openBlock(packet, f)
	defer release()
	w.in.SkipStrings(1)
	if !w.columnType(b.Rows).IsString() {
		w.in.Fail(fmt.Errorf("%w: it does not begin with a String", ErrMalformed))
	}
	r := Reader{in: w.in}
	value := r.text("a value", maxInflatedBytes)
	return value, r.done("a block")
}

// openBlock walks a Data packet up to its first column.
func openBlock(packet []byte, f Format) (w blockWalker, b Block, release func()) {
	in := wire.NewReader(bytes.NewReader(packet))
	in.Await()
	in.Byte()
	in.SkipStrings(1)
	w, release = blockWalker{in, f.Revision}, func() {}
	if f.Compressed {
		frames := newInflater(in)
		w.in, release = frames.out, frames.release
	}
	return w, w.begin(), release
}
