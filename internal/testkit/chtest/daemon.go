package chtest

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

const startTimeout = 3 * time.Minute

// Binary is the `clickhouse` executable that CLICKHOUSE_BINARY names, or empty for the embedded engine.
func Binary() string { return os.Getenv("CLICKHOUSE_BINARY") }

// NeedBinary is the check of tests that the embedded engine cannot serve.
func NeedBinary() error {
	if Binary() == "" {
		return errors.New("these tests need replicas, asynchronous inserts or SQL users, which the embedded engine lacks: " +
			"set CLICKHOUSE_BINARY to the absolute path of a `clickhouse` executable")
	}
	return nil
}

// daemon is a process with a folder of its own.
type daemon struct {
	dir     string
	process *os.Process
	exited  chan struct{}
}

// tether runs its arguments, and kills them when standard input closes, so that none outlives a test that crashed.
const tether = `exec 3<&0; (read -r _ <&3; kill -9 0) & exec "$@"`

// launch returns once ready succeeds.
func (d *daemon) launch(arguments []string, ready func(context.Context) error) error {
	output, err := os.Create(filepath.Join(d.dir, "output.log"))
	if err != nil {
		return err
	}
	defer output.Close()
	command := exec.Command("sh", append([]string{"-c", tether, "sh"}, arguments...)...)
	command.Dir, command.Stdout, command.Stderr = d.dir, output, output
	// With its watchdog the server would be a child, out of the reach of signals.
	command.Env = append(os.Environ(), "CLICKHOUSE_WATCHDOG_ENABLE=0")
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if _, err := command.StdinPipe(); err != nil {
		return err
	}
	if err := command.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	d.process, d.exited = command.Process, exited
	go func() {
		_ = command.Wait()
		if status, _ := command.ProcessState.Sys().(syscall.WaitStatus); status.Signal() != syscall.SIGKILL {
			printed, _ := os.ReadFile(output.Name())
			log.Printf("ClickHouse ended by itself, with %s:\n%.4000s", command.ProcessState, printed)
		}
		close(exited)
	}()
	if err := d.await(ready); err != nil {
		printed, _ := os.ReadFile(output.Name())
		return fmt.Errorf("start ClickHouse: %w\n%s", err, printed)
	}
	return nil
}

func (d *daemon) await(ready func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	for ticks := time.Tick(pollInterval); ; {
		err := ready(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-d.exited:
			return errors.New("the process ended")
		case <-ctx.Done():
			return err
		case <-ticks:
		}
	}
}

// Process is the running one, for signals and resource figures.
func (d *daemon) Process() *os.Process { return d.process }

// Freeze returns once SIGSTOP has stopped every thread. The ports still accept connections. Calls alternate with Thaw.
func (d *daemon) Freeze() {
	_ = d.process.Signal(syscall.SIGSTOP)
	_, _ = syscall.Wait4(d.process.Pid, nil, syscall.WUNTRACED, nil)
}

// Thaw undoes Freeze.
func (d *daemon) Thaw() { _ = d.process.Signal(syscall.SIGCONT) }

// Kill ends the process with SIGKILL and waits for it. The data stays.
func (d *daemon) Kill() {
	if d.process != nil {
		_ = d.process.Kill()
		<-d.exited
	}
}

// Close kills the process and deletes its data.
func (d *daemon) Close() {
	d.Kill()
	os.RemoveAll(d.dir)
}
