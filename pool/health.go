package pool

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"
)

const (
	checkInterval = time.Second
	checkTimeout  = dialTimeout + time.Second
)

// Check probes every server once, and returns when all have answered or failed.
func (c *Cluster) Check(ctx context.Context) {
	var probes sync.WaitGroup
	for _, upstream := range c.Upstreams() {
		probes.Go(func() {
			if err := upstream.probe(ctx); ctx.Err() == nil {
				upstream.setHealth(err)
			}
		})
	}
	probes.Wait()
}

// Watch checks every second until ctx ends.
func (c *Cluster) Watch(ctx context.Context) {
	ticker := time.NewTicker(checkInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			c.Check(ctx)
		}
	}
}

// probe needs an answer, since a frozen server still accepts connections. It
// holds no credentials, so it never shows as a failed login.
func (u *Upstream) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	conn, err := u.Dial(ctx, netip.AddrPort{})
	if err != nil {
		return err
	}
	if u.URL() != nil {
		conn.Close()
		return u.ping(ctx)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := knock(conn); err != nil {
		return fmt.Errorf("no answer on the native port: %w", err)
	}
	return nil
}

// knock uses the native port's one reply that needs no login: it tells
// anything that starts like a GET that this is the wrong port.
func knock(conn net.Conn) error {
	if _, err := conn.Write([]byte{'G'}); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, make([]byte, 1))
	return err
}

func (u *Upstream) ping(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, u.URL().JoinPath("ping").String(), nil)
	if err != nil {
		return err
	}
	// On a connection of its own, the check also shows that new ones are taken.
	request.Close = true
	response, err := u.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("GET /ping: %w", err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("GET /ping: %s", response.Status)
	}
	return nil
}
