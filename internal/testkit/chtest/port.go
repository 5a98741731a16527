package chtest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
)

var reservations struct {
	sync.Mutex
	held []net.PacketConn
}

// FreeAddress returns a loopback address that stays free for this process, so
// a server can restart on it. The port lies below those that the system gives
// to outgoing connections, and its UDP twin keeps other test processes off it.
func FreeAddress() (string, error) {
	for range 1000 {
		address := fmt.Sprintf("127.0.0.1:%d", 20000+rand.IntN(12000))
		reservation, err := net.ListenPacket("udp", address)
		if err != nil {
			continue
		}
		listener, err := net.Listen("tcp", address)
		if err != nil {
			reservation.Close()
			continue
		}
		reservations.Lock()
		reservations.held = append(reservations.held, reservation)
		reservations.Unlock()
		return address, listener.Close()
	}
	return "", errors.New("no free port on loopback")
}
