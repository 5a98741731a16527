package column

import "bytes"

// The versions that a column's prefix can announce.
const (
	dictionaryVersion = 1
	variantBasic      = 0

	dynamicV1        = 1
	dynamicV2        = 2
	dynamicFlattened = 3

	objectV1        = 0
	objectString    = 1
	objectV2        = 2
	objectFlattened = 3
)

// sharedVariant is the alternative that holds a Dynamic column's rarer types.
const sharedVariant = "SharedVariant"

// prefix consumes what comes before all of a column's values. It completes the
// layouts of Dynamic and JSON, whose structure is given there.
func (w *walker) prefix(l *layout, depth int) {
	if !w.admit(depth) {
		return
	}
	switch l.kind {
	case dynamic:
		*l = w.dynamicStructure(depth)
	case object:
		*l = w.objectStructure(l.parts)
	}
	if l.kind == dictionary && w.Uint(8) != dictionaryVersion || l.kind == variant && w.Uint(8) != variantBasic {
		w.Fail(ErrUnknown)
	}
	for i := range l.parts {
		w.prefix(&l.parts[i], depth+1)
	}
}

func (w *walker) dynamicStructure(depth int) layout {
	switch w.Uint(8) {
	case dynamicV1:
		w.Uvarint() // the most types allowed
		fallthrough
	case dynamicV2:
		return w.variantOf(append(w.typeNames(), []byte(sharedVariant)), depth)
	case dynamicFlattened:
		l := layout{kind: indexed}
		for _, name := range w.typeNames() {
			l.parts = append(l.parts, w.parse(name, depth))
		}
		return l
	}
	return w.unknown()
}

func (w *walker) typeNames() [][]byte {
	var names [][]byte
	budget := uint64(MaxTypeBytes)
	for n := w.Uvarint(); n > 0 && w.admit(0); n-- {
		size := w.Uvarint()
		if size > budget {
			w.Fail(ErrUnknown)
			break
		}
		budget -= size
		names = append(names, bytes.Clone(w.Bytes(size)))
	}
	return names
}

func (w *walker) objectStructure(typedPaths []layout) layout {
	version := w.Uint(8)
	switch version {
	case objectString:
		return layout{kind: text}
	case objectV1:
		w.Uvarint() // the most paths allowed
	case objectV2, objectFlattened:
	default:
		return w.unknown()
	}
	l := layout{kind: tuple, parts: typedPaths}
	for n := w.Uvarint(); n > 0 && w.admit(0); n-- {
		w.SkipStrings(1)
		l.parts = append(l.parts, layout{kind: dynamic})
	}
	if version != objectFlattened { // the remaining paths, as names and encoded values
		l.parts = append(l.parts, arrayOf(layout{kind: tuple, parts: []layout{{kind: text}, {kind: text}}}))
	}
	return l
}
