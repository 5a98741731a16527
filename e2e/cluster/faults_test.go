//go:build cluster

package cluster_test

import (
	"flag"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

var (
	faultCount = flag.Int("faults", 10, "how many faults of the proxy and the network the fault test makes")
	killCount  = flag.Int("kills", 0, "how often it then kills a replica")
	faultSeed  = flag.Uint64("seed", 1, "seed of the fault test's choices")
)

const faultRules = account + `tables: [{match: "$.*", freshness: exact, consistency: latest, quorum: auto, quorum_timeout: 3s}]`

// link is a shim in front of each of an endpoint's ports.
type link struct{ native, web *chtest.Shim }

func newLink(t *testing.T, to chtest.Endpoint) link {
	return link{chtest.NewShim(t, to.Native), chtest.NewShim(t, to.HTTP)}
}

func (l link) endpoint() chtest.Endpoint {
	return chtest.Endpoint{Native: l.native.Address, HTTP: l.web.Address}
}

func (l link) cut() {
	l.native.CutAll()
	l.web.CutAll()
}

// siege is a proxy under load, with the means to break what is around it.
type siege struct {
	*fixture
	random    *rand.Rand
	proxy     *proxytest.Process
	clients   link
	upstreams []link
}

func (s *siege) anyReplica() *chtest.Replica { return pair.Both()[s.random.IntN(2)] }

// hold lets a fault last. One in six outlasts the Keeper session and the health check.
func (s *siege) hold() {
	if s.random.IntN(6) == 0 {
		time.Sleep(8 * time.Second)
	} else {
		time.Sleep(time.Duration(s.random.IntN(800)) * time.Millisecond)
	}
}

func (s *siege) freezeReplica() {
	replica := s.anyReplica()
	replica.Freeze()
	defer replica.Thaw()
	s.hold()
}

func (s *siege) cutReplicaFromKeeper() {
	replica := s.anyReplica()
	replica.CutFromKeeper()
	defer replica.RejoinKeeper()
	s.hold()
}

func (s *siege) killReplica() {
	replica := s.anyReplica()
	replica.Kill()
	s.hold()
	if err := replica.Restart(); err != nil {
		s.Fatal(err)
	}
}

// The seed fixes the faults, but not what each one hits. Nothing is repaired between them.
// A server's crash has a run of its own, since what it does to ClickHouse's files is beyond a proxy.
func TestNoAcknowledgedRowIsLostDoubledOrMissedUnderFaults(t *testing.T) {
	t.Run("proxy and network", func(t *testing.T) {
		besiege(t, *faultCount, map[string]func(*siege){
			"clients cut":     func(s *siege) { s.clients.cut() },
			"upstream cut":    func(s *siege) { s.upstreams[s.random.IntN(2)].cut() },
			"proxy killed":    func(s *siege) { s.proxy.Restart(s) },
			"replica frozen":  (*siege).freezeReplica,
			"cut from Keeper": (*siege).cutReplicaFromKeeper,
		})
	})
	if *killCount > 0 {
		t.Run("server crashes", func(t *testing.T) {
			besiege(t, *killCount, map[string]func(*siege){"replica killed": (*siege).killReplica})
		})
	}
}

func besiege(t *testing.T, count int, faults map[string]func(*siege)) {
	s := &siege{fixture: newFixture(t, batchTable), random: rand.New(rand.NewPCG(*faultSeed, 0))}
	s.upstreams = []link{newLink(t, pair.First.Endpoint), newLink(t, pair.Second.Endpoint)}
	s.proxy = proxytest.StartProcess(t, s.expand(faultRules), s.upstreams[0].endpoint(), s.upstreams[1].endpoint())
	s.clients = newLink(t, s.proxy.Endpoint)
	load := startLoad(s.fixture, s.clients.endpoint())
	defer load.stop()

	kinds, made := slices.Sorted(maps.Keys(faults)), map[string]int{}
	for i := range count {
		if i%len(kinds) == 0 {
			s.random.Shuffle(len(kinds), func(a, b int) { kinds[a], kinds[b] = kinds[b], kinds[a] })
		}
		load.awaitProgress()
		// A fault falls anywhere in a statement.
		time.Sleep(time.Duration(s.random.IntN(100)) * time.Millisecond)
		kind := kinds[i%len(kinds)]
		faults[kind](s)
		made[kind]++
		if (i+1)%20 == 0 {
			t.Logf("after %d faults: %v", i+1, load)
		}
	}
	load.awaitProgress()
	load.stop()

	for _, replica := range pair.Both() {
		replica.AwaitWritable(t)
		sql, want := load.census()
		if got := s.on(replica, "SYSTEM SYNC REPLICA $.batches LIGHTWEIGHT", sql); got != want {
			t.Errorf("rows and distinct rows on %s: %s, want %s", replica.Native, got, want)
		}
	}
	t.Logf("seed %d: %v; %v", *faultSeed, made, load)
}
