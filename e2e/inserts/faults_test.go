package inserts

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ClickHouse/ch-go"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

var (
	faultCount = flag.Int("faults", 40, "how many faults the fault test makes")
	faultSeed  = flag.Uint64("seed", 1, "seed of the fault test's choices")
)

const (
	writerCount = 4
	batchRows   = 300
)

// saboteur cuts one connection of a link once so many more bytes have passed.
type saboteur struct {
	mu        sync.Mutex
	remaining int
	toServer  bool
	struck    chan struct{} // nil while it is not armed
}

// filter spares the health checks, since cutting one harms no insert.
func (s *saboteur) filter() chtest.Filter {
	checks := map[int]bool{}
	return func(chunk chtest.Chunk) (int, bool) {
		if strings.HasPrefix(string(chunk.Data), "GET /ping") {
			checks[chunk.Conn] = true
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.struck == nil || checks[chunk.Conn] || chunk.ToServer != s.toServer {
			return len(chunk.Data), false
		}
		if s.remaining >= len(chunk.Data) {
			s.remaining -= len(chunk.Data)
			return len(chunk.Data), false
		}
		close(s.struck)
		s.struck = nil
		return s.remaining, true
	}
}

// strike returns once a connection is cut.
func (s *saboteur) strike(t *testing.T, random *rand.Rand) {
	struck := make(chan struct{})
	s.mu.Lock()
	s.struck, s.toServer, s.remaining = struck, random.IntN(2) == 0, random.IntN(12_000)
	s.mu.Unlock()
	select {
	case <-struck:
	case <-time.After(chtest.Patience):
		t.Fatal("the writers have stopped sending")
	}
}

// writers send numbered batches, each until it is acknowledged.
type writers struct {
	to                           chtest.Endpoint
	db                           string
	started, acknowledged, retry atomic.Uint64
	stopping                     atomic.Bool
}

func (w *writers) write(t *testing.T, native bool, compression ch.Compression) {
	for !w.stopping.Load() {
		b := batch{table: "source", blocks: ids((w.started.Add(1)-1)*batchRows, 3, batchRows/3), compress: compression}
		if b.blocks[0][0]/batchRows%2 == 0 {
			// Each block is then a commit of its own, and a cut can fall between two.
			b.inText = strings.Replace(eager, "= 25", "= 100", 1)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 2*chtest.Patience)
		for err := b.send(ctx, w.to, native, w.db); err != nil; err = b.send(ctx, w.to, native, w.db) {
			if ctx.Err() != nil {
				t.Errorf("a batch is never acknowledged: %v", err)
				cancel()
				return
			}
			w.retry.Add(1)
			time.Sleep(20 * time.Millisecond) // a client's back-off
		}
		cancel()
		w.acknowledged.Add(1)
	}
}

func TestEveryAcknowledgedBatchIsStoredOnceUnderFaultsOfTheProxyAndTheNetwork(t *testing.T) {
	t.Parallel()
	writeUnderFaults(t, *faultCount, func(random *rand.Rand, i int) string {
		if i%10 == 9 {
			return "proxy killed"
		}
		return []string{"client leg", "server leg"}[random.IntN(2)]
	})
}

func TestServerUnderFaultsLosesOnlyWhatItLoggedBeforeItsCommit(t *testing.T) {
	t.Parallel()
	writeUnderFaults(t, max(*faultCount/20, 1), func(*rand.Rand, int) string { return "server killed" })
}

// writeUnderFaults repairs nothing. The seed fixes the faults and their offsets, but not which writer each one hits.
func writeUnderFaults(t *testing.T, faults int, choose func(random *rand.Rand, i int) string) {
	f := newFixture(t, true, chtest.New(t, chtest.Options{}))
	f.exec("CREATE TABLE $.source (id UInt64)"+strings.Replace(windowed, "ORDER", "PARTITION BY id % 3 ORDER", 1),
		"CREATE MATERIALIZED VIEW $.copier TO $.t AS SELECT id FROM $.source")
	upstream := newLink(t, f.server.Endpoint)
	proxy := proxytest.StartProcess(t, "", upstream.Endpoint)
	client := newLink(t, proxy.Endpoint)
	var clientLeg, serverLeg saboteur
	client.filter(clientLeg.filter)
	upstream.filter(serverLeg.filter)

	w := &writers{to: client.Endpoint, db: f.db}
	var running sync.WaitGroup
	stop := func() { w.stopping.Store(true); running.Wait() }
	defer stop()
	for i := range writerCount {
		running.Go(func() { w.write(t, i%2 == 0, ch.Compression(i/2)) })
	}

	random, made, replays, premature := rand.New(rand.NewPCG(*faultSeed, 0)), map[string]int{}, 0.0, map[string]bool{}
	for i := range faults {
		kind := choose(random, i)
		if strings.HasSuffix(kind, "killed") {
			// Kills wait for progress, and then fall anywhere in an insert.
			before := w.acknowledged.Load()
			chtest.Eventually(t, "a batch is acknowledged", func() bool { return w.acknowledged.Load() > before })
			time.Sleep(time.Duration(random.IntN(30_000)) * time.Microsecond)
		}
		switch made[kind]++; kind {
		case "client leg":
			clientLeg.strike(t, random)
		case "server leg":
			serverLeg.strike(t, random)
		case "proxy killed":
			replays += proxy.Metric(t, "insert_replays_total")
			proxy.Restart(t)
		case "server killed":
			f.crashServer(premature)
		}
	}
	stop()

	rows, lost := int(w.acknowledged.Load())*batchRows, 0
	for _, table := range []string{"source", "t"} {
		f.expect(fmt.Sprintf("SELECT count() - uniqExact(id), countIf(id >= %d) FROM $.%s", rows, table), "0\t0")
		stored, _ := strconv.Atoi(f.exec("SELECT count() FROM $." + table))
		lost += rows - stored
	}
	if lost > len(premature)*batchRows {
		t.Errorf("%d rows are lost, and the server logged %d parts that it did not commit", lost, len(premature))
	}
	t.Logf("seed %d: %v; %d batches, %d client retries, %v replays by the proxy; %d rows lost to %d premature log entries",
		*faultSeed, made, w.acknowledged.Load(), w.retry.Load(), replays+proxy.Metric(t, "insert_replays_total"), lost, len(premature))
}
