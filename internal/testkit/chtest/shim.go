package chtest

import (
	"net"
	"sync"
	"testing"
)

// Chunk is what one read from a shim's connection returned.
type Chunk struct {
	Conn     int // counts from 1, in the order of arrival
	ToServer bool
	Data     []byte // valid during the call
}

// Filter says how many of a chunk's bytes pass, and whether both sides of the
// connection are then closed. Calls do not overlap. Health checks show up too.
type Filter func(Chunk) (pass int, cut bool)

// Shim relays TCP on loopback, and makes the faults that a server cannot.
type Shim struct {
	Address string
	stop    func()

	mu       sync.Mutex // guards the fields below, and is held during a Filter
	filter   Filter
	open     map[int]func()
	accepted int
}

// NewShim relays until the test ends. With several targets it is a load balancer that takes them in turn.
func NewShim(t testing.TB, targets ...string) *Shim {
	t.Helper()
	s, err := startShim(targets...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.stop)
	return s
}

func startShim(targets ...string) (*Shim, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &Shim{Address: listener.Addr().String(), open: map[int]func(){}}
	var accepting, relays sync.WaitGroup
	accepting.Go(func() {
		for turn := 0; ; turn++ {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			s.join(client, targets[turn%len(targets)], &relays)
		}
	})
	s.stop = func() {
		listener.Close()
		accepting.Wait()
		s.CutAll()
		relays.Wait()
	}
	return s, nil
}

func (s *Shim) join(client net.Conn, target string, relays *sync.WaitGroup) {
	server, err := net.Dial("tcp", target)
	if err != nil {
		client.Close()
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.accepted++
	id := s.accepted
	s.open[id] = func() {
		client.Close()
		server.Close()
	}
	relays.Go(func() { s.relay(Chunk{Conn: id, ToServer: true}, client, server) })
	relays.Go(func() { s.relay(Chunk{Conn: id}, server, client) })
}

func (s *Shim) relay(chunk Chunk, from, to net.Conn) {
	defer s.cut(chunk.Conn)
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		chunk.Data = buffer[:n]
		pass, cut := s.judge(chunk)
		if _, err := to.Write(buffer[:pass]); err != nil || cut {
			return
		}
	}
}

func (s *Shim) judge(chunk Chunk) (pass int, cut bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.filter == nil {
		return len(chunk.Data), false
	}
	return s.filter(chunk)
}

func (s *Shim) cut(id int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if closeBoth, ok := s.open[id]; ok {
		closeBoth()
		delete(s.open, id)
	}
}

// SetFilter applies to open connections too. With nil everything passes.
func (s *Shim) SetFilter(filter Filter) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.filter = filter
}

// Sever cuts every connection, new ones too, until SetFilter is called.
func (s *Shim) Sever() {
	s.SetFilter(func(Chunk) (int, bool) { return 0, true })
	s.CutAll()
}

// CutAll closes every open connection.
func (s *Shim) CutAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, closeBoth := range s.open {
		closeBoth()
	}
	clear(s.open)
}

// Connections returns how many are open, and how many there have been.
func (s *Shim) Connections() (open, accepted int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.open), s.accepted
}
