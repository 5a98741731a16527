// Package httpproxy serves ClickHouse's HTTP interface. It reads a request as
// the server would, gives it to the pipeline, and streams the reply back.
//
// What goes upstream is rebuilt from what was understood: the body is decoded
// and a form is written afresh. So the server cannot find a statement in a
// request where the proxy saw another.
package httpproxy

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"chproxy-dedup/internal/insert/spool"
	"chproxy-dedup/internal/listen/gate"
	"chproxy-dedup/internal/proxy/pipeline"
	"chproxy-dedup/internal/proxy/statement"
)

const (
	// maxHeaderBytes leaves room for ClickHouse's longest URL, of 1 MiB.
	maxHeaderBytes = 2 << 20
	// idleTimeout is longer than drivers and load balancers keep an unused
	// connection, so that they are the ones to close it.
	idleTimeout = 15 * time.Minute
	// A statement outlives the end of its client's stream by this share of the
	// handshake timeout. ClickHouse serves a client that closes its sending half,
	// or sends an INSERT and leaves, and neither can be told from one that gave up.
	partingShare = 10
)

// Config is what a Server works with. Every field is required.
type Config struct {
	Pipeline *pipeline.Pipeline
	Spools   *spool.Store
	Log      *slog.Logger
}

// Server is the HTTP listener.
type Server struct {
	Config
	web *http.Server
	// lifetime ends when a drain runs out of time.
	lifetime context.Context
	cut      context.CancelFunc
	// connections counts those whose goroutine may still run a request.
	connections sync.WaitGroup
	knownLogins *lru.Cache[loginKey, struct{}] // see exchange.authenticate
}

type connKey struct{}

func connOf(r *http.Request) net.Conn { return r.Context().Value(connKey{}).(net.Conn) }

// New returns a server that is not listening yet.
func New(config Config) *Server {
	s := &Server{Config: config}
	s.knownLogins, _ = lru.New[loginKey, struct{}](maxKnownLogins) // fails only for a size below one
	s.lifetime, s.cut = context.WithCancel(context.Background())
	s.web = &http.Server{
		Handler:           http.HandlerFunc(s.handle),
		ReadHeaderTimeout: config.Pipeline.Policy().Limits.HandshakeTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          slog.NewLogLogger(config.Log.Handler(), slog.LevelWarn),
		BaseContext:       func(net.Listener) context.Context { return s.lifetime },
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
		ConnState: s.follow,
	}
	return s
}

func (s *Server) follow(conn net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		s.connections.Add(1)
	case http.StateIdle:
		gate.AwaitHead(conn, true)
	case http.StateClosed:
		gate.AwaitHead(conn, false)
		s.connections.Done()
	}
}

// Serve accepts clients. It returns nil after Shutdown.
func (s *Server) Serve(listener net.Listener) error {
	if err := s.web.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Shutdown closes idle connections and waits for running statements. When ctx
// ends it cuts those that are left, and returns ctx's error.
func (s *Server) Shutdown(ctx context.Context) error {
	err := s.web.Shutdown(ctx)
	s.web.Close()
	s.cut()
	s.connections.Wait()
	return err
}

func (s *Server) handle(w http.ResponseWriter, r *http.Request) {
	gate.AwaitHead(connOf(r), false)
	ctx, cancel := context.WithCancel(s.lifetime)
	defer cancel()
	x := &exchange{Server: s, ctx: ctx, left: func() bool { return r.Context().Err() != nil || ctx.Err() != nil }}
	x.job = s.Pipeline.Admit(ctx, statement.HTTP, x.authenticate)
	defer x.job.End(nil)
	handshake := x.job.Policy.Limits.HandshakeTimeout
	defer context.AfterFunc(r.Context(), func() { time.AfterFunc(handshake/partingShare, cancel) })()
	x.client = newClient(w, r, handshake)
	x.serve(r)
	x.client.finish()
}
