package exact

import (
	"cmp"
	"slices"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/policy"
)

// reference is one source of a SELECT, and what has to be done to it. It is
// planned in full before the text is edited, so that it can still be declined.
type reference struct {
	source *syntax.Source
	// table is what the source names, or nil if that is nothing in the
	// catalog. For merge() and cluster() it is made up, and has no name.
	table *Table
	// from names the table within a subquery.
	from   fragment
	looped bool // by loop()
	leaves []*leaf
	// view is a query that gives the view's exact rows.
	view fragment
	// beneath is where the reads of the view's tables begin and end in the result.
	beneath [2]int

	// alias is that of a subquery in the source's place, or empty.
	alias string
	// extras are the columns that the statement may use and * leaves out.
	extras []string
	// mentions are the names that its SELECT may use for its columns.
	mentions mentions
	// keyFilters are conditions on the key, which are moved to before the deduplication.
	keyFilters []fragment
	perKey     map[string]bool // the answers of isPerKey
	// filters are conditions that must wait until the rows are deduplicated.
	filters []fragment
	// isolated forces a subquery where FINAL would do.
	isolated bool
	// keep is the leaves' condition, if it goes into the SELECT's own WHERE.
	keep    fragment
	refusal *Refusal
}

// active reports whether the rows that the source gives need any care.
func (r *reference) active() bool {
	return r.refusal == nil && (r.view != nil || slices.ContainsFunc(r.leaves, func(l *leaf) bool { return l.strategy != "" }))
}

// uniform reports whether FINAL on the name, with one condition, does right by every leaf.
func (r *reference) uniform() bool {
	addsFinal := r.needsFinal() && !r.source.Final
	return !slices.ContainsFunc(r.leaves, func(l *leaf) bool {
		// A Merge table keeps FINAL from a child that lacks it, but not from a shard's table.
		spared := l.strategy != policy.StrategyFinal && addsFinal && (l.table.Collapses() || l.route.distributed)
		apart := len(r.leaves) > 1 && slices.Contains(l.pins, withinPartitions)
		return l.log != nil || len(l.values) > 0 || !slices.Equal(l.keep, r.leaves[0].keep) || spared || apart
	})
}

// separable reports whether each leaf can be read on its own. The _table
// column tells a Merge table's children apart, but not what lies behind them.
func (r *reference) separable() bool {
	return len(r.leaves) == 1 || !slices.ContainsFunc(r.leaves, func(l *leaf) bool {
		return !l.route.child && (l.table.Collapses() ||
			l.strategy != "")
	})
}

// wrapped reports whether a subquery takes the source's place.
func (r *reference) wrapped() bool {
	return r.active() && (r.view != nil || r.isolated || r.looped || r.source.In || !r.uniform() ||
		slices.ContainsFunc(r.leaves, func(l *leaf) bool { return !l.simple() }))
}

func (r *reference) refuse(refusal *Refusal) { r.refusal = cmp.Or(r.refusal, refusal) }

// needs refuses unless the columns can be read through the source.
func (r *reference) needs(l *leaf, columns ...string) *Refusal {
	for _, name := range columns {
		if r.table.Has(name) {
			continue
		}
		column := "column " + sqltext.QuoteName(name)
		if l.table.Hidden || name == "" {
			column = "a column of the table beneath it"
		}
		return &Refusal{
			Reason: ReasonColumn,
			Cause:  "finding its current rows takes " + column + ", which does not exist there or which this user may not read",
			Remedy: "Grant SELECT on it, or correct the rule",
		}
	}
	return nil
}

// blame names in the refusal what the statement itself names, if it can.
func (r *reference) blame(leaf Name) *Refusal {
	refusal := *r.refusal
	refusal.Table = leaf
	if !r.table.Hidden {
		refusal.Table = cmp.Or(r.table.Name, leaf)
	}
	return &refusal
}

func (r *reference) needsFinal() bool {
	return slices.ContainsFunc(r.leaves, func(l *leaf) bool { return l.strategy == policy.StrategyFinal })
}

// needsAsStored also refuses if a table in front would change the columns' values.
func (r *reference) needsAsStored(l *leaf, columns ...string) *Refusal {
	if refusal := r.needs(l, columns...); refusal != nil || r.table.Name == (Name{}) {
		return refusal
	}
	if slices.ContainsFunc(columns, func(name string) bool { return !r.table.Preserves(l.table, name) }) {
		return &Refusal{
			Reason: ReasonColumn,
			Cause:  "it gives the key, the version or the tombstone another type than the table beneath it does",
			Remedy: "Give those columns the same type in both",
		}
	}
	return nil
}
