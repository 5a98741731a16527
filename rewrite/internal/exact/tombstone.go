package exact

import (
	"cmp"
	"errors"

	"chproxy-dedup/internal/schema/tombstone"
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
	var hidden []*tombstone.Test
	for _, part := range test.Parts() {
		shown, refusal := c.showsDeleted(part)
		if refusal != nil {
			return refusal
		}
		if !shown {
			hidden = append(hidden, part)
		}
	}
	switch len(hidden) {
	case 0:
		return nil
	case 1:
		test = hidden[0]
	}
	l.tombstone = test
	return cmp.Or(c.r.needsAsStored(l, test.Columns...), c.checkRevival(test))
}

// alive returns the condition that a test puts on the leaf's rows. It is nil
// if there is no test, or if the statement has such a condition already.
func (c *choice) alive(test *tombstone.Test) fragment {
	if test == nil || (c.r.source.Final || c.privileged) && c.hidesAlready(c.r.source, test) {
		return nil
	}
	return raw(test.Alive(c.qualified))
}
