//go:build !linux

package wire

import "syscall"

// Hangup reports, without blocking, whether the peer has closed at least its sending half,
// and whether the connection is over in both directions. Here unread data counts as closing.
func Hangup(conn syscall.Conn) (closed, reset bool) {
	var peerErr error
	raw, err := conn.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { _, peerErr = syscall.Getpeername(int(fd)) })
	}
	reset = err != nil || peerErr != nil
	return reset || !Silent(conn), reset
}
