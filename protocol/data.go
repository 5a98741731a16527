package protocol

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"chproxy-dedup/internal/wire/column"
	"chproxy-dedup/internal/wire/frame"
)

// CopyData copies a client's Data or Scalar packet to raw, as it arrives.
//
// The block inside it also goes to content, inflated, so that content does not
// depend on the compression or on where frames were cut. The exception is a
// frame of more than 8 MiB once inflated, which content gets as it came.
//
// Either writer may be nil. An error from one ends the copy in mid-packet.
// Only an uncompressed block can be ErrOpaque; its Table is known even then.
func (r *Reader) CopyData(raw, content io.Writer, f Format) (Block, error) {
	r.in.Tee(raw)
	code := ClientCode(r.in.Byte())
	if code != ClientData && code != clientScalar {
		r.in.Fail(fmt.Errorf("%w: expected Data, and its code is %d", ErrMalformed, code))
	}
	table := r.name("a table name")
	var b Block
	if f.Compressed {
		b = r.inflateBlock(content, f.Revision)
	} else {
		r.in.Excerpt(content)
		b = blockWalker{r.in, f.Revision}.skip()
		r.in.Flush()
		r.in.Excerpt(nil)
	}
	b.Table = table
	err := r.finishCopy()
	if unmeasurable(err) {
		err = ErrOpaque
	}
	return b, err
}

// inflateBlock finds the end of a compressed block from its columns if it can,
// since that needs no byte of the next packet, and else from its frames.
func (r *Reader) inflateBlock(content io.Writer, revision uint64) Block {
	if r.in.Err() != nil {
		return Block{}
	}
	z := newInflater(r.in)
	defer z.release()
	z.out.Tee(content)
	z.out.Await()
	b := blockWalker{z.out, revision}.skip()
	err := z.out.Done()
	if unmeasurable(err) || err == nil && z.pending() > 0 {
		err = r.copyFrames(z, content)
	}
	z.out.Flush()
	r.in.Fail(err)
	r.in.Fail(z.out.Done())
	return b
}

// copyFrames consumes the rest of a block whose columns cannot be measured.
func (r *Reader) copyFrames(z *inflater, content io.Writer) error {
	for {
		z.out.Skip(z.pending())
		z.out.Flush()
		if err := z.out.Done(); err != nil || !r.frameFollows() {
			return err
		}
		if err := z.next(); errors.Is(err, column.ErrUnknown) {
			f, _ := frame.Parse(r.in.Peek(frame.HeaderBytes))
			r.in.Excerpt(content)
			r.in.Skip(frame.HeaderBytes + f.Payload)
			r.in.Flush()
			r.in.Excerpt(nil)
		} else if err != nil {
			return err
		}
	}
}

// frameFollows tells another frame from the next packet. A Cancel is too short
// to tell from a checksum, so it is not seen until the client sends more or closes.
func (r *Reader) frameFollows() bool {
	head := r.in.Peek(frame.HeaderBytes)
	f, ok := frame.Parse(head)
	if !ok {
		return false
	}
	// A Data packet can look like a frame by chance. Far fewer checksums look
	// like a code, a printable name and the header of a frame.
	code, nameEnd := ClientCode(head[0]), 2+int(head[1])
	if code != ClientData && code != clientScalar || head[1] >= 0x80 || uint64(nameEnd) > f.Payload {
		return true
	}
	packet := r.in.Peek(nameEnd + frame.HeaderBytes)
	if packet == nil {
		return false
	}
	_, framed := frame.Parse(packet[nameEnd:])
	return !framed || slices.ContainsFunc(packet[2:nameEnd], func(c byte) bool { return c < ' ' || c > '~' })
}

// emptyBlock has no overflows, bucket -1, no columns and no rows.
const emptyBlock = "\x01\x00\x02\xff\xff\xff\xff\x00\x00\x00"

// AppendEnd appends the Data packet that closes a query's external tables or an
// INSERT's data. After part of an INSERT's data, it commits that part.
func AppendEnd(dst []byte, f Format) []byte {
	dst = append(dst, byte(ClientData), 0)
	if !f.Compressed {
		return append(dst, emptyBlock...)
	}
	return frame.Append(dst, frame.None, []byte(emptyBlock))
}
