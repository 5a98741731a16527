package native

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/failover"
	"chproxy-dedup/protocol"
)

// asideTimeout is for a query that reads no table.
const asideTimeout = 30 * time.Second

// packet is a server's packet, held whole.
type packet struct {
	protocol.Reply
	raw []byte
}

// readPacket is for replies that are known to be small.
func readPacket(in *protocol.Reader, format protocol.Format) (packet, error) {
	var raw bytes.Buffer
	in.Forward(&raw)
	defer in.Forward(nil)
	reply, err := in.ReadReply(format)
	if err == nil {
		err = in.Flush()
	}
	return packet{reply, raw.Bytes()}, err
}

// readPackets reads up to and including the last packet of a reply, and on an
// error returns what it has.
func readPackets(in *protocol.Reader, format protocol.Format) ([]packet, error) {
	var packets []packet
	for {
		p, err := readPacket(in, format)
		if packets = append(packets, p); err != nil || p.Last() {
			return packets, err
		}
	}
}

// aside runs a query of the proxy's own on a client's connection.
func (c *client) aside(up *lease, sql string, settings ...statement.Setting) ([]packet, error) {
	query := c.template.Aside(sql)
	// A read-only user may send a setting with the value that it already has.
	query.Settings = []protocol.Setting{{Name: "output_format_native_encode_types_in_binary_format", Value: "0"}}
	for _, setting := range settings {
		query.Set(setting.Name, setting.Value)
	}
	if err := up.SetDeadline(time.Now().Add(asideTimeout)); err != nil {
		return nil, err
	}
	if _, err := up.Write(protocol.AppendEnd(query.Append(nil), query.Format)); err != nil {
		return nil, err
	}
	packets, err := readPackets(up.Reader, query.Format)
	return packets, errors.Join(err, up.SetDeadline(time.Time{}))
}

// ask is the statement.AskFunc of a pinned client.
func (c *client) ask(ctx context.Context, sql string, settings []statement.Setting) (string, error) {
	// A server that refuses a packet's setting closes the connection. One in the text only fails the query.
	if len(settings) > 0 {
		_, err := c.ask(ctx, "SELECT '' SETTINGS "+inText(settings), nil)
		if ch.IsErr(err, proto.ErrReadonly, proto.ErrSettingConstraintViolation) {
			return "", err
		}
	}
	up, err := c.acquire(failover.Attempt{Upstream: c.pinned.Upstream})
	if err != nil {
		return "", err
	}
	packets, err := c.aside(up, sql, settings...)
	if err != nil {
		c.release(up, broken)
		return "", errStateLost
	}
	c.release(up, doubtful)
	if e := packets[len(packets)-1].Exception; e != nil {
		return "", rejection{e}
	}
	for _, p := range packets {
		if (p.Code == protocol.ServerData || p.Code == protocol.ServerTotals) && p.Block.Rows > 0 {
			return protocol.ParseString(p.raw, protocol.Format{Revision: c.format.Revision})
		}
	}
	return "", nil
}

func inText(settings []statement.Setting) string {
	list := make([]string, len(settings))
	for i, setting := range settings {
		// The server fails on limit = '0'.
		if _, err := strconv.ParseUint(setting.Value, 10, 64); err != nil {
			setting.Value = sqltext.QuoteString(setting.Value)
		}
		list[i] = setting.Name + " = " + setting.Value
	}
	return strings.Join(list, ", ")
}

// inStep reports whether the next reply on up answers the next request. After
// bytes were copied unread, only that shows that no request hid among them.
func (c *client) inStep(up *lease) bool {
	if !up.Quiet() {
		return false
	}
	nonce := rand.Text()
	packets, err := c.aside(up, "SELECT '"+nonce+"'")
	if err != nil {
		return false
	}
	for _, p := range packets {
		if p.Code == protocol.ServerData {
			return bytes.Contains(p.raw, []byte(nonce))
		}
	}
	return false
}
