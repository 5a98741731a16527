// Package chtest runs a real ClickHouse on loopback for tests, benchmarks and the demo.
//
// The engine is ClickHouse's embedded build. It has the real native and HTTP
// handlers and every MergeTree engine, but no replication, asynchronous
// inserts, query cache, SQL-defined users or TLS.
package chtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

const startTimeout = 3 * time.Minute

// Server is a ClickHouse process with its own folder and ports.
type Server struct {
	Endpoint
	dir     string
	process *os.Process
	exited  chan struct{}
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
	dir, err := os.MkdirTemp("", "clickhouse-")
	if err != nil {
		return nil, err
	}
	server := &Server{Endpoint: endpoint, dir: dir}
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
	engine, err := installed()
	if err != nil {
		return err
	}
	// The engine creates query_log only if no earlier one is there.
	if err := os.RemoveAll(filepath.Join(s.dir, "data", "data", "system")); err != nil {
		return err
	}
	output, err := os.Create(filepath.Join(s.dir, "output.log"))
	if err != nil {
		return err
	}
	defer output.Close()
	command := exec.Command(engine.launcher, engine.library, "clickhouse",
		"--config-file", filepath.Join(s.dir, "config.xml"), "--path", filepath.Join(s.dir, "data"),
		"--listen_host", "127.0.0.1", "--tcp_port", portOf(s.Native), "--http_port", portOf(s.HTTP),
		"--interactive", "--query", "SYSTEM START LISTEN TCP; SYSTEM START LISTEN HTTP")
	command.Dir, command.Stdout, command.Stderr = s.dir, output, output
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if _, err := command.StdinPipe(); err != nil {
		return err
	}
	if err := command.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	s.process, s.exited = command.Process, exited
	go func() {
		_ = command.Wait()
		close(exited)
	}()
	if err := s.awaitAnswer(); err != nil {
		printed, _ := os.ReadFile(output.Name())
		return fmt.Errorf("start ClickHouse: %w\n%s", err, printed)
	}
	return nil
}

func (s *Server) awaitAnswer() error {
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	for ticks := time.Tick(pollInterval); ; {
		_, err := s.Post(ctx, "default", nil, "SELECT 1")
		if err == nil {
			return nil
		}
		select {
		case <-s.exited:
			return errors.New("the process ended")
		case <-ctx.Done():
			return err
		case <-ticks:
		}
	}
}

// Process is the running server's, for signals and resource figures.
func (s *Server) Process() *os.Process { return s.process }

// Kill ends the process with SIGKILL and waits for it. The data stays.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.process.Kill()
		<-s.exited
	}
}

// Close kills the server and deletes its data.
func (s *Server) Close() {
	s.Kill()
	os.RemoveAll(s.dir)
}
