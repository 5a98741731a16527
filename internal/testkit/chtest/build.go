package chtest

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Build compiles a command of this module, without cgo. The working directory must be inside the module.
func Build(pkg, output string) error {
	command := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s", "-o", output, pkg)
	command.Env = append(os.Environ(), "CGO_ENABLED=0")
	return run(command)
}

// BuildShared is Build into the module's bin/test, and returns the path. All test packages share that file,
// which the go command links again only when its source has changed.
func BuildShared(pkg string) (string, error) {
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the module: %w", err)
	}
	dir := filepath.Join(filepath.Dir(strings.TrimSpace(string(goMod))), "bin", "test")
	lock, err := lockFolder(dir)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	output := filepath.Join(dir, path.Base(pkg))
	return output, Build(pkg, output)
}

// lockFolder creates dir, and keeps other test packages out of it until the result is closed. They run as separate processes.
func lockFolder(dir string) (io.Closer, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		lock.Close()
		return nil, err
	}
	return lock, nil
}

func run(command *exec.Cmd) error {
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", command, err, output)
	}
	return nil
}
