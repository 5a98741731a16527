package insert

import (
	"crypto/sha256"
	"hash"
	"slices"
	"sync"
)

const (
	// pieceSize takes long enough to hash that waking another thread costs little.
	pieceSize = 1 << 20
	// shortPiece takes less time to hash than to hand over.
	shortPiece = 64 << 10
)

// digest is the hash of the hashes of blocks, so that their boundaries count.
// It hashes one piece while the next arrives, and needs no closing.
type digest struct {
	filling []byte

	busy          sync.WaitGroup // owns the fields below
	hashing       []byte
	block, blocks hash.Hash
}

func newDigest() *digest { return &digest{block: sha256.New(), blocks: sha256.New()} }

func (d *digest) write(data []byte) {
	for len(data) > 0 {
		n := min(len(data), pieceSize-len(d.filling))
		if len(d.filling)+n > cap(d.filling) {
			// Doubling copies less than append's own growth.
			d.filling = slices.Grow(d.filling, min(len(d.filling)+n, pieceSize-len(d.filling)))
		}
		d.filling, data = append(d.filling, data[:n]...), data[n:]
		if len(d.filling) == pieceSize {
			d.handOver(false)
		}
	}
}

func (d *digest) endBlock() { d.handOver(true) }

func (d *digest) handOver(endsBlock bool) {
	d.busy.Wait()
	d.filling, d.hashing = d.hashing[:0], d.filling
	if len(d.hashing) <= shortPiece {
		d.hashPiece(endsBlock)
	} else {
		d.busy.Go(func() { d.hashPiece(endsBlock) })
	}
}

func (d *digest) hashPiece(endsBlock bool) {
	d.block.Write(d.hashing)
	if endsBlock {
		d.blocks.Write(d.block.Sum(nil))
		d.block.Reset()
	}
}

// sum covers the blocks that have ended.
func (d *digest) sum() []byte {
	d.busy.Wait()
	return d.blocks.Sum(nil)
}
