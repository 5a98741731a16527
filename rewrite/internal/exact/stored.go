package exact

import (
	"regexp"
	"slices"
	"strings"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/sql/sqltext"
)

// Stored rows give the answer of the current ones if all of this holds:
//
//   - Every filter, row policy, group and result is made from the key alone, outside
//     aggregates. All stored rows of a key then land where its current row does.
//   - Every aggregate gives the same for a key's stored rows as for its current one.
//     It ignores repeats and takes only the key, or it combines a column as the engine does.
//   - Every key with a stored row has a current one, or its absence cannot show.

var (
	// ignoresRepeats are the aggregates of a set of values.
	ignoresRepeats = regexp.MustCompile(`^((?i:min|max)|uniq(Exact|Combined|Combined64|HLL12)?|countDistinct|groupBit(Or|And|map))$`)
	// orderless are the aggregates whose states merge to one result in any order, as long as they hold no float.
	orderless = regexp.MustCompile(`^(sum|count|avg|min|max|uniq(Exact|Combined|Combined64|HLL12)?|groupBit(Or|And|Xor|map))(If)?$`)
	// wideIntegers overflow in a merge exactly as they do in sum(). A UInt32 wraps in the one and not in the other.
	wideIntegers = []string{"UInt64", "Int64", "UInt128", "Int128", "UInt256", "Int256"}
	stateType    = regexp.MustCompile(`^(Simple)?AggregateFunction\((?:\d+, )?(\w+)(?:, (.*))?\)$`)
)

// usage is what a SELECT does with the rows of a key.
type usage struct {
	// onlySums says that each aggregate is a sum of a SummingMergeTree's column.
	aggregates, onlySums bool
}

// readStoredRows takes the deduplication away where it cannot change the answer.
func (s *site) readStoredRows() bool {
	lv, combines := s.top(), s.r.table.Traits().Combines
	used, ok := s.usage()
	if !ok || s.l.tombstone != nil || s.l.log != nil && (s.l.hidesKeys() || combines != engine.KeepsAll && combines != engine.Replacing) {
		return false
	}
	switch combines {
	case engine.KeepsAll, engine.Aggregating, engine.Coalescing:
	case engine.Replacing:
		ok = s.r.table.Roles().Deleted == ""
	case engine.Summing: // A key whose sums are zero vanishes. That adds nothing to a total, but it can empty a group.
		if !used.aggregates || !used.onlySums || !lv.GroupBySpan.Empty() {
			return s.seesWholeKeys() && s.readUnlessCancelled()
		}
	default:
		ok = false
	}
	if !ok || !s.seesWholeKeys() || !s.pays(Offer{Form: StoredRows}) {
		return false
	}
	s.l.method = method{form: StoredRows, reason: "duplicates cannot change the answer"}
	return true
}

func (s *site) seesWholeKeys() bool {
	access, ok := s.access()
	return ok && access.filtersOnly(s.own.key)
}

// usage reports false unless the last level gives the same for stored rows as for current ones, were there a current row for each key.
func (s *site) usage() (used usage, ok bool) {
	lv := s.top()
	used.onlySums = true
	if lv.Other || slices.ContainsFunc(s.chain, func(lv *level) bool { return len(lv.inputs) > 1 }) {
		return used, false
	}
	for i := lv.LimitSpan.First; i < lv.LimitSpan.End; i = lv.After(i) {
		if lv.IsName(i) && !lv.Is(i, "OFFSET") || lv.Is(i, "(") {
			return used, false
		}
	}
	judge := func(t *tracer, lv *level, name int) bool {
		sums, alike := s.aggregatesAlike(t, lv, name)
		used.aggregates, used.onlySums = true, used.onlySums && sums
		return alike
	}
	onKey := func(lv *level, it item) bool {
		e, ok := (&tracer{site: s, aggregate: judge, alias: it.alias}).span(lv, it.value)
		return it.value.Empty() || ok && !e.mutable
	}
	items := append(lv.results(), item{value: lv.HavingSpan})
	for _, span := range slices.Concat(lv.Split(lv.GroupBySpan, ","), lv.Split(lv.OrderBySpan, ",")) {
		if span = lv.sortedValue(span); !lv.Is(span.First, "ALL") || span.End-span.First > 1 {
			items = append(items, lv.itemAt(span))
		}
	}
	ok = !slices.ContainsFunc(items, func(it item) bool { return !onKey(lv, it) }) &&
		!slices.ContainsFunc(s.chain, func(lv *level) bool { return !onKey(lv, item{value: lv.WhereSpan}) })
	isSet := lv.Is(lv.Span.First-2, "IN") && lv.Is(lv.Span.End, ")") && lv.LimitSpan.Empty()
	return used, ok && !lv.ListSpan.Empty() && (used.aggregates || lv.Distinct || !lv.GroupBySpan.Empty() || isSet)
}

// aggregatesAlike judges the call at token i. sums says that it adds up a SummingMergeTree's column.
func (s *site) aggregatesAlike(t *tracer, lv *level, i int) (sums, alike bool) {
	inside := lv.Inside(i + 1)
	distinct := lv.Is(inside.First, "DISTINCT")
	if distinct {
		inside.First++
	}
	var args []expression
	for _, span := range lv.Split(inside, ",") {
		e, ok := (&tracer{site: s, alias: t.alias}).span(lv, span)
		if !ok {
			return false, false
		}
		args = append(args, e)
	}
	name, conditional := strings.CutSuffix(lv.word(i), "If")
	switch {
	case len(args) == 0 || slices.ContainsFunc(args[1:], isMutable) || lv.sqlFunction(lv.word(i)) != "":
		return false, false
	case !args[0].mutable:
		return false, ignoresRepeats.MatchString(name) || distinct && strings.EqualFold(name, "count")
	case !args[0].plain || distinct || s.l.log != nil || len(args) > 1 && !conditional:
		return false, false
	}
	column, _ := s.r.table.Column(args[0].columns[0])
	if s.r.table.Traits().Combines == engine.Summing {
		sums = strings.EqualFold(name, "sum") && slices.Contains(wideIntegers, column.Type) &&
			slices.Contains(summedColumns(s.r.table), column)
		return sums, sums
	}
	return false, s.r.table.Traits().Combines == engine.Aggregating && s.mergesAsEngine(name, column)
}

// mergesAsEngine is true of sum(x) on a SimpleAggregateFunction(sum, …), and of uniqMerge(x) on an AggregateFunction(uniq, …).
// The engine combines no column that the table's keys read.
func (s *site) mergesAsEngine(function string, column Column) bool {
	state := stateType.FindStringSubmatch(column.Type)
	keyed := sqltext.Scan(s.r.table.SortingKey + " " + s.r.table.PartitionKey)
	for i := range keyed.Tokens {
		if keyed.Value(i) == column.Name {
			return false
		}
	}
	switch {
	case state == nil || !orderless.MatchString(state[2]):
		return false
	case strings.Contains(state[3], "Float") && !hasPrefix(state[2], "uniq", "count"):
		return false
	case state[1] == "":
		return function == state[2]+"Merge"
	case state[2] == "sum":
		return strings.EqualFold(function, "sum") && (slices.Contains(wideIntegers, state[3]) || hasPrefix(state[3], "Decimal(38,"))
	}
	return strings.EqualFold(function, state[2])
}

// readUnlessCancelled reads a SummingMergeTree's stored rows less those that are zero, unless a pass
// finds that values may cancel out. Without a negative one or an overflow, only zeros add up to zero.
func (s *site) readUnlessCancelled() bool {
	var bounded []fragment
	for _, column := range summedColumns(s.r.table) {
		if column.Type != "UInt64" && column.Type != "Int64" {
			return false
		}
		bounded = append(bounded, compose("max(toUInt64(%s)) * toFloat64(count()) < 9e18", s.column(column.Name)))
	}
	if len(bounded) == 0 || !s.allowsSecondPass() || s.mayBePruned() || len(s.unread) > 0 || !s.mayScan(s.own) {
		return false
	}
	conditions := s.conditionsOn(s.own)
	safe := compose("assumeNotNull((%s))", s.storedRows(join(bounded, " AND "), s.own, conditions))
	offer := s.offerOf(StoredRows, conditions, append(slices.Clip(conditions), expression{sql: compose("NOT %s", safe)}))
	offer.Rows = s.size()
	if !s.pays(offer) {
		return false
	}
	q, stored := s.subquery(s.r), s.l.method
	stored.strategy = strategyFilter
	s.l.form, s.l.instead = StoredRows, compose("(%s) UNION ALL (%s)",
		q.readLeaf(stored, []fragment{safe}), q.readLeaf(s.l.method, []fragment{compose("NOT %s", safe)}))
	return true
}
