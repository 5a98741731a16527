// Package generated_test draws tables, histories and queries, and compares each answer
// through the proxy with that of the same SQL on plain tables of the current rows.
package generated_test

import (
	"flag"
	"maps"
	"slices"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seeds     = flag.Uint64("seeds", uint64(len(kinds)), "how many seeds to run")
	duration  = flag.Duration("for", 0, "go on with further seeds for this long")
	queries   = flag.Int("queries", 40, "how many queries to draw for each seed")
)

var server *chtest.Server

func TestMain(m *testing.M) { chtest.Main(m, &server, chtest.Options{Config: graphiteConfig}) }

// tally counts what happened, by a few words for each thing.
type tally map[string]int

func (counts tally) log(t *testing.T) {
	for _, what := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%7d %s", counts[what], what)
	}
}
