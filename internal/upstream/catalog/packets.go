package catalog

import (
	"bytes"
	"context"
	"net"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"
	"github.com/google/uuid"
)

// clientMajor replaces ch-go's own version. For a client before 23.3, the server turns the analyzer off in the
// query that follows a secondary one, and a read-only user is then told that the setting cannot be modified.
const clientMajor = oldestMajor

// editHello edits ch-go's Hello, which always names a database and so hides the user's default one.
// Under validate_tcp_client_information, its name and version must agree with each query's.
func (conn *connection) editHello(packet []byte) ([]byte, error) {
	var hello proto.ClientHello
	if err := hello.Decode(proto.NewReader(bytes.NewReader(packet[1:]))); err != nil {
		return nil, err
	}
	hello.Database = conn.database
	hello.Major = clientMajor
	var edited proto.Buffer
	hello.Encode(&edited)
	return edited.Buf, nil
}

// do sends a query of a kind, for which ch-go has no option. For a secondary query, which is what remote() sends,
// the server leaves out its query cache, and skips a setting that the user may not change instead of failing.
func (conn *connection) do(ctx context.Context, kind proto.ClientQueryKind, query ch.Query) error {
	query.QueryID, query.InitialUser = uuid.NewString(), conn.who.login.User
	conn.socket.edit = func(packet []byte) ([]byte, error) {
		const codeAndLength = 2 // then come the id and the kind
		packet = bytes.Clone(packet)
		packet[codeAndLength+len(query.QueryID)] = byte(kind)
		// The client's major version follows its name, which follows the user's.
		from := codeAndLength + len(query.QueryID) + len(query.InitialUser)
		packet[from+bytes.Index(packet[from:], []byte(clientName))+len(clientName)] = clientMajor
		return packet, nil
	}
	err := conn.client.Do(ctx, query)
	conn.socket.edit = nil // if nothing was sent
	return err
}

// editedConn applies edit, if it is set, to the next write only.
type editedConn struct {
	net.Conn
	edit func(packet []byte) ([]byte, error)
}

func (c *editedConn) Write(packet []byte) (int, error) {
	// A Cancel can come first, and from another goroutine.
	const cancelBytes = 2
	if len(packet) <= cancelBytes || c.edit == nil {
		return c.Conn.Write(packet)
	}
	edit := c.edit
	c.edit = nil
	edited, err := edit(packet)
	if err != nil {
		return 0, err
	}
	if _, err := c.Conn.Write(edited); err != nil {
		return 0, err
	}
	return len(packet), nil
}
