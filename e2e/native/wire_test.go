package native_test

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ClickHouse/ch-go/compress"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/protocol"
)

// wireClient sends exactly the packets that a test chooses, on one connection.
type wireClient struct {
	net.Conn
	t      *testing.T
	in     *protocol.Reader
	format protocol.Format
}

func dial(t *testing.T, at chtest.Endpoint) *wireClient {
	t.Helper()
	conn, err := net.Dial("tcp", at.Native)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(chtest.Patience)))
	return &wireClient{Conn: conn, t: t, in: protocol.NewReader(conn)}
}

func helloOf(user string) protocol.Hello {
	return protocol.Hello{ClientName: "wire", Revision: protocol.MaxRevision, User: user, Password: chtest.Password(user)}
}

func (c *wireClient) greet(hello protocol.Hello, quotaKey string) error {
	c.send(hello.Append(nil))
	answer, err := c.in.ReadServerHello()
	if err == nil {
		c.format.Revision = min(hello.Revision, answer.Revision)
		c.send(protocol.AppendAddendum(nil, c.format.Revision, quotaKey))
	}
	return err
}

func logIn(t *testing.T, at chtest.Endpoint, user string) *wireClient {
	t.Helper()
	c := dial(t, at)
	must(t, c.greet(helloOf(user), ""))
	return c
}

func (c *wireClient) send(packets ...[]byte) {
	c.t.Helper()
	_, err := c.Write(bytes.Join(packets, nil))
	must(c.t, err)
}

var (
	cancelPacket = []byte{byte(protocol.ClientCancel)}
	pingPacket   = []byte{byte(protocol.ClientPing)}
)

func (c *wireClient) endPacket() []byte { return protocol.AppendEnd(nil, c.format) }

// queryPacket is encoded by ch-go.
func (c *wireClient) queryPacket(query proto.Query) []byte {
	query.Info = proto.ClientInfo{
		ClientName: cmp.Or(query.Info.ClientName, "wire"), ProtocolVersion: int(c.format.Revision),
		Interface: proto.InterfaceTCP, Query: proto.ClientQueryInitial, InitialAddress: "127.0.0.1:1",
	}
	if c.format.Compressed {
		query.Compression = proto.CompressionEnabled
	}
	var b proto.Buffer
	query.EncodeAware(&b, int(c.format.Revision))
	return b.Buf
}

// dataPacket wraps a block, in frames of frameSize if the client compresses.
func (c *wireClient) dataPacket(table string, block []byte, frameSize int) []byte {
	packet := append([]byte{byte(protocol.ClientData), byte(len(table))}, table...)
	if !c.format.Compressed {
		return append(packet, block...)
	}
	w := compress.NewWriter(0, compress.LZ4)
	for ; len(block) > 0; block = block[min(frameSize, len(block)):] {
		must(c.t, w.Compress(block[:min(frameSize, len(block))]))
		packet = append(packet, w.Data...)
	}
	return packet
}

// blockOf has the server encode a query's result, which must be one block.
func blockOf(t *testing.T, sql string) []byte {
	t.Helper()
	params := url.Values{"client_protocol_version": {strconv.Itoa(protocol.MaxRevision)}, "default_format": {"Native"}}
	response, err := http.Post(server.URL()+"/?"+params.Encode(), "text/plain", strings.NewReader(sql))
	must(t, err)
	defer response.Body.Close()
	block, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("%s: %v: %s", sql, err, block)
	}
	return block
}

func (c *wireClient) begin(query proto.Query) { c.send(c.queryPacket(query), c.endPacket()) }

// until reads up to a packet with this code, or the reply's last.
func (c *wireClient) until(code protocol.ServerCode) (protocol.Reply, error) {
	for {
		reply, err := c.in.ReadReply(c.format)
		if reply.Exception != nil && err == nil {
			err = reply.Exception
		}
		if err != nil || reply.Code == code || reply.Last() {
			return reply, err
		}
	}
}

// blocks reads a reply, and returns its Data packets.
func (c *wireClient) blocks() (packets [][]byte, err error) {
	defer c.in.Forward(nil)
	for {
		var raw bytes.Buffer
		c.in.Forward(&raw)
		reply, err := c.in.ReadReply(c.format)
		switch err = errors.Join(err, c.in.Flush()); {
		case err != nil:
			return packets, err
		case reply.Exception != nil:
			return packets, reply.Exception
		case reply.Last():
			return packets, nil
		case reply.Code == protocol.ServerData:
			packets = append(packets, raw.Bytes())
		}
	}
}

// text reads a reply, and returns its first value if that is a String.
func (c *wireClient) text() (string, error) {
	packets, err := c.blocks()
	if err != nil || len(packets) < 3 { // a header, rows and an empty block
		return "", err
	}
	return protocol.ParseString(packets[1], c.format)
}

func (c *wireClient) try(sql string) (string, error) {
	c.begin(proto.Query{Body: sql})
	return c.text()
}

func (c *wireClient) run(statements ...string) (last string) {
	c.t.Helper()
	for _, sql := range statements {
		var err error
		if last, err = c.try(sql); err != nil {
			c.t.Fatalf("%.200s: %v", sql, err)
		}
	}
	return last
}

// invite sends an INSERT and waits for its header.
func (c *wireClient) invite(query proto.Query) {
	c.t.Helper()
	c.begin(query)
	_, err := c.until(protocol.ServerData)
	must(c.t, err)
}

func (c *wireClient) finish() error {
	_, err := c.until(protocol.ServerEndOfStream)
	return err
}

// awaitClose fails if the peer keeps the connection open.
func (c *wireClient) awaitClose() {
	c.t.Helper()
	if err := c.in.CopyRest(io.Discard); errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatal("the connection stays open")
	}
}
