package wire

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Hangup reports, without blocking, whether the peer has closed at least its sending half,
// and whether the connection is over in both directions. Unread data makes no difference.
func Hangup(conn syscall.Conn) (closed, reset bool) {
	polled := []unix.PollFd{{Events: unix.POLLRDHUP}}
	raw, err := conn.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) {
			polled[0].Fd = int32(fd)
			// The call is raw for the reason that [Socket] gives. After an error no event is set.
			var noWait unix.Timespec
			_, _, _ = unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&polled[0])), 1, uintptr(unsafe.Pointer(&noWait)), 0, 0, 0)
		})
	}
	reset = err != nil || polled[0].Revents&(unix.POLLHUP|unix.POLLERR) != 0
	return reset || polled[0].Revents&unix.POLLRDHUP != 0, reset
}
