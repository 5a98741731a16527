package generated_test

import (
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"chproxy-dedup/internal/testkit/proxytest"
)

// A form that reads its table twice, or states of several reads, could mix two moments. Here a writer takes some keys
// from one state to another and back, in inserts of one part, and a read must show one of the two.
func TestShortcutsSeeOneMomentWhileRowsAreInserted(t *testing.T) {
	counts := tally{}
	eachSeed(t, max(2, *seeds/8), func(t *testing.T, d dice, seed uint64) {
		table := drawTable(d, "t", []kind{replacing, versionLog}[seed%2], pick(d, keyTypes[:7]...))
		// Only an insert into one partition is one part. The form for partitions meets its writer in e2e/forms.
		table.partition, table.moves, table.column("ver").open = "tuple()", true, true
		table.useAuto()
		// The server's own index misses rows of a table in which toDate wraps around.
		at := table.column("at")
		at.literals = slices.DeleteFunc(slices.Clone(at.literals), func(time string) bool { return !strings.HasPrefix(time, "'20") })
		h := newHistory(d, table)
		h.addBatch(h.drawRows(30))
		states := h.drawStates()
		w := newWorld(t, h)
		t.Cleanup(w.logScript)
		server.Must(t, "ALTER TABLE "+w.database+".t RESET SETTING max_bytes_to_merge_at_max_space_in_pool")

		var truths []string
		for turn := range states {
			h.addBatch(withVersion(states[turn], turn))
			truths = append(truths, w.buildTruth())
		}
		f, write := w.forceForms(), w.newWriter(h, states)
		for range *queries {
			f.checkDuring(write, read{query: drawRead(d, table), user: "checkout"}, truths, counts)
		}
		proxy := proxytest.Start(t, w.rules(), server.Endpoint)
		proxy.KeepEveryRead()
		for range *queries / 10 {
			w.checkKeptDuring(write, proxy, w.asCheckout(drawAggregate(d, table)), truths)
		}
		counts.addSources(t, proxy)
	})
	counts.log(t)
	if counts["reads"] == 0 {
		t.Error("no read had a cheaper form")
	}
}

// drawStates returns two rows for each of some keys.
func (h *history) drawStates() (states [2][]row) {
	for _, key := range slices.Sorted(maps.Keys(h.latest)) {
		if h.oneIn(3) {
			continue
		}
		for turn := range states {
			r := h.drawRow()
			for _, c := range h.where(func(c *column) bool { return c.inKey || c.fixed }) {
				r[c.name] = h.latest[key][c.name]
			}
			states[turn] = append(states[turn], r)
		}
	}
	return states
}

// withVersion makes rows newer than the history, and than those of earlier turns.
func withVersion(rows []row, turn int) (newer []row) {
	for _, r := range rows {
		r = maps.Clone(r)
		r["ver"] = strconv.Itoa(mostVersions + turn)
		newer = append(newer, r)
	}
	return newer
}

// newWriter returns a function that inserts the next state. The first is stored already.
func (w *world) newWriter(h *history, states [2][]row) (write func()) {
	turn := 0
	write = func() {
		sql := h.insert(h.name, withVersion(states[turn%2], turn), "optimize_on_insert = 0")
		if _, err := server.Post(w.Context(), "default", url.Values{"database": {w.database}}, sql); err != nil {
			w.Error(err)
		}
		turn++
	}
	write()
	return write
}

// answersOn is nil unless a read has two different answers.
func (w *world) answersOn(truths []string, r read) (wants []string) {
	for _, truth := range truths {
		want, err := w.answer(server.Endpoint, truth, r)
		if err != nil || slices.Contains(wants, want) {
			return nil
		}
		wants = append(wants, want)
	}
	return wants
}

func (w *world) keepWriting(write func()) (stop func()) {
	var done atomic.Bool
	var writing sync.WaitGroup
	writing.Go(func() {
		for !done.Load() && !w.Failed() {
			write()
		}
	})
	return func() {
		done.Store(true)
		writing.Wait()
	}
}

// checkKeptDuring also wants the last state once the writer has stopped.
func (w *world) checkKeptDuring(write func(), proxy *proxytest.Proxy, r read, truths []string) {
	wants := w.answersOn(truths, r)
	if wants == nil {
		return
	}
	expect := func(wants ...string) string {
		got, err := w.answer(proxy.Endpoint, w.database, r)
		if err != nil || !slices.Contains(wants, got) {
			w.Errorf("%s\ngot:\n%s\n%v\nwant one of:\n%s", r.sql, got, err, strings.Join(wants, "\n"))
		}
		return got
	}
	stop := w.keepWriting(write)
	for range 5 {
		expect(wants...)
	}
	stop()
	last := slices.Index(wants, expect(wants...))
	write()
	expect(wants[(last+1)%2])
}

func (f forced) checkDuring(write func(), r read, truths []string, counts tally) {
	wants, variants := f.answersOn(truths, r), f.variants(r)
	if wants == nil || variants == nil {
		return
	}
	defer f.keepWriting(write)()
	for _, v := range slices.Repeat(variants, 2) {
		// The pause follows each look at the table's parts, and gives an insert time to land between two.
		v.settings.Set("merge_tree_storage_snapshot_sleep_ms", "10")
		if got, err := f.answer(server.Endpoint, f.database, v.read); err != nil || !slices.Contains(wants, got) {
			f.Errorf("with %s:\n%s\nsent: %s\ngot:\n%s\n%v\nwant:\n%s\nor:\n%s", v.forms, r.sql, v.sql, got, err, wants[0], wants[1])
		}
		counts["reads"]++
		for _, form := range v.forms {
			counts["reads with "+form]++
		}
	}
}
