package exact

import (
	"slices"

	"chproxy-dedup/internal/schema/tombstone"
	"chproxy-dedup/internal/schema/tool"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// showsDeleted reports whether the statement is to see the rows that fail a test, and refuses one that may need to.
func (c *choice) showsDeleted(test *tombstone.Test) (bool, *Refusal) {
	kind, source := c.statement.Kind, c.r.source
	if kind != sqltext.Insert && kind != sqltext.CreateAs && kind != sqltext.Mutation {
		return false, nil
	}
	switch {
	case c.listsKeys && !source.In && source.Select.Parent == nil, tool.IsLoadStep(c.l.table, c.target()):
		return true, nil
	case c.seeksDeleted(test) && c.l.table.Name == c.target():
		return true, nil
	case c.seeksDeleted(test):
		return false, &Refusal{
			Reason: ReasonMutation,
			Cause:  "the statement's subquery filters on its tombstone, and an exact read would find no deleted row",
			Remedy: "Copy the keys and the tombstone into the changed table. " + asEventual,
		}
	case c.mayBeBatch(test):
		return false, &Refusal{
			Reason: ReasonMutation,
			Cause:  "it may be a batch of changes to the table that is written, whose deleted keys would then keep their old rows",
			Remedy: "If only its live rows are meant, filter on the tombstone in the subquery. Otherwise give the written table a key. " + asEventual,
		}
	}
	return c.carries(test)
}

const asEventual = "Or send the statement as a caller for whom this table is eventual"

// seeksDeleted reports whether a mutation's subquery filters on the tombstone, other than to leave deleted rows out.
// Made exact it would find none, and this purge would silently keep every row:
//
//	DELETE FROM mart WHERE id IN (SELECT id FROM mirror WHERE gone)
func (c *choice) seeksDeleted(test *tombstone.Test) bool {
	source := c.r.source
	if c.statement.Kind != sqltext.Mutation || c.parent != nil && !c.listsKeys || source.In {
		return false
	}
	uses := c.bound.Uses(source.Select.Prewhere, source.Select.Where, source.Select.Having)
	uses.Any = false
	return !slices.ContainsFunc(test.Columns, func(column string) bool { return !uses.May(source, column) }) && !c.hidesAlready(source, test)
}

// mayBeBatch reports whether the leaf looks like a batch of changes to the table that is written, and the statement
// does not say that it means the live rows alone. A table that keeps every row is brought up to date in two steps.
// If the first did not see the batch's deleted rows, their keys would keep their old rows, which are live:
//
//	DELETE FROM mart WHERE id IN (SELECT id FROM batch);
//	INSERT INTO mart SELECT * FROM batch;
func (c *choice) mayBeBatch(test *tombstone.Test) bool {
	name, kind := c.target(), c.statement.Kind
	if kind == sqltext.CreateAs || name == (Name{}) || name == c.l.table.Name || c.hidesAlready(c.r.source, test) {
		return false
	}
	target := c.lookup(name)
	if target == nil || slices.ContainsFunc(target.Columns, func(column Column) bool { return !c.l.table.Has(column.Name) }) {
		return false
	}
	isUnlike := func(l *leaf) bool {
		theirs, _ := tombstone.Of(l.rule, l.table)
		return !l.keepsEveryRow() || theirs == nil || !slices.Contains(theirs.Columns, test.Columns[0])
	}
	// A mutation changes the rows that it names, and a copy leaves behind those that it excludes.
	return !slices.ContainsFunc(c.resolve().leaves(target, front{}, route{}), isUnlike) && c.excludesBy(c.r.source) == (kind == sqltext.Insert)
}

// excludesBy reports whether a source's rows go only to the right side of NOT IN, NOT EXISTS or an ANTI join.
func (d *document) excludesBy(source *syntax.Source) bool {
	switch {
	case !d.spend(len(d.bound.Sources)): // which also ends a circle of CTEs
		return false
	case source.Join.Strictness == "ANTI":
		return true
	case source.In:
		return isNegated(d.operandOf(source))
	}
	query := source.Select.Query
	switch {
	case query.Expr != nil:
		return isNegated(query.Expr)
	case source.Select.Parent == nil && d.via != nil:
		return d.parent.excludesBy(d.via)
	}
	readers := d.readersOf(query)
	return len(readers) > 0 && !slices.ContainsFunc(readers, func(reader *syntax.Source) bool { return !d.excludesBy(reader) })
}

// operandOf returns the expression of a table after IN, or nil.
func (d *document) operandOf(source *syntax.Source) *syntax.Expr {
	roots := d.deleteConditions()
	if source.Select != nil {
		roots = source.Select.Roots()
	}
	for e := range syntax.Walk(roots...) {
		if e.Source == source {
			return e
		}
	}
	return nil
}

// isNegated reports whether an expression, which may be nil, stands under an odd number of negations.
func isNegated(e *syntax.Expr) (negated bool) {
	for ; e != nil; e = e.Parent {
		negated = negated != e.IsCall("not", "notIn", "globalNotIn")
	}
	return negated
}
