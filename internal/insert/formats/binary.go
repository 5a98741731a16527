package formats

import (
	"io"
	"regexp"
	"slices"

	"chproxy-dedup/internal/wire"
	"chproxy-dedup/internal/wire/column"
)

// nullable matches the types whose values can be NULL.
var nullable = regexp.MustCompile(`^(LowCardinality\()?(Nullable|Variant|Dynamic|SimpleAggregateFunction)`)

// omittedInBinaryHeader reads the names that RowBinaryWithNames begins with.
func (f Fields) omittedInBinaryHeader(data io.Reader) bool {
	in := wire.NewReader(data)
	var supplied []string
	for n := in.Uvarint(); n > 0 && in.Err() == nil; n-- {
		supplied = f.noteVolatile(supplied, readWord(in))
	}
	return in.Err() != nil || !f.coveredBy(supplied)
}

// omittedInNative wants every volatile column in each block of the Native
// format, with a type from which the server has no NULL to replace.
func (f Fields) omittedInNative(data io.Reader) bool {
	in := wire.NewReader(data)
	for in.Await(); in.Err() == nil; in.Await() {
		var supplied []string
		columns, rows := in.Uvarint(), in.Uvarint()
		for ; columns > 0 && in.Err() == nil; columns-- {
			name := slices.Clone(readWord(in))
			typeName := readWord(in)
			if i := f.Index(string(name)); i >= 0 && (f.Columns[i].Type == string(typeName) || !nullable.Match(typeName)) {
				supplied = f.noteVolatile(supplied, name)
			}
			if rows > 0 {
				column.Parse(in, typeName).Skip(in, rows)
			}
		}
		if in.Err() != nil || rows > 0 && !f.coveredBy(supplied) {
			return true
		}
	}
	return !isEnd(in.Err())
}

// readWord consumes a column's name or type, which is valid until the next read.
func readWord(in *wire.Reader) []byte {
	size := in.Uvarint()
	if size > column.MaxTypeBytes {
		in.Fail(column.ErrUnknown)
		return nil
	}
	return in.Bytes(size)
}
