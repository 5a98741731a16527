package answers

import (
	"io"
	"net/http"
	"sync"
	"time"
)

// Ending is how a recorded reply ended.
type Ending int

// After Failed, each of the readers who waited runs the query. After Abandoned, one of them does.
const (
	Failed    Ending = iota // in an error, or too large to keep
	Abandoned               // by its client
	Complete
)

// Recording copies one reply into the cache on its way to a client. While the
// reply fits, a slow client does not hold up the readers who wait for it.
// One goroutine calls Start, Write and Finish, in that order.
type Recording struct {
	// Header is stored with the reply. Set it before Finish.
	Header http.Header
	// State is what checks have shown both before and after the query, if anything. Set it before Finish.
	State Validator

	cache     *Cache
	key       Key
	validator Validator
	started   time.Time
	settled   chan struct{}
	ending    Ending // set before settled is closed

	client   io.Writer
	limit    int64
	reserved int64
	ended    bool
	grown    chan struct{} // wakes deliver, and is closed at the end
	done     chan struct{} // closed when deliver has returned

	mu        sync.Mutex // guards the fields below
	reply     []byte
	clientErr error
}

// Start names the client. It is written to from another goroutine until Finish
// returns. Calls after the first do nothing.
func (r *Recording) Start(client io.Writer) {
	if r.client != nil {
		return
	}
	r.client, r.limit = client, r.cache.MaxAnswerBytes()
	r.grown, r.done = make(chan struct{}, 1), make(chan struct{})
	go r.deliver()
}

// Write takes the next part of the reply. It fails once the client has failed.
func (r *Recording) Write(part []byte) (int, error) {
	if !r.ended {
		if r.keep(part) {
			return len(part), r.err()
		}
		r.end(Failed)
	}
	if err := r.err(); err != nil {
		return 0, err
	}
	return r.client.Write(part)
}

func (r *Recording) keep(part []byte) bool {
	reply := r.reply
	if needed := int64(len(reply) + len(part)); needed > int64(cap(reply)) || r.reserved == 0 {
		room := min(max(needed, 2*int64(cap(reply))), r.limit)
		if needed > room || !r.cache.reserve(room+entryOverhead-r.reserved) {
			return false
		}
		r.reserved = room + entryOverhead
		reply = append(make([]byte, 0, room), reply...)
	}
	reply = append(reply, part...)
	r.mu.Lock()
	r.reply = reply
	r.mu.Unlock()
	select {
	case r.grown <- struct{}{}:
	default:
	}
	return true
}

func (r *Recording) deliver() {
	defer close(r.done)
	sent := 0
	for range r.grown {
		r.mu.Lock()
		unsent := r.reply[sent:]
		r.mu.Unlock()
		if _, err := r.client.Write(unsent); err != nil {
			r.mu.Lock()
			r.clientErr = err
			r.mu.Unlock()
			return
		}
		sent += len(unsent)
	}
}

// Finish stores the reply if it is Complete, and returns when the client has
// all of it. Calls after the first only return the client's error.
func (r *Recording) Finish(ending Ending) error {
	switch {
	case r.ended:
	case ending == Complete && !r.keep(nil):
		r.end(Failed)
	default:
		r.end(ending)
	}
	return r.err()
}

func (r *Recording) end(ending Ending) {
	r.ended = true
	reply := &Answer{Header: r.Header, Reply: r.reply, Started: r.started, validator: r.validator, state: r.State, cache: r.cache, holders: 1}
	r.cache.settle(r, ending, reply)
	if r.grown != nil {
		close(r.grown)
		<-r.done
	}
	r.reply = nil
	if r.reserved > 0 {
		reply.Close()
	}
}

// Kept reports whether the whole reply had room. Call it after Finish.
func (r *Recording) Kept() bool { return r.ending == Complete }

func (r *Recording) err() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.clientErr
}
