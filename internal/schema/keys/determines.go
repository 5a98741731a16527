package keys

import (
	"slices"

	"chproxy-dedup/internal/sql/function"
	"chproxy-dedup/internal/sql/syntax"
)

// Certainty is how far one thing follows from another. Combine them with min.
type Certainty uint8

const (
	// Never also stands for "cannot tell".
	Never Certainty = iota
	// Usually fails only for a time at or beyond the ends of a type's range, or
	// in an hour that a time zone split. That is enough for advice, and not for a read.
	Usually
	Always
)

// Determines says whether all rows with one value of the key have one value of
// a list of expressions, such as a partition or a sharding key.
func (k Key) Determines(sql string, types Types) Certainty {
	list := open(sql, types)
	if volatility, _ := list.Volatility(list.Exprs...); volatility != function.Deterministic {
		return Never
	}
	return k.determinesAll(list, list.Exprs, true)
}

// determinesAll judges parts of an expression. masked says that what lies beneath a NULL there cannot show in the whole.
func (k Key) determinesAll(list expressions, parts []*syntax.Expr, masked bool) Certainty {
	least := Always
	for _, e := range parts {
		switch {
		case e.IsLiteral(), k.gives(list, e, masked):
		case e.Kind == syntax.Call:
			passesNull := e.Operator && !e.IsCall("tuple", "array") || wholeFunctions.MatchString(e.Name)
			ofArgs := k.determinesAll(list, e.Args, masked && passesNull || e.IsCall(fillers...))
			least = min(least, max(ofArgs, k.determinesPeriod(list, e, masked)))
		default:
			return Never
		}
	}
	return least
}

// gives reports whether an expression is a term of the key, value for value.
func (k Key) gives(list expressions, e *syntax.Expr, masked bool) bool {
	return k.Has(list.term(e)) && list.isExact(e, masked)
}

// isExact reports whether values that a key takes as equal are the same, as far as that can show.
func (list expressions) isExact(e *syntax.Expr, masked bool) bool {
	equal := list.equality(e)
	return equal == identical || equal == nullable && masked
}

// Risks are the server's shortcuts under FINAL that give wrong rows for a table.
type Risks struct {
	// SeparateMerge is do_not_merge_across_partitions_select_final = 1. It
	// leaves a key once in each partition, and prunes as EarlyPruning does.
	SeparateMerge bool
	// AutomaticMerge is enable_automatic_decision_for_merging_across_partitions_for_final = 1,
	// with which the server does the same by itself if the key has the partition's columns.
	AutomaticMerge bool
	// EarlyPruning is defer_partition_pruning_after_final = 0, which can skip the part with a key's newest row.
	EarlyPruning bool
	// AnyPruning is use_partition_pruning = 1, for a table that the server prunes early whatever it is told.
	AnyPruning bool
}

// Risks judges a table with this sorting key.
//
// That no key leaves its partition does not make pruning safe, since parts are
// also skipped by their range of the partition's columns. Under ORDER BY
// (toDate(at), id), a row moves from 15:00 to 09:00, and this finds the old one:
//
//	SELECT * FROM t FINAL WHERE at >= '2026-03-05 12:00:00' SETTINGS defer_partition_pruning_after_final = 0
func (k Key) Risks(partitionKey string, types Types) Risks {
	partition := Parse(partitionKey)
	stays, hasColumns := k.Determines(partitionKey, types) == Always, k.HasColumns(partition.Columns())
	switch {
	case stays && hasColumns:
		return Risks{}
	case hasColumns || !slices.ContainsFunc(partition, func(t Term) bool { return !k.Has(t) && !k.HasColumns(t.Columns) }):
		return Risks{SeparateMerge: !stays, AutomaticMerge: hasColumns, AnyPruning: true}
	}
	return Risks{SeparateMerge: true, EarlyPruning: true}
}
