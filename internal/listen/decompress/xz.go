package decompress

import (
	"bufio"
	"encoding/binary"
	"io"

	"github.com/ulikunitz/xz"
	"github.com/ulikunitz/xz/lzma"
)

const (
	// xzLeastBytes is enough for the later blocks of any stream at the usual levels.
	xzLeastBytes   = 16 << 20
	xzBlockFlagsAt = 13 // behind the stream's header and the size of the block's
	// xzStartBytes covers the flags, two sizes and the filter.
	xzStartBytes = xzBlockFlagsAt + 1 + 2*binary.MaxVarintLen64 + 3
)

// newXZReader holds all blocks to the dictionary that the first one states, if that is a large one.
func newXZReader(source *bufio.Reader, w *window) (io.Reader, error) {
	start, err := source.Peek(xzStartBytes)
	if err != nil && err != io.EOF {
		return nil, err
	}
	size := min(max(xzDictionary(start), xzLeastBytes), maxWindowBytes)
	if err := w.widen(size); err != nil {
		return nil, err
	}
	return xz.ReaderConfig{DictCap: int(size)}.NewReader(source)
}

// xzDictionary returns 0 for a start that it cannot read, which the decoder then judges.
func xzDictionary(start []byte) int64 {
	if len(start) <= xzBlockFlagsAt {
		return 0
	}
	flags, rest := start[xzBlockFlagsAt], start[xzBlockFlagsAt+1:]
	for _, hasSize := range []byte{0x40, 0x80} {
		if _, length := binary.Uvarint(rest); flags&hasSize != 0 && length > 0 {
			rest = rest[length:]
		}
	}
	if len(rest) < 3 { // the filter's id, the length of its properties, and the dictionary
		return 0
	}
	size, _ := lzma.DecodeDictCap(rest[2])
	return size
}
