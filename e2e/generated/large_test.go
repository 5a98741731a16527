package generated_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"
)

// Some shortcuts act only across many granules, blocks or threads, and the proxy takes a cheaper form only where it pays.
func TestGeneratedReadsOfLargeTablesGiveTheTrueState(t *testing.T) {
	counts := tally{}
	eachSeed(t, max(2, *seeds/8), func(t *testing.T, d dice, seed uint64) {
		// An insert of this size does not keep the order of a key's rows, so where that decides there is no true state.
		unordered := slices.DeleteFunc(slices.Clone(kinds), func(k kind) bool { return !k.anyOrder && !k.log })
		table := drawTable(d, "t", unordered[seed%uint64(len(unordered))], keyTypes[1])
		table.enlarge(d)
		c := newChecker(newWorld(t, drawHistory(d, table)), counts)
		table.aimAtCopies()
		for i := 0; i < *queries/2 && !t.Failed(); i++ {
			r := c.drawCaller(d, drawRead(d, table))
			if r.settings.Has("max_block_size") { // blocks of three rows would take minutes
				r.settings.Set("max_block_size", "1000")
			}
			c.check(r)
		}
		stored, _ := strconv.Atoi(server.Must(t, "SELECT count() FROM "+c.database+".t"))
		counts["rows stored"] += stored
	})
	counts.log(t)
	if counts["right"] < counts["queries"]*3/4 {
		t.Error("too few of the queries put the proxy to the test")
	}
}

func (t *table) enlarge(d dice) {
	t.copies = pick(d, 3000, 10_000)
	t.moves = true // so that no two versions tie
	t.settings[0] = "index_granularity = " + pick(d, "128", "1024", "8192")
	// Building one takes minutes at this size.
	t.extras = slices.DeleteFunc(t.extras, func(extra string) bool { return strings.Contains(extra, "vector_similarity") })
}

// aimAtCopies has later queries compare the key with values among the copies.
func (t *table) aimAtCopies() {
	k := t.column("k")
	k.literals = slices.Clone(k.literals)
	for i, literal := range k.literals {
		written, _ := strconv.Atoi(literal)
		k.literals[i] = strconv.Itoa(written*t.copies + i*i*i)
	}
}
