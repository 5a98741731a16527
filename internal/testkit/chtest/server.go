// Package chtest runs a real ClickHouse on loopback for tests, benchmarks and the demo.
//
// By default the engine is ClickHouse's embedded build. It has the real native
// and HTTP handlers and every MergeTree engine, but no replication,
// asynchronous inserts, query cache, SQL-defined users or TLS.
//
// With CLICKHOUSE_BINARY set to a `clickhouse` executable, every server is that
// program instead, and [StartReplicas] can start a cluster.
package chtest

import (
	"context"
	"errors"
	"os"
	"path/filepath"
)

// Server is a ClickHouse process with its own folder and ports.
type Server struct {
	Endpoint
	daemon
	clusterXML string // the server's place among replicas, which outlasts RestartWith
}

// Start returns once the server answers. The caller closes it.
func Start(options Options) (*Server, error) {
	endpoint, err := FreeEndpoint()
	if err != nil {
		return nil, err
	}
	return StartAt(endpoint, options)
}

// StartAt is Start on given ports of 127.0.0.1, which must be free.
func StartAt(endpoint Endpoint, options Options) (*Server, error) {
	return start(endpoint, "", options)
}

func start(endpoint Endpoint, clusterXML string, options Options) (*Server, error) {
	dir, err := os.MkdirTemp("", "clickhouse-")
	if err != nil {
		return nil, err
	}
	server := &Server{Endpoint: endpoint, daemon: daemon{dir: dir}, clusterXML: clusterXML}
	if err := server.RestartWith(options); err != nil {
		server.Close()
		return nil, err
	}
	return server, nil
}

// StartShards starts two servers that form the cluster `two`. Tables must be created on each.
func StartShards(options Options) (first, second *Server, err error) {
	one, oneErr := FreeEndpoint()
	other, otherErr := FreeEndpoint()
	if err := errors.Join(oneErr, otherErr); err != nil {
		return nil, nil, err
	}
	options.Config += shardsXML(one, other)
	if first, err = StartAt(one, options); err != nil {
		return nil, nil, err
	}
	if second, err = StartAt(other, options); err != nil {
		first.Close()
		return nil, nil, err
	}
	return first, second, nil
}

// RestartWith is Restart with other options, since the engine reads its users only once.
func (s *Server) RestartWith(options Options) error {
	if err := errors.Join(s.writeUsers(options), s.writeConfig(options)); err != nil {
		return err
	}
	return s.Restart()
}

// Restart kills the server if it runs, and starts it on the same data and ports.
func (s *Server) Restart() error {
	s.Kill()
	command, err := s.prepare()
	if err != nil {
		return err
	}
	return s.launch(command, func(ctx context.Context) error {
		_, err := s.Post(ctx, "default", nil, "SELECT 1")
		return err
	})
}

// prepare returns the command that serves the folder.
func (s *Server) prepare() ([]string, error) {
	if Binary() != "" {
		return []string{Binary(), "server", "--config-file", s.configFile()}, nil
	}
	engine, err := installed()
	if err != nil {
		return nil, err
	}
	// The engine creates query_log only if no earlier one is there.
	if err := os.RemoveAll(filepath.Join(s.dir, "data", "data", "system")); err != nil {
		return nil, err
	}
	return []string{engine.launcher, engine.library, "clickhouse",
		"--config-file", s.configFile(), "--path", filepath.Join(s.dir, "data"),
		"--listen_host", "127.0.0.1", "--tcp_port", portOf(s.Native), "--http_port", portOf(s.HTTP),
		"--interactive", "--disable_suggestion", "--query", "SYSTEM START LISTEN TCP; SYSTEM START LISTEN HTTP"}, nil
}
