package catalog

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/failover"
	"chproxy-dedup/pool"
)

// OldestVersion is the oldest ClickHouse that the proxy works with.
const OldestVersion = "24.8"

const (
	oldestMajor, oldestMinor = 24, 8

	clientName       = "chproxy-dedup catalog"
	handshakeTimeout = 5 * time.Second
)

// destination is what a connection is tied to.
type destination struct {
	who      *identity
	database string // empty for the user's default
	upstream *pool.Upstream
}

type connection struct {
	destination
	client *ch.Client
	socket *editedConn
	opened time.Time
	reaper *time.Timer // runs while the connection is idle
}

// connect returns errors that tell a failover.Route how to go on.
func (to destination) connect(ctx context.Context) (*connection, error) {
	now := to.who.catalog.Now()
	if refused := to.who.refused.Load(); refused != nil && now.Sub(refused.at) < loginPause {
		return nil, refused
	}
	socket, err := to.upstream.Dial(ctx, to.who.login.Address)
	if err != nil {
		return nil, err
	}
	conn := &connection{destination: to, socket: &editedConn{Conn: socket}, opened: now}
	if err = conn.logIn(ctx); err == nil {
		to.who.refused.Store(nil)
		return conn, nil
	}
	socket.Close()
	exception, rejected := ch.AsException(err)
	switch {
	case !rejected:
		return nil, failover.PassOver(err)
	case exception.Code == proto.ErrUserSessionLimitExceeded:
		to.freeSessions()
		return nil, fmt.Errorf("%w: %w", failover.ErrBusy, err)
	case to.who.isAccount && to.database == "":
		refused := &accountError{user: to.who.login.User, code: exception.Code, at: now}
		to.who.refused.Store(refused)
		return nil, refused
	}
	return nil, err
}

const portAdvice = "check that this is its native port (9000, or 9440 with tls), not its HTTP port"

func (conn *connection) logIn(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	login := conn.who.login
	conn.socket.edit = conn.editHello
	conn.client, err = ch.Connect(ctx, conn.socket, ch.Options{
		User: login.User, Password: login.Password, QuotaKey: login.QuotaKey, ClientName: clientName,
	})
	switch {
	case ch.IsException(err):
		return err
	case ctx.Err() != nil, errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("ClickHouse at %s (native protocol) did not answer the login: %w; %s",
			conn.upstream.Name(), os.ErrDeadlineExceeded, portAdvice)
	case err != nil:
		return fmt.Errorf("the login to ClickHouse at %s (native protocol) failed: %w; %s", conn.upstream.Name(), err, portAdvice)
	}
	if hello := conn.client.ServerInfo(); !(&Server{Major: hello.Major, Minor: hello.Minor}).AtLeast(oldestMajor, oldestMinor) {
		return statement.OldServer.Because("ClickHouse at %s is version %d.%d, and the oldest that the proxy supports is %s",
			conn.upstream.Name(), hello.Major, hello.Minor, OldestVersion)
	}
	return conn.takeRoles(ctx)
}

// takeRoles sends SET ROLE, which a quota counts, only for other roles than the user's default ones.
func (conn *connection) takeRoles(ctx context.Context) error {
	login := conn.who.login
	if len(login.Roles) == 0 {
		return nil
	}
	current, err := conn.rows(ctx, oneRow("arraySort(currentRoles())", "system.one"), unhindered)
	if err != nil || slices.Equal(slices.Concat(current...), slices.Sorted(slices.Values(login.Roles))) {
		return err
	}
	setRole := ch.Query{Body: "SET ROLE " + quotedList(login.Roles, sqltext.QuoteName), QuotaKey: login.QuotaKey}
	return conn.do(ctx, proto.ClientQueryInitial, setRole)
}

func quotedList(values []string, quote func(string) string) string {
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = quote(value)
	}
	return strings.Join(quoted, ", ")
}
