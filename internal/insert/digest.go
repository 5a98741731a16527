package insert

import (
	"crypto/sha256"
	"hash"
	"sync"
)

// pieceSize takes long enough to hash that handing it over costs little.
const pieceSize = 256 << 10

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
	d.busy.Go(func() {
		d.block.Write(d.hashing)
		if endsBlock {
			d.blocks.Write(d.block.Sum(nil))
			d.block.Reset()
		}
	})
}

// sum covers the blocks that have ended.
func (d *digest) sum() []byte {
	d.busy.Wait()
	return d.blocks.Sum(nil)
}
