package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"chproxy-dedup/internal/listen/gate"
	"chproxy-dedup/internal/listen/httpproxy"
	"chproxy-dedup/internal/listen/native"
	"chproxy-dedup/internal/proxy/admin"
	"chproxy-dedup/internal/proxy/metrics"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/policy"
	"chproxy-dedup/pool"
)

type sockets struct {
	native, http, admin *net.TCPListener
}

func bind(listen policy.Listen) (sockets, error) {
	var failures []error
	open := func(key, address string) *net.TCPListener {
		listener, err := net.Listen("tcp", address)
		if err != nil {
			failures = append(failures, fmt.Errorf("listen.%s: %w", key, err))
			return nil
		}
		return listener.(*net.TCPListener)
	}
	bound := sockets{open("native", listen.Native), open("http", listen.HTTP), open("admin", listen.Admin)}
	if failures != nil {
		bound.close()
	}
	return bound, errors.Join(failures...)
}

func (s sockets) close() {
	for _, listener := range []*net.TCPListener{s.native, s.http, s.admin} {
		if listener != nil {
			listener.Close()
		}
	}
}

// Addresses returns where the proxy listens, with any port 0 resolved.
func (s *Server) Addresses() (native, http, admin string) {
	return s.sockets.native.Addr().String(), s.sockets.http.Addr().String(), s.sockets.admin.Addr().String()
}

// service is a listener for clients.
type service interface {
	Serve(net.Listener) error
	// Shutdown lets running statements end, and cuts them when ctx does.
	Shutdown(ctx context.Context) error
}

func (s *Server) serve(ctx context.Context) error {
	defer s.sockets.close()
	connections := pool.New(func() pool.Limits { return pool.Limits(s.policy().Pool) })
	defer connections.Close()
	s.catalog.OnSessionLimit(connections.CloseIdle)
	entrance := gate.New(s.gateRules, s.metrics)
	services := map[net.Listener]service{
		entrance.Guard(s.sockets.native, statement.Native): native.New(native.Config{
			Pipeline: s.pipeline, Pool: connections, Spools: &s.spools, Metrics: s.metrics, Log: s.log,
		}),
		entrance.Guard(s.sockets.http, statement.HTTP): httpproxy.New(httpproxy.Config{
			Pipeline: s.pipeline, Spools: &s.spools, Log: s.log,
		}),
	}
	s.metrics.Watch(func() metrics.State {
		state := metrics.State{Upstreams: s.cluster.Upstreams()}
		state.PoolIdle, state.PoolBusy = connections.Size()
		state.CacheBytes, state.CacheAnswers = s.answers.Size()
		state.SpoolMemory, state.SpoolDisk = s.spools.Usage()
		state.SpoolBudget = s.policy().Spool.MaxTotalBytes
		return state
	})
	adminServer := &http.Server{
		Handler: admin.New(admin.Config{
			Version: s.options.Version, Metrics: s.metrics, Cluster: s.cluster, Policy: s.policyState,
			Recent: s.pipeline.Recent, Shapes: s.pipeline.Shapes, Draining: s.draining.Load, Faults: s.currentFaults, Drops: s.inserts.Drops,
			Replica: s.pipeline.Replicas().Status, Audit: s.pipeline.Audit().Report,
		}),
		ReadHeaderTimeout: s.policy().Limits.HandshakeTimeout,
	}

	var serving sync.WaitGroup
	defer serving.Wait()
	stopped := make(chan error, len(services)+1)
	for listener, service := range services {
		serving.Go(func() { stopped <- service.Serve(listener) })
	}
	// The admin port answers until the drain is over.
	serving.Go(func() { stopped <- adminServer.Serve(s.sockets.admin) })
	defer adminServer.Close()
	defer s.drain(services)

	nativeAddress, httpAddress, adminAddress := s.Addresses()
	s.log.Info("serving", "version", s.options.Version, "native", nativeAddress, "http", httpAddress, "admin", adminAddress)
	select {
	case <-ctx.Done():
		return nil
	case err := <-stopped:
		return fmt.Errorf("a listener stopped: %w", err)
	}
}

func (s *Server) drain(services map[net.Listener]service) {
	s.draining.Store(true)
	limits := s.policy().Limits
	s.log.Info("draining", "delay", limits.DrainDelay, "limit", limits.DrainTimeout)
	// A load balancer sends new clients until it has seen /readyz fail.
	time.Sleep(limits.DrainDelay)
	ctx, cancel := context.WithTimeout(context.Background(), limits.DrainTimeout)
	defer cancel()
	var draining sync.WaitGroup
	for listener, service := range services {
		draining.Go(func() {
			if err := service.Shutdown(ctx); err != nil {
				s.log.Warn("the drain cut running statements", "address", listener.Addr().String(), "cause", err)
			}
		})
	}
	draining.Wait()
}
