package frame

import (
	"encoding/binary"
	"testing"

	"github.com/ClickHouse/ch-go/compress"
)

func TestAHeaderMayClaimOnlyWhatItsPayloadCanHold(t *testing.T) {
	for _, method := range []compress.Method{compress.None, compress.LZ4, compress.LZ4HC} {
		writer := compress.NewWriter(compress.LevelZero, method)
		if err := writer.Compress(make([]byte, 1<<20)); err != nil {
			t.Fatal(err)
		}
		if header, ok := Parse(writer.Data); !ok || header.Inflated != 1<<20 {
			t.Errorf("%s: a frame of zeros gave %+v, %v", method, header, ok)
		}
		binary.LittleEndian.PutUint32(writer.Data[HeaderBytes-4:], 2<<20)
		if _, ok := Parse(writer.Data); ok {
			t.Errorf("%s: a frame may claim twice its content", method)
		}
	}
}
