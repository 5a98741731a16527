package bench

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/testkit/chtest"
)

func BenchmarkSmallInsertsAmong10Tables(b *testing.B) { smallInserts(b, 10) }

func BenchmarkSmallInsertsAmong5000Tables(b *testing.B) { smallInserts(b, 5000) }

// writer inserts rows from an id on.
type writer func(first uint64, rows int)

func nativeWriter(b *testing.B, to chtest.Endpoint, table string) writer {
	client := dial(b, to, "default", ch.CompressionLZ4)
	return func(first uint64, rows int) {
		var ids proto.ColUInt64
		for i := range uint64(rows) {
			ids.Append(first + i)
		}
		check(b, client.Do(b.Context(), ch.Query{Body: "INSERT INTO " + table + " VALUES", Input: proto.Input{{Name: "id", Data: &ids}}}))
	}
}

func httpWriter(b *testing.B, to chtest.Endpoint, table string) writer {
	client := newWebClient(b, to, nil)
	return func(first uint64, rows int) {
		var body []byte
		for i := range uint64(rows) {
			body = fmt.Appendf(body, "{\"id\":%d}\n", first+i)
		}
		client.post("INSERT INTO "+table+" FORMAT JSONEachRow", "", body)
	}
}

func smallInserts(b *testing.B, tables int) {
	const rounds, perRound = 30, 100
	server := chtest.New(b, chtest.Options{})
	database := server.Database(b)
	for i := range tables {
		server.Must(b, fmt.Sprintf("CREATE TABLE %s.t%d (id UInt64) ENGINE = MergeTree ORDER BY id %s", database, i, windowSetting))
	}
	proxy, process, next := startProxy(b, "", server), hop{pid: server.Process().Pid}, uint64(0)
	queries := func() int {
		n, err := strconv.Atoi(server.Must(b, "SELECT value FROM system.events WHERE event = 'Query'"))
		check(b, err)
		return n
	}
	for _, protocol := range []struct {
		name string
		open func(*testing.B, chtest.Endpoint, string) writer
	}{{"native", nativeWriter}, {"HTTP", httpWriter}} {
		for _, rows := range []int{1, 1000} {
			var cpu [2]time.Duration
			stream := func(side int, write writer) func(int) {
				return func(int) {
					before := process.cpu(b)
					for range perRound {
						write(next, rows)
						next += uint64(rows)
					}
					cpu[side] += process.cpu(b) - before
				}
			}
			proxied := stream(0, protocol.open(b, proxy.Endpoint, database+".t0"))
			direct := stream(1, protocol.open(b, server.Endpoint, database+".t1"))
			alternate(1, proxied, direct)
			cpu = [2]time.Duration{}
			before := queries()
			times := timeInTurn(rounds, proxied, direct)
			const inserts = rounds * perRound
			name := strings.Replace(fmt.Sprintf("Insert of %d rows, %s, %d tables: ", rows, protocol.name, tables), " 1 rows", " 1 row", 1)
			report(compare(name+"time, beside direct", total(times[0])/inserts, total(times[1])/inserts, 1.25))
			report(compare(name+"server CPU, beside direct", cpu[0]/inserts, cpu[1]/inserts, 1.3))
			report(figure{name: name + "server queries, beside direct", value: float64(queries()-before-1-inserts) / inserts, unit: "x", limit: 1.1})
		}
	}
}
