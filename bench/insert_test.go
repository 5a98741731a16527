package bench

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/chtest"
	"chproxy-dedup/internal/proxytest"
)

// 20 blocks of 100,000 rows of 50 bytes.
const insertBlocks, blockRows = 20, 100_000

func BenchmarkTokenedInsert(b *testing.B) {
	const rounds = 21
	server := chtest.New(b, chtest.Options{})
	blocks := eventBlocks()
	proxy := proxytest.StartProcess(b, "", server.Endpoint)
	process := hop{proxy.Endpoint, proxy.Pid}
	for _, format := range []struct {
		name        string
		compression ch.Compression
	}{{"LZ4", ch.CompressionLZ4}, {"uncompressed", ch.CompressionDisabled}} {
		// A table for each insert, and no merges, keep one round's work out of the next.
		load := func(through chtest.Endpoint, side string, uploads []time.Duration) func(int) {
			table := func(round int) string { return fmt.Sprintf("events_%s_%s_%d", format.name, side, round) }
			for round := range rounds {
				server.Must(b, "CREATE TABLE "+table(round)+` (id UInt64, customer UInt32, amount Float64, note String)
					ENGINE = MergeTree ORDER BY (customer, id) SETTINGS non_replicated_deduplication_window = 100`, "SYSTEM STOP MERGES "+table(round))
			}
			client := dial(b, through, "default", format.compression)
			return func(round int) { uploads[round] = insert(b, client, table(round), blocks) }
		}
		uploads, cpu := make([]time.Duration, rounds), process.cpu(b)
		medians := alternate(rounds, load(proxy.Endpoint, "proxied", uploads), load(server.Endpoint, "direct", make([]time.Duration, rounds)))
		result := compare("100 MB insert, "+format.name+": time, beside direct", medians[0], medians[1], 1.3)
		// A direct insert has the server at work during the upload, which a spool rules out.
		result.detail += fmt.Sprintf("; upload %d ms, proxy CPU %d ms", median(uploads).Milliseconds(), ((process.cpu(b) - cpu) / rounds).Milliseconds())
		report(result)
	}
	if tokened := proxy.Metric(b, "inserts_total", "token=injected"); tokened != 2*rounds {
		b.Fatalf("%v of %d inserts got a token", tokened, 2*rounds)
	}
}

func eventBlocks() (blocks []proto.Input) {
	random := rand.New(rand.NewPCG(1, 1))
	for block := range insertBlocks {
		var (
			ids       proto.ColUInt64
			customers proto.ColUInt32
			amounts   proto.ColFloat64
			notes     proto.ColStr
		)
		for row := range blockRows {
			ids.Append(uint64(block*blockRows + row))
			customers.Append(random.Uint32N(100_000))
			amounts.Append(float64(random.IntN(10_000)) / 100)
			notes.Append("order from the web shop " + strconv.Itoa(10_000+random.IntN(90_000)))
		}
		blocks = append(blocks, proto.Input{
			{Name: "id", Data: &ids}, {Name: "customer", Data: &customers}, {Name: "amount", Data: &amounts}, {Name: "note", Data: &notes},
		})
	}
	return blocks
}

// insert returns the time up to the last block.
func insert(b *testing.B, client *ch.Client, table string, blocks []proto.Input) (upload time.Duration) {
	began, input := time.Now(), append(proto.Input{}, blocks[0]...)
	check(b, client.Do(b.Context(), ch.Query{
		Body:  input.Into(table),
		Input: input,
		// The driver sends what input holds at io.EOF as a last block.
		OnInput: func(context.Context) error {
			blocks = blocks[1:]
			copy(input, blocks[0])
			if len(blocks) == 1 {
				upload = time.Since(began)
				return io.EOF
			}
			return nil
		},
	}))
	return upload
}
