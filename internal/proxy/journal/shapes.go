package journal

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	maxShapes = 1000
	// shapeLife is how long a shape is kept after its last read.
	shapeLife = 24 * time.Hour
)

// Read is one finished read.
type Read struct {
	Shape  uint64 // equal for statements that differ only in their literals
	Caller string
	SQL    string // with literals masked
	// Treatment is what the proxy did with it. A kept answer leaves the shape's as it was.
	Treatment string
	Kept      bool
	Time      time.Duration
	RowsRead  uint64
}

// Shape sums up one caller's reads of one shape.
type Shape struct {
	Caller, SQL, Treatment string
	Reads, Kept            int
	Time, Longest          time.Duration
	RowsRead               uint64
	Last                   time.Time
}

// MeanTime includes the reads that got a kept answer.
func (s Shape) MeanTime() time.Duration { return s.Time / time.Duration(s.Reads) }

type shapeKey struct {
	shape  uint64
	caller string
}

// Shapes keeps those that have taken the most time. It is safe for concurrent use, and the zero value is ready.
type Shapes struct {
	mu     sync.Mutex // guards shapes
	shapes map[shapeKey]*Shape
}

// Add counts a read towards its shape.
func (s *Shapes) Add(read Read) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key, now := shapeKey{read.Shape, read.Caller}, time.Now()
	shape := s.shapes[key]
	if shape == nil {
		s.makeRoom(now)
		shape = &Shape{Caller: read.Caller, SQL: read.SQL, Treatment: read.Treatment}
		s.shapes[key] = shape
	}
	if read.Kept {
		shape.Kept++
	} else {
		shape.Treatment = read.Treatment
	}
	shape.Reads++
	shape.Time += read.Time
	shape.RowsRead += read.RowsRead
	shape.Longest, shape.Last = max(shape.Longest, read.Time), now
}

// makeRoom drops the cheaper half at once, so that a new shape has time to add up before it is judged.
func (s *Shapes) makeRoom(now time.Time) {
	if s.shapes == nil {
		s.shapes = map[shapeKey]*Shape{}
	}
	if len(s.shapes) < maxShapes {
		return
	}
	ranked := s.ranked(now)
	kept := map[*Shape]bool{}
	for _, shape := range ranked[:min(len(ranked), maxShapes/2)] {
		kept[shape] = true
	}
	maps.DeleteFunc(s.shapes, func(_ shapeKey, shape *Shape) bool { return !kept[shape] })
}

func (s *Shapes) ranked(now time.Time) []*Shape {
	current := slices.DeleteFunc(slices.Collect(maps.Values(s.shapes)), func(shape *Shape) bool { return now.Sub(shape.Last) >= shapeLife })
	slices.SortFunc(current, func(a, b *Shape) int { return cmp.Or(cmp.Compare(b.Time, a.Time), cmp.Compare(a.SQL, b.SQL)) })
	return current
}

// Ranked returns a copy of the shapes that are current at that time, the most expensive first.
func (s *Shapes) Ranked(now time.Time) (shapes []Shape) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, shape := range s.ranked(now) {
		shapes = append(shapes, *shape)
	}
	return shapes
}

// Reset forgets all shapes.
func (s *Shapes) Reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shapes = nil
}
