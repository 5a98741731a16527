package inserts

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/protocol"
)

// lockstep inserts as Python's clickhouse-driver does in releases newer than
// Debian's: it wants exactly one ProfileEvents packet after each block.
type lockstep struct {
	conn     net.Conn
	in       *protocol.Reader
	kind     proto.ClientQueryKind
	inserted int64 // the sum of InsertedRows
}

var lockstepFormat = protocol.Format{Revision: protocol.MaxRevision}

// await reads up to a packet of one kind, and fails at an earlier one that the driver would not expect.
func (l *lockstep) await(want protocol.ServerCode) error {
	for {
		var raw strings.Builder
		l.in.Forward(&raw)
		reply, err := l.in.ReadReply(lockstepFormat)
		switch err = errors.Join(err, l.in.Flush()); {
		case err != nil:
			return err
		case reply.Exception != nil:
			return reply.Exception
		case reply.Code == want && want == protocol.ServerProfileEvents:
			return l.count(raw.String())
		case reply.Code == want:
			return nil
		case reply.Code != protocol.ServerProgress && reply.Code != protocol.ServerTableColumns:
			return fmt.Errorf("got packet %d in place of %d", reply.Code, want)
		}
	}
}

func (l *lockstep) count(packet string) error {
	var columns proto.ProfileEvents
	const codeAndTable = 2
	if err := new(proto.Block).DecodeBlock(proto.NewReader(strings.NewReader(packet[codeAndTable:])), protocol.MaxRevision, columns.Result()); err != nil {
		return err
	}
	for i := range columns.Name.Rows() {
		if columns.Name.Row(i) == "InsertedRows" {
			l.inserted += columns.Value.Data.(*proto.ColInt64).Row(i)
		}
	}
	return nil
}

func (l *lockstep) exchange(packet []byte, want protocol.ServerCode) error {
	if _, err := l.conn.Write(packet); err != nil {
		return err
	}
	if want == protocol.ServerProfileEvents && l.kind == proto.ClientQuerySecondary {
		return nil // a server that inserts into another gets none
	}
	return l.await(want)
}

func (l *lockstep) insert(sql string, blocks [][]uint64) error {
	var query proto.Buffer
	proto.Query{Body: sql, Stage: proto.StageComplete, Info: proto.ClientInfo{
		ProtocolVersion: protocol.MaxRevision, Query: l.kind, Interface: proto.InterfaceTCP, InitialAddress: "127.0.0.1:0",
	}}.EncodeAware(&query, protocol.MaxRevision)
	if err := l.exchange(protocol.AppendEnd(query.Buf, lockstepFormat), protocol.ServerData); err != nil {
		return err
	}
	for _, block := range blocks {
		data := proto.Buffer{Buf: []byte{byte(protocol.ClientData), 0}}
		err := proto.Block{Columns: 1, Rows: len(block)}.EncodeBlock(&data, protocol.MaxRevision, proto.Input{{Name: "id", Data: proto.ColUInt64(block)}})
		if err := errors.Join(err, l.exchange(data.Buf, protocol.ServerProfileEvents)); err != nil {
			return err
		}
	}
	if err := l.exchange(protocol.AppendEnd(nil, lockstepFormat), protocol.ServerProfileEvents); err != nil {
		return err
	}
	return l.await(protocol.ServerEndOfStream)
}

// insertInLockstep returns how many rows the server's counters say were inserted.
func (f *fixture) insertInLockstep(to chtest.Endpoint, kind proto.ClientQueryKind, blocks [][]uint64) int64 {
	f.Helper()
	conn, err := net.Dial("tcp", to.Native)
	if err != nil {
		f.Fatal(err)
	}
	defer conn.Close()
	if _, err := ch.Connect(f.Context(), conn, ch.Options{ProtocolVersion: protocol.MaxRevision}); err != nil {
		f.Fatal(err)
	}
	l := &lockstep{conn: conn, in: protocol.NewReader(conn), kind: kind}
	if err := errors.Join(conn.SetDeadline(time.Now().Add(chtest.Patience)), l.insert(f.named("INSERT INTO $.t "+eager+" VALUES"), blocks)); err != nil {
		f.Fatal(err)
	}
	return l.inserted
}

func TestClientThatAwaitsAnAnswerToEachBlockGetsExactlyOne(t *testing.T) {
	t.Parallel()
	f := newFixture(t, true, server)
	upstream := f.serveBehindLink("spool: {memory_bytes: 100KB, max_insert_bytes: 300KB}\n")
	for _, c := range []struct {
		name   string
		to     chtest.Endpoint
		blocks [][]uint64
		rows   int
	}{
		{"direct", server.Endpoint, hundred.blocks, 100},
		{"spooled", f.proxy.Endpoint, hundred.blocks, 100},
		{"empty", f.proxy.Endpoint, nil, 0},
		{"over the limit", f.proxy.Endpoint, ids(0, 8, 10_000), 80_000},
	} {
		f.exec("TRUNCATE $.t")
		if got := f.insertInLockstep(c.to, proto.ClientQueryInitial, c.blocks); got != int64(c.rows) {
			t.Errorf("%s: InsertedRows adds up to %d", c.name, got)
		}
		f.expectRows("t", c.rows)
	}
	f.exec("TRUNCATE $.t")
	upstream.loseAcknowledgement(nil)
	f.insertInLockstep(f.proxy.Endpoint, proto.ClientQueryInitial, markedHundred.blocks)
	f.expectRows("t", 100)
	f.expectMetric(1, "insert_replays_total")
}

func TestClientHearsFromTheProxyAsEachSpooledBlockIsSent(t *testing.T) {
	t.Parallel()
	f := newFixture(t, true, server)
	f.serve("")
	client, err := ch.Dial(t.Context(), ch.Options{Address: f.proxy.Native})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	query, heard := batch{blocks: ids(0, 20, 5)}.query(f.named("INSERT INTO $.t VALUES"), "id"), 0
	query.OnProgress = func(context.Context, proto.Progress) error { heard++; return nil }
	if err := client.Do(t.Context(), query); err != nil || heard < 20 {
		t.Errorf("%d Progress packets for 20 blocks, and then %v", heard, err)
	}
}

func TestServerThatInsertsThroughTheProxyGetsNoAnswerToItsBlocks(t *testing.T) {
	t.Parallel()
	f := newFixture(t, true, server)
	f.serve("")
	for _, to := range []chtest.Endpoint{server.Endpoint, f.proxy.Endpoint} {
		f.exec("TRUNCATE $.t")
		f.insertInLockstep(to, proto.ClientQuerySecondary, hundred.blocks)
		f.expectRows("t", 100)
	}
	f.expectMetric(1, "inserts_total", "token=injected")
}
