package limits_test

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go/compress"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/protocol"
)

// call is a statement, in terms that both protocols have.
type call struct {
	user, sql, id string
	password      string // the user's own if empty
	settings      map[string]string
}

func (c call) login() (user, password string) {
	user = cmp.Or(c.user, "default")
	return user, cmp.Or(c.password, chtest.Password(user))
}

// reply is an exception's code and message, or else the bytes of an answer.
type reply struct {
	code proto.Error // noReply if the connection ended without one
	text string
}

const noReply proto.Error = -1

// pending is a statement that was sent. Its reply waits in the socket.
type pending struct {
	net.Conn
	await func() reply
}

func failed(err error) pending {
	unused, _ := net.Pipe()
	return pending{unused, func() reply {
		if exception, ok := errors.AsType[*protocol.Exception](err); ok {
			return reply{proto.Error(exception.Code), exception.Message}
		}
		return reply{noReply, err.Error()}
	}}
}

// door is a client of one protocol. Every statement has a connection of its own.
type door struct {
	name string
	send func(chtest.Endpoint, call) pending
	// upload begins an INSERT into a table of one String column, and stalls after that many bytes.
	upload func(at chtest.Endpoint, table string, size int) pending
}

var doors = []door{{"native", sendNative, uploadNative}, {"http", sendHTTP, uploadHTTP}}

func (d door) run(at chtest.Endpoint, c call) reply {
	p := d.send(at, c)
	defer p.Close()
	return p.await()
}

func dial(address string) (net.Conn, error) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return nil, err
	}
	// A small buffer makes a reader that stops stall its sender soon.
	_ = conn.(*net.TCPConn).SetReadBuffer(64 << 10)
	return conn, conn.SetDeadline(time.Now().Add(2 * chtest.Patience))
}

func post(at chtest.Endpoint, c call, length int, header string) pending {
	conn, err := dial(at.HTTP)
	if err != nil {
		return failed(err)
	}
	user, password := c.login()
	params := url.Values{"user": {user}, "password": {password}, "query_id": {c.id}}
	for name, value := range c.settings {
		params.Set(name, value)
	}
	// A refusal may come before the request's end.
	_, _ = fmt.Fprintf(conn, "POST /?%s HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n%s\r\n", params.Encode(), length, header)
	_, _ = io.WriteString(conn, c.sql)
	return pending{conn, func() reply {
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil {
			return reply{noReply, err.Error()}
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if err != nil {
			return reply{noReply, err.Error()}
		}
		code, _ := strconv.Atoi(response.Header.Get("X-ClickHouse-Exception-Code"))
		return reply{proto.Error(code), string(body)}
	}}
}

func sendHTTP(at chtest.Endpoint, c call) pending { return post(at, c, len(c.sql), "") }

func uploadHTTP(at chtest.Endpoint, table string, size int) pending {
	row := "('" + strings.Repeat("r", 995) + "'),"
	return post(at, call{sql: "INSERT INTO " + table + " VALUES " + strings.Repeat(row, size/len(row))}, 2*size, "")
}

var plain = protocol.Format{Revision: protocol.MaxRevision}

func query(at chtest.Endpoint, c call, format protocol.Format) (net.Conn, *protocol.Reader, error) {
	conn, err := dial(at.Native)
	if err != nil {
		return nil, nil, err
	}
	user, password := c.login()
	in := protocol.NewReader(conn)
	hello := protocol.Hello{ClientName: "limits", Revision: format.Revision, User: user, Password: password}
	_, _ = conn.Write(hello.Append(nil))
	if _, err := in.ReadServerHello(); err != nil {
		conn.Close()
		return nil, nil, err
	}
	q := protocol.Query{Format: format, ID: c.id, ClientName: "limits", Text: c.sql}
	for name, value := range c.settings {
		q.Set(name, value)
	}
	// A refusal may come before the request's end.
	_, _ = conn.Write(protocol.AppendEnd(q.Append(protocol.AppendAddendum(nil, format.Revision, "")), format))
	return conn, in, nil
}

// readReply reads to the end of a reply, or to its first block if toBlock is set.
func readReply(in *protocol.Reader, format protocol.Format, toBlock bool) reply {
	var raw bytes.Buffer
	in.Forward(&raw)
	for {
		packet, err := in.ReadReply(format)
		switch {
		case err != nil:
			return reply{noReply, err.Error()}
		case packet.Exception != nil:
			return reply{proto.Error(packet.Exception.Code), packet.Exception.Message}
		case packet.Last() || toBlock && packet.Code == protocol.ServerData:
			_ = in.Flush()
			return reply{text: raw.String()}
		}
	}
}

func sendNative(at chtest.Endpoint, c call) pending {
	conn, in, err := query(at, c, plain)
	if err != nil {
		return failed(err)
	}
	return pending{conn, func() reply { return readReply(in, plain, false) }}
}

// uploadNative stalls inside a compressed frame, where the proxy has the most to hold.
func uploadNative(at chtest.Endpoint, table string, size int) pending {
	format := protocol.Format{Revision: protocol.MaxRevision, Compressed: true}
	conn, in, err := query(at, call{sql: "INSERT INTO " + table + " VALUES"}, format)
	if err != nil {
		return failed(err)
	}
	if header := readReply(in, format, true); header.code != 0 {
		return pending{conn, func() reply { return header }}
	}
	var rows proto.ColStr
	rows.Append(strings.Repeat("r", 2*size))
	var block proto.Buffer
	_ = proto.Block{Info: proto.BlockInfo{BucketNum: -1}, Columns: 1, Rows: 1}.
		EncodeBlock(&block, int(format.Revision), []proto.InputColumn{{Name: "s", Data: &rows}})
	frame := compress.NewWriter(compress.LevelZero, compress.None)
	_ = frame.Compress(block.Buf)
	_, _ = conn.Write(append([]byte{byte(protocol.ClientData), 0}, frame.Data[:size]...))
	return pending{conn, func() reply { return readReply(in, format, false) }}
}
