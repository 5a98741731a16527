package exact

import (
	"slices"
	"strconv"
	"strings"

	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// maxTop is the longest LIMIT for which looking up each key can pay.
const maxTop = 10000

// readTopKeys serves ORDER BY … LIMIT n from the keys of the best 2n + 20 stored rows that pass.
//
// The current row of any other key is a stored row outside those, so it is no
// better than any of them. If n of them are current, no other key is needed.
// Nor is one if fewer than 2n + 20 pass at all. Otherwise every key is read.
func (s *site) readTopKeys() bool {
	values, order := s.order()
	if len(values) == 0 || !s.filtersAreKnown() || s.l.log != nil && !s.l.log.positions { // both passes must settle a tie alike
		return false
	}
	n := s.limit()
	if n == 0 || s.readsInOrder() {
		return false
	}
	recent := s.inRecentPartitions(values[0])
	return recent != nil && s.offerTop(n, values, order, recent) || s.offerTop(n, values, order, nil)
}

// inRecentPartitions is for the latest rows of a table that is partitioned by their
// time. It leaves out only rows that are older than all that it leaves in.
func (s *site) inRecentPartitions(first expression) []expression {
	lv := s.top()
	if !first.plain || !lv.Is(lv.sortedValue(lv.Split(lv.OrderBySpan, ",")[0]).End, "DESC") ||
		!hasPrefix(s.r.table.TypeOf(first.columns[0]), "Date") ||
		!overlap(first.columns, keys.Parse(s.r.table.PartitionKey).Columns()) || !s.mayNamePartitions() {
		return nil
	}
	starts := s.storedRows(compose("min(%s) AS start", first.sql), s.own, nil)
	since := compose("(SELECT min(start) FROM (%s GROUP BY %s ORDER BY start DESC LIMIT 2))", starts, s.column(partitionID))
	return []expression{{sql: compose("%s >= %s", first.sql, since)}}
}

// offerTop looks for the best stored rows among those that pass the window too.
func (s *site) offerTop(n int, values []expression, order []fragment, window []expression) bool {
	conditions := append(s.conditionsOn(s.own), s.conditionsOn(nil)...)
	key, wanted := s.termsOf(s.own.key), 2*n+20
	row := slices.Concat(key, allOf(values))
	// With the key in the order, every copy of the list has the same rows.
	first := compose(" ORDER BY %s LIMIT %s", join(slices.Concat(order, key), ", "), number(wanted))
	best := s.listOf(row, s.own, slices.Concat(conditions, window), first)

	m, r := s.l.method, *s.r
	m.candidates, r.extras = s.kept(s.isIn(key, best)), slices.Clone(r.extras)
	for _, name := range s.own.key.Columns() {
		if !hasOrdinary(r.table, name) && !slices.Contains(r.extras, name) {
			r.extras = append(r.extras, name)
		}
	}
	// No WHERE, which the server could apply before FINAL.
	tooFew := compose("assumeNotNull((SELECT countIf(ifNull(%s, 0)) FROM (%s) AS %s)) < %s",
		join(append(allOf(conditions), s.isIn(row, best)), " AND "), s.subquery(&r).readLeaf(m, nil), raw(s.rows), number(n))
	if window == nil {
		tooFew = compose("length(%s) = %s AND %s", best, number(wanted), tooFew)
	}
	needed := expression{sql: compose("%s OR %s", tooFew, s.isIn(key, best))}
	offer := s.offerOf(TopKeys, s.conditionsOn(s.own), []expression{needed})
	offer.Sample, offer.Keys = s.render(compose("SELECT toUInt8(%s)", tooFew)), wanted
	return s.take(offer, compose("(%s)", needed.sql))
}

// filtersAreKnown reports whether each current row that passes the table's conditions gives a row of the answer.
func (s *site) filtersAreKnown() bool {
	from := s.own
	for _, lv := range s.chain {
		if !lv.inputs[0].leadsTo(from) || slices.ContainsFunc(lv.inputs[1:], func(in *input) bool { return !in.padded }) {
			return false
		}
		for _, conjunct := range lv.conjuncts(lv.WhereSpan) {
			if e, ok := s.trace(lv, conjunct); !ok || e.fallible || e.of != nil && e.of != s.own {
				return false
			}
		}
	}
	// Constants from beneath the right of a join say nothing of this table.
	return s.own.picks && s.top().isRowWise() && (len(s.seen) == len(s.chain) || len(s.conditionsOn(nil)) == 0)
}

// order returns the values that the last level is ordered by, and each with its direction. They are nil unless all are the table's.
func (s *site) order() (values []expression, order []fragment) {
	lv := s.top()
	for _, span := range lv.Split(lv.OrderBySpan, ",") {
		value := lv.sortedValue(span)
		if value.Empty() || lv.Is(value.First, "ALL") {
			return nil, nil
		}
		direction := lv.Following(value, span)
		t := &tracer{site: s}
		if lv.At(value.First).Kind == sqltext.Number && value.End-value.First == 1 {
			const positional = "enable_positional_arguments"
			if s.Setting(positional).Value == "0" || len(s.clauses[positional]) > 0 { // the number is then a constant
				return nil, nil
			}
			results := lv.results()
			position, err := strconv.Atoi(lv.value(value.First))
			if err != nil || position < 1 || position > len(results) ||
				len(lv.StarTokens)+len(lv.MatcherTokens) > 0 || lv.mentionsOf(lv.ListSpan)["untuple"] {
				return nil, nil
			}
			value, t.alias = results[position-1].value, results[position-1].alias
		}
		e, ok := t.span(lv, value)
		if !ok || e.fallible || e.of != s.own || slices.ContainsFunc(e.columns, s.hasNoSimpleOrder) {
			return nil, nil
		}
		values, order = append(values, e), append(order, compose("(%s)%s", e.sql, direction))
	}
	return values, order
}

func (s *site) hasNoSimpleOrder(column string) bool {
	return !hasPrefix(innerType(s.r.table.TypeOf(column)), "Int", "UInt", "Float", "Decimal", "Date", "String", "UUID", "Enum", "Bool")
}

// sortedValue is an item of ORDER BY without its direction.
func (lv *level) sortedValue(span syntax.Span) syntax.Span {
	if lv.Is(span.End-2, "NULLS") {
		span.End -= 2
	}
	if lv.IsAny(span.End-1, "ASC", "DESC") {
		span.End--
	}
	return span
}

// readsInOrder reports whether FINAL may give its rows in the order wanted, and stop at the LIMIT.
func (s *site) readsInOrder() bool {
	lv := s.top()
	items := lv.Split(lv.OrderBySpan, ",")
	if len(items) == 0 {
		return s.l.log == nil
	}
	values, _ := s.order()
	if len(values) == 0 || s.l.log != nil {
		return false
	}
	// The index order also holds behind the terms that a condition fixes.
	for _, t := range keys.Parse(s.r.table.SortingKey) {
		if overlap(t.Columns, values[0].columns) && !values[0].mutable {
			return !lv.Is(lv.sortedValue(items[0]).End, "DESC") || strings.Contains(s.r.table.SortingKey, " DESC")
		}
		if !slices.ContainsFunc(s.conditionsOn(s.own), func(e expression) bool { return overlap(e.columns, t.Columns) }) {
			break
		}
	}
	return false
}

// stopsAfter is the number of rows after which the plain form stops reading, or 0 if it reads all.
func (s *site) stopsAfter() uint64 {
	if !s.top().isRowWise() || !s.readsInOrder() {
		return 0
	}
	return uint64(s.limit())
}

// limit returns the rows that LIMIT and OFFSET take together, or 0 for any other form of them.
func (s *site) limit() int {
	lv := s.top()
	length := lv.LimitSpan.End - lv.LimitSpan.First
	if length != 1 && (length != 3 || !lv.IsAny(lv.LimitSpan.First+1, ",", "OFFSET")) {
		return 0
	}
	total := 0
	for i := lv.LimitSpan.First; i < lv.LimitSpan.End; i += 2 {
		n, err := strconv.Atoi(lv.value(i))
		if total += n; err != nil || n > maxTop || total > maxTop {
			return 0
		}
	}
	return total
}
