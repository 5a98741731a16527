package bench

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"
	"github.com/klauspost/compress/zstd"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

// 20 blocks of 100,000 rows of 50 bytes.
const insertBlocks, blockRows = 20, 100_000

const windowSetting = "SETTINGS non_replicated_deduplication_window = 100"

// loader connects, and returns a function that loads the 100 MB into a table.
type loader func(to chtest.Endpoint, secure *tls.Config) func(table string)

func BenchmarkLargeNativeInsert(b *testing.B) {
	server, blocks := chtest.New(b, chtest.Options{}), eventBlocks()
	native := func(compression ch.Compression) loader {
		return func(to chtest.Endpoint, secure *tls.Config) func(string) {
			client, err := ch.Dial(b.Context(), ch.Options{Address: to.Native, Compression: compression, TLS: secure, ReadTimeout: ch.NoTimeout})
			check(b, err)
			b.Cleanup(func() { client.Close() })
			return func(table string) { insert(b, client, table, blocks) }
		}
	}
	largeInsert(b, server, "native, LZ4", false, native(ch.CompressionLZ4))
	largeInsert(b, server, "native, uncompressed", false, native(ch.CompressionDisabled))
	largeInsert(b, server, "native, LZ4, TLS to the proxy", true, native(ch.CompressionLZ4))
}

func BenchmarkLargeHTTPInsert(b *testing.B) {
	server := chtest.New(b, chtest.Options{})
	var plain proto.Buffer
	for _, block := range eventBlocks() {
		check(b, proto.Block{Columns: len(block), Rows: blockRows}.EncodeRawBlock(&plain, 0, block))
	}
	encoder, err := zstd.NewWriter(nil)
	check(b, err)
	web := func(encoding string, body []byte) loader {
		return func(to chtest.Endpoint, secure *tls.Config) func(string) {
			client := newWebClient(b, to, secure)
			return func(table string) { client.post("INSERT INTO "+table+" FORMAT Native", encoding, body) }
		}
	}
	largeInsert(b, server, "HTTP, zstd", false, web("zstd", encoder.EncodeAll(plain.Buf, nil)))
	largeInsert(b, server, "HTTP, uncompressed", false, web("", plain.Buf))
	largeInsert(b, server, "HTTP, uncompressed, TLS to the proxy", true, web("", plain.Buf))
}

// largeInsert compares with a plain connection, since the test server has no TLS.
func largeInsert(b *testing.B, server *chtest.Server, name string, secure bool, connect loader) {
	const rounds = 9
	var rules string
	var clientTLS *tls.Config
	if secure {
		var identity string
		identity, clientTLS = certificate(b)
		rules = listenWithTLS(identity)
	}
	proxy := proxytest.StartProcess(b, rules, server.Endpoint)
	process, database := hop{proxy.Endpoint, proxy.Pid}, server.Database(b)
	// A table for each insert, and no merges, keep one round's work out of the next.
	into := func(side string, load func(string)) func(int) {
		table := func(round int) string { return fmt.Sprintf("%s.%s_%d", database, side, round) }
		for round := range rounds {
			server.Must(b, "CREATE TABLE "+table(round)+` (id UInt64, customer UInt32, amount Float64, note String)
				ENGINE = MergeTree ORDER BY (customer, id) `+windowSetting, "SYSTEM STOP MERGES "+table(round))
		}
		return func(round int) { load(table(round)) }
	}
	medians := alternate(rounds, into("proxied", connect(proxy.Endpoint, clientTLS)), into("direct", connect(server.Endpoint, nil)))
	result := compare("100 MB insert, "+name+": time, beside direct", medians[0], medians[1], 1.3)
	result.detail += fmt.Sprintf("; proxy CPU %d ms", (process.cpu(b) / rounds).Milliseconds())
	report(result)
	if tokened := proxy.Metric(b, "inserts_total", "token=injected"); tokened != rounds {
		b.Fatalf("%v of %d inserts got a token", tokened, rounds)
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

func insert(b *testing.B, client *ch.Client, table string, blocks []proto.Input) {
	input := append(proto.Input{}, blocks[0]...)
	check(b, client.Do(b.Context(), ch.Query{
		Body:  "INSERT INTO " + table + " VALUES",
		Input: input,
		// The driver sends what input holds at io.EOF as a last block.
		OnInput: func(context.Context) error {
			blocks = blocks[1:]
			copy(input, blocks[0])
			if len(blocks) == 1 {
				return io.EOF
			}
			return nil
		},
	}))
}
