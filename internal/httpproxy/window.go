package httpproxy

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// maxWindowBytes bounds the memory that a compressed body can ask for. It is
	// ClickHouse's default for zstd, and the largest frame that its Go drivers write.
	maxWindowBytes = 128 << 20
	// ordinaryWindowBytes is the most that gzip, br, lz4, bz2 or snappy can need,
	// and enough for zstd and xz at their usual levels. It never has to wait.
	ordinaryWindowBytes = 16 << 20
	// sharedWindowBytes is what all larger windows may hold together. A header
	// of a few bytes, from anybody, is enough to ask for the largest.
	sharedWindowBytes = 2 * maxWindowBytes
)

// window is the memory that one request's decoders hold.
type window struct {
	ctx      context.Context
	patience time.Duration
	shared   *semaphore.Weighted
	size     int64
	charged  int64
}

// widen waits until there is room for a decoder to grow from *held to size
// bytes. The room stays reserved until release.
func (w *window) widen(held *int64, size int64) error {
	if size <= *held {
		return nil
	}
	w.size, *held = w.size+size-*held, size
	if w.size <= ordinaryWindowBytes {
		return nil
	}
	// Requests that waited with their old share in hand could block each other.
	w.release()
	ctx, cancel := context.WithTimeout(w.ctx, w.patience)
	defer cancel()
	wanted := min(w.size, sharedWindowBytes)
	if w.shared.Acquire(ctx, wanted) != nil {
		return tooManyWindows()
	}
	w.charged = wanted
	return nil
}

func (w *window) release() {
	if w.charged > 0 {
		w.shared.Release(w.charged)
		w.charged = 0
	}
}
