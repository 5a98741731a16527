package exact

import (
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/syntax"
)

// enterMutation follows where the server runs a mutation's subqueries. A lightweight update runs them at
// once, as a SELECT would. Any other is stored with its own table's database for the names without one.
func (d *document) enterMutation() {
	mode := "lightweight_force"
	switch write := d.bound.Write; {
	case !write.Alter && len(write.Deletes) > 0:
		mode = d.Effective(nil, "lightweight_delete_mode")
	case write.Alter && len(write.Deletes) == 0:
		mode = d.Effective(nil, "alter_update_mode")
	case write.Alter:
		mode = ""
	}
	d.callerSettings.Detached = !strings.HasSuffix(mode, "_force")
	if target := d.target(); !strings.HasPrefix(mode, "lightweight") && target != (Name{}) {
		d.Database = target.Database
	}
}

// readsItsTarget reports whether a mutation has a subquery for the current rows of the very table that it changes.
// The server may run that again for each part, and once a key's current row is gone, an older one passes other conditions:
//
//	DELETE FROM users WHERE id IN (SELECT id FROM users FINAL WHERE status = 'trial')
func (d *document) readsItsTarget() bool {
	target, replaces := d.target(), d.deletion() != nil
	return slices.ContainsFunc(d.result.Reads, func(read Read) bool {
		deduplicated := read.Strategy != "" && read.Strategy != strategyFilter
		return read.Stored == target && (deduplicated || replaces && read.Reason != sparingReason)
	})
}

// checkMutation has a DELETE's subqueries on its own table run first, and refuses those of an UPDATE.
func (d *document) checkMutation() {
	if !d.readsItsTarget() {
		return
	}
	conditions := d.deleteConditions()
	isOpaque := func(e *syntax.Expr) bool { return e.Kind == syntax.Opaque }
	if len(conditions) == 0 || d.bound.Write.Mixed || slices.ContainsFunc(slices.Collect(syntax.Walk(conditions...)), isOpaque) {
		d.undo(ReasonMutation, "the statement's subquery reads the table that it changes, and would see it half changed",
			"Store the subquery's result in a table first, and read that")
		return
	}
	for e := range syntax.Walk(conditions...) {
		if refusal := d.runSubquery(e); refusal != nil {
			d.undo(refusal.Reason, refusal.Cause, refusal.Remedy)
			return
		}
	}
	d.ranSubqueries = true
}

func (d *document) deleteConditions() (conditions []*syntax.Expr) {
	for _, command := range d.bound.Write.Deletes {
		conditions = append(conditions, command.Where)
	}
	return conditions
}

// runSubquery puts a constant in the place of a subquery, or of a table after IN. It leaves any other node alone.
func (d *document) runSubquery(e *syntax.Expr) *Refusal {
	call := e.Parent
	isSet := call.IsCall("in", "notIn", "globalIn", "globalNotIn") && len(call.Args) == 2 && call.Args[1] == e
	switch {
	case e.Kind == syntax.QueryExpr && call.IsCall("exists"):
		return d.runFirst(call)
	case e.Kind == syntax.QueryExpr && !isSet:
		return d.runFirst(e)
	case e.Kind != syntax.QueryExpr && (e.Source == nil || d.catalogTable(e.Source) == nil):
		return nil
	}
	rows, refusal := d.lookUpRows("SELECT * FROM " + d.Edited(e.Span).Render(d.statement))
	d.Replace(e.Span, raw("("+rows.sql+")"))
	return refusal
}

// runFirst puts the value that an expression has now in its place.
func (d *document) runFirst(e *syntax.Expr) *Refusal {
	rows, refusal := d.lookUpRows("SELECT " + d.Edited(e.Span).Render(d.statement))
	d.Replace(e.Span, raw("arrayElement("+rows.sql+", 1)"))
	return refusal
}
