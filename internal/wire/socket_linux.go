//go:build !386

package wire

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// busyBytes take a few milliseconds to relay, less than the runtime's time slice.
const busyBytes = 4 << 20

// Socket returns conn for one reader and one writer at a time, with transfers
// made cheaper. An ordinary system call in an idle process wakes the runtime's
// monitor thread, which then polls: that costs more than relaying a short query
// does, and adds much to a large result. A socket never blocks, so it needs no
// monitor. A reader that goes on without waiting still wakes it, since it is
// also what preempts a busy goroutine.
func Socket(conn net.Conn) io.ReadWriter {
	if plain, ok := conn.(syscall.Conn); ok {
		if raw, err := plain.SyscallConn(); err == nil {
			return &socket{conn: conn, raw: raw}
		}
	}
	return conn
}

type socket struct {
	conn net.Conn
	raw  syscall.RawConn
	// unpaused counts the bytes read since a read last had to wait.
	unpaused int
}

func (s *socket) Read(p []byte) (int, error) {
	if s.unpaused >= busyBytes || len(p) == 0 {
		s.unpaused = 0
		return s.conn.Read(p)
	}
	n, waited, err := transfer(s.raw.Read, syscall.SYS_READ, p)
	if waited {
		s.unpaused = 0
	}
	if s.unpaused += n; n == 0 && err == nil {
		err = io.EOF
	}
	return n, err
}

func (s *socket) Write(p []byte) (n int, err error) {
	if len(p) > 0 && len(p) <= bufferSize {
		if n, _, err = transfer(s.raw.Write, syscall.SYS_WRITE, p); err != nil || n == len(p) {
			return n, err
		}
	}
	more, err := s.conn.Write(p[n:])
	return n + more, err
}

// transfer has whenReady repeat a read or a write until it gives something other than EAGAIN.
func transfer(whenReady func(func(fd uintptr) bool) error, call uintptr, p []byte) (_ int, waited bool, _ error) {
	var n uintptr
	var errno syscall.Errno
	err := whenReady(func(fd uintptr) bool {
		for errno = syscall.EINTR; errno == syscall.EINTR; {
			n, _, errno = syscall.RawSyscall(call, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)))
		}
		waited = waited || errno == syscall.EAGAIN
		return errno != syscall.EAGAIN
	})
	switch {
	case err != nil:
		return 0, waited, err
	case errno != 0:
		return 0, waited, os.NewSyscallError("socket", errno)
	}
	return int(n), waited, nil
}

// Silent reports, without blocking, that the peer has neither sent anything nor closed.
func Silent(conn syscall.Conn) bool {
	raw, err := conn.SyscallConn()
	if err != nil {
		return false
	}
	var errno syscall.Errno
	err = raw.Control(func(fd uintptr) {
		var b byte
		_, _, errno = syscall.RawSyscall6(syscall.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(&b)), 1, syscall.MSG_PEEK, 0, 0)
	})
	return err == nil && errno == syscall.EAGAIN
}
