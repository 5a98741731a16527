// Package native is the listener for ClickHouse's native protocol.
//
// Each client has one goroutine, which reads a request and gives it to the pipeline. That
// has it borrow an upstream connection and relay the reply. Unless that is a
// brief read's, a second goroutine follows what the client sends meanwhile. An idle
// client holds no buffer, and no upstream connection unless it has left state on one.
package native

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"chproxy-dedup/internal/insert/spool"
	"chproxy-dedup/internal/proxy/metrics"
	"chproxy-dedup/internal/proxy/pipeline"
	"chproxy-dedup/pool"
)

// acceptPause lets a shortage of file descriptors pass.
const acceptPause = 50 * time.Millisecond

// Config holds what a listener works with. All fields are required.
type Config struct {
	Pipeline *pipeline.Pipeline
	Pool     *pool.Pool
	Spools   *spool.Store
	Metrics  *metrics.Metrics
	Log      *slog.Logger
}

// Server serves native clients.
type Server struct {
	config  Config
	serving sync.WaitGroup

	mu       sync.Mutex // guards the fields below
	listener net.Listener
	clients  map[*client]struct{}
	draining bool
}

// New returns a server that does nothing until Serve.
func New(config Config) *Server {
	return &Server{config: config, clients: map[*client]struct{}{}}
}

// Serve accepts clients until Shutdown, and then returns net.ErrClosed. Call it once.
func (s *Server) Serve(listener net.Listener) error {
	s.mu.Lock()
	s.listener = listener
	if s.draining {
		listener.Close()
	}
	s.mu.Unlock()
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			s.admit(conn)
		case errors.Is(err, net.ErrClosed):
			return err
		default:
			s.config.Log.Warn("cannot accept a native client", "cause", err)
			time.Sleep(acceptPause)
		}
	}
}

func (s *Server) admit(conn net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.draining {
		conn.Close()
		return
	}
	c := newClient(&s.config, conn)
	s.clients[c] = struct{}{}
	s.serving.Go(func() {
		c.serve()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.clients, c)
	})
}

// Shutdown closes each client as soon as it is between statements. When ctx
// ends it cuts the rest, which stops their queries, and returns ctx's error.
func (s *Server) Shutdown(ctx context.Context) error {
	s.mu.Lock()
	s.draining = true
	if s.listener != nil {
		s.listener.Close()
	}
	s.mu.Unlock()
	s.eachClient((*client).drain)
	cancelCut := context.AfterFunc(ctx, func() { s.eachClient((*client).cut) })
	s.serving.Wait()
	if !cancelCut() {
		return ctx.Err()
	}
	return nil
}

// eachClient does not wait for act, since closing a TLS connection writes to it.
func (s *Server) eachClient(act func(*client)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.clients {
		go act(c)
	}
}
