package column

import (
	"encoding/binary"
	"errors"
	"io"
	"strings"
	"testing"

	"chproxy-dedup/internal/wire"
)

func words(values ...uint64) string {
	var b []byte
	for _, v := range values {
		b = binary.LittleEndian.AppendUint64(b, v)
	}
	return string(b)
}

// columns have two rows each. The end-to-end tests measure what the server
// sends for every type; these add the versions that only newer clients send.
var columns = []struct{ typeName, values string }{
	{"Decimal(10, 2)", words(1, 2)},
	{"String", "\x01a" + "\x80\x01" + strings.Repeat("b", 128)},
	{"Array(Nullable(FixedString(2)))", words(0, 1) + "\x00" + "ab"},
	{"Array(LowCardinality(String))", words(1) + words(0, 0)},
	{"Map(String, Tuple(`a b` UInt8, Enum8(',' = 1)))", words(1, 1) + "\x01k" + "\x07" + "\x01"},
	{"LowCardinality(Nullable(String))", words(1, 0x601, 2) + "\x00\x01a" + words(2) + "\x00\x00\x01\x00"},
	{"Variant(UInt8, String)", words(0) + "\x01\x00" + "\x02ab" + "\x07"},
	{"Dynamic", words(1) + "\x20\x01\x05UInt8" + words(0) + "\x01\xff" + "\x07"},
	{"Dynamic", words(2) + "\x01\x05UInt8" + words(0) + "\x00\x01" + "\x02\x01\x07" + "\x07"},
	{"Dynamic", words(3) + "\x01\x06String" + "\x01\x00" + "\x01a"},
	{"JSON", words(1) + "\x02{}\x02{}"},
	{"JSON(b String, a UInt8)", words(2) + "\x01\x01c" + words(2) + "\x00" + words(0) + "\x01\x02" + "\x00\x00" + "\xff\xff" + words(0, 1) + "\x01d\x01v"},
	{"JSON(max_dynamic_paths=1)", words(3) + "\x01\x01c" + words(3) + "\x01\x05UInt8" + "\x00\x01" + "\x07"},
}

// skip returns the number of bytes that are left.
func skip(typeName, values string, rows uint64) (left int, err error) {
	src := strings.NewReader(values)
	r := wire.NewReader(src)
	defer r.Release()
	Parse(r, []byte(typeName)).Skip(r, rows)
	return r.Buffered() + src.Len(), r.Done()
}

func TestAColumnEndsAtItsLastByte(t *testing.T) {
	for _, c := range columns {
		if left, err := skip(c.typeName, c.values+"next", 2); left != len("next") || err != nil {
			t.Errorf("%s: %d bytes are left: %v", c.typeName, left, err)
		}
		for size := range len(c.values) {
			if _, err := skip(c.typeName, c.values[:size], 2); !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Errorf("%s cut to %d bytes: got %v", c.typeName, size, err)
			}
		}
	}
}

func TestWhatIsNotUnderstoodIsNeverGuessed(t *testing.T) {
	for _, c := range []struct{ typeName, values string }{
		{"AggregateFunction(sum, UInt8)", ""},
		{"Array(UInt8", ""},
		{"Array", ""},
		{"FixedString(x)", ""},
		{"QBit(Float32, 8, 4)", ""},
		{"JSON(`a\\n` UInt8)", ""},
		{"Array(UInt256)", words(0, 1<<62)},
		{"LowCardinality(String)", words(2)},
		{"LowCardinality(String)", words(1, 0x300)},
		{"Variant(UInt8)", words(1)},
		{"Variant(UInt8)", words(0) + "\x00\x01\x07"},
		{"Dynamic", words(4)},
		{"JSON", words(4)},
		{strings.Repeat("Array(", maxDepth+1) + "UInt8" + strings.Repeat(")", maxDepth+1), ""},
		{"Tuple(" + strings.Repeat("Int8,", maxLayouts) + "Int8)", ""},
		{"Dynamic", strings.Repeat(words(3)+"\x01\x07Dynamic", 1000)},
	} {
		if _, err := skip(c.typeName, c.values, 2); !errors.Is(err, ErrUnknown) {
			t.Errorf("%.50s with %.50q: got %v", c.typeName, c.values, err)
		}
	}
}

func FuzzSkip(f *testing.F) {
	for _, c := range columns {
		f.Add(c.typeName, c.values, uint64(2))
	}
	f.Fuzz(func(t *testing.T, typeName, values string, rows uint64) {
		left, err := skip(typeName, values, rows)
		if err != nil {
			return
		}
		// The end must not depend on what follows it.
		if left, err := skip(typeName, values[:len(values)-left], rows); left != 0 || err != nil {
			t.Errorf("without what follows, %d bytes are left: %v", left, err)
		}
	})
}
