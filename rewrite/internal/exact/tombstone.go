package exact

import (
	"cmp"
	"errors"
	"slices"

	"chproxy-dedup/internal/schema/tombstone"
	"chproxy-dedup/internal/schema/tool"
	"chproxy-dedup/internal/sql/sqltext"
)

// findTombstone gives the leaf its test of a live row, unless the statement is to copy deleted rows too.
func (c *choice) findTombstone() *Refusal {
	l := c.l
	own := l.table.Roles().Deleted
	if own != "" && !c.r.source.Final {
		var refusal *Refusal
		if l.carried, refusal = c.showsDeleted(tombstone.Flag(own)); refusal != nil {
			return refusal
		}
	}
	test, err := tombstone.Of(l.rule, l.table)
	if unfit, ok := errors.AsType[*tombstone.Error](err); ok {
		return &Refusal{Reason: ReasonColumn, Cause: unfit.Cause, Remedy: unfit.Remedy}
	}
	if test == nil || c.leavesMarkToView(test) {
		return nil
	}
	c.survey.noteTombstone()
	if own != "" && test.Alive(c.qualified) == tombstone.Flag(own).Alive(c.qualified) {
		return nil
	}
	if shown, refusal := c.showsDeleted(test); shown || refusal != nil {
		return refusal
	}
	l.tombstone = test
	return cmp.Or(c.r.needsAsStored(l, test.Columns...), c.checkRevival(test))
}

// showsDeleted reports whether the statement is to see the rows that fail a test, and refuses one that may need to.
func (c *choice) showsDeleted(test *tombstone.Test) (bool, *Refusal) {
	switch {
	case c.carries(test.Columns), c.isBatch(), c.isLoadStep():
		return true, nil
	case c.seeksDeleted(test):
		return false, soughtDeleted()
	case c.mayBeBatch(test):
		return false, doubtfulBatch()
	}
	return false, nil
}

// isLoadStep reports whether the statement is a loader's own, which applies the deletes in its staging table itself.
func (c *choice) isLoadStep() bool {
	kind := c.statement.Kind
	return (kind == sqltext.Insert || kind == sqltext.CreateAs || kind == sqltext.Mutation) && tool.IsLoadStep(c.l.table, c.target())
}

// seeksDeleted reports whether a mutation's subquery filters on the tombstone, other than to leave deleted rows out.
// Made exact it would find none, and this purge would silently keep every row:
//
//	DELETE FROM mart WHERE id IN (SELECT id FROM mirror WHERE gone)
func (c *choice) seeksDeleted(test *tombstone.Test) bool {
	source := c.r.source
	if c.statement.Kind != sqltext.Mutation || c.parent != nil || source.In {
		return false
	}
	filtersOn := func(column string) bool {
		return c.namesColumn(source, source.Select.WhereSpan, column) || c.namesColumn(source, source.Select.HavingSpan, column)
	}
	return !slices.ContainsFunc(test.Columns, func(column string) bool { return !filtersOn(column) }) && !c.hidesAlready(source, test)
}

func soughtDeleted() *Refusal {
	return &Refusal{
		Reason: ReasonMutation,
		Cause:  "the statement's subquery filters on its tombstone, and an exact read would find no deleted row",
		Remedy: "Store the subquery's result first with CREATE TABLE … AS, which does get deleted rows, and read that",
	}
}

// alive returns the condition that a test puts on the leaf's rows. It is nil
// if there is no test, or if the statement has such a condition already.
func (c *choice) alive(test *tombstone.Test) fragment {
	if test == nil || (c.r.source.Final || c.privileged) && c.hidesAlready(c.r.source, test) {
		return nil
	}
	return raw(test.Alive(c.qualified))
}
