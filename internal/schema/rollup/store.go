package rollup

import (
	"slices"

	"chproxy-dedup/internal/schema"
	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/function"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/policy"
)

// into judges what a table makes of the query's result: it may keep each row, keep a key's last one, or add them up.
func (r *reading) into(table *schema.Table) verdict {
	store, found := r.rowsOf(table), verdict{}
	outputs := r.outputsFor(table)
	for _, f := range r.result {
		cause := ReadsStored
		if f.inserted {
			cause = AddsUp
		}
		passesMark := slices.ContainsFunc(outputs, func(o bind.Output) bool { return f.among(o.TableUses(), append([]string{f.sign}, f.marks...)) })
		switch isCopy := store.repeats && !store.parts && !f.aggregated && (f.inserted || r.trigger == nil); {
		case f.inserted && !f.aggregated && !store.repeats:
			if f.repeated {
				found.history = &f.storedRows
			}
		case isCopy:
			deletes := f.deleted || f.repeated && f.sign != ""
			if f.spoiled || deletes && (!passesMark || store.marks == nil && store.sign == "") {
				r.fail(f, MissesChanges)
			} else if f.repeated && !f.copies && f.sign == "" && r.hasChangingKey(f, table, outputs) {
				r.fail(f, ChangesKey)
			}
		case f.spoiled, f.deleted && !passesMark, f.repeated && !store.parts, f.repeated && !f.parts && !f.inserted && r.trigger != nil:
			r.fail(f, cause)
		default:
			r.judgeColumns(f, table, outputs, cause)
		}
	}
	found.fault = r.fault
	return found
}

// hasChangingKey reports whether two versions of one row can get two keys in a copy, where the later then replaces nothing.
// A copy whose key has the version is a history, and means that.
func (r *reading) hasChangingKey(f flow, table *schema.Table, outputs []bind.Output) bool {
	changes := false
	for _, term := range table.RowKey(policy.Read{Key: r.RuleOf(table).Key}) {
		for _, o := range outputs {
			if !slices.Contains(term.Columns, o.Name) {
				continue
			}
			if f.among(o.TableUses(), []string{f.version}) {
				return false
			}
			followsKey := keepsName(o) && f.table.Determines(f.table.Key(), term.SQL)
			changes = changes || !f.isSteady(o.TableUses()) && !followsKey
		}
	}
	return changes
}

// keepsName reports whether an output is a table's column of the same name, so that a term means the same in both tables.
func keepsName(o bind.Output) bool {
	column, unchanged := o.Unchanged()
	if !unchanged {
		return false
	}
	origin := column.Origin()
	return len(origin) > 0 && origin[len(origin)-1].Name == o.Name
}

// outputsFor returns the outputs that a table stores, which it takes by their names.
func (r *reading) outputsFor(table *schema.Table) (outputs []bind.Output) {
	if len(r.binder.Queries) == 0 {
		return nil
	}
	for _, s := range r.binder.Queries[0].Arms {
		outputs = append(outputs, r.binder.Outputs(s).List...)
	}
	return slices.DeleteFunc(outputs, func(o bind.Output) bool { return o.Name != "" && !table.Declares(o.Name) })
}

// judgeColumns finds the columns with an aggregate that counts stale rows, be it the query's or the engine's.
func (r *reading) judgeColumns(f flow, table *schema.Table, outputs []bind.Output, cause Cause) {
	for _, o := range outputs {
		l, combined := level{o.Binder, o.Select}, table.CombinedBy(o.Name)
		switch {
		case f.repeated && combined == "":
			if f.sign == "" && !f.isSteady(o.TableUses()) {
				r.fail(f, cause)
			}
		case f.repeated && !l.engineWithstands(f, combined, o), l.contains(f.wrong, o.Expr):
			r.failColumn(f, o.Name, cause)
		}
	}
}

// engineWithstands judges a column that the table's engine combines with an aggregate function.
func (l level) engineWithstands(f flow, aggregate string, o bind.Output) bool {
	called := function.Of(aggregate + "State")
	if o.Expr != nil {
		args := []*syntax.Expr{o.Expr}
		if o.Expr.IsCall("initializeAggregation") && len(o.Expr.Args) > 0 {
			args = o.Expr.Args[1:]
		}
		return l.withstands(f, called, args)
	}
	uses := o.TableUses()
	return f.parts || f.among(uses, []string{f.sign}) || f.sign == "" &&
		(IgnoresRepeats(called) && f.isSteady(uses) || called.Base == "max" && f.among(uses, []string{f.version}))
}

func (r *reading) failColumn(f flow, name string, cause Cause) {
	switch {
	case name == "" || len(r.binder.Queries[0].Arms) > 1:
		r.fail(f, cause)
	case r.fault == nil:
		r.fault = &Fault{Source: f.table, Cause: cause, Indirect: f.indirect, Columns: []string{name}}
	case r.fault.Columns != nil:
		r.fault.Columns = append(r.fault.Columns, name)
	}
}
