package forms

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"chproxy-dedup/internal/schema"
	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/schema/review"
	"chproxy-dedup/internal/sql/datatype"
	"chproxy-dedup/internal/sql/syntax"
)

// StoredRows deduplicates nothing. Stored rows give the answer of the current ones if all of this holds:
//
//   - Every filter, row policy, group and result is made from the key alone, outside
//     aggregates. All stored rows of a key then land where its current row does.
//   - Every aggregate gives the same for a key's stored rows as for its current one.
//     It ignores repeats and takes only the key, or it combines a column as the engine does.
//   - Every key with a stored row has a current one, or its absence cannot show.
const StoredRows Form = "stored_rows"

var (
	// ignoresRepeats are the aggregates of a set of values.
	ignoresRepeats = regexp.MustCompile(`^((?i:min|max)|uniq(Exact|Combined|Combined64|HLL12)?|countDistinct|groupBit(Or|And|map))$`)
	// orderless are the aggregates whose states merge to one result in any order, as long as they hold no float.
	orderless = regexp.MustCompile(`^(sum|count|avg|min|max|uniq(Exact|Combined|Combined64|HLL12)?|groupBit(Or|And|Xor|map))(If)?$`)
)

func storedRows(s *site) ([]proposal, *Obstacle) {
	combines := s.Table.Traits().Combines
	onlySums, obstacle := s.checkUsage()
	switch {
	case obstacle != nil:
		return nil, obstacle
	case s.HidesKeys || s.Table.Roles().Deleted != "" || s.Table.Roles().Sign != "" || combines == engine.Graphite ||
		s.Table.Log && combines != engine.KeepsAll && combines != engine.Replacing:
		return nil, because("a key with stored rows may be deleted", "")
	}
	if obstacle := cmp.Or(s.checkPolicy(s.own), s.checkShield(s.Table)); obstacle != nil {
		return nil, obstacle
	}
	// A key whose sums are zero vanishes. That adds nothing to a total, but it can empty a group.
	if combines == engine.Summing && (!onlySums || len(s.top().GroupBy) > 0 || s.top().GroupByAll) {
		return s.unlessCancelled()
	}
	if s.fixed(review.Steps...) == nil && s.readsOneTable() {
		return []proposal{{Choice: Choice{Sends: s.withoutShortcuts()}}}, nil
	}
	stored, obstacle := s.storedReading()
	if obstacle != nil {
		return nil, obstacle
	}
	return []proposal{{Choice: Choice{Instead: s.SQL(stored)}}}, nil
}

// readsOneTable reports whether a setting for the whole statement reaches no other table.
func (s *site) readsOneTable() bool {
	for d, own := s.Document, s.Source; d != nil; d, own = d.Outer, d.Via {
		for _, source := range d.Sources {
			if _, binder := d.QueryOf(source); source != own && binder != d.Binder || d.CallsFunctions {
				return false
			}
		}
	}
	return true
}

// withoutShortcuts is for a statement that reads the stored rows as it was written, with filters that were not all traced.
func (s *site) withoutShortcuts() (off []Setting) {
	names := s.shortcuts(review.Steps...)
	if !s.Table.prunesUnderFinal() && s.MaySet(Setting{partitionPruning, "0"}) {
		names = append(names, partitionPruning)
	}
	for _, name := range names {
		off = append(off, Setting{name, "0"})
	}
	return off
}

// storedReading is for a subquery, to whose settings no projection is subject. Only its own conditions reach the indexes.
func (s *site) storedReading() (Reading, *Obstacle) {
	pass := s.scanOf(s.own, s.conditionsOn(s.own))
	switch {
	case s.Table.mayHaveProjections():
		return Reading{}, because("the table has a projection, which cannot be turned off for a part of a statement", "")
	case len(s.unused) > 0:
		return Reading{}, s.unused[0].obstacle()
	case pass.shielded && len(pass.conditions) > 0:
		return Reading{}, cmp.Or(s.fixed(review.Steps...), because("this server cannot turn off an index that the filter may mislead", ""))
	}
	return Reading{Stored: true, Candidates: join(allOf(pass.conditions), " AND "), Pins: pass.off}, s.prunedByOthers()
}

// checkUsage is nil if the last level gives the same for stored rows as for current ones, were there a current row for each key.
// onlySums says that it has aggregates, and that each is a sum of a SummingMergeTree's column.
func (s *site) checkUsage() (onlySums bool, _ *Obstacle) {
	lv := s.top()
	if lv.Other || lv.LimitBy != nil || slices.ContainsFunc(s.chain, func(lv *level) bool { return len(lv.inputs) > 1 }) {
		return false, because("the read has a join, LIMIT BY, totals or another clause that counts rows", "")
	}
	aggregates, sums := 0, 0
	t := tracer{site: s, aggregate: func(lv *level, call *syntax.Expr) bool {
		isSum, alike := s.aggregatesAlike(lv, call)
		if aggregates++; isSum {
			sums++
		}
		return alike
	}}
	exprs := map[*level][]*syntax.Expr{lv: slices.Concat(lv.Items, lv.GroupBy, []*syntax.Expr{lv.Having})}
	counted := lv.Limit != nil && (lv.Limit.WithTies || !lv.Limit.Count.IsLiteral() || lv.Limit.Offset != nil && !lv.Limit.Offset.IsLiteral())
	for _, by := range lv.OrderBy {
		exprs[lv], counted = append(exprs[lv], by.Value), counted || by.Collate || by.Fill
	}
	for _, level := range s.chain {
		for _, node := range append(exprs[level], level.Where) {
			if node == nil {
				continue
			}
			if e, trouble := t.trace(level, node); trouble != "" {
				return false, because("the read "+trouble, "")
			} else if e.mutable {
				return false, because("the read uses a column outside the key", "")
			}
		}
	}
	within := lv.Query.Expr
	isSet := within != nil && within.Parent.IsCall("in", "notIn", "globalIn", "globalNotIn") && within.Parent.Args[0] != within &&
		lv.Query.Single() != nil && lv.Limit == nil
	if counted || len(lv.Items) == 0 || aggregates == 0 && !lv.Distinct && len(lv.GroupBy) == 0 && !lv.GroupByAll && !isSet {
		return false, because("each stored row of a key would show in the answer", "")
	}
	return aggregates > 0 && sums == aggregates, nil
}

// aggregatesAlike judges a call. isSum says that it adds up a SummingMergeTree's column.
func (s *site) aggregatesAlike(lv *level, call *syntax.Expr) (isSum, alike bool) {
	modifiers := cmp.Or(call.Modifiers, &syntax.Modifiers{})
	var args []expression
	for _, node := range call.Args {
		e, trouble := s.trace(lv, node)
		if args = append(args, e); trouble != "" {
			return false, false
		}
	}
	name, conditional := strings.CutSuffix(call.Name, "If")
	switch {
	case len(args) == 0 || slices.ContainsFunc(args[1:], isMutable) || modifiers.Over || modifiers.Filter != nil || modifiers.Params != nil:
		return false, false
	case !args[0].mutable:
		return false, ignoresRepeats.MatchString(name) || modifiers.Distinct && strings.EqualFold(name, "count")
	case !args[0].plain || modifiers.Distinct || s.Table.Log || len(args) > 1 && !conditional:
		return false, false
	}
	column, kind := args[0].columns[0], args[0].kind()
	if s.Table.Traits().Combines == engine.Summing {
		isSum = strings.EqualFold(name, "sum") && isWide(kind) && !kind.Simple() &&
			slices.ContainsFunc(s.Summed, func(c schema.Column) bool { return c.Name == column })
		return isSum, isSum
	}
	keyed := slices.Concat(s.Table.Key(), s.Table.Partition()).Columns() // which the engine does not combine
	return false, s.Table.Traits().Combines == engine.Aggregating && !slices.Contains(keyed, column) && mergesAsEngine(name, kind)
}

// isWide is true of an integer that overflows in a merge exactly as it does in sum(). A UInt32 wraps in the one and not in the other.
func isWide(kind datatype.Type) bool {
	return kind.Is(datatype.Integer) && kind.Bits() >= 64 && !kind.Nullable && !kind.LowCardinality
}

// mergesAsEngine is true of sum(x) on a SimpleAggregateFunction(sum, …), and of uniqMerge(x) on an AggregateFunction(uniq, …).
func mergesAsEngine(function string, kind datatype.Type) bool {
	switch {
	case !orderless.MatchString(kind.Function):
		return false
	case kind.Contains(datatype.Float) && !strings.HasPrefix(kind.Function, "uniq") && !strings.HasPrefix(kind.Function, "count"):
		return false
	case !kind.Simple():
		return function == kind.Function+"Merge"
	case kind.Function == "sum":
		return strings.EqualFold(function, "sum") && (isWide(kind) || kind.Is(datatype.Decimal) && !kind.Nullable && kind.Numbers[0] == 38)
	}
	return strings.EqualFold(function, kind.Function)
}

// unlessCancelled reads a SummingMergeTree's stored rows less those that are zero, unless a pass
// finds that values may cancel out. Without a negative one or an overflow, only zeros add up to zero.
func (s *site) unlessCancelled() ([]proposal, *Obstacle) {
	var bounded []fragment
	var columns []string
	for _, column := range s.Summed {
		columns = append(columns, column.Name)
		bounded = append(bounded, compose("max(toUInt64(%s)) * toFloat64(count()) < 9e18", s.column(column.Name)))
	}
	if len(s.Summed) == 0 || slices.ContainsFunc(s.Summed, func(c schema.Column) bool { return c.Type != "UInt64" && c.Type != "Int64" }) {
		return nil, because("sums that cancel out can empty a group, which can be checked only if each summed column is a 64-bit integer", "")
	}
	stored, obstacle := s.storedReading()
	if obstacle = cmp.Or(obstacle, s.checkExtraPass()); obstacle != nil {
		return nil, obstacle
	}
	pass := s.scanOf(s.own, s.conditionsOn(s.own), review.Group)
	safe := expression{sql: compose("assumeNotNull(%s)", pass.scalar(pass.rows(join(bounded, " AND "), columns...)))}
	unsafe := expression{sql: compose("NOT %s", safe.sql)}
	stored.Candidates = join(allOf(append(s.conditionsOn(s.own), safe)), " AND ")
	either := compose("(%s) UNION ALL (%s)", s.SQL(stored), s.SQL(Reading{Candidates: unsafe.sql}))
	return []proposal{{Choice: Choice{Instead: either}, offer: pass.offer(append(s.conditionsOn(s.own), unsafe))}}, nil
}
