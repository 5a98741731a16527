package forms

import (
	"math/bits"
	"slices"
	"strconv"

	"chproxy-dedup/internal/schema/review"
	"chproxy-dedup/internal/sql/datatype"
	"chproxy-dedup/internal/sql/syntax"
)

// TopKeys serves ORDER BY … LIMIT n from the keys of the best 2n + 20 stored rows that pass.
//
// The current row of any other key is a stored row outside those, so it is no
// better than any of them. If n of them are current, no other key is needed.
// Nor is one if fewer than 2n + 20 pass at all. Otherwise every key is read.
const TopKeys Form = "top_keys"

const (
	// maxTop is the longest LIMIT for which looking up each key can pay.
	maxTop = 10000
	// rowsPerLookup is about how many rows cost as much to merge as one scattered key, or one part, does to look up.
	rowsPerLookup = 10_000
)

var stopsEarly = because("the plain form reads in the key's order, and stops at the LIMIT", "")

func topKeys(s *site) ([]proposal, *Obstacle) {
	if len(s.top().OrderBy) == 0 || s.top().Limit == nil {
		return nil, because("no ORDER BY with a LIMIT reaches the table", "")
	}
	values, obstacle := s.orderValues()
	for _, check := range []func() *Obstacle{s.checkTopRows, s.checkExtraPass} {
		if obstacle == nil {
			obstacle = check()
		}
	}
	switch {
	case obstacle != nil:
		return nil, obstacle
	case s.readsInOrder():
		return nil, stopsEarly
	case s.limit() == 0:
		return nil, because("LIMIT and OFFSET are not plain numbers that add up to at most "+strconv.Itoa(maxTop), "")
	}
	var proposals []proposal
	if recent := s.inRecentPartitions(values[0]); recent != nil {
		proposals = append(proposals, s.proposeTop(values, recent))
	}
	return append(proposals, s.proposeTop(values, nil)), nil
}

// topKeysPay compares with what the filter's own indexes leave, which another form would read.
func topKeysPay(offer Offer, gauge Gauge) bool {
	scanned, parts, _ := gauge.Ask(explainEstimate+offer.Scan, 0)
	size := bits.Len(uint(offer.Keys))
	switch {
	case scanned-parts*rowsPerLookup < float64(gauge.MinRows):
		return false
	case float64(offer.Keys)*rowsPerLookup < scanned:
		failing, _, ok := gauge.Ask(offer.Sample, size)
		return ok && failing == 0
	}
	left, _, ok := gauge.Ask(explainEstimate+offer.Candidates, size) // more keys pay only if they lie together
	return ok && left < gauge.Share*scanned
}

// proposeTop looks for the best stored rows among those that pass the filters, and the further conditions too.
func (s *site) proposeTop(values, further []expression) proposal {
	conditions := append(s.conditionsOn(s.own), s.conditionsOn(nil)...)
	n, key := s.limit(), s.keyTerms()
	row, wanted := slices.Concat(key, allOf(values)), 2*n+20
	var order []fragment
	var columns []string
	for i, by := range s.top().OrderBy {
		direction := s.top().Editor.Following(by.Value.Outer, syntax.Span{First: by.Value.Outer.First, End: by.Direction.End})
		order, columns = append(order, compose("(%s)%s", values[i].sql, direction)), append(columns, values[i].columns...)
	}
	pass := s.scanOf(s.own, slices.Concat(conditions, further), review.Order)
	if !slices.ContainsFunc(values, func(e expression) bool { return !e.plain || e.misleads || e.kind().Nullable }) {
		// Such columns are stored in the order that ORDER BY gives them, so they can be read backwards.
		pass.off = those(pass.off, func(off Setting) bool { return off.Name != "optimize_read_in_order" })
	}
	// With the key in the order, every copy of the list has the same rows.
	best := pass.list(row, compose(" ORDER BY %s LIMIT %s", join(slices.Concat(order, key), ", "), number(wanted)), columns...)

	current := s.SQL(Reading{Candidates: s.kept(s.isIn(key, best)), Columns: s.own.key.Columns()})
	// No WHERE, which the server could apply before FINAL.
	tooFew := compose("assumeNotNull((SELECT countIf(ifNull(%s, 0)) FROM (%s) AS %s)) < %s",
		join(append(allOf(conditions), s.isIn(row, best)), " AND "), current, raw(s.Alias), number(n))
	if further == nil {
		tooFew = compose("length(%s) = %s AND %s", best, number(wanted), tooFew)
	}
	needed := expression{sql: compose("%s OR %s", tooFew, s.isIn(key, best))}
	offer := s.scanOf(s.own, s.conditionsOn(s.own)).offer([]expression{needed})
	offer.Sample, offer.Keys = s.Render(compose("SELECT toUInt8(%s)", tooFew)), wanted
	return proposal{Choice: Choice{Candidates: s.kept(compose("(%s)", needed.sql))}, offer: offer}
}

// inRecentPartitions is for the latest rows of a table that is partitioned by their time. It leaves out only rows that
// are older than all that it leaves in. That holds for any bound, so the server may take this one from its list of parts.
func (s *site) inRecentPartitions(first expression) []expression {
	fromParts := Setting{"optimize_use_projections", "1"}
	if !first.plain || !s.top().OrderBy[0].Descending || !first.kind().Is(datatype.Calendar) || first.kind().Nullable ||
		!overlap(first.columns, s.partitionColumns()) || !s.MaySet(fromParts) || s.fixed(review.Filter) != nil || !s.mayNamePartitions() {
		return nil
	}
	first.sql = compose("%s >= (SELECT min(start) FROM (SELECT min(%s) AS start FROM %s GROUP BY %s ORDER BY start DESC LIMIT 2)%s)",
		first.sql, first.sql, s.from(s.own), s.column(partitionID), s.Clause([]Setting{fromParts}))
	return []expression{first}
}

// checkTopRows makes sure that each current row that passes the table's conditions gives a row of the answer.
func (s *site) checkTopRows() *Obstacle {
	switch {
	case !s.own.picks:
		return s.noFilter("")
	case s.Table.Log && !s.SettlesTies:
		return because("both passes must settle a tie alike, and this user cannot read the order of the rows", "Grant SELECT on the whole table")
	case !s.top().isRowWise():
		return because("the SELECT with the LIMIT groups, multiplies or compares rows", "")
	}
	others := because("another table decides which rows reach the LIMIT", "Take the first rows in a subquery, and join those")
	for _, lv := range s.chain {
		if !lv.inputs[0].leadsTo(s.own) || slices.ContainsFunc(lv.inputs[1:], func(in *input) bool { return !in.padded }) {
			return others
		}
		for _, conjunct := range lv.Where.Conjuncts() {
			if e, trouble := s.traceTotal(lv, conjunct); trouble != "" {
				return unusedCondition{trouble: trouble}.obstacle()
			} else if e.of != nil && e.of != s.own {
				return others
			}
		}
	}
	if len(s.seen) > len(s.chain) && len(s.conditionsOn(nil)) > 0 { // constants from beneath the right of a join say nothing of this table
		return others
	}
	return nil
}

// orderValues returns what the last level is ordered by, if all of it is the table's.
func (s *site) orderValues() (values []expression, _ *Obstacle) {
	const ordered = datatype.Number | datatype.Calendar | datatype.String | datatype.UUID | datatype.Enum | datatype.Bool
	lv := s.top()
	for _, by := range lv.OrderBy {
		e, trouble := s.traceTotal(lv, s.atPosition(lv, by.Value))
		unordered := func(name string) bool { return !s.Table.Type(name).Is(ordered) || s.Table.Type(name).Simple() }
		switch {
		case trouble != "":
			return nil, because("ORDER BY "+trouble, "Order by the table's own columns")
		case e.of != s.own || by.Collate || by.Fill || slices.ContainsFunc(e.columns, unordered):
			return nil, because("ORDER BY is not by the table's numbers, times or strings alone", "")
		}
		values = append(values, e)
	}
	return values, nil
}

// atPosition returns the item that the 2 of ORDER BY 2 stands for, and any other expression as it is.
func (s *site) atPosition(lv *level, e *syntax.Expr) *syntax.Expr {
	if e.Kind != syntax.Number || s.MayLack(Setting{"enable_positional_arguments", "1"}) {
		return e
	}
	position, err := strconv.Atoi(lv.Literal(e))
	if outputs := lv.Outputs(lv.Select); err == nil && outputs.Positional() && position >= 1 && position <= len(outputs.List) {
		if output := outputs.List[position-1]; output.Expr != nil && !output.Altered {
			return output.Expr
		}
	}
	return e
}

// readsInOrder reports whether FINAL may give its rows in the order wanted, and stop at the LIMIT.
func (s *site) readsInOrder() bool {
	order := s.top().OrderBy
	values, _ := s.orderValues()
	if s.Table.Log || len(values) == 0 {
		return !s.Table.Log && len(order) == 0 && !s.top().OrderByAll
	}
	// The index order also holds behind the terms that a condition fixes.
	for _, t := range s.Table.Key() {
		if overlap(t.Columns, values[0].columns) && !values[0].mutable {
			return !order[0].Descending || s.Table.MayDescend()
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
func (s *site) limit() (total int) {
	lv := s.top()
	if lv.Limit == nil || lv.Limit.WithTies {
		return 0
	}
	for e := range syntax.Walk(lv.Limit.Count, lv.Limit.Offset) {
		n, err := strconv.Atoi(lv.Literal(e))
		if total += n; e.Kind != syntax.Number || err != nil || n < 0 || n > maxTop || total > maxTop {
			return 0
		}
	}
	return total
}
