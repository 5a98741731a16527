package catalog

import (
	"io"
	"sync"
	"time"

	"chproxy-dedup/pool"
)

// What the proxy does under a user's login counts against that user's max_sessions_for_user
// and max_concurrent_queries_for_user. This file keeps it from crowding out the user's clients.

// releaseTime is how long a server may go on counting a session or a query that has ended.
const releaseTime = 250 * time.Millisecond

// occupancy knows for which users the proxy holds a session or a query that no client asked for.
type occupancy struct {
	mu          sync.Mutex // guards the fields below
	byUser      map[string]int
	closePooled func(*pool.Upstream, string)
}

// Occupy notes that the proxy itself takes up one of a user's sessions or queries, until end is called.
func (c *Catalog) Occupy(user string) (end func()) {
	o := &c.occupancy
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.byUser == nil {
		o.byUser = map[string]int{}
	}
	o.byUser[user]++
	return func() { time.AfterFunc(releaseTime, func() { o.vacate(user) }) }
}

func (o *occupancy) vacate(user string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.byUser[user]--; o.byUser[user] == 0 {
		delete(o.byUser, user)
	}
}

// Yield is for a user whom the server has turned away at a limit. It closes the user's
// idle catalog connections, and reports whether the proxy may have been the cause.
func (c *Catalog) Yield(user string) bool {
	if c.connections.closeIdle(user) {
		c.Occupy(user)()
	}
	o := &c.occupancy
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.byUser[user] > 0
}

// OnSessionLimit sets what closes a user's idle pooled connections when a lookup finds no session free.
func (c *Catalog) OnSessionLimit(closePooled func(upstream *pool.Upstream, user string)) {
	c.occupancy.mu.Lock()
	defer c.occupancy.mu.Unlock()
	c.occupancy.closePooled = closePooled
}

// freeSessions closes all of the user's connections that wait for a query.
func (to destination) freeSessions() {
	c, user := to.who.catalog, to.who.login.User
	c.connections.closeIdle(user)
	c.occupancy.mu.Lock()
	closePooled := c.occupancy.closePooled
	c.occupancy.mu.Unlock()
	if closePooled != nil {
		closePooled(to.upstream, user)
	}
}

// limitsSessions reports that an idle connection would take a session from the login's
// clients, also from those of other instances and those that connect directly.
func (who *identity) limitsSessions() bool {
	profile := who.profile.Load()
	return profile != nil && profile.Settings["max_sessions_for_user"].Changed && profile.Settings["max_sessions_for_user"].Value != "0"
}

// closeIdle reports whether the user had any idle connection.
func (p *connections) closeIdle(user string) bool {
	closing := p.removeIdle(user)
	for _, conn := range closing {
		conn.logOut()
	}
	return len(closing) > 0
}

// logOut returns when the server has ended the session, which it shows by closing its side.
func (conn *connection) logOut() {
	defer conn.client.Close()
	socket := conn.socket.Conn
	if half, ok := socket.(interface{ CloseWrite() error }); ok && half.CloseWrite() == nil {
		_ = socket.SetReadDeadline(time.Now().Add(releaseTime))
		_, _ = io.Copy(io.Discard, socket)
	}
}
