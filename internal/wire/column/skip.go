package column

import (
	"math/bits"

	"chproxy-dedup/internal/wire"
)

// Type is a parsed column type. It is good for one Skip.
type Type struct{ layout layout }

// Parse reads a type's name, and fails r with ErrUnknown if it cannot be skipped.
// The result does not refer to name.
func Parse(r *wire.Reader, name []byte) Type {
	w := walker{Reader: r}
	return Type{w.parse(name, 0)}
}

// IsString reports whether the values are plain length-prefixed strings.
func (t Type) IsString() bool { return t.layout.kind == text }

// Skip consumes a column of at least one row. On an encoding that it does not
// know it fails r with ErrUnknown.
func (t Type) Skip(r *wire.Reader, rows uint64) {
	w := walker{Reader: r}
	w.prefix(&t.layout, 0)
	w.values(&t.layout, rows)
}

func (w *walker) values(l *layout, rows uint64) {
	if rows == 0 || w.Err() != nil {
		return
	}
	switch l.kind {
	case fixed:
		w.skipFixed(rows, l.width)
	case text:
		w.SkipStrings(rows)
	case nullable:
		w.Skip(rows)
		w.values(&l.parts[0], rows)
	case array: // the last offset is the number of elements
		w.skipFixed(rows-1, 8)
		w.values(&l.parts[0], w.Uint(8))
	case tuple:
		for i := range l.parts {
			w.values(&l.parts[i], rows)
		}
	case dictionary:
		w.dictionary(&l.parts[0], rows)
	case variant:
		w.variant(l.parts, rows)
	case indexed:
		w.indexed(l.parts, rows)
	default:
		w.Fail(ErrUnknown)
	}
}

func (w *walker) skipFixed(rows, width uint64) {
	overflow, size := bits.Mul64(rows, width)
	if overflow != 0 {
		w.Fail(ErrUnknown)
	}
	w.Skip(size)
}

// The word in front of a LowCardinality column's keys.
const (
	indexWidthMask   = 0xff // log2 of an index's bytes
	sharedDictionary = 1 << 8
	hasKeys          = 1 << 9
)

func (w *walker) dictionary(keys *layout, rows uint64) {
	for rows > 0 && w.Err() == nil {
		flags := w.Uint(8)
		if flags&indexWidthMask > 3 || flags&sharedDictionary != 0 || flags&hasKeys == 0 {
			w.Fail(ErrUnknown)
		}
		w.values(keys, w.Uint(8))
		indexes := w.Uint(8)
		if indexes == 0 || indexes > rows {
			w.Fail(ErrUnknown)
		}
		w.skipFixed(indexes, 1<<(flags&indexWidthMask))
		rows -= indexes
	}
}

const nullDiscriminator = 255

func (w *walker) variant(alternatives []layout, rows uint64) {
	var counts [256]uint64
	for rows > 0 && w.Err() == nil {
		discriminators := w.Chunk(rows)
		for _, d := range discriminators {
			counts[d]++
		}
		rows -= uint64(len(discriminators))
	}
	for d, count := range counts[:nullDiscriminator] {
		if d < len(alternatives) {
			w.values(&alternatives[d], count)
		} else if count > 0 {
			w.Fail(ErrUnknown)
		}
	}
}

// indexed has indexes just wide enough for the types and one more value, NULL.
func (w *walker) indexed(types []layout, rows uint64) {
	width := uint64(1)
	for len(types)>>(8*width) > 0 {
		width *= 2
	}
	counts := make([]uint64, len(types)+1)
	for ; rows > 0 && w.Err() == nil; rows-- {
		index := w.Uint(width)
		if index >= uint64(len(counts)) {
			w.Fail(ErrUnknown)
			return
		}
		counts[index]++
	}
	for i := range types {
		w.values(&types[i], counts[i])
	}
}
