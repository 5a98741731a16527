package native

import (
	"io"
	"sync"
)

// maxHeldBytes covers the whole reply to most short reads.
const maxHeldBytes = 16 << 10

// output is where a reply goes. It tells a failure to write from a failure to
// read. While holding, it joins small writes: the server sends even one row in
// some five pieces, and each would wake the client.
type output struct {
	used bool // only for the goroutine that calls Write

	mu      sync.Mutex // guards the fields below, and is held while writing
	w       io.Writer
	holding bool
	held    []byte
	err     error
}

func (o *output) Write(p []byte) (int, error) {
	o.used = true
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.holding && len(o.held)+len(p) <= maxHeldBytes {
		o.held = append(o.held, p...)
		return len(p), nil
	}
	if o.releaseLocked(); o.err != nil {
		return 0, o.err
	}
	var n int
	n, o.err = o.w.Write(p)
	return n, o.err
}

// release writes what is held, ends the holding, and returns the first error of any write.
func (o *output) release() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.releaseLocked()
	return o.err
}

func (o *output) releaseLocked() {
	if len(o.held) > 0 {
		_, o.err = o.w.Write(o.held)
	}
	o.holding, o.held = false, nil
}
