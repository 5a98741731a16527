package inserts

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"
	"github.com/ClickHouse/clickhouse-go/v2"

	"chproxy-dedup/internal/testkit/chtest"
)

func TestQuotaOfFourFitsFourNativeInserts(t *testing.T) {
	t.Parallel()
	f := newFixture(t, true, server)
	f.serve("")
	for i := range uint64(4) {
		f.insert(batch{blocks: ids(i, 1, 1), user: "rationed"})
	}
	f.expectError(f.send(f.proxy.Endpoint, hundred.as("rationed")), "queries = 5/4")
	f.expectRows("t", 4)
}

func TestAColumnThatIsAddedDuringAnInsertCostsAQuotaNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t, true, server)
	f.serve("")
	options := f.proxy.DriverOptions(clickhouse.Native, "metered")
	batch, err := chtest.Open(t, options).PrepareBatch(clickhouse.Context(t.Context(), clickhouse.WithQuotaKey(f.db)), f.named("INSERT INTO $.t"))
	if err != nil {
		t.Fatal(err)
	}
	f.exec("ALTER TABLE $.t ADD COLUMN added UInt8 DEFAULT 7")
	if err := errors.Join(batch.Append(uint64(1)), batch.Send()); err != nil {
		t.Fatal(err)
	}
	f.expect("SELECT added FROM $.t", "7")
	f.expect("SELECT sum(query_inserts) FROM system.quotas_usage WHERE quota_name = 'keyed' AND quota_key = '$'", "1")
}

// invitation returns the bytes with which an endpoint asks for an insert's blocks.
func (f *fixture) invitation(of chtest.Endpoint, sql string) []byte {
	client := newLink(f.T, of)
	conn, err := ch.Dial(f.Context(), ch.Options{Address: client.Native})
	if err != nil {
		f.Fatal(err)
	}
	defer conn.Close()
	var received []byte
	client.shims[0].SetFilter(func(chunk chtest.Chunk) (int, bool) {
		if !chunk.ToServer {
			received = append(received, chunk.Data...)
		}
		return len(chunk.Data), false
	})
	enough := errors.New("the header has come")
	var none proto.ColUInt64
	err = conn.Do(f.Context(), ch.Query{
		Body: f.named(sql), Input: proto.Input{{Name: "id", Data: &none}},
		OnInput: func(context.Context) error {
			client.shims[0].SetFilter(nil) // before the driver's cancellation gets an answer
			return enough
		},
	})
	if !errors.Is(err, enough) {
		f.Fatal(err)
	}
	return received
}

func TestHeaderFromTheCatalogIsTheServers(t *testing.T) {
	t.Parallel()
	f := newFixture(t, true, server)
	f.exec("CREATE TABLE $.wide (id UInt64, `a b` LowCardinality(Nullable(String)) DEFAULT 'it''s\\t\\\\', e Enum8('x\\'' = 1)," +
		" at DateTime64(3, 'Asia/Tokyo') DEFAULT now(), n Nested(a UInt8, b String), pair Tuple(x Int8, y Array(Bool)), j JSON, d Dynamic," +
		" s SimpleAggregateFunction(max, UInt8), seed UInt8 EPHEMERAL 1, m UInt64 MATERIALIZED id + 1, twice UInt64 ALIAS id * 2)" + windowed)
	statements := f.serveBehindLink("").watch("INSERT INTO")
	for _, list := range []string{"", "(seed, id)", "(id, n.a, `a b`)"} {
		sql := "INSERT INTO $.wide " + list + " VALUES"
		if got, want := f.invitation(f.proxy.Endpoint, sql), f.invitation(server.Endpoint, sql); !bytes.HasPrefix(want, got) || len(got) == 0 {
			t.Errorf("%s: the proxy sends\n%q\nand the server\n%q", sql, got, want)
		}
	}
	if n := statements.Load(); n != 0 {
		t.Errorf("the server got %d inserts", n)
	}
}

func TestAddedColumnFailsNoNativeInsert(t *testing.T) {
	t.Parallel()
	f := newFixture(t, true, server)
	f.serve("")
	conn := chtest.Open(t, f.proxy.DriverOptions(clickhouse.Native, "ingest"))
	insert := func(meanwhile string, row ...any) {
		t.Helper()
		batch, err := conn.PrepareBatch(t.Context(), f.named("INSERT INTO $.t"))
		if err != nil {
			t.Fatal(err)
		}
		f.exec(meanwhile)
		if err := errors.Join(batch.Append(row...), batch.Send()); err != nil {
			t.Fatal(err)
		}
	}
	insert("ALTER TABLE $.t ADD COLUMN a UInt64 DEFAULT 7 FIRST", uint64(1))
	for id := range uint64(3) {
		insert("SELECT 1", uint64(7), 2+id)
	}
	// By now they are a stream.
	insert("ALTER TABLE $.t ADD COLUMN b UInt64 DEFAULT 9", uint64(7), uint64(5))
	f.expect("SELECT count(), sum(id), sum(a), sum(b) FROM $.t", "5\t15\t35\t45")

	f.proxy.Clock.Advance(time.Second)
	insert("SELECT 1", uint64(0), uint64(0), uint64(0))
	f.exec("ALTER TABLE $.t ADD COLUMN c UInt64")
	// This driver sends its own columns, whatever the header says, so it gets the one from before.
	client, err := ch.Dial(t.Context(), ch.Options{Address: f.proxy.Native})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	var input proto.Input
	for _, name := range []string{"a", "id", "b", "c"} {
		input = append(input, proto.InputColumn{Name: name, Data: proto.ColUInt64{100}})
	}
	if err := client.Do(t.Context(), ch.Query{Body: f.named("INSERT INTO $.t VALUES"), Input: input}); err != nil {
		t.Fatal(err)
	}
	f.expect("SELECT sum(c) FROM $.t", "100")
}

func TestStaleHeaderStoresNothingWrong(t *testing.T) {
	t.Parallel()
	f := newFixture(t, true, server)
	f.exec("ALTER TABLE $.t ADD COLUMN n UInt64")
	f.serve("")
	wide := batch{column: "n", blocks: ids(70_000, 1, 1)}
	f.insert(wide, wide, wide, wide)
	f.exec("TRUNCATE $.t", "ALTER TABLE $.t MODIFY COLUMN n UInt16")
	if err := f.send(f.proxy.Endpoint, wide); err == nil {
		t.Error("a block for the old column was taken")
	}
	// The client now gets the new header, and finds by itself that its block does not fit.
	if err, alone := f.send(f.proxy.Endpoint, wide), f.send(server.Endpoint, wide); ch.IsErr(err, proto.ErrIncompatibleColumns) || (err == nil) != (alone == nil) {
		t.Errorf("the second attempt gives %v, and %v without the proxy", err, alone)
	}
}

func TestStreamsHeaderIsRenewedASecondAfterAnAlter(t *testing.T) {
	t.Parallel()
	f := newFixture(t, true, server)
	f.exec("ALTER TABLE $.t ADD COLUMN n UInt32")
	f.serve("")
	conn := chtest.Open(t, f.proxy.DriverOptions(clickhouse.Native, "ingest"))
	insert := func(n uint64) {
		batch, err := conn.PrepareBatch(t.Context(), f.named("INSERT INTO $.t (n)"))
		if err != nil {
			t.Fatal(err)
		}
		if err := errors.Join(batch.Append(n), batch.Send()); err != nil {
			t.Fatal(err)
		}
	}
	for n := range uint64(4) {
		insert(n)
	}
	f.exec("ALTER TABLE $.t MODIFY COLUMN n UInt64")
	f.proxy.Clock.Advance(time.Second)
	insert(1 << 40)
	f.expect("SELECT max(n) FROM $.t", fmt.Sprint(uint64(1<<40)))
}
