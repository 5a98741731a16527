package exact

import (
	"slices"

	"chproxy-dedup/internal/schema/rollup"
	"chproxy-dedup/policy"
)

// A materialized view sees every inserted row, so its table can count old versions and deleted rows however it is read:
//
//	CREATE MATERIALIZED VIEW revenue ENGINE = SummingMergeTree ORDER BY day AS SELECT day, sum(amount) AS total FROM orders GROUP BY day

func (w *rewriter) rollups() *rollup.Judge {
	if w.judge == nil {
		w.judge = &rollup.Judge{
			Table: func(name Name) *Table {
				table, err := w.Examine(name)
				w.fail(err)
				return table
			},
			Feeders: func(name Name) []Name {
				views, err := w.Feeders(name)
				w.fail(err)
				return views
			},
			Rule: func(table *Table) policy.Read { return w.ruleOf(table.Name) },
		}
	}
	return w.judge
}

// planRollup refuses a leaf whose numbers can be wrong, or has them recomputed if its rule says so.
func (c *choice) planRollup() (recomputed bool, _ *Refusal) {
	if c.l.table.Name == (Name{}) || c.changesLeaf() {
		return false, nil
	}
	faults := c.rollups().Faults(c.l.table)
	at := slices.IndexFunc(faults, c.mayShow)
	if at < 0 {
		return false, nil
	}
	refusal := &Refusal{Reason: ReasonRollup, Cause: c.explainFault(faults[at]), Remedy: otherWaysOut}
	switch faults[at].Cause {
	case rollup.ChangesKey:
		refusal.Remedy = "Give this table's rule the source's `key` and `version`. " + otherWaysOut
	case rollup.MissesChanges:
		refusal.Remedy = "Have the view pass on every row with its tombstone, and give this table's rule that tombstone. " + otherWaysOut
	default:
	}
	obstacle := c.rollups().Obstacle(c.l.table)
	if c.l.rule.Rollup != policy.RollupRecompute {
		if obstacle == "" {
			refusal.Remedy = "If the source still has all its rows, give this table `rollup: recompute`. " + refusal.Remedy
		}
		return false, refusal
	}
	if obstacle == "" {
		obstacle = c.recompute()
	}
	if obstacle != "" {
		refusal.Cause += ", and it cannot be recomputed, because " + obstacle
		return false, refusal
	}
	return true, nil
}

const otherWaysOut = "A refreshable view on the source's current rows also gives right numbers, and `chproxy-dedup doctor` writes it. " +
	"To accept the stored ones, give this table `freshness: eventual`"

// changesLeaf reports whether the statement deletes or updates the leaf's own rows, which are then meant as they are stored.
func (c *choice) changesLeaf() bool {
	return c.listsKeys || c.callerSettings.Detached && c.target() == c.l.table.Name
}

// mayShow reports whether a fault can reach the statement's answer.
func (c *choice) mayShow(fault *rollup.Fault) bool {
	return fault.Columns == nil || c.r.source.In || slices.ContainsFunc(fault.Columns, c.readsColumn)
}

// explainFault names only what the caller may see.
func (c *choice) explainFault(fault *rollup.Fault) string {
	view, source := "a materialized view", "another table"
	if c.isVisible(fault.View) {
		view = "the materialized view " + fault.View.Name.String()
	}
	if c.isVisible(fault.Source) && !fault.Source.Name.IsInner() {
		source = fault.Source.Name.String()
	}
	return "it can count old versions or deleted rows, since " + view + " " + fault.Explain(source)
}

func (w *rewriter) isVisible(table *Table) bool {
	found := w.lookup(table.Name)
	return found != nil && !found.Hidden
}
