package insert

import (
	"sync/atomic"
	"syscall"
	"time"

	"chproxy-dedup/internal/wire"
)

// A closed socket answers a write with a reset within resetPatience.
const (
	resetPatience = 250 * time.Millisecond
	resetPoll     = 2 * time.Millisecond
)

// writer is the client of one insert, once it has sent all of it.
type writer struct {
	socket syscall.Conn // nil if it is unknown
	// answered is set just before the reply's end is written, and hadClosed tells whether the client had closed by then.
	answered, hadClosed atomic.Bool
}

// isGone reports whether the writer will not learn of its success. It does not block.
func (w *writer) isGone() bool {
	if w.socket == nil {
		return false
	}
	closed, reset := wire.Hangup(w.socket)
	// Read second, so that a client which closes on getting its answer does not count as gone.
	if w.answered.Load() {
		return w.hadClosed.Load() && reset
	}
	return closed
}

// answer writes the reply's end, and reports whether it arrived as far as TCP shows. A client that has
// closed only its sending half still reads. It is told from one that has left by the reset that a write provokes.
func (w *writer) answer(write func(flush bool) error) (arrived bool, _ error) {
	closed := w.isGone()
	w.hadClosed.Store(closed)
	w.answered.Store(true)
	if err := write(closed); err != nil {
		return false, err
	}
	for deadline := time.Now().Add(resetPatience); closed && time.Now().Before(deadline); time.Sleep(resetPoll) {
		if w.isGone() {
			return false, nil
		}
	}
	return true, nil
}
