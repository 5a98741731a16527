package generated_test

import (
	"net/url"
	"slices"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/proxytest"
)

// The same reads are repeated after each step of a history, which goes past the proxy.
func TestKeptAnswersAndStatesFollowEachStepOfAHistory(t *testing.T) {
	counts := tally{}
	eachSeed(t, max(4, *seeds/4), func(t *testing.T, d dice, seed uint64) {
		h := drawKeptHistory(d, seed, false)
		c := newChecker(newWorld(t, h), counts)
		c.followHistory(h, 2, c.run)
	})
	counts.wantBothMechanisms(t)
}

func drawKeptHistory(d dice, seed uint64, replicated bool) *history {
	table := drawTable(d, "t", kinds[(seed+uint64(len(kinds))-1)%uint64(len(kinds))], pick(d, keyTypes...))
	table.useAuto()
	table.replicated = replicated
	h := newHistory(d, table)
	h.addBatch(h.drawRows(24))
	return h
}

// followHistory repeats its reads after each step, whose statements it gives to run.
func (c *checker) followHistory(h *history, repeats int, run func(statements []string)) {
	c.proxy.KeepEveryRead()
	reads := []query{drawRead(h.dice, h.table), drawRead(h.dice, h.table)}
	for range *queries / 10 {
		reads = append(reads, drawAggregate(h.dice, h.table))
	}
	for step := 0; step < 5 && !c.Failed(); step++ {
		if step > 0 {
			run(h.drawStep())
			c.renewTruth()
		}
		for _, q := range reads {
			c.checkRepeatedly(c.asCheckout(q), repeats)
		}
	}
	c.counts.addSources(c.T, c.proxy)
}

func (counts tally) wantBothMechanisms(t *testing.T) {
	counts.log(t)
	if counts["answers kept"] == 0 || counts["answers updated"] == 0 {
		t.Error("the reads did not put both mechanisms to the test")
	}
}

func (counts tally) addSources(t *testing.T, proxy *proxytest.Proxy) {
	for _, source := range []string{"kept", "updated", "fresh"} {
		counts["answers "+source] += int(proxy.Metric(t, "cache_lookups_total", "result="+source))
	}
}

func (c *checker) checkRepeatedly(r read, repeats int) {
	want, err := c.answer(server.Endpoint, c.truth, r)
	for i := 0; i < repeats && err == nil; i++ {
		c.counts[c.judge(c.proxy.Endpoint, r, r, want)]++
	}
}

// drawAggregate writes a read that states can serve.
func drawAggregate(d dice, t *table) query {
	s := newScope(d, t)
	totals := "count(), countIf(" + s.test() + "), " + s.total()
	if d.oneIn(2) {
		return query{sql: "SELECT " + totals + " FROM " + t.name + s.filter()}
	}
	return query{sql: "SELECT " + s.group() + " AS bucket, " + totals + " FROM " + t.name + s.filter() + " GROUP BY bucket" +
		d.maybe(4, " HAVING count() > 1")}
}

// drawStep adds to the history, and returns the new statements.
func (h *history) drawStep() []string {
	done := len(h.statements)
	switch h.IntN(10) {
	case 0, 1:
		h.addChange()
	case 2:
		if h.merges && !h.pending {
			h.statements = append(h.statements, "OPTIMIZE TABLE "+h.name+" FINAL")
		}
	case 3: // a new table gives its parts the names of the old one's
		again := []string{"DROP TABLE " + h.name + " SYNC", h.create(h.engine)}
		if !h.pending && h.oneIn(2) {
			again = []string{pick(h.dice, "TRUNCATE TABLE "+h.name, "ALTER TABLE "+h.name+" DETACH PARTITION ALL")}
		}
		// The server detaches no partition that has patches.
		if slices.ContainsFunc(h.statements, mayPatch) && strings.Contains(again[0], "DETACH") {
			again[0] = "TRUNCATE TABLE " + h.name
		}
		h.statements, h.stored, h.pending = append(h.statements, again...), nil, false
		clear(h.latest)
		h.addBatch(h.drawRows(24))
	}
	if len(h.statements) == done {
		h.addBatch(h.drawRows(1 + h.IntN(3)))
	}
	return slices.Clone(h.statements[done:])
}

func mayPatch(sql string) bool {
	return strings.HasPrefix(sql, "UPDATE") || strings.HasPrefix(sql, "DELETE")
}

func (w *world) run(statements []string) {
	w.script = append(w.script, statements...)
	for _, sql := range statements {
		if _, err := server.Post(w.Context(), "default", url.Values{"database": {w.database}}, sql); err != nil {
			w.Fatalf("%s\n%v", sql, err)
		}
	}
}
