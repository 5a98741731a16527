//go:build cluster

package generated_test

import (
	"net/url"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

// Each statement of the history goes to either replica, and each read to either. The true state is on the first.
func TestKeptAnswersAndStatesFollowAHistoryOnTwoReplicas(t *testing.T) {
	pair, alone := chtest.NewReplicas(t, chtest.Options{Config: graphiteConfig}), server
	server = pair.First.Server
	t.Cleanup(func() { server = alone })
	counts := tally{}
	eachSeed(t, max(4, *seeds/4), func(t *testing.T, d dice, seed uint64) {
		h := drawKeptHistory(d, seed, true)
		c := newChecker(newWorld(t, h), counts)
		r := replicas{c.world, pair, d}
		pair.Second.Must(t, "CREATE DATABASE "+c.database)
		for _, sql := range append([]string{h.create(h.engine)}, h.fronts()...) {
			r.runOn(pair.Second, sql)
		}
		r.awaitEqual()
		c.proxy = proxytest.Start(t, c.rules(), pair.First.Endpoint, pair.Second.Endpoint)
		c.followHistory(h, 4, r.run)
	})
	counts.wantBothMechanisms(t)
}

type replicas struct {
	*world
	pair *chtest.Replicas
	dice dice
}

func (r replicas) run(statements []string) {
	r.script = append(r.script, statements...)
	for _, sql := range statements {
		takers := r.pair.Both()
		if verb, _, _ := strings.Cut(sql, " "); verb != "CREATE" && verb != "DROP" && verb != "SYSTEM" {
			takers = []*chtest.Replica{pick(r.dice, takers...)}
		}
		for _, replica := range takers {
			r.runOn(replica, strings.Replace(sql, "mutations_sync = 1", "mutations_sync = 2", 1))
		}
		if !strings.HasPrefix(sql, "DROP") {
			r.awaitEqual()
		}
	}
}

func (r replicas) runOn(replica *chtest.Replica, sql string) {
	if _, err := replica.Post(r.Context(), "default", url.Values{"database": {r.database}, "deduplicate_insert": {"disable"}}, sql); err != nil {
		r.Fatalf("%s\n%v", sql, err)
	}
}

// awaitEqual returns once both replicas have all rows, and know of all mutations.
func (r replicas) awaitEqual() {
	for _, replica := range r.pair.Both() {
		replica.AwaitWritable(r)
		r.runOn(replica, "SYSTEM SYNC REPLICA t LIGHTWEIGHT")
	}
	mutations := "SELECT count() FROM system.mutations WHERE database = '" + r.database + "'"
	chtest.Eventually(r, "both replicas list the same mutations", func() bool {
		return r.pair.First.Must(r, mutations) == r.pair.Second.Must(r, mutations)
	})
}
