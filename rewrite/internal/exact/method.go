package exact

import (
	"cmp"
	"slices"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/policy"
	"chproxy-dedup/rewrite/internal/forms"
	"chproxy-dedup/rewrite/internal/settings"
)

// Plain is the form of a method that no cheaper one has replaced.
const Plain = forms.Plain

// method is how one leaf is made exact. The zero value leaves it alone.
type method struct {
	strategy policy.Strategy
	form     forms.Form
	reason   string
	// log is set for argmax and limit_by.
	log *versionLog
	// keep is the condition that FINAL's rows must pass.
	keep fragment
	// values are the columns that FINAL must not be asked for on their own.
	values map[string]fragment
	// whole has the columns read whole, in a subquery, before any subcolumn is taken.
	whole bool
	// pins are settings for the subquery that reads the table.
	pins []Override
	// barrier keeps every outer filter from running before FINAL.
	barrier bool
	// candidates is a condition on the key that every row of the answer passes.
	candidates fragment
	// instead is a cheaper form's own query for the rows, in place of all the above.
	instead fragment
	// obstacles say why it got no cheaper form.
	obstacles []forms.Obstacle
}

// strategyFilter is for a table that needs only its deleted rows left out.
const strategyFilter policy.Strategy = "filter"

// simple reports whether the word FINAL is all that it takes.
func (m *method) simple() bool {
	return m.log == nil && m.keep == nil && len(m.values) == 0 && len(m.pins) == 0 && !m.barrier && !m.whole &&
		m.candidates == nil && m.instead == nil
}

// hidesKeys reports whether the method itself leaves out keys that have stored rows. The engine may leave out more.
func (m *method) hidesKeys() bool { return m.keep != nil || m.log != nil && len(m.log.tombstones) > 0 }

// choice is the step that gives one leaf of a reference its method.
type choice struct {
	*document
	r *reference
	l *leaf
}

// choose gives a leaf its method, or says why there is none.
func (c *choice) choose() *Refusal {
	switch {
	case c.l.rule.Freshness.Eventual():
		c.l.reason = "the rule accepts duplicates"
		return nil
	case c.l.unseen != nil:
		return c.l.unseen
	}
	if refusal := cmp.Or(c.guardAnswer(), c.checkPartitionsRule()); refusal != nil {
		return refusal
	}
	if recomputed, refusal := c.planRollup(); recomputed || refusal != nil {
		return refusal
	}
	if stored, refusal := c.readsStoredRows(); stored || refusal != nil {
		return refusal
	}
	if refusal := c.findTombstone(); refusal != nil {
		return refusal
	}
	if c.l.keepsEveryRow() {
		c.l.reason = c.l.table.Engine + " keeps every row, and the rule gives no key"
		c.useFilter()
		return nil
	}
	if refusal := c.guardReading(); refusal != nil {
		return refusal
	}
	log, own := logOf(c.l)
	asked := c.l.rule.Strategy == policy.StrategyArgMax || c.l.rule.Strategy == policy.StrategyLimitBy
	switch {
	case log != nil && c.privileged && c.takesLatest(log):
		c.l.reason = "the view takes the latest row of each key itself"
		return nil
	case log != nil && !own:
		return c.useLog(log, log.description(c.l))
	case log != nil && c.l.carried:
		return c.useLog(log, "FINAL would hide the deleted rows that the statement copies")
	case c.l.route.buffered || scattered(c.l):
		return c.gather(log)
	case log != nil && asked && !c.r.source.Final && c.survey == nil && c.r.separable():
		if c.useLog(log, "the rule's strategy") == nil {
			return nil
		}
	}
	return c.useFinal(log)
}

// gather deduplicates rows that FINAL would see apart.
func (c *choice) gather(log *versionLog) *Refusal {
	refusal := &Refusal{
		Reason: ReasonShardingKey,
		Cause:  "the sharding key does not follow from the sorting key, so FINAL would leave a key once on each shard",
		Remedy: "Shard by the sorting key. Only a ReplacingMergeTree with a version column can be deduplicated across shards",
	}
	reason := "a key's rows may lie on several shards"
	if c.l.route.buffered {
		reason = "a key's rows may lie in the buffer and in its table"
		refusal = &Refusal{
			Reason: ReasonBuffer,
			Cause:  "FINAL does not reach the rows in a Buffer table's memory",
			Remedy: "Read the table behind it. Only a ReplacingMergeTree with a version column can be deduplicated through a buffer",
		}
	}
	if log == nil || log.version == "" {
		return refusal
	}
	return c.useLog(log, reason)
}

// useFinal falls back on the log, which may be nil, where a setting that
// defeats FINAL cannot be changed.
func (c *choice) useFinal(log *versionLog) *Refusal {
	m := method{strategy: policy.StrategyFinal, form: Plain, reason: c.finalReason()}
	if refusal := c.addEngineRules(&m); refusal != nil {
		return refusal
	}
	m.barrier = slices.ContainsFunc(c.r.extras, isPartColumn) || c.mayPickNearest()
	apart := c.whyApart()
	for _, g := range guards {
		switch {
		case apart != "" && slices.Contains(acrossPartitionGuards, g.safe):
		case !g.everywhere && c.pinsItself(g.safe) || !g.needed(c):
		case g.everywhere && c.force(g.safe):
		case c.MaySet(g.safe):
			m.pins = append(m.pins, g.safe)
		case log != nil && c.survey == nil && c.useLog(log, "this user cannot set "+g.safe.Name) == nil:
			return nil
		case g.harm != "":
			return fixedSetting(g.safe, g.harm)
		default:
			m.barrier = true
		}
	}
	if apart != "" {
		switch refusal := c.keepPartitionsApart(&m, apart); {
		case refusal == nil:
		case log != nil && c.useLog(log, "this user cannot set "+withinPartitions.Name) == nil:
			return nil
		default:
			return refusal
		}
	}
	if refusal := c.checkSearch(); refusal != nil && (m.barrier || slices.Contains(m.pins, settings.NoSkipIndexes)) {
		return refusal
	}
	c.l.method = m
	return nil
}

// useFilter leaves out the deleted rows of a table that needs nothing else, if there can be any.
func (c *choice) useFilter() {
	if keep := c.alive(c.l.tombstone); keep != nil && c.l.table.Engine != "Set" { // which cannot be read, only searched
		c.l.method = method{strategy: strategyFilter, form: Plain, keep: keep, barrier: c.mayPickNearest()}
		c.l.reason = "its tombstone marks deleted rows"
	}
}

// qualified names a column within an added subquery.
func (w *rewriter) qualified(name string) string { return w.rows + "." + sqltext.QuoteName(name) }

func (w *rewriter) column(name string) fragment { return raw(w.qualified(name)) }
