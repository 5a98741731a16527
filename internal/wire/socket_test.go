package wire

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"
)

func connected(t *testing.T) (near, far *net.TCPConn) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if near, err = net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr)); err == nil {
		far, err = listener.AcceptTCP()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { near.Close(); far.Close() })
	return near, far
}

func TestASocketCarriesShortAndLongWritesThroughAFullBuffer(t *testing.T) {
	near, far := connected(t)
	if err := near.SetWriteBuffer(16 << 10); err != nil {
		t.Fatal(err)
	}
	sent := make([]byte, 6<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() {
		defer near.Close()
		out, sizes := Socket(near), rand.New(rand.NewPCG(1, 2))
		for rest := sent; len(rest) > 0; {
			size := min(len(rest), sizes.IntN(1<<sizes.IntN(21)+1))
			if n, err := out.Write(rest[:size]); n != size || err != nil {
				t.Errorf("wrote %d of %d bytes: %v", n, size, err)
			}
			rest = rest[size:]
		}
	}()
	if got, err := io.ReadAll(Socket(far)); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("got %d of %d bytes, and the error %v", len(got), len(sent), err)
	}
}

func TestASocketThatNeverWaitsLosesNoByte(t *testing.T) {
	near, far := connected(t)
	sent, got := make([]byte, 16<<10), make([]byte, 16<<10)
	in, random := Socket(far), rand.NewChaCha8([32]byte{})
	for piece := range 1024 {
		_, _ = random.Read(sent)
		if _, err := near.Write(sent); err != nil {
			t.Fatal(err)
		}
		if _, err := io.ReadFull(in, got); err != nil || !bytes.Equal(got, sent) {
			t.Fatalf("piece %d differs, with the error %v", piece, err)
		}
	}
}

func TestASocketReportsDeadlinesResetsAndClosing(t *testing.T) {
	near, far := connected(t)
	socket, buffer := Socket(near), make([]byte, 1)
	_ = near.SetReadDeadline(time.Now().Add(time.Millisecond))
	if _, err := socket.Read(buffer); !errors.Is(err, os.ErrDeadlineExceeded) || !Silent(near) {
		t.Errorf("at the deadline: %v, silent %t", err, Silent(near))
	}
	_ = near.SetReadDeadline(time.Time{})
	_ = far.SetLinger(0)
	far.Close()
	if _, err := socket.Read(buffer); err == nil || errors.Is(err, io.EOF) || Silent(near) {
		t.Errorf("after a reset: %v, silent %t", err, Silent(near))
	}
	if _, err := socket.Write(buffer); err == nil {
		t.Error("a write after a reset succeeds")
	}
	near.Close()
	if _, err := socket.Read(buffer); !errors.Is(err, net.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}
