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
	ErrBudget      = errors.New("this user's inserts that are being held have used up its share of spool.max_total_bytes")
)

var chunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// Store accounts for all spools of a proxy. The zero value is ready for concurrent use.
type Store struct {
	// Memory is charged for what is held in memory. Without room there, a spool goes to disk sooner.
	Memory *memory.Hold

	disk     atomic.Int64 // bytes in files
	reserved atomic.Int64 // memory taken for chunks

	mu     sync.Mutex // guards the fields below
	total  int64
	byUser map[string]int64 // of those who hold any
}

// take keeps a user to half of what the others leave of the limit, so that there is always room for the next.
func (s *Store) take(user string, n, limit, overdraft int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	own := s.byUser[user]
	if own+n > (limit-(s.total-own))/2+overdraft {
		return false
	}
	if s.byUser == nil {
		s.byUser = map[string]int64{}
	}
	s.total, s.byUser[user] = s.total+n, own+n
	return true
}

func (s *Store) give(user string, n int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.total -= n
	if left := s.byUser[user] - n; left > 0 {
		s.byUser[user] = left
	} else {
		delete(s.byUser, user)
	}
}

// Usage returns the bytes held now.
func (s *Store) Usage() (inMemory, disk int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	disk = s.disk.Load()
	return max(s.total-disk, 0), disk
}

// Spool is one upload. Write to it, then read it any number of times, then close it.
type Spool struct {
	store  *Store
	user   string
	limits policy.Spool
	size   int64
	// overdraft is how far this spool may take its user past its share.
	overdraft int64

	head       []*[chunkSize]byte
	inMemory   int64
	file       *os.File // holds what follows head
	sizeOnDisk int64

	mu     sync.RWMutex // keeps readers off chunks that Close has passed on
	closed bool
}

// New returns an empty spool that counts against a user's share. It holds no resources yet.
func (s *Store) New(user string, limits policy.Spool) *Spool {
	return &Spool{store: s, user: user, limits: limits}
}

// Size is the number of bytes held.
func (s *Spool) Size() int64 { return s.size }

// Overdraw lets this spool take its user n bytes further past its share. A Write that failed with ErrBudget may then be repeated.
func (s *Spool) Overdraw(n int64) { s.overdraft += n }

// Write keeps all of p or, with an error, none. What it held before stays
// readable after an error, but no more may be written.
func (s *Spool) Write(p []byte) (int, error) {
	n := int64(len(p))
	if s.size+n > s.limits.MaxInsertBytes {
		return 0, ErrInsertLimit
	}
	if !s.store.take(s.user, n, s.limits.MaxTotalBytes, s.overdraft) {
		return 0, ErrBudget
	}
	if s.file == nil && s.grow(s.size+n) {
		s.writeMemory(p)
	} else if err := s.writeFile(p); err != nil {
		s.store.give(s.user, n)
		return 0, fmt.Errorf("write the spool file: %w", err)
	}
	s.size += n
	return len(p), nil
}

// grow reports whether memory has room for size bytes.
func (s *Spool) grow(size int64) bool {
	if size > s.limits.MemoryBytes {
		return false
	}
	for int64(len(s.head))*chunkSize < size {
		if s.store.reserved.Add(chunkSize) > fullSpools*max(s.limits.MemoryBytes, chunkSize) || !s.store.Memory.TryTake(chunkSize) {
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
	s.store.give(s.user, s.size)
}
