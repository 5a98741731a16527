package httpproxy

import (
	"sync"

	"chproxy-dedup/internal/proxy/memory"
)

const (
	relayBufferBytes = 64 << 10
	// smallBufferBytes are a part of what every request is charged.
	smallBufferBytes = 4 << 10
)

var relayBuffers = sync.Pool{New: func() any { return new([relayBufferBytes]byte) }}

// borrowBuffer returns a buffer to copy a body through: a small one while the user's memory is short.
func borrowBuffer(hold *memory.Hold) (buffer []byte, release func()) {
	if !hold.TakeSpare(relayBufferBytes) {
		return make([]byte, smallBufferBytes), func() {}
	}
	large := relayBuffers.Get().(*[relayBufferBytes]byte)
	return large[:], func() {
		relayBuffers.Put(large)
		hold.Give(relayBufferBytes)
	}
}
