package inserts

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/protocol"
)

// eager makes the server commit each block as it comes, so that a partial upload would show.
const eager = "SETTINGS async_insert = 0, min_insert_block_size_rows = 0, min_insert_block_size_bytes = 0, max_insert_block_size = 25"

// closingBlock is the packet with which ch-go ends an uncompressed upload.
var closingBlock = []byte("\x02\x00\x01\x00\x02\x00\x00\x00\x00\x00\x00\x00")

func (f *fixture) awaitSpooled(some bool) {
	f.Helper()
	chtest.Eventually(f.T, fmt.Sprint("the spool holds data: ", some), func() bool { return f.proxy.Metric(f.T, "spool_bytes") > 0 == some })
}

func TestNativeClientThatDiesMidwayStoresNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t, true, server)
	f.serve("")
	client := newLink(t, f.proxy.Endpoint)
	err := f.send(client.Endpoint, batch{blocks: hundred.blocks, inText: eager, before: func(block int) error {
		if block < 3 {
			return nil
		}
		f.awaitSpooled(true)
		client.shims[0].CutAll()
		return context.Canceled
	}})
	if err == nil {
		t.Fatal("the insert succeeded")
	}
	f.awaitSpooled(false)
	f.expectRows("t", 0)
	f.expectMetric(0, "inserts_total")
	f.insert(batch{blocks: ids(0, 2, 50), inText: eager})
	f.expectRows("t", 100)
}

func TestHTTPClientThatDiesMidwayStoresNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t, false, server)
	f.serve("")
	conn, err := net.Dial("tcp", f.proxy.HTTP)
	if err != nil {
		t.Fatal(err)
	}
	body := append([]byte(f.named("INSERT INTO $.t "+eager+" FORMAT TSV\n")), bytes.Repeat([]byte("1\n"), 1<<20)...)
	if _, err := fmt.Fprintf(conn, "POST / HTTP/1.1\r\nHost: proxy\r\nContent-Length: %d\r\n\r\n%s", len(body)+2, body); err != nil {
		t.Fatal(err)
	}
	f.awaitSpooled(true)
	conn.Close()
	f.awaitSpooled(false)
	f.expectRows("t", 0)
	f.insert(hundred)
	f.expectRows("t", 100)
}

func TestWholeHTTPRequestIsStoredThoughItsClientHangsUp(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"auto", "off"} {
		f := newFixture(t, false, server)
		f.serve(rule("token: " + mode))
		conn, err := net.Dial("tcp", f.proxy.HTTP)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		body := f.named("INSERT INTO $.t VALUES (1), (2)")
		_, err = fmt.Fprintf(conn, "POST / HTTP/1.1\r\nHost: proxy\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
		if err := errors.Join(err, conn.(*net.TCPConn).CloseWrite()); err != nil {
			t.Fatal(err)
		}
		if reply, err := io.ReadAll(conn); !bytes.HasPrefix(reply, []byte("HTTP/1.1 200")) {
			t.Errorf("%s: the reply is %q, %v", mode, reply, err)
		}
		f.expectRows("t", 2)
	}
}

func TestWholeNativeUploadIsStoredThoughItsClientHangsUp(t *testing.T) {
	t.Parallel()
	f := newFixture(t, true, server)
	f.serve("")
	client := newLink(t, f.proxy.Endpoint)
	marked := false
	client.shims[0].SetFilter(func(chunk chtest.Chunk) (int, bool) {
		marked = marked || holdsMark(chunk)
		return len(chunk.Data), marked && chunk.ToServer && bytes.HasSuffix(chunk.Data, closingBlock)
	})
	if f.send(client.Endpoint, markedHundred) == nil {
		t.Fatal("the client got a reply")
	}
	chtest.Eventually(t, "the rows are stored", func() bool { return f.exec("SELECT count() FROM $.t") == "100" })
}

func TestStalledNativeClientGivesUpItsSpool(t *testing.T) {
	t.Parallel()
	f := newFixture(t, true, server)
	f.serve("")
	err := f.send(f.proxy.Endpoint, batch{blocks: hundred.blocks, settings: map[string]string{"receive_timeout": "1"}, before: func(int) error {
		chtest.Eventually(t, "the insert fails", func() bool { return f.proxy.Metric(t, "query_errors_total") > 0 })
		return nil
	}})
	f.expectError(err, "stopped arriving")
	f.awaitSpooled(false)
	f.expectRows("t", 0)
}

func TestTableAlteredDuringTheUploadFailsTheInsert(t *testing.T) {
	t.Parallel()
	for _, change := range []string{"MODIFY COLUMN n UInt16", "RENAME COLUMN n TO m"} {
		f := newFixture(t, true, server)
		f.exec("ALTER TABLE $.t ADD COLUMN n UInt64")
		f.serve("")
		err := f.send(f.proxy.Endpoint, batch{column: "n", blocks: ids(70_000, 1, 100), before: func(int) error {
			f.exec("ALTER TABLE $.t " + change)
			return nil
		}})
		if !ch.IsException(err) {
			t.Errorf("%s: %v", change, err)
		}
		f.expectRows("t", 0)
	}
}

func TestInsertThatCannotBeHeldGoesOnWholeWithoutAToken(t *testing.T) {
	t.Parallel()
	for reason, limits := range map[string]string{
		"spool_limit":  "{memory_bytes: 100KB, max_insert_bytes: 300KB}",
		"spool_budget": "{memory_bytes: 100KB, max_insert_bytes: 300KB, max_total_bytes: 600KB}",
		"spool_disk":   "{memory_bytes: 100KB, dir: 'GONE'}",
	} {
		t.Run(reason, func(t *testing.T) {
			onBoth(t, func(f *fixture) {
				gone := f.TempDir()
				f.serve("spool: " + strings.Replace(limits, "GONE", gone, 1) + "\n")
				if err := os.Remove(gone); err != nil {
					f.Fatal(err)
				}
				if reason == "spool_budget" {
					defer f.occupySpool()()
				}
				for i, compression := range []ch.Compression{ch.CompressionDisabled, ch.CompressionLZ4} {
					f.insert(batch{blocks: ids(uint64(i)*200_000, 4, 50_000), compress: compression})
				}
				f.expect("SELECT count(), uniqExact(id) FROM $.t", "400000\t400000")
				f.expectMetric(2, "inserts_total", "token=none")
				f.expectMetric(2, "inserts_unprotected_total", "table=$.t", "reason="+reason)
			})
		})
	}
}

// occupySpool holds 200 KB of an upload that never ends.
func (f *fixture) occupySpool() (release func()) {
	client, released, ended := newLink(f.T, f.proxy.Endpoint), make(chan struct{}), make(chan error)
	go func() {
		held := batch{blocks: ids(0, 1, 25_000), before: func(int) error { <-released; return context.Canceled }}
		ended <- held.send(f.Context(), client.Endpoint, true, f.db)
	}()
	chtest.Eventually(f.T, "the upload is held", func() bool { return f.proxy.Metric(f.T, "spool_bytes") >= 200_000 })
	return func() {
		client.shims[0].CutAll()
		if close(released); <-ended == nil {
			f.Error("the upload ended")
		}
	}
}

func TestSessionOutlivesAnInsertThatOverflowsOrFails(t *testing.T) {
	t.Parallel()
	f := newFixture(t, true, server)
	f.exec("ALTER TABLE $.t ADD CONSTRAINT picky CHECK id != 7")
	f.serve("spool: {memory_bytes: 100KB, max_insert_bytes: 300KB}\n")
	client, err := ch.Dial(t.Context(), ch.Options{Address: f.proxy.Native})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if err := client.Do(t.Context(), ch.Query{Body: "USE " + f.db}); err != nil {
		t.Fatal(err)
	}
	send := func(blocks [][]uint64) error {
		return client.Do(t.Context(), batch{blocks: blocks}.query("INSERT INTO t VALUES /* from a driver */", "id"))
	}
	f.expectError(send(hundred.blocks), "VIOLATED_CONSTRAINT")
	if err := errors.Join(send(ids(1000, 2, 50_000)), send(ids(100, 4, 25)), send(ids(100, 4, 25))); err != nil {
		t.Fatal(err)
	}
	f.expectRows("t", 100_100)
	f.expectMetric(3, "inserts_total", "token=injected")
}

func TestAggregateStatesGetATokenOnlyWhenCompressed(t *testing.T) {
	t.Parallel()
	for compression, token := range map[ch.Compression]string{ch.CompressionLZ4: "injected", ch.CompressionDisabled: "none"} {
		f := newFixture(t, true, server)
		const state = "AggregateFunction(sum, UInt64)" // whose encoding is that of its sum
		f.exec("CREATE TABLE $.states (id UInt64, total " + state + ")" + windowed)
		f.serve("")
		client, err := ch.Dial(t.Context(), ch.Options{Address: f.proxy.Native, Compression: compression})
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		totals := proto.ColUInt64(ids(0, 1, 100)[0])
		for _, query := range []ch.Query{
			{Body: f.named("INSERT INTO $.states (total) VALUES"), Input: proto.Input{{Name: "total", Data: proto.Alias(&totals, state)}}},
			hundred.query(f.named("INSERT INTO $.t VALUES"), "id"),
		} {
			if err := client.Do(t.Context(), query); err != nil {
				t.Fatal(err)
			}
		}
		f.expect("SELECT count(), sumMerge(total) FROM $.states", "100\t4950")
		f.expectMetric(1, "inserts_total", "table=$.states", "token="+token)
		f.expectMetric(1, "inserts_total", "table=$.t", "token=injected")
		if token == "none" {
			f.expectMetric(1, "inserts_unprotected_total", "reason=opaque_upload")
		}
	}
}

func TestCancelledUploadStoresNothingAndLeavesTheConnectionUsable(t *testing.T) {
	t.Parallel()
	f := newFixture(t, true, server)
	f.serve("")
	client := newLink(t, f.proxy.Endpoint)
	// The driver closes after its Cancel, so the shim turns the closing block into one.
	marks := 0
	client.shims[0].SetFilter(func(chunk chtest.Chunk) (int, bool) {
		if holdsMark(chunk) {
			marks++
		}
		if marks != 1 || !chunk.ToServer || !bytes.HasSuffix(chunk.Data, closingBlock) {
			return len(chunk.Data), false
		}
		marks++
		at := len(chunk.Data) - len(closingBlock)
		chunk.Data[at] = byte(protocol.ClientCancel)
		return at + 1, false
	})
	conn, err := ch.Dial(t.Context(), ch.Options{Address: client.Native})
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	for _, id := range []uint64{marked, 1} {
		err := conn.Do(t.Context(), ch.Query{Body: f.named("INSERT INTO $.t VALUES"), Input: proto.Input{{Name: "id", Data: proto.ColUInt64{id}}}})
		if err != nil {
			t.Fatal(err)
		}
	}
	f.expect("SELECT id FROM $.t", "1")
}

func TestServersErrorEarlyInALargeInsertReachesTheClient(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.exec("ALTER TABLE $.t ADD CONSTRAINT picky CHECK id != 7")
		f.serve("")
		f.expectError(f.send(f.proxy.Endpoint, batch{blocks: ids(0, 15, 100_000), inText: eager}), "VIOLATED_CONSTRAINT")
		f.expectMetric(0, "insert_replays_total")
		f.expectMetric(0, "inserts_outcome_unknown_total")
	})
}
