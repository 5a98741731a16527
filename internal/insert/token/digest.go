package token

import (
	"crypto/sha256"
	"hash"
	"sync"
)

// pieceSize takes long enough to hash that waking another thread costs little.
const pieceSize = 1 << 20

// lanes bounds how many uploads are hashed beside their copy, and so the memory
// of all digests. The others are hashed in line, and need none.
var (
	lanes  = make(chan struct{}, 4)
	pieces = sync.Pool{New: func() any { return new([2][pieceSize]byte) }}
)

// Digest is the hash of the hashes of blocks, so that their boundaries count.
type Digest struct {
	size int

	// With a lane, one piece is hashed while the next fills.
	lane    *[2][pieceSize]byte
	filling []byte

	busy          sync.WaitGroup // owns the fields below
	hashing       []byte
	block, blocks hash.Hash
}

// NewDigest returns an empty digest, which the caller closes.
func NewDigest() *Digest { return &Digest{block: sha256.New(), blocks: sha256.New()} }

// Size is the number of bytes so far.
func (d *Digest) Size() int { return d.size }

// Add appends to the current block.
func (d *Digest) Add(data []byte) {
	d.size += len(data)
	if d.lane == nil && d.size > pieceSize {
		d.takeLane()
	}
	if d.lane == nil {
		d.block.Write(data)
		return
	}
	for len(data) > 0 {
		n := min(len(data), pieceSize-len(d.filling))
		d.filling = append(d.filling, data[:n]...)
		data = data[n:]
		if len(d.filling) == pieceSize {
			d.handOver(func() {})
		}
	}
}

func (d *Digest) takeLane() {
	select {
	case lanes <- struct{}{}:
		d.lane = pieces.Get().(*[2][pieceSize]byte)
		d.filling, d.hashing = d.lane[0][:0], d.lane[1][:0]
	default:
	}
}

func (d *Digest) handOver(then func()) {
	d.busy.Wait()
	d.filling, d.hashing = d.hashing[:0], d.filling
	d.busy.Go(func() {
		d.block.Write(d.hashing)
		then()
	})
}

// EndBlock ends the current block.
func (d *Digest) EndBlock() {
	end := func() {
		d.blocks.Write(d.block.Sum(nil))
		d.block.Reset()
	}
	if d.lane == nil {
		end()
	} else {
		d.handOver(end)
	}
}

// Sum covers the blocks that have ended. Nothing may be written afterwards.
func (d *Digest) Sum() []byte {
	d.Close()
	return d.blocks.Sum(nil)
}

// Close gives the lane back. It may be called again.
func (d *Digest) Close() {
	d.busy.Wait()
	if d.lane != nil {
		pieces.Put(d.lane)
		d.lane, d.filling, d.hashing = nil, nil, nil
		<-lanes
	}
}
