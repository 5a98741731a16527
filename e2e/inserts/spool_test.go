package inserts

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/ClickHouse/ch-go"

	"chproxy-dedup/internal/chtest"
)

// eager makes the server commit each block as it comes, so that a partial upload would show.
const eager = "SETTINGS min_insert_block_size_rows = 0, min_insert_block_size_bytes = 0, max_insert_block_size = 25"

func (f *fixture) awaitSpooled(some bool) {
	f.Helper()
	chtest.Eventually(f.T, fmt.Sprint("the spool holds data: ", some), func() bool { return f.proxy.Metric(f.T, "spool_bytes") > 0 == some })
}

func TestNativeClientThatDiesOrCancelsMidwayStoresNothing(t *testing.T) {
	for _, dies := range []bool{true, false} {
		f := newFixture(t, true, server)
		f.serve("")
		client := newLink(t, f.proxy.Endpoint)
		err := f.send(client.Endpoint, batch{blocks: hundred.blocks, inText: eager, before: func(block int) error {
			if block < 3 {
				return nil
			}
			if f.awaitSpooled(true); dies {
				client.shims[0].CutAll()
			}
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
}

func TestHTTPClientThatDiesMidwayStoresNothing(t *testing.T) {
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

func TestStalledNativeClientGivesUpItsSpool(t *testing.T) {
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
	gone := filepath.Join(t.TempDir(), "gone")
	for reason, limits := range map[string]string{
		"spool_limit":  "{memory_bytes: 100KB, max_insert_bytes: 300KB}",
		"spool_budget": "{memory_bytes: 100KB, max_insert_bytes: 300KB, max_total_bytes: 300KB}",
		"spool_disk":   "{memory_bytes: 100KB, dir: '" + gone + "'}",
	} {
		t.Run(reason, func(t *testing.T) {
			onBoth(t, func(f *fixture) {
				if err := os.MkdirAll(gone, 0o700); err != nil {
					f.Fatal(err)
				}
				f.serve("spool: " + limits + "\n")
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
	released, ended := make(chan struct{}), make(chan error)
	go func() {
		held := batch{blocks: ids(0, 1, 25_000), before: func(int) error { <-released; return context.Canceled }}
		ended <- held.send(f.Context(), f.proxy.Endpoint, true, f.db)
	}()
	chtest.Eventually(f.T, "the upload is held", func() bool { return f.proxy.Metric(f.T, "spool_bytes") >= 200_000 })
	return func() {
		if close(released); !errors.Is(<-ended, context.Canceled) {
			f.Error("the upload was not cancelled")
		}
	}
}

func TestSessionOutlivesAnInsertThatOverflowsOrFails(t *testing.T) {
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
	for compression, token := range map[string]string{"true": "injected", "false": "none"} {
		f := newFixture(t, true, server)
		const columns = "(id UInt64, seen AggregateFunction(uniq, UInt64))"
		f.exec("CREATE TABLE $.states " + columns + windowed)
		f.serve("")
		host, port, _ := net.SplitHostPort(f.proxy.Native)
		sender := chtest.New(t, chtest.Options{Config: fmt.Sprintf("<remote_servers><proxy><shard><replica><host>%s</host><port>%s</port>"+
			"<compression>%s</compression></replica></shard></proxy></remote_servers>", host, port, compression)})
		sender.Must(t, f.named("CREATE TABLE far "+columns+" ENGINE = Distributed(proxy, $, states)"),
			"INSERT INTO far SETTINGS distributed_foreground_insert = 1, prefer_localhost_replica = 0 SELECT number, uniqState(number) FROM numbers(100) GROUP BY number")
		f.expect("SELECT count(), uniqMerge(seen) FROM $.states", "100\t100")
		f.expectMetric(1, "inserts_total", "token="+token)
		if token == "none" {
			f.expectMetric(1, "inserts_unprotected_total", "reason=opaque_upload")
		}
	}
}

func TestServersErrorEarlyInALargeInsertReachesTheClient(t *testing.T) {
	onBoth(t, func(f *fixture) {
		f.exec("ALTER TABLE $.t ADD CONSTRAINT picky CHECK id != 7")
		f.serve("")
		f.expectError(f.send(f.proxy.Endpoint, batch{blocks: ids(0, 30, 100_000), inText: eager}), "VIOLATED_CONSTRAINT")
		f.expectMetric(0, "insert_replays_total")
		f.expectMetric(0, "inserts_outcome_unknown_total")
	})
}
