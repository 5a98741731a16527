package spool

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"chproxy-dedup/policy"
)

func limits(t *testing.T) policy.Spool {
	return policy.Spool{Dir: t.TempDir(), MemoryBytes: 3 * chunkSize, MaxInsertBytes: 1 << 20, MaxTotalBytes: 1 << 30}
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

// fill writes until data ends or a write fails.
func fill(s *Spool, data []byte) error {
	for piece := range slices.Chunk(data, 10_007) {
		if _, err := s.Write(piece); err != nil {
			return err
		}
	}
	return nil
}

func expectHeld(t *testing.T, s *Spool, want []byte) {
	t.Helper()
	for range 2 {
		var sent bytes.Buffer
		if _, err := s.WriteTo(&sent); err != nil || !bytes.Equal(sent.Bytes(), want) {
			t.Errorf("WriteTo gave %d bytes, want %d: %v", sent.Len(), len(want), err)
		}
		if read, err := io.ReadAll(s.Reader()); err != nil || !bytes.Equal(read, want) {
			t.Errorf("Reader gave %d bytes, want %d: %v", len(read), len(want), err)
		}
	}
}

func TestEverySizeComesBackWholeAndLeavesNoFile(t *testing.T) {
	for _, size := range []int{0, 1, chunkSize, 3*chunkSize - 1, 3 * chunkSize, 3*chunkSize + 1, 1 << 20} {
		var store Store
		limits, data := limits(t), noise(size)
		s := store.New("ann", limits)
		if err := fill(s, data); err != nil {
			t.Fatal(err)
		}
		expectHeld(t, s, data)
		if names, err := os.ReadDir(limits.Dir); err != nil || len(names) > 0 {
			t.Errorf("size %d: the folder holds %v: %v", size, names, err)
		}
		if memory, disk := store.Usage(); memory > limits.MemoryBytes || memory+disk != int64(size) {
			t.Errorf("size %d: %d in memory and %d on disk", size, memory, disk)
		}
		s.Close()
		s.Close()
		if memory, disk := store.Usage(); memory != 0 || disk != 0 || store.reserved.Load() != 0 {
			t.Errorf("size %d: %d in memory and %d on disk after Close", size, memory, disk)
		}
	}
}

func TestRefusedWriteLosesNothingBeforeIt(t *testing.T) {
	for want, change := range map[error]func(*policy.Spool){
		ErrInsertLimit: func(l *policy.Spool) { l.MaxInsertBytes = 500_000 },
		ErrBudget:      func(l *policy.Spool) { l.MaxTotalBytes = 500_000 },
		os.ErrNotExist: func(l *policy.Spool) { l.Dir = filepath.Join(l.Dir, "absent") },
	} {
		var store Store
		limits, data := limits(t), noise(1<<20)
		change(&limits)
		s := store.New("ann", limits)
		if err := fill(s, data); !errors.Is(err, want) || s.Size() == 0 {
			t.Errorf("got %v after %d bytes, want %v", err, s.Size(), want)
		}
		expectHeld(t, s, data[:s.Size()])
		s.Close()
		if memory, disk := store.Usage(); memory != 0 || disk != 0 {
			t.Errorf("%v: %d in memory and %d on disk after Close", want, memory, disk)
		}
	}
}

func TestManySpoolsShareBoundedMemory(t *testing.T) {
	var store Store
	limits, data := limits(t), noise(3*chunkSize)
	for range 5 * fullSpools {
		s := store.New("ann", limits)
		defer s.Close()
		if err := fill(s, data); err != nil {
			t.Fatal(err)
		}
		expectHeld(t, s, data)
	}
	if memory, _ := store.Usage(); memory > fullSpools*limits.MemoryBytes {
		t.Errorf("%d bytes in memory", memory)
	}
}

func TestAUserAtItsShareLeavesRoomForOthers(t *testing.T) {
	var store Store
	limits, data := limits(t), noise(1<<20)
	limits.MaxTotalBytes = 1 << 20
	for _, user := range []string{"ann", "bob", "cy"} {
		inMemory, disk := store.Usage()
		share := (limits.MaxTotalBytes - inMemory - disk) / 2
		first, second := store.New(user, limits), store.New(user, limits)
		defer first.Close()
		defer second.Close()
		if err := fill(first, data[:share]); err != nil {
			t.Fatalf("%s, within its share: %v", user, err)
		}
		if err := fill(second, data[:1]); !errors.Is(err, ErrBudget) {
			t.Errorf("%s, past its share: %v", user, err)
		}
		second.Overdraw(1)
		if err := fill(second, data[:1]); err != nil {
			t.Errorf("%s, with an overdraft: %v", user, err)
		}
	}
}

func TestReaderNeverSeesTheNextUpload(t *testing.T) {
	s := new(Store).New("ann", limits(t))
	if err := fill(s, noise(100)); err != nil {
		t.Fatal(err)
	}
	late := s.Reader()
	s.Close()
	if data, err := io.ReadAll(late); len(data) > 0 || !errors.Is(err, os.ErrClosed) {
		t.Errorf("read %d bytes after Close: %v", len(data), err)
	}
}
