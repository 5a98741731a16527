//go:build !386

package wire

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// shortBytes is more than a usual query, or the reply to a point read.
const shortBytes = 4 << 10

// Socket returns conn for one reader and one writer at a time, with short
// transfers made cheaper. An ordinary system call in an idle process wakes the
// runtime's monitor thread, which then polls: that costs more than relaying a
// short query does. A socket never blocks, so it needs no monitor. Bulk
// transfers still wake it, since it is also what preempts a busy goroutine.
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
	bulk bool // the last read was long
}

func (s *socket) Read(p []byte) (n int, err error) {
	if s.bulk || len(p) == 0 {
		n, err = s.conn.Read(p)
	} else if n, err = transfer(s.raw.Read, syscall.SYS_READ, p); n == 0 && err == nil {
		err = io.EOF
	}
	s.bulk = n > shortBytes
	return n, err
}

func (s *socket) Write(p []byte) (n int, err error) {
	if len(p) > 0 && len(p) <= shortBytes {
		if n, err = transfer(s.raw.Write, syscall.SYS_WRITE, p); err != nil || n == len(p) {
			return n, err
		}
	}
	more, err := s.conn.Write(p[n:])
	return n + more, err
}

// transfer has whenReady repeat a read or a write until it gives something other than EAGAIN.
func transfer(whenReady func(func(fd uintptr) bool) error, call uintptr, p []byte) (int, error) {
	var n uintptr
	var errno syscall.Errno
	err := whenReady(func(fd uintptr) bool {
		for errno = syscall.EINTR; errno == syscall.EINTR; {
			n, _, errno = syscall.RawSyscall(call, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)))
		}
		return errno != syscall.EAGAIN
	})
	switch {
	case err != nil:
		return 0, err
	case errno != 0:
		return 0, os.NewSyscallError("socket", errno)
	}
	return int(n), nil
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
