// Package spool holds an upload until it is complete: its start in memory, and
// the rest in a private file that has no name, so that a crash leaves nothing.
package spool

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"

	"chproxy-dedup/internal/proxy/memory"
	"chproxy-dedup/policy"
)

const (
	chunkSize = 64 << 10
	// fullSpools is how many spools can have all of their memory at once. Others go to disk sooner.
	fullSpools = 4
)

// The limits that a Write can meet. Any other error is the disk's.
var (
	ErrInsertLimit = errors.New("the insert is larger than spool.max_insert_bytes")
	ErrBudget      = errors.New("the inserts being held have used up spool.max_total_bytes")
)

var chunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// Store accounts for all spools of a proxy. The zero value is ready for concurrent use.
type Store struct {
	// Memory is charged for what is held in memory. Without room there, a spool goes to disk sooner.
	Memory *memory.Hold

	total    atomic.Int64 // bytes held
	disk     atomic.Int64 // those of them in files
	reserved atomic.Int64 // memory taken for chunks
}

// Usage returns the bytes held now.
func (s *Store) Usage() (inMemory, disk int64) {
	disk = s.disk.Load()
	return max(s.total.Load()-disk, 0), disk
}

// Spool is one upload. Write to it, then read it any number of times, then close it.
type Spool struct {
	store  *Store
	limits policy.Spool
	size   int64

	head       []*[chunkSize]byte
	inMemory   int64
	file       *os.File // holds what follows head
	sizeOnDisk int64

	mu     sync.RWMutex // keeps readers off chunks that Close has passed on
	closed bool
}

// New returns an empty spool, which holds no resources yet.
func (s *Store) New(limits policy.Spool) *Spool { return &Spool{store: s, limits: limits} }

// Size is the number of bytes held.
func (s *Spool) Size() int64 { return s.size }

// Write keeps all of p or, with an error, none. What it held before stays
// readable after an error, but no more may be written.
func (s *Spool) Write(p []byte) (int, error) {
	n := int64(len(p))
	if s.size+n > s.limits.MaxInsertBytes {
		return 0, ErrInsertLimit
	}
	if !take(&s.store.total, n, s.limits.MaxTotalBytes) {
		return 0, ErrBudget
	}
	if s.file == nil && s.grow(s.size+n) {
		s.writeMemory(p)
	} else if err := s.writeFile(p); err != nil {
		s.store.total.Add(-n)
		return 0, fmt.Errorf("write the spool file: %w", err)
	}
	s.size += n
	return len(p), nil
}

// take adds n to a counter, unless that would pass the limit.
func take(counter *atomic.Int64, n, limit int64) bool {
	if counter.Add(n) > limit {
		counter.Add(-n)
		return false
	}
	return true
}

// grow reports whether memory has room for size bytes.
func (s *Spool) grow(size int64) bool {
	if size > s.limits.MemoryBytes {
		return false
	}
	for int64(len(s.head))*chunkSize < size {
		if !take(&s.store.reserved, chunkSize, fullSpools*max(s.limits.MemoryBytes, chunkSize)) {
			return false
		}
		if !s.store.Memory.TryTake(chunkSize) {
			s.store.reserved.Add(-chunkSize)
			return false
		}
		s.head = append(s.head, chunks.Get().(*[chunkSize]byte))
	}
	return true
}

func (s *Spool) writeMemory(p []byte) {
	for len(p) > 0 {
		n := copy(s.head[s.inMemory/chunkSize][s.inMemory%chunkSize:], p)
		s.inMemory += int64(n)
		p = p[n:]
	}
}

func (s *Spool) writeFile(p []byte) error {
	if s.file == nil {
		file, err := os.CreateTemp(s.limits.Dir, "chproxy-dedup-spool-")
		if err != nil {
			return err
		}
		s.file = file
		if err := os.Remove(file.Name()); err != nil {
			return err
		}
	}
	if _, err := s.file.Write(p); err != nil {
		return err
	}
	s.sizeOnDisk += int64(len(p))
	s.store.disk.Add(int64(len(p)))
	return nil
}

// WriteTo sends all that is held, by sendfile where w allows it. Calls must not overlap.
func (s *Spool) WriteTo(w io.Writer) (int64, error) {
	head := s.buffers()
	sent, err := head.WriteTo(w)
	if err != nil || s.sizeOnDisk == 0 {
		return sent, err
	}
	if _, err := s.file.Seek(0, io.SeekStart); err != nil {
		return sent, err
	}
	n, err := io.CopyN(w, s.file, s.sizeOnDisk)
	return sent + n, err
}

func (s *Spool) buffers() net.Buffers {
	var buffers net.Buffers
	for start := int64(0); start < s.inMemory; start += chunkSize {
		buffers = append(buffers, s.head[start/chunkSize][:min(chunkSize, s.inMemory-start)])
	}
	return buffers
}

// Reader reads all that is held. It may be left to a goroutine that outlives
// the spool, such as an HTTP transport's: after Close it fails.
func (s *Spool) Reader() io.Reader {
	head := s.buffers()
	if s.sizeOnDisk == 0 {
		return &reader{s, &head}
	}
	return &reader{s, io.MultiReader(&head, io.NewSectionReader(s.file, 0, s.sizeOnDisk))}
}

// ReadLast fills p with the last bytes that are held, of which there must be enough.
func (s *Spool) ReadLast(p []byte) error {
	at := s.size - int64(len(p))
	for len(p) > 0 && at < s.inMemory {
		n := copy(p[:min(int64(len(p)), s.inMemory-at)], s.head[at/chunkSize][at%chunkSize:])
		p, at = p[n:], at+int64(n)
	}
	if len(p) == 0 {
		return nil
	}
	_, err := s.file.ReadAt(p, at-s.inMemory)
	return err
}

type reader struct {
	spool *Spool
	held  io.Reader
}

func (r *reader) Read(p []byte) (int, error) {
	r.spool.mu.RLock()
	defer r.spool.mu.RUnlock()
	if r.spool.closed {
		return 0, os.ErrClosed
	}
	return r.held.Read(p)
}

// Close gives back the memory, the file and the budget. It may be called again.
func (s *Spool) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	s.closed = true
	for _, chunk := range s.head {
		chunks.Put(chunk)
	}
	if s.file != nil {
		s.file.Close()
	}
	s.store.reserved.Add(-int64(len(s.head)) * chunkSize)
	s.store.Memory.Give(int64(len(s.head)) * chunkSize)
	s.store.disk.Add(-s.sizeOnDisk)
	s.store.total.Add(-s.size)
}
