package rollup

import (
	"cmp"
	"slices"

	"chproxy-dedup/internal/schema"
	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/schema/tombstone"
	"chproxy-dedup/internal/sql/function"
	"chproxy-dedup/policy"
)

// storedRows says how a table's stored rows can differ from its current ones.
type storedRows struct {
	table *schema.Table
	// key has the columns on which the stored rows of one current row agree.
	key []string
	// version and sign are columns, or "".
	version, sign string
	// marks are the columns that tell a deleted row.
	marks []string
	// repeats says that a current row can have several stored ones. They are then equal copies, parts of a total, or else versions.
	repeats, copies, parts bool
	// final says that FINAL removes the repeats.
	final bool
}

func (j *Judge) rowsOf(table *schema.Table) storedRows {
	rule, roles, combines := j.RuleOf(table), table.Roles(), table.Traits().Combines
	rows := storedRows{table: table, version: cmp.Or(rule.Version, roles.Version), sign: roles.Sign, key: rule.Key}
	if table.Traits().Source != engine.Stored {
		return rows
	}
	if rows.key == nil && table.Collapses() {
		for _, term := range table.Key() {
			if term.IsColumn() {
				rows.key = append(rows.key, term.Columns[0])
			}
		}
	}
	rows.repeats = table.Collapses() || len(rule.Key) > 0
	rows.copies = !table.Collapses() && rows.version == ""
	rows.parts = addsUp(table)
	rows.final = table.Collapses() && (rule.Key == nil || table.Key().HasColumns(rule.Key) && len(table.Key()) == len(rule.Key))
	if test, _ := tombstone.Of(rule, table); test != nil { // one that does not fit is refused by itself
		rows.marks = test.Columns
	}
	if roles.Deleted != "" && combines == engine.Replacing && !slices.Contains(rows.marks, roles.Deleted) {
		rows.marks = append(slices.Clip(rows.marks), roles.Deleted)
	}
	return rows
}

// RuleOf gives a view's inner table, whose name no rule can know, the rule of that view.
func (j *Judge) RuleOf(table *schema.Table) policy.Read {
	if views := j.Views(table); table.Name.IsInner() && len(views) > 0 {
		return j.Rule(views[0])
	}
	return j.Rule(table)
}

// addsUp reports whether the stored rows of a key all count, each as a part of the whole.
func addsUp(table *schema.Table) bool {
	combines := table.Traits().Combines
	return combines == engine.Summing || combines == engine.Aggregating || combines == engine.Graphite
}

var repeatProof = map[string]bool{
	"min": true, "max": true, "any": true, "anyLast": true, "first_value": true, "last_value": true, "argMin": true, "argMax": true,
	"argAndMin": true, "argAndMax": true, "minMap": true, "maxMap": true, "groupBitAnd": true, "groupBitOr": true,
}

var distinctValues = []string{
	"uniq", "uniqExact", "uniqCombined", "uniqCombined64", "uniqHLL12", "uniqTheta", "uniqUpTo", "groupUniqArray", "groupBitmap", "groupBitmapOr",
}

// IgnoresRepeats reports whether a second, equal row leaves an aggregate function's result as it is.
func IgnoresRepeats(aggregate function.Properties) bool {
	return repeatProof[aggregate.Base] || slices.Contains(distinctValues, aggregate.Base) || slices.Contains(aggregate.Combinators, "Distinct")
}
