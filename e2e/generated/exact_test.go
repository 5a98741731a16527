package generated_test

import (
	"fmt"
	"math/rand/v2"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"chproxy-dedup/internal/schema/review"
	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

func TestGeneratedReadsGiveTheTrueState(t *testing.T) {
	counts := tally{}
	eachSeed(t, *seeds, func(t *testing.T, d dice, seed uint64) {
		c := drawChecker(t, d, seed, counts)
		for i := 0; i < *queries && !t.Failed(); i++ {
			c.check(c.drawCase(d))
		}
		for i := 0; i < *queries/10 && !t.Failed(); i++ {
			c.checkCopy(c.drawCase(d))
		}
		c.checkDelete(d)
		counts["tables"] += 2
	})
	counts.log(t)
	if counts["right"] < counts["queries"]*9/10 || counts["sent directly too, and wrong"] < counts["sent directly too"]/4 {
		t.Errorf("too few of the queries put the proxy to the test")
	}
	if counts["forced forms"] == 0 || counts["forced forms: right"] < counts["forced forms"]*95/100 {
		t.Errorf("too many reads with a forced form were excused")
	}
}

// Each of these reads, given by its seed and its place among that seed's, has gone wrong in a long run.
func TestReadsThatLongRunsHaveFound(t *testing.T) {
	for seed, place := range map[uint64]int{97: 22, 189: 12, 287: 29, 300: 40, 313: 36, 340: 19, 421: 26, 432: 9, 2086: 38} {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			d, counts := newDice(seed), tally{}
			c := drawChecker(t, d, seed, counts)
			for range place - 1 {
				c.drawCase(d)
			}
			c.check(c.drawCase(d))
			counts.log(t)
		})
	}
}

func drawChecker(t *testing.T, d dice, seed uint64, counts tally) *checker {
	key := pick(d, keyTypes...)
	one := drawTable(d, "t", kinds[seed%uint64(len(kinds))], key)
	other := drawTable(d, "u", pick(d, kinds...), key)
	c := newChecker(newWorld(t, drawHistory(d, one), drawHistory(d, other)), counts)
	c.findRows(c.truth)
	return c
}

func (c *checker) drawCase(d dice) read {
	return c.drawCaller(d, drawQuery(d, c.histories[0].table, c.histories[1].table))
}

func newDice(seed uint64) dice { return dice{rand.New(rand.NewPCG(seed, 0))} }

func eachSeed(t *testing.T, count uint64, run func(t *testing.T, d dice, seed uint64)) {
	for seed, began := *firstSeed, time.Now(); seed < *firstSeed+count || time.Since(began) < *duration; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { run(t, newDice(seed), seed) })
	}
}

type checker struct {
	forced
	counts  tally
	proxy   *proxytest.Proxy
	truth   string
	control func() string
}

func newChecker(w *world, counts tally) *checker {
	c := &checker{forced: w.forceForms(), counts: counts, proxy: proxytest.Start(w.T, w.rules(), server.Endpoint)}
	c.renewTruth()
	w.Cleanup(w.logScript)
	return c
}

func (c *checker) renewTruth() {
	c.truth = c.buildTruth()
	c.control = sync.OnceValue(func() string { return c.buildControl(c.truth) })
}

func (w *world) logScript() {
	if w.Failed() {
		w.Logf("the tables:\n%s;\nthe policy:\n%s", strings.Join(w.script, ";\n"), w.rules())
	}
}

func (w *world) asCheckout(q query) read {
	r := read{q, "checkout", url.Values{}}
	if slices.ContainsFunc(w.histories, func(h *history) bool { return h.pending }) {
		r.settings.Set("apply_mutations_on_fly", "1")
	}
	return r
}

// drawCaller sends a query as a read-only user, or with some of the reviewed settings changed.
func (w *world) drawCaller(d dice, q query) read {
	r := w.asCheckout(q)
	switch {
	case d.oneIn(6):
		for _, setting := range w.trials() {
			if (setting.Trial != "0" && setting.Verdict == review.Safe || strings.Contains(setting.Name, "lazy_final")) && d.oneIn(2) {
				r.settings.Set(setting.Name, setting.Trial) // what is off by default
			}
		}
	case d.oneIn(3):
		for range 1 + d.IntN(8) {
			setting := pick(d, w.trials()...)
			r.settings.Set(setting.Name, setting.Trial)
		}
	case len(r.settings) == 0 && d.oneIn(3):
		r.user = "viewer"
	}
	return r
}

// trials are the reviewed settings that this server has.
func (w *world) trials() []review.Setting {
	if knownTrials == nil {
		names := strings.Fields(server.Must(w, "SELECT name FROM system.settings"))
		knownTrials = slices.DeleteFunc(review.Trials(), func(s review.Setting) bool { return !slices.Contains(names, s.Name) })
	}
	return knownTrials
}

var knownTrials []review.Setting

func (c *checker) check(r read) {
	c.counts["queries"]++
	want, err := c.answer(server.Endpoint, c.truth, read{query: r.query, user: r.user})
	if err != nil {
		c.counts["not valid on the true state"]++
		return
	}
	if c.counts["queries"]%4 == 0 {
		c.counts["sent directly too"]++
		if raw, _ := c.answer(server.Endpoint, c.database, r); raw != want {
			c.counts["sent directly too, and wrong"]++
		}
	}
	outcome := c.judge(c.proxy.Endpoint, r, r, want)
	if c.counts[outcome]++; outcome != "right" {
		return
	}
	for _, v := range c.variants(r) {
		outcome := c.judge(server.Endpoint, r, v.read, want)
		c.counts["forced forms"]++
		c.counts["forced forms: "+outcome]++
		for _, form := range v.forms {
			c.counts["with "+form+": "+outcome]++
		}
	}
}

// judge sends a read, as it is or as planned, and names the outcome.
func (c *checker) judge(to chtest.Endpoint, r, sent read, want string) (outcome string) {
	got, err := c.answer(to, c.database, sent)
	if err == nil && got == want {
		return "right"
	}
	if err != nil && strings.Contains(err.Error(), "chproxy-dedup:") {
		c.Logf("refused: %s\n%v", r.sql, err)
		return "refused"
	}
	if err != nil && r.settings.Has("enable_analyzer") && strings.Contains(err.Error(), "UNKNOWN_IDENTIFIER") {
		return "fails under the old analyzer, which takes no subcolumn from a subquery"
	}
	if _, directly := c.answer(server.Endpoint, c.database, r); err != nil && directly != nil {
		return "fails without the proxy too"
	}
	if control, err := c.answer(server.Endpoint, c.control(), r); err != nil || control != want {
		return "wrong or failing on the server with no duplicates too"
	}
	if err != nil && c.failsInSubqueries(r, err) {
		return "fails alike where the true state is read in subqueries"
	}
	if err == nil && c.isOtherPlansAnswer(r, got) {
		return "the answer that the server gives on the true state under another plan"
	}
	if outcome = "WRONG"; err != nil {
		outcome, got = "BROKEN", err.Error()
	}
	c.Errorf("%s as %s with %q:\n%s\nsent: %s\ngot:\n%.1500s\nwant:\n%.1500s\nright with any of: %s",
		outcome, r.user, r.settings.Encode(), r.sql, sent.sql, got, want, c.remedies(to, sent, want))
	return outcome
}

var errorCode = regexp.MustCompile(`Code: \d+`)

// failsInSubqueries is true of SQL that the server takes only straight from a table:
//
//	SELECT y.k.y FROM (SELECT * FROM u) AS x JOIN (SELECT * FROM t) AS y USING (k)
func (c *checker) failsInSubqueries(r read, failure error) bool {
	var subqueries []string
	for _, h := range c.histories {
		subqueries = append(subqueries, fmt.Sprintf("%s AS (SELECT %s FROM %s.%[1]s)", h.name, h.everyColumn(), c.control()))
	}
	if rest, found := strings.CutPrefix(r.sql, "WITH "); found {
		r.sql = ", " + rest
	}
	r.sql = "WITH " + strings.Join(subqueries, ", ") + " " + r.sql
	_, err := c.answer(server.Endpoint, c.control(), r)
	return err != nil && errorCode.FindString(err.Error()) == errorCode.FindString(failure.Error())
}

// isOtherPlansAnswer is true where the server's answer depends on a choice that must not matter, such as the order of a join.
func (c *checker) isOtherPlansAnswer(r read, got string) bool {
	return slices.ContainsFunc([]url.Values{
		{"query_plan_join_swap_table": {"true"}}, {"query_plan_join_swap_table": {"false"}}, {"query_plan_enable_optimizations": {"0"}},
	}, func(plan url.Values) bool {
		other, err := c.answer(server.Endpoint, c.truth, read{r.query, "checkout", plan})
		return err == nil && other == got
	})
}

// remedies lists the changes of one setting that make an answer right, which points to the cause.
func (c *checker) remedies(to chtest.Endpoint, r read, want string) (found []string) {
	for _, setting := range c.trials() {
		changed, _ := url.ParseQuery(r.settings.Encode())
		change := setting.Name + "=" + setting.Trial
		if changed.Set(setting.Name, setting.Trial); r.settings.Has(setting.Name) {
			changed.Del(setting.Name)
			change = "no " + change
		}
		if got, err := c.answer(to, c.database, read{r.query, "checkout", changed}); err == nil && got == want {
			found = append(found, change)
		}
	}
	return found
}
