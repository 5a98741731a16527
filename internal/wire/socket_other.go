//go:build !linux || 386

package wire

import (
	"errors"
	"io"
	"net"
	"syscall"
)

// Socket returns conn as it is. Only Linux has a cheaper way.
func Socket(conn net.Conn) io.ReadWriter { return conn }

// Silent reports, without blocking, that the peer has neither sent anything nor closed.
func Silent(conn syscall.Conn) bool {
	raw, err := conn.SyscallConn()
	if err != nil {
		return false
	}
	var peekErr error
	err = raw.Control(func(fd uintptr) { _, _, peekErr = syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK) })
	return err == nil && errors.Is(peekErr, syscall.EAGAIN)
}
