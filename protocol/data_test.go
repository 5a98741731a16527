package protocol

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/ClickHouse/ch-go/compress"

	"chproxy-dedup/internal/wire"
	"chproxy-dedup/internal/wire/frame"
)

// framesOf cuts a block into frames of at most size bytes.
func framesOf(t testing.TB, method compress.Method, block string, size int) string {
	t.Helper()
	var frames []byte
	w := compress.NewWriter(0, method)
	for part := range slices.Chunk([]byte(block), size) {
		if err := w.Compress(part); err != nil {
			t.Fatal(err)
		}
		frames = append(frames, w.Data...)
	}
	return string(frames)
}

// oneColumn is a block with these bytes as its only column's values.
func oneColumn(typeName string, rows int, values string) string {
	block := binary.AppendUvarint([]byte(goldenInfo+"\x01"), uint64(rows))
	return string(wire.AppendString(append(block, "\x01c"...), typeName)) + "\x00" + values
}

var stateBlock = oneColumn("AggregateFunction(uniq, UInt8)", 1, strings.Repeat("state", 40))

func TestContentIsTheSameHoweverABlockIsCompressed(t *testing.T) {
	for _, block := range []string{goldenBlock, stateBlock, oneColumn("String", 100_000, strings.Repeat("\x02ab", 100_000))} {
		for _, method := range []compress.Method{compress.None, compress.LZ4, compress.ZSTD} {
			for _, frames := range []int{1, 2, 30} {
				packet := "\x02\x00" + framesOf(t, method, block, len(block)/frames+1)
				r := readerOf(packet + string(AppendEnd(nil, compressed)))
				var raw, content strings.Builder
				if b, err := r.CopyData(&raw, &content, compressed); err != nil || b.End || raw.String() != packet || content.String() != block {
					t.Errorf("%v in %d frames: %d of %d bytes, and %d of %d inflated: %v", method, frames, raw.Len(), len(packet), content.Len(), len(block), err)
				}
				if b, err := r.CopyData(nil, nil, compressed); !b.End {
					t.Errorf("%v in %d frames: the end is missed: %v", method, frames, err)
				}
			}
		}
	}
	var content strings.Builder
	if _, err := readerOf("\x02\x01t"+goldenBlock+"next").CopyData(nil, &content, plain); err != nil || content.String() != goldenBlock {
		t.Errorf("uncompressed: got %q, %v", content.String(), err)
	}
}

func TestAPacketThatLooksLikeAFrameStillEndsTheBlock(t *testing.T) {
	// The next packet's checksum has a method's byte where a frame would.
	packet := "\x02\x00" + framesOf(t, compress.LZ4, stateBlock, 1000)
	next := "\x02\x00" + strings.Repeat("c", 14) + "\x82c" + "\x82\x00\x01\x00\x00\x00\x02\x00\x00"
	if _, ok := frame.Parse([]byte(next)); !ok {
		t.Fatal("the packet does not look like a frame")
	}
	var raw strings.Builder
	if _, err := readerOf(packet+next).CopyData(&raw, nil, compressed); err != nil || raw.String() != packet {
		t.Errorf("copied %d of %d bytes: %v", raw.Len(), len(packet), err)
	}
}

func TestAnOpaqueBlockLosesNoByte(t *testing.T) {
	var raw strings.Builder
	r := readerOf("\x02\x01t" + stateBlock)
	if b, err := r.CopyData(&raw, nil, plain); !errors.Is(err, ErrOpaque) || b.Table != "t" {
		t.Fatalf("got %+v, %v", b, err)
	}
	if _ = r.CopyRest(&raw); raw.String() != "\x02\x01t"+stateBlock {
		t.Errorf("an upload became %q", raw.String())
	}

	for _, packet := range []string{"\x01\x00" + stateBlock, "\x63unknown"} {
		raw.Reset()
		r = readerOf(packet)
		r.Forward(&raw)
		if _, err := r.ReadReply(plain); !errors.Is(err, ErrOpaque) {
			t.Fatalf("got %v", err)
		}
		if _ = r.CopyRest(&raw); raw.String() != packet {
			t.Errorf("a reply became %q", raw.String())
		}
	}
}

func TestMemoryDoesNotGrowWithABlock(t *testing.T) {
	block := oneColumn("UInt8", 12<<20, strings.Repeat("\x00", 12<<20))
	for what, c := range map[string]struct {
		body   string
		format Format
	}{
		"uncompressed": {block, plain},
		"many frames":  {framesOf(t, compress.LZ4, block, 64<<10), compressed},
		"one frame":    {framesOf(t, compress.ZSTD, block, len(block)), compressed},
	} {
		packet := "\x02\x00" + c.body
		r, copied := readerOf(packet+string(AppendEnd(nil, c.format))), &counter{}
		size := allocated(func() {
			if _, err := r.CopyData(copied, io.Discard, c.format); err != nil || copied.bytes != len(packet) {
				t.Errorf("%s: copied %d of %d bytes: %v", what, copied.bytes, len(packet), err)
			}
		})
		// Under the race detector a sync.Pool drops a quarter of what it is given, and slices.Grow allocates twice.
		if size > uint64(len(block)*7/8) {
			t.Errorf("%s: %d bytes were allocated", what, size)
		}
	}
}

type counter struct{ writes, bytes int }

func (c *counter) Write(p []byte) (int, error) {
	c.writes++
	c.bytes += len(p)
	return len(p), nil
}

func TestAFrameIsNeverInflatedPastItsDeclaredSize(t *testing.T) {
	for _, method := range []compress.Method{compress.LZ4, compress.ZSTD} {
		framed := []byte(framesOf(t, method, strings.Repeat("\x00", 12<<20), 12<<20))
		binary.LittleEndian.PutUint32(framed[frame.ChecksumBytes+5:], 1<<20)
		var err error
		size := allocated(func() { _, err = readerOf("\x02\x00"+string(framed)).CopyData(nil, nil, compressed) })
		if !errors.Is(err, ErrMalformed) || size > 8<<20 {
			t.Errorf("%v: %d bytes were allocated: %v", method, size, err)
		}
	}
}

func TestTheCompressedEndHasAValidChecksum(t *testing.T) {
	got := make([]byte, len(emptyBlock))
	if _, err := io.ReadFull(compress.NewReader(bytes.NewReader(AppendEnd(nil, compressed)[2:])), got); err != nil || string(got) != emptyBlock {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestHeadersAndStringsAreParsed(t *testing.T) {
	for _, f := range []Format{plain, compressed} {
		packet := func(block string) []byte {
			if f.Compressed {
				block = framesOf(t, compress.LZ4, block, 20)
			}
			return []byte("\x01\x00" + block)
		}
		if got, err := ParseHeader(packet(goldenHeader), f); !slices.Equal(got, []Column{{"s", "String"}, {"a", "AggregateFunction(uniq, UInt8)"}}) {
			t.Errorf("got %v, %v", got, err)
		}
		if got, err := ParseString(packet(goldenBlock), f); got != "a" {
			t.Errorf("got %q, %v", got, err)
		}
		if _, err := ParseHeader(packet(goldenBlock), f); !errors.Is(err, ErrMalformed) {
			t.Errorf("rows as a header: got %v", err)
		}
		if _, err := ParseString(packet(oneColumn("UInt8", 1, "\x00")), f); !errors.Is(err, ErrMalformed) {
			t.Errorf("a number as a string: got %v", err)
		}
	}
}

// watchedSource calls before ahead of each read but the first.
type watchedSource struct {
	io.Reader
	before func()
	begun  bool
}

func (s *watchedSource) Read(p []byte) (int, error) {
	if s.begun {
		s.before()
	}
	s.begun = true
	return s.Reader.Read(p)
}

func TestAReplyLeavesInOneWriteAndItsLastByteWaits(t *testing.T) {
	r, out := readerOf("\x01\x00"+goldenBlock+"\x0e\x00"+goldenEvents+"\x05"), &counter{}
	r.Forward(out)
	for range 3 {
		if _, err := r.ReadReply(plain); err != nil || out.writes > 0 {
			t.Fatalf("%d writes before Flush: %v", out.writes, err)
		}
	}
	if err := r.Flush(); err != nil || out.writes != 1 {
		t.Errorf("%d writes: %v", out.writes, err)
	}
}

func TestNothingIsWithheldWhileWaitingBehindAFullFrame(t *testing.T) {
	stream := "\x01\x00" + framesOf(t, compress.LZ4, strings.Repeat("x", serverFrameBytes), serverFrameBytes) + "\x05"
	var out strings.Builder
	r := NewReader(&watchedSource{Reader: strings.NewReader(stream), before: func() {
		if out.String() != stream {
			t.Errorf("%d of %d bytes are forwarded", out.Len(), len(stream))
		}
	}})
	r.Forward(&out)
	if _, err := r.ReadReply(compressed); !errors.Is(err, io.ErrUnexpectedEOF) || out.String() != stream {
		t.Errorf("%d of %d bytes are forwarded: %v", out.Len(), len(stream), err)
	}
}
