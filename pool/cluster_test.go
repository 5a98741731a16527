package pool

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"net/url"
	"slices"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
)

func clusterNamed(names ...string) *Cluster {
	var servers []Server
	for _, name := range names {
		servers = append(servers, Server{Native: name})
	}
	return NewCluster(servers, nil)
}

func fail(u *Upstream, cause error) { u.setHealth(u.native, cause) }

func namesOf(upstreams []*Upstream) (names []string) {
	for _, upstream := range upstreams {
		names = append(names, upstream.Name())
	}
	return names
}

func TestReadsGoToTheLeastLoadedServerThatIsUp(t *testing.T) {
	cluster := clusterNamed("down", "busy", "idle")
	fail(cluster.Upstreams()[0], errors.New("gone"))
	cluster.Upstreams()[1].Begin()
	for range 3 {
		if got, want := namesOf(cluster.ForRead()), []string{"idle", "busy", "down"}; !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestEquallyLoadedServersTakeTurns(t *testing.T) {
	cluster := clusterNamed("a", "b")
	if first, second := cluster.ForRead()[0], cluster.ForRead()[0]; first == second {
		t.Errorf("both reads went to %s", first.Name())
	}
}

func TestAKeyKeepsItsServerWhateverTheOrderHealthOrLossOfOthers(t *testing.T) {
	whole, reordered, smaller := clusterNamed("a", "b", "c"), clusterNamed("c", "a", "b"), clusterNamed("a", "b")
	fail(reordered.Upstreams()[0], errors.New("connection refused"))
	chosen := map[string]int{}
	for i := range 300 {
		key := fmt.Sprint(i)
		name := whole.ForKey(key)[0].Name()
		chosen[name]++
		if other := reordered.ForKey(key)[0].Name(); other != name {
			t.Errorf("key %s: %s on one instance and %s on another", key, name, other)
		}
		if other := smaller.ForKey(key)[0].Name(); name != "c" && other != name {
			t.Errorf("key %s moved from %s to %s", key, name, other)
		}
	}
	if min(chosen["a"], chosen["b"], chosen["c"]) < 70 {
		t.Errorf("300 keys are spread as %v", chosen)
	}
}

func TestAnUpdateKeepsTheLoadOfServersThatStay(t *testing.T) {
	cluster := clusterNamed("a", "b")
	cluster.Upstreams()[1].Begin()
	cluster.Update([]Server{{Native: "b"}, {Native: "c"}})
	if got, want := namesOf(cluster.ForRead()), []string{"c", "b"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestHealthFollowsTheServerWithAndWithoutHTTP(t *testing.T) {
	clickhouse := chtest.New(t, chtest.Options{})
	for _, web := range []*url.URL{nil, {Scheme: "http", Host: clickhouse.HTTP}} {
		cluster := NewCluster([]Server{{Native: clickhouse.Native, HTTP: web}}, slog.New(slog.DiscardHandler))
		upstream := cluster.Upstreams()[0]
		clickhouse.Kill()
		_, err := upstream.Dial(t.Context(), netip.AddrPort{})
		if _, ok := errors.AsType[*DialError](err); !ok || upstream.Up() {
			t.Errorf("HTTP %v: dialling a dead server gave %v, and up is %v", web, err, upstream.Up())
		}
		if err := clickhouse.Restart(); err != nil {
			t.Fatal(err)
		}
		if cluster.Check(t.Context()); !upstream.Up() {
			t.Errorf("HTTP %v: down after the restart", web)
		}
	}
}

func TestAPortThatAcceptsAndNeverAnswersIsDown(t *testing.T) {
	nobody, err := chtest.FreeAddress()
	if err != nil {
		t.Fatal(err)
	}
	balancer := chtest.NewShim(t, nobody).Address
	for _, web := range []*url.URL{nil, {Scheme: "http", Host: balancer}} {
		cluster := NewCluster([]Server{{Native: balancer, HTTP: web}}, slog.New(slog.DiscardHandler))
		if cluster.Check(t.Context()); cluster.Upstreams()[0].Up() {
			t.Errorf("HTTP %v: a load balancer with no server behind it is up", web)
		}
	}
}
