package protocol

import (
	"encoding/binary"
	"fmt"
)

// maxMessageBytes is above any message that quotes a query of a usual size.
const maxMessageBytes = 1 << 20

// Exception is an error as the protocol carries it.
type Exception struct {
	Code                      int32
	Name, Message, StackTrace string
}

func (e *Exception) Error() string { return fmt.Sprintf("code %d: %s", e.Code, e.Message) }

// Append appends the packet to dst.
func (e *Exception) Append(dst []byte) []byte {
	dst = binary.LittleEndian.AppendUint32(append(dst, byte(ServerException)), uint32(e.Code))
	return append(appendStrings(dst, e.Name, e.Message, e.StackTrace), 0)
}

// exception reads a chain of exceptions and returns the outermost.
func (r *Reader) exception() *Exception {
	e := &Exception{Code: int32(r.in.Uint(4)), Name: r.clipped(), Message: r.clipped(), StackTrace: r.clipped()}
	for r.in.Byte() != 0 {
		r.in.Skip(4)
		r.in.SkipStrings(3)
	}
	return e
}

// clipped consumes a string of any length and keeps its beginning.
func (r *Reader) clipped() string {
	size := r.in.Uvarint()
	kept := min(size, maxMessageBytes)
	text := string(r.in.Bytes(kept))
	r.in.Skip(size - kept)
	return text
}
