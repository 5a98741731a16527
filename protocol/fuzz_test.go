package protocol

import (
	"bytes"
	"reflect"
	"testing"
)

func seed(f *testing.F) {
	for _, g := range goldens {
		f.Add([]byte(g.packet), false)
		f.Add([]byte(g.packet), true)
	}
}

// fuzzRoundTrip checks that what is decoded is decoded alike once it is encoded again.
func fuzzRoundTrip[T interface{ Append([]byte) []byte }](f *testing.F, read func(r *Reader, oldest bool) (T, error)) {
	seed(f)
	f.Fuzz(func(t *testing.T, packet []byte, oldest bool) {
		first, err := read(readerOf(string(packet)), oldest)
		if err != nil {
			return
		}
		if second, err := read(readerOf(string(first.Append(nil))), oldest); err != nil || !reflect.DeepEqual(first, second) {
			t.Errorf("%+v became %+v: %v", first, second, err)
		}
	})
}

func FuzzHello(f *testing.F) {
	fuzzRoundTrip(f, func(r *Reader, _ bool) (Hello, error) { return r.ReadHello() })
}

func FuzzServerHello(f *testing.F) {
	fuzzRoundTrip(f, func(r *Reader, _ bool) (ServerHello, error) { return r.ReadServerHello() })
}

func FuzzQuery(f *testing.F) {
	fuzzRoundTrip(f, func(r *Reader, oldest bool) (*Query, error) {
		if oldest {
			return r.ReadQuery(MinRevision, 1<<20)
		}
		return r.ReadQuery(MaxRevision, 1<<20)
	})
}

// fuzzCopy checks that no byte is changed, lost or doubled, wherever a walk stops.
func fuzzCopy(f *testing.F, walk func(r *Reader, out *bytes.Buffer, format Format)) {
	seed(f)
	f.Fuzz(func(t *testing.T, packet []byte, compressed bool) {
		var out bytes.Buffer
		r := readerOf(string(packet))
		walk(r, &out, Format{MaxRevision, compressed})
		if _ = r.CopyRest(&out); !bytes.Equal(out.Bytes(), packet) {
			t.Errorf("got %q", out.Bytes())
		}
	})
}

func FuzzData(f *testing.F) {
	fuzzCopy(f, func(r *Reader, out *bytes.Buffer, format Format) { _, _ = r.CopyData(out, new(bytes.Buffer), format) })
}

func FuzzTablesStatus(f *testing.F) {
	fuzzCopy(f, func(r *Reader, out *bytes.Buffer, _ Format) { _ = r.CopyTablesStatus(out, 1<<20) })
}

func FuzzReply(f *testing.F) {
	fuzzCopy(f, func(r *Reader, out *bytes.Buffer, format Format) {
		r.Forward(out)
		_, _ = r.ReadReply(format)
		_ = r.Flush()
	})
}

func FuzzParseBlock(f *testing.F) {
	seed(f)
	f.Fuzz(func(t *testing.T, packet []byte, compressed bool) {
		columns, headerErr := ParseHeader(packet, Format{MaxRevision, compressed})
		value, stringErr := ParseString(packet, Format{MaxRevision, compressed})
		if headerErr == nil && stringErr == nil {
			t.Errorf("a block is both the header %v and the value %q", columns, value)
		}
	})
}
