package catalog

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/sqltext"
	"chproxy-dedup/pool"
)

const (
	clientName = "chproxy-dedup catalog"
	maxBusy    = 32
	maxIdle    = 32
	// A connection keeps the password and profile that it logged in with.
	maxConnectionAge = 30 * time.Second
	handshakeTimeout = 5 * time.Second
)

// connections lends native connections: at most maxBusy, with maxIdle in reserve.
type connections struct {
	cluster *pool.Cluster
	busy    chan struct{}

	mu     sync.Mutex // guards idle and closed
	idle   []*connection
	closed bool
}

// destination is what a connection is tied to.
type destination struct {
	view     *View
	database string // empty for the user's default
	upstream *pool.Upstream
}

type connection struct {
	destination
	client *ch.Client
	opened time.Time
	reaper *time.Timer // runs while the connection is idle
}

func newConnections(cluster *pool.Cluster) *connections {
	return &connections{cluster: cluster, busy: make(chan struct{}, maxBusy)}
}

// use calls run until a server answers, be it with an exception, so run must
// be safe to repeat. Without an upstream in to, it tries one after another.
func (p *connections) use(ctx context.Context, to destination, run func(*ch.Client) error) error {
	select {
	case p.busy <- struct{}{}:
		defer func() { <-p.busy }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if to.upstream != nil {
		return p.useOne(ctx, to, run)
	}
	err := errors.New("no upstream is configured")
	for _, to.upstream = range p.inOrder(to.view) {
		if err = p.useOne(ctx, to, run); isFinal(ctx, err) {
			break
		}
	}
	return err
}

// inOrder keeps a user's lookups on one server while it is up. Answers from
// several need not fit together: a view's inner table has its own name on each.
func (p *connections) inOrder(view *View) []*pool.Upstream {
	var up, down []*pool.Upstream
	for _, upstream := range p.cluster.ForKey(view.login.User) {
		if upstream.Up() {
			up = append(up, upstream)
		} else {
			down = append(down, upstream)
		}
	}
	return append(up, down...)
}

func isFinal(ctx context.Context, err error) bool {
	return err == nil || ch.IsException(err) || ctx.Err() != nil
}

func (p *connections) useOne(ctx context.Context, to destination, run func(*ch.Client) error) error {
	if conn := p.take(to); conn != nil {
		// Any other failure may only mean that the server has restarted since.
		if err := p.run(conn, run); isFinal(ctx, err) || errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
	opened := to.view.catalog.now()
	client, err := to.connect(ctx)
	if err != nil {
		return err
	}
	return p.run(&connection{destination: to, client: client, opened: opened}, run)
}

func (p *connections) run(conn *connection, run func(*ch.Client) error) error {
	err := run(conn.client)
	// After other exceptions the server may close the connection.
	if (err == nil || ch.IsErr(err, proto.ErrAccessDenied)) && !conn.client.IsClosed() {
		p.put(conn)
	} else {
		conn.client.Close()
	}
	return err
}

func (p *connections) take(to destination) *connection {
	p.mu.Lock()
	defer p.mu.Unlock()
	// DDL may have changed the user's profile, which a session reads only at login.
	invalidated := *to.view.catalog.invalidated.Load()
	for i, conn := range slices.Backward(p.idle) {
		if conn.destination == to && conn.opened.After(invalidated) {
			conn.reaper.Stop()
			p.idle = slices.Delete(p.idle, i, i+1)
			return conn
		}
	}
	return nil
}

func (p *connections) put(conn *connection) {
	p.mu.Lock()
	defer p.mu.Unlock()
	conn.reaper = time.AfterFunc(time.Until(conn.opened.Add(maxConnectionAge)), func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if i := slices.Index(p.idle, conn); i >= 0 {
			p.discard(i)
		}
	})
	p.idle = append(p.idle, conn)
	if p.closed || len(p.idle) > maxIdle {
		p.discard(0)
	}
}

// discard closes an idle connection. The caller holds mu.
func (p *connections) discard(i int) {
	p.idle[i].reaper.Stop()
	p.idle[i].client.Close()
	p.idle = slices.Delete(p.idle, i, i+1)
}

func (p *connections) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for len(p.idle) > 0 {
		p.discard(0)
	}
}

func (to destination) connect(ctx context.Context) (*ch.Client, error) {
	login := to.view.login
	conn, err := to.upstream.Dial(ctx, login.Address)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	var hello proto.Buffer
	proto.ClientHello{
		Name: clientName, Major: 1, ProtocolVersion: proto.Version,
		Database: to.database, User: login.User, Password: login.Password,
	}.Encode(&hello)
	client, err := ch.Connect(ctx, &ownHello{conn, hello.Buf}, ch.Options{
		User: login.User, QuotaKey: login.QuotaKey, ClientName: clientName,
	})
	if err == nil && len(login.Roles) > 0 {
		err = client.Do(ctx, ch.Query{Body: setRoles(login.Roles), QuotaKey: login.QuotaKey})
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return client, nil
}

func setRoles(roles []string) string {
	quoted := make([]string, len(roles))
	for i, role := range roles {
		quoted[i] = sqltext.QuoteName(role)
	}
	return "SET ROLE " + strings.Join(quoted, ", ")
}

// ownHello replaces the first write, which is ch-go's Hello. That one always
// names a database, and so would hide the user's default one.
type ownHello struct {
	net.Conn
	hello []byte
}

func (c *ownHello) Write(p []byte) (int, error) {
	if c.hello == nil {
		return c.Conn.Write(p)
	}
	hello := c.hello
	c.hello = nil
	if _, err := c.Conn.Write(hello); err != nil {
		return 0, err
	}
	return len(p), nil
}
