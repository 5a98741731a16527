package protocol

import (
	"encoding/binary"
	"errors"
	"runtime"
	"strings"
	"testing"
)

func mustQuery(t *testing.T, packet string, revision uint64) *Query {
	t.Helper()
	q, err := readerOf(packet).ReadQuery(revision, 100)
	if err != nil {
		t.Fatal(err)
	}
	return q
}

func TestAnUnchangedQueryIsWrittenByteForByte(t *testing.T) {
	for packet, revision := range map[string]uint64{
		goldenQuery: MaxRevision, goldenSecondaryQuery: MaxRevision, goldenAnonymousQuery: MaxRevision, goldenOldestQuery: MinRevision,
	} {
		if got := mustQuery(t, packet, revision).Append(nil); string(got) != packet {
			t.Errorf("got %q, want %q", got, packet)
		}
	}
}

func TestASpliceOverridesASettingAndKeepsTheRest(t *testing.T) {
	original := mustQuery(t, goldenQuery, MaxRevision)
	changed := *original
	changed.Text = "SELECT 1 FINAL"
	changed.Set("max_threads", "9")
	want := strings.NewReplacer(
		"\x08SELECT 1", "\x0eSELECT 1 FINAL",
		"\x0bmax_threads\x01\x012\x04beta\x0c\x011", "\x04beta\x0c\x011\x0bmax_threads\x01\x019").Replace(goldenQuery)
	if got := changed.Append(nil); string(got) != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := original.Append(nil); string(got) != goldenQuery {
		t.Errorf("the original became %q", got)
	}
}

func TestShapeTellsStagesApart(t *testing.T) {
	partial := mustQuery(t, goldenSecondaryQuery, MaxRevision)
	if whole := partial.Aside(partial.Text); whole.Shape() == partial.Shape() {
		t.Errorf("both have the shape %q", whole.Shape())
	}
}

func TestTheLimitCoversTextSettingsAndParametersTogether(t *testing.T) {
	size := uint64(len("max_threads2beta1SELECT 1p'x'"))
	if _, err := readerOf(goldenQuery).ReadQuery(MaxRevision, size); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	if _, err := readerOf(goldenQuery).ReadQuery(MaxRevision, size-1); !errors.Is(err, ErrTooLarge) {
		t.Errorf("past the limit: got %v", err)
	}
	crowded := "\x01\x00\x00" + strings.Repeat("\x01a\x00\x00", maxSettings+1)
	if _, err := readerOf(crowded).ReadQuery(MaxRevision, 1<<30); !errors.Is(err, ErrTooLarge) {
		t.Errorf("too many settings: got %v", err)
	}
}

// allocated returns the bytes that f allocates.
func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestALengthAllocatesNothingBeforeItsBytesArrive(t *testing.T) {
	packet := binary.AppendUvarint([]byte("\x01\x00\x00\x00\x00\x02\x00"), 1<<30)
	if size := allocated(func() { _, _ = readerOf(string(packet)).ReadQuery(MaxRevision, 1<<30) }); size > 1<<20 {
		t.Errorf("%d bytes were allocated", size)
	}
}
