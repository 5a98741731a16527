package exact

import (
	"slices"
	"strconv"

	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/policy"
)

// Deduplication takes each key on its own, so it may be given fewer keys, as
// long as it gets all rows of each. Where a key's current row is one of its
// stored rows, the key can be in the answer only if one of those passes the
// filter. An extra pass over the stored rows finds such keys.
//
// Each pass has a LIMIT, and narrows nothing if it gets there. So a literal
// that matches much costs the plain form and a part of one raw scan.

const (
	// A list of candidates stops paying at about a twelfth of the rows, and a range at two thirds.
	listShare = 12
	// maxList bounds the server's memory for a list.
	minList, maxList = 8, 500_000
	// sampleRows bounds what an offer's Sample reads.
	sampleRows = 1_000_000
)

// narrow takes the first form that pays.
func (s *site) narrow() {
	own := s.conditionsOn(s.own)
	if !s.allowsSecondPass() || s.mayBePruned() || !s.mayScan(s.own) {
		s.filterKeys(own)
		return
	}
	s.partitions = s.passingPartitions(own)
	if s.readTopKeys() {
		return
	}
	carried := s.carried()
	// A list beats a range of times only if other filters leave little of that range.
	selective := len(carried) > 0 || slices.ContainsFunc(own, func(e expression) bool { return e.mutable && !s.isOnTime(e) })
	timed := slices.ContainsFunc(own, s.isOnTime)
	switch {
	case selective && timed && s.readCandidates(carried, s.Rows(s.offerOf(Plain, own, nil).Scan)):
	case (timed || !selective) && s.readPartitions(), s.readRange(own), s.readCandidates(carried, 0), s.readPartitions():
	default:
		s.filterKeys(own)
	}
}

// kept adds to a form's candidates the conditions that every form applies before it deduplicates.
func (s *site) kept(candidates ...fragment) fragment {
	return join(slices.Concat(allOf(those(s.conditionsOn(s.own), isOnKey)), s.partitions, candidates), " AND ")
}

// take gives the leaf a form if it pays. Its candidates must be alike for all rows of a key.
func (s *site) take(offer Offer, candidates ...fragment) bool {
	all := s.kept(candidates...)
	const defaultQuerySize, share = 262144, 4
	room, err := strconv.Atoi(s.Setting("max_query_size").Value)
	if err != nil {
		room = defaultQuerySize
	}
	if len(s.render(all)) > room/share/len(s.references) || s.mayFailInPrewhere() {
		return false
	}
	if offer.Rows == 0 {
		offer.Rows = s.size()
	}
	if !s.pays(offer) || !s.wrap(s.r) {
		return false
	}
	s.l.form, s.l.candidates = offer.Form, all
	return true
}

// mayFailInPrewhere reports whether a filter may be answered from a text index. The server then loses a column of the key:
//
//	SELECT count() FROM (SELECT * FROM notes FINAL PREWHERE id IN (1, 2)) WHERE body = 'red wine' -- Not found column id
func (s *site) mayFailInPrewhere() bool {
	texts := s.l.table.TextIndexedColumns()
	c := &choice{document: s.document, r: s.r, l: s.l}
	return s.l.strategy == policy.StrategyFinal && (overlap(texts, s.own.key.Columns()) || c.mayFilterOn(texts))
}

// offerOf describes a pass over the stored rows that pass some conditions, and the rows that it leaves.
func (s *site) offerOf(form Form, conditions, left []expression) Offer {
	key := join(s.termsOf(s.own.key), ", ")
	return Offer{Form: form, Scan: s.render(s.storedRows(key, s.own, conditions)), Candidates: s.render(s.storedRows(key, s.own, left))}
}

func (s *site) termsOf(key keys.Key) []fragment {
	var terms []fragment
	for _, t := range key {
		terms = append(terms, raw(t.Under(s.rows+".")))
	}
	return terms
}

// filterKeys is for a filter on the key that the primary index serves badly. FINAL would run before it.
func (s *site) filterKeys(conditions []expression) {
	onLaterTerm := func(e expression) bool { return !e.mutable && !slices.Contains(s.own.key[0].Columns, e.columns[0]) }
	if slices.ContainsFunc(conditions, onLaterTerm) && !s.unnamed {
		s.take(Offer{Form: KeyFilter})
	}
}

func (s *site) isOnTime(e expression) bool {
	partition := keys.Parse(s.r.table.PartitionKey).Columns()
	return !slices.ContainsFunc(e.columns, func(name string) bool {
		return !slices.Contains(partition, name) && !hasPrefix(innerType(s.r.table.TypeOf(name)), "Date")
	})
}

// keysStayUnseen reports whether no key leaves its partition, although the server cannot tell.
func (s *site) keysStayUnseen() bool {
	table := s.r.table
	return !s.own.key.HasColumns(keys.Parse(table.PartitionKey).Columns()) &&
		(s.l.rule.KeysStayInPartition || s.own.key.Determines(table.PartitionKey, table.TypeOf) == keys.Always)
}

// passingPartitions names the partitions that can pass the conditions. It takes
// each whole. The server's own pruning also skips single parts, and so a key's newest row.
func (s *site) passingPartitions(conditions []expression) []fragment {
	columns := keys.Parse(s.r.table.PartitionKey).Columns()
	prunes := slices.ContainsFunc(conditions, func(e expression) bool { return overlap(e.columns, columns) })
	if !prunes || !s.keysStayUnseen() || !s.mayNamePartitions() {
		return nil
	}
	// With indexHint and GROUP BY, the server answers from its list of parts.
	id := s.column(partitionID)
	passing := compose("%s GROUP BY %s", s.storedRows(id, s.own, hinted(conditions)), id)
	if pruning := (Override{noPruning.Name, "1"}); s.maySet(pruning) {
		passing = append(passing, settingsClause([]Override{pruning})...)
	}
	return []fragment{compose("%s IN (%s)", id, passing)}
}

const partitionID = "_partition_id"

// mayNamePartitions needs the grant that a row's position does.
func (s *site) mayNamePartitions() bool {
	access, ok := s.access()
	return ok && access.positions && !s.r.table.Has(partitionID)
}

// hinted has the indexes choose what is read, and filters no row.
func hinted(conditions []expression) []expression {
	if len(conditions) == 0 {
		return nil
	}
	return []expression{{sql: compose("indexHint(%s)", join(allOf(conditions), " AND "))}}
}

// readPartitions also keeps FINAL inside each partition, if the caller may ask for that.
func (s *site) readPartitions() bool {
	apart := s.keysStayUnseen() && s.l.strategy == policy.StrategyFinal && s.maySet(withinPartitions) && s.maySet(noPruning)
	if !apart && s.partitions == nil || !s.take(Offer{Form: Partitions}) {
		return false
	}
	if apart {
		s.l.pins = append(slices.DeleteFunc(s.l.pins, func(pin Override) bool { return pin == acrossPartitions }), withinPartitions, noPruning)
	}
	return true
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(name string) bool { return slices.Contains(b, name) })
}

// readRange is for a filter on a time, which often rises with the key. It bounds
// the key's first term, and each that is made from a filtered column.
func (s *site) readRange(conditions []expression) bool {
	var times []string
	for _, e := range those(those(conditions, isMutable), s.isOnTime) {
		times = append(times, e.columns...)
	}
	if len(times) == 0 || s.stopsAfter() > 0 {
		return false
	}
	follow := slices.DeleteFunc(slices.Clone(s.own.key), func(t keys.Term) bool { return !overlap(t.Columns, times) })
	bounded := follow
	if !follow.Has(s.own.key[0]) {
		bounded = slices.Concat(s.own.key[:1], follow)
	}
	terms, limit := s.termsOf(bounded), number(max(s.size()/3*2, minList))
	var named, ends []fragment
	for n, term := range terms {
		name := raw(s.rows + strconv.Itoa(n))
		named, ends = append(named, compose("%s AS %s", term, name)), append(ends, compose("min(%s), max(%s)", name, name))
	}
	found := compose("(SELECT (count(), %s) FROM (%s LIMIT %s))",
		join(ends, ", "), s.storedRows(join(named, ", "), s.own, conditions), limit)
	var within []fragment
	for n, term := range terms {
		within = append(within, compose("(%s) BETWEEN %s.%s AND %s.%s", term, found, number(2*n+2), found, number(2*n+3)))
	}
	inRange := expression{sql: compose("%s.1 = %s OR %s", found, limit, join(within, " AND "))}
	left := append(those(conditions, isOnKey), inRange)
	if len(follow) > 0 { // the range is then as narrow as the filter, whatever the index makes of it
		left = conditions
	}
	return s.take(s.offerOf(KeyRange, conditions, left), compose("(%s)", inRange.sql))
}

// readCandidates lists the keys that have a stored row that passes. rival is the rows of the form to beat, or 0 for the plain one.
func (s *site) readCandidates(carried []expression, rival uint64) bool {
	own := s.conditionsOn(s.own)
	conditions := slices.Concat(own, carried)
	candidates := allOf(carried) // which need no pass over this table if they are on its key
	if slices.ContainsFunc(conditions, isMutable) {
		key, limit := s.termsOf(s.own.key), s.size()/listShare
		if n := s.stopsAfter(); n > 0 { // with many matches, the plain form soon has enough
			limit = min(limit, 4*n)
		}
		candidates = []fragment{compose("(%s)", s.among(key, key, s.own, conditions, limit))}
	}
	if len(candidates) == 0 {
		return false
	}
	offer := s.offerOf(CandidateKeys, own, conditions)
	sample := s.storedRows(compose("if(%s, 1, 0) AS passes", join(allOf(conditions), " AND ")), s.own, hinted(own))
	offer.Sample = s.render(compose("SELECT sum(passes) / greatest(count(), 1) FROM (%s LIMIT %s)", sample, number(sampleRows)))
	offer.Rows = rival
	return s.take(offer, candidates...)
}

// among is true of the values that a table's stored rows have where they pass, and of all values if so many pass.
func (s *site) among(values, columns []fragment, table *input, conditions []expression, many uint64) fragment {
	limit := number(min(max(many, minList), maxList))
	list := s.listOf(columns, table, conditions, compose(" LIMIT %s", limit))
	return compose("length(%s) = %s OR %s", list, limit, s.isIn(values, list))
}

// listOf is an array of the columns' values. The server runs a scalar subquery once, however often it is written.
func (s *site) listOf(columns []fragment, table *input, conditions []expression, clauses fragment) fragment {
	row := raw(s.rows + "_row")
	rows := s.storedRows(compose("tuple(%s) AS %s", join(columns, ", "), row), table, conditions)
	return compose("(SELECT groupArray(%s) FROM (%s%s))", row, rows, clauses)
}

// isIn looks for values among the first elements of a list's tuples. Without
// materialize, the server takes time that grows with the square of the list's length.
func (s *site) isIn(values []fragment, list fragment) fragment {
	row := raw(s.rows + "_row")
	var elements []fragment
	for n := range values {
		elements = append(elements, compose("%s.%s", row, number(n+1)))
	}
	return compose("(%s) IN (SELECT %s FROM (SELECT arrayJoin(materialize(%s)) AS %s))",
		join(values, ", "), join(elements, ", "), list, row)
}
