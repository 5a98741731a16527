package decompress

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ClickHouse/ch-go/compress"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"chproxy-dedup/internal/proxy/memory"
	"chproxy-dedup/internal/proxy/statement"
)

func zstdOf(t testing.TB, text string, windowSize int) []byte {
	var encoded bytes.Buffer
	writer, err := zstd.NewWriter(&encoded, zstd.WithWindowSize(windowSize), zstd.WithEncoderConcurrency(1))
	if err == nil {
		_, err = io.WriteString(writer, text)
	}
	// After a flush the frame states its window, not the size of its content.
	if err != nil || errors.Join(writer.Flush(), writer.Close()) != nil {
		t.Fatal("cannot encode: ", err)
	}
	return encoded.Bytes()
}

func xzOf(t testing.TB, text string, dictionary int) []byte {
	var encoded bytes.Buffer
	writer, err := xz.WriterConfig{DictCap: dictionary}.NewWriter(&encoded)
	if err == nil {
		_, err = io.WriteString(writer, text)
	}
	if err != nil || writer.Close() != nil {
		t.Fatal("cannot encode: ", err)
	}
	return encoded.Bytes()
}

// decodeAll takes "frames" for decompress=1.
func decodeAll(hold *memory.Hold, encoding string, body []byte) (string, error) {
	decoded := Frames(bytes.NewReader(body), true, hold)
	if encoding != "frames" {
		var err error
		if decoded, err = ContentEncoding(bytes.NewReader(body), encoding, hold); err != nil {
			return "", err
		}
	}
	text, err := io.ReadAll(decoded)
	return string(text), err
}

func TestADecoderWaitsForTheMemoryThatItsBodyAsksFor(t *testing.T) {
	const large = 32 << 20
	framed := func(size int) []byte {
		writer := compress.NewWriter(compress.LevelZero, compress.ZSTD)
		if err := writer.Compress(make([]byte, size)); err != nil {
			t.Fatal(err)
		}
		return writer.Data
	}
	for encoding, bodies := range map[string]struct{ ordinary, large []byte }{
		"zstd":   {zstdOf(t, "a", 8<<20), slices.Concat(zstdOf(t, "a", 1<<10), zstdOf(t, "b", large))},
		"xz":     {xzOf(t, "a", 1<<20), xzOf(t, "a", large)},
		"frames": {framed(1 << 20), slices.Concat(framed(1), framed(large))},
	} {
		budget := memory.New(func() int64 { return 96 << 20 })
		ann := func() (string, error) { return "ann", nil }
		hog := budget.Request(t.Context(), 0, ann)
		if err := hog.Take(40 << 20); err != nil {
			t.Fatal(err)
		}
		impatient := budget.Request(t.Context(), time.Millisecond, ann)
		if _, err := decodeAll(impatient, encoding, bodies.ordinary); err != nil {
			t.Errorf("%s with an ordinary window: %v", encoding, err)
		}
		impatient.Release()
		_, err := decodeAll(impatient, encoding, bodies.large)
		if refusal, ok := errors.AsType[*statement.Refusal](err); !ok || refusal.Reason != "window_memory" {
			t.Errorf("%s with a large window and no room: %v", encoding, err)
		}
		impatient.Release()
		go hog.Release()
		patient := budget.Request(t.Context(), time.Minute, ann)
		if _, err := decodeAll(patient, encoding, bodies.large); err != nil {
			t.Errorf("%s with a large window, once there is room: %v", encoding, err)
		}
	}
}

func TestZstdFramesEndWhereTheirBlocksDoAndACutOneIsAnError(t *testing.T) {
	noise := make([]byte, 1500)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	// These make raw, repeated and compressed blocks.
	text := string(noise) + strings.Repeat("a", 3000) + strings.Repeat("some text ", 200)
	skippable := append(binary.LittleEndian.AppendUint32([]byte{0x50, 0x2a, 0x4d, 0x18}, 2), "xx"...)
	frames := [][]byte{zstdOf(t, text, 1<<10), skippable, zstdOf(t, "end", 1<<20)}
	body := slices.Concat(frames...)
	wholeAt := map[int]string{0: "", len(frames[0]): text, len(frames[0]) + len(skippable): text, len(body): text + "end"}
	for length := range len(body) + 1 {
		got, err := decodeAll(nil, "zstd", body[:length])
		if want, whole := wholeAt[length]; whole != (err == nil) || whole && got != want {
			t.Fatalf("%d of %d bytes give %d bytes and the error %v", length, len(body), len(got), err)
		}
	}
}
