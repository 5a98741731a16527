package exact

import (
	"slices"
	"strings"

	"chproxy-dedup/internal/schema/tombstone"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// A table that keeps every row is brought up to date from a batch of changes in two steps. If the
// first did not see the batch's deleted rows, their keys would keep their old rows, which are live:
//
//	DELETE FROM mart WHERE id IN (SELECT id FROM batch);
//	INSERT INTO mart SELECT * FROM batch;

// dbtBatch is in the name of the table where dbt collects the changes to an incremental model.
const dbtBatch = "__dbt_new_data"

// isBatch reports whether the leaf is known to list the keys that are to be replaced, deleted ones included.
func (c *choice) isBatch() bool {
	return strings.Contains(c.l.table.Name.Table, dbtBatch) && c.namesOldRows()
}

// mayBeBatch reports whether the leaf looks like a batch of changes to the table that is written, and the
// statement does not say that it means the live rows alone. A target with a key needs no first step.
func (c *choice) mayBeBatch(test *tombstone.Test) bool {
	if kind := c.statement.Kind; kind != sqltext.Mutation && kind != sqltext.Insert || c.hidesAlready(c.r.source, test) {
		return false
	}
	name := c.target()
	if name == (Name{}) || name == c.l.table.Name {
		return false
	}
	target := c.lookup(name)
	return target != nil && !slices.ContainsFunc(target.Columns, func(column Column) bool { return !c.l.table.Has(column.Name) }) &&
		!slices.ContainsFunc(c.resolve().leaves(target, front{}, route{}), func(l *leaf) bool { return !l.keepsEveryRow() }) &&
		c.targetHasTombstone(test.Columns[0], c.l.table) && c.namesOldRows()
}

// namesOldRows reports whether the leaf tells which rows a mutation changes, or which rows a copy leaves behind.
func (c *choice) namesOldRows() bool {
	switch c.statement.Kind {
	case sqltext.Mutation:
		return !c.excludesBy(c.r.source)
	case sqltext.Insert, sqltext.CreateAs:
		return c.excludesBy(c.r.source)
	default:
		return false
	}
}

// excludesBy reports whether a source's rows go only to the right side of NOT IN, NOT EXISTS or an ANTI join.
func (d *document) excludesBy(source *syntax.Source) bool {
	if !d.spend(source.Span.End) { // which also ends a circle of CTEs
		return false
	}
	for i := range source.Span.First {
		negated := d.Is(i, "NOT") && d.IsAny(i+1, "IN", "EXISTS") && source.Span.First < d.After(i+2)
		if negated || d.Is(i, "ANTI") && source.JoinSpan.Has(i) {
			return true
		}
	}
	switch {
	case source.In || source.Select == nil:
		return false
	case source.Select.Parent == nil:
		return d.via != nil && d.parent.excludesBy(d.via)
	}
	readers := d.readersOf(source.Select)
	return len(readers) > 0 && !slices.ContainsFunc(readers, func(reader *syntax.Source) bool { return !d.excludesBy(reader) })
}

func doubtfulBatch() *Refusal {
	return &Refusal{
		Reason: ReasonMutation,
		Cause:  "it may be a batch of changes to the table that is written, whose deleted keys would then keep their old rows",
		Remedy: "If only its live rows are meant, filter on the tombstone in the subquery." +
			" Otherwise give the written table a key, or store the batch's keys and tombstone in a table that no rule names, and read that",
	}
}
