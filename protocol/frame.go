package protocol

import (
	"fmt"
	"slices"
	"sync"

	"chproxy-dedup/internal/wire"
	"chproxy-dedup/internal/wire/column"
	"chproxy-dedup/internal/wire/frame"
)

// maxInflatedBytes is the largest frame that is inflated.
const maxInflatedBytes = 8 << 20

// inflater reads frames from in, one at a time and only when out needs more, since
// nothing marks a block's last. It leaves checksums to the server.
type inflater struct {
	in, out *wire.Reader
	room    *frameRoom // nil between frames, when a client may stall
	unread  []byte     // the end of room.inflated
}

type frameRoom struct{ payload, inflated []byte }

var frameRooms = sync.Pool{New: func() any { return new(frameRoom) }}

func (z *inflater) dropFrame() {
	if z.room != nil {
		frameRooms.Put(z.room)
	}
	z.room, z.unread = nil, nil
	z.in.Borrow(0)
}

var inflaters = sync.Pool{New: func() any {
	z := new(inflater)
	z.out = wire.NewReader(z)
	return z
}}

func newInflater(in *wire.Reader) *inflater {
	z := inflaters.Get().(*inflater)
	z.in = in
	z.out.ChargeLike(in)
	return z
}

func (z *inflater) release() {
	z.out.Tee(nil)
	_ = z.out.Done()
	z.out.Skip(uint64(z.out.Buffered()))
	z.out.Release()
	z.dropFrame()
	z.in = nil
	z.out.Charge(nil)
	inflaters.Put(z)
}

// Read fails with column.ErrUnknown in front of a frame that is too large.
func (z *inflater) Read(p []byte) (int, error) {
	for len(z.unread) == 0 {
		if err := z.next(); err != nil {
			return 0, err
		}
	}
	n := copy(p, z.unread)
	z.unread = z.unread[n:]
	return n, nil
}

func (z *inflater) next() error {
	z.dropFrame()
	f, ok := frame.Parse(z.in.Peek(frame.HeaderBytes))
	if !ok {
		z.in.Fail(fmt.Errorf("%w: expected a frame compressed with LZ4, ZSTD or nothing", ErrMalformed))
		return z.in.Err()
	}
	if f.Inflated > maxInflatedBytes {
		return column.ErrUnknown
	}
	z.in.Skip(frame.HeaderBytes)
	payload := z.in.Gather(f.Payload, f.Inflated, func() []byte {
		z.room = frameRooms.Get().(*frameRoom)
		return z.room.payload
	})
	if z.in.Err() != nil {
		return z.in.Err()
	}
	z.room.payload = payload
	z.room.inflated = slices.Grow(z.room.inflated[:0], int(f.Inflated))[:f.Inflated]
	if err := f.Inflate(z.room.inflated, payload); err != nil {
		return fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	z.unread = z.room.inflated
	return nil
}

// pending is the number of bytes that are inflated and not yet consumed.
func (z *inflater) pending() uint64 { return uint64(z.out.Buffered() + len(z.unread)) }
