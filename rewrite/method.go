package rewrite

import (
	"cmp"
	"slices"
	"strings"

	"chproxy-dedup/internal/sqltext"
	"chproxy-dedup/policy"
)

// method is how one leaf is made exact. The zero value leaves it alone.
type method struct {
	strategy policy.Strategy
	form     Form
	reason   string
	// log is set for argmax and limit_by.
	log *versionLog
	// keep is the condition that FINAL's rows must pass.
	keep fragment
	// values are the columns that FINAL must not be asked for on their own.
	values map[string]fragment
	// pins are settings for the subquery that reads the table.
	pins []Override
	// barrier keeps every outer filter from running before FINAL.
	barrier bool
	// candidates is a condition on the key that every row of the answer passes.
	candidates fragment
}

// simple reports whether the word FINAL is all that it takes.
func (m *method) simple() bool {
	return m.log == nil && m.keep == nil && len(m.pins) == 0 && !m.barrier
}

// choose gives a leaf its method, or says why there is none.
func (d *document) choose(r *reference, l *leaf) *Refusal {
	switch {
	case l.rule.Freshness.Eventual():
		l.reason = "the rule accepts duplicates"
		return nil
	case l.unseen != nil:
		return l.unseen
	}
	if refusal := d.guardAnswer(l); refusal != nil {
		return refusal
	}
	if !l.table.Collapses() && len(l.rule.Key) == 0 {
		l.reason = l.table.Engine + " keeps every row, and the rule gives no key"
		return nil
	}
	if refusal := d.guardReading(); refusal != nil {
		return refusal
	}
	log, own := logOf(l)
	asked := l.rule.Strategy == policy.StrategyArgMax || l.rule.Strategy == policy.StrategyLimitBy
	switch {
	case log != nil && !own:
		return d.useLog(r, l, log, "a version log")
	case l.route.buffered || scattered(l):
		return d.gather(r, l, log)
	case log != nil && asked && !r.source.Final && d.survey == nil && r.separable():
		if d.useLog(r, l, log, "the rule's strategy") == nil {
			return nil
		}
	}
	return d.useFinal(r, l, log)
}

// gather deduplicates rows that FINAL would see apart.
func (d *document) gather(r *reference, l *leaf, log *versionLog) *Refusal {
	refusal := &Refusal{
		Reason: "sharding_key",
		Cause:  "the sharding key does not follow from the sorting key, so FINAL would leave a key once on each shard",
		Remedy: "Shard by the sorting key. Only a ReplacingMergeTree with a version column can be deduplicated across shards",
	}
	reason := "a key's rows may lie on several shards"
	if l.route.buffered {
		reason = "a key's rows may lie in the buffer and in its table"
		refusal = &Refusal{
			Reason: "buffer",
			Cause:  "FINAL does not reach the rows in a Buffer table's memory",
			Remedy: "Read the table behind it. Only a ReplacingMergeTree with a version column can be deduplicated through a buffer",
		}
	}
	if log == nil || log.version == "" {
		return refusal
	}
	return d.useLog(r, l, log, reason)
}

// useFinal falls back on the log, which may be nil, where a setting that
// defeats FINAL cannot be changed.
func (d *document) useFinal(r *reference, l *leaf, log *versionLog) *Refusal {
	m := method{strategy: policy.StrategyFinal, form: Plain, reason: l.table.family() + " collapses rows only when parts merge"}
	var refusal *Refusal
	if m.keep, refusal = d.leftovers(r, l); refusal != nil {
		return refusal
	}
	m.values, m.barrier = d.summedMaps(l.table), slices.ContainsFunc(r.extras, isPartColumn)
	for _, hazard := range d.hazards(r, l) {
		switch {
		case d.maySet(hazard):
			m.pins = append(m.pins, hazard)
		case log != nil && d.survey == nil && d.useLog(r, l, log, "this user cannot set "+hazard.Name) == nil:
			return nil
		case hazard == acrossPartitions:
			return fixedSetting(hazard, "FINAL would leave a key once in each partition")
		case hazard == lateRowPolicy:
			return fixedSetting(hazard, "a row policy that runs before FINAL can bring back an old row")
		default:
			m.barrier = true
		}
	}
	l.method = m
	return nil
}

// hazards returns the safe values that matter to this table and that it may lack.
func (d *document) hazards(r *reference, l *leaf) []Override {
	var hazards []Override
	key := parseKey(l.table.SortingKey)
	if !determines(key, l.table.PartitionKey) {
		hazards = append(hazards, acrossPartitions, latePruning)
	}
	hazards = slices.DeleteFunc(hazards, func(safe Override) bool { return !d.mayLack(safe) })
	if prunesByMutable(key, parseKey(l.table.PartitionKey)) && (d.mayLack(noPruning) || d.Setting(noPruning.Name).Unknown) {
		hazards = append(hazards, noPruning)
	}
	if d.mayLack(exactSkipIndexes) && d.mayLack(noSkipIndexes) && l.table.mayHaveSkipIndexes() {
		if d.maySet(exactSkipIndexes) {
			hazards = append(hazards, exactSkipIndexes)
		} else {
			hazards = append(hazards, noSkipIndexes)
		}
	}
	if d.mayLack(lateRowPolicy) {
		if access, err := d.access(r, l); err != nil || !access.filtersOnly(key) {
			hazards = append(hazards, lateRowPolicy)
		}
	}
	return hazards
}

// prunesByMutable is true of PARTITION BY toDate(at) with ORDER BY (id, toDate(at)).
// No key leaves its partition, so the server skips parts before FINAL. But it
// does so by their range of `at`, and may skip the one with a key's newest row.
func prunesByMutable(key, partition []term) bool {
	return slices.ContainsFunc(partition, func(t term) bool { return hasTerm(key, t) && !hasColumns(key, t.columns) })
}

// leftovers returns the condition that removes what FINAL leaves and a merge would not.
func (d *document) leftovers(r *reference, l *leaf) (fragment, *Refusal) {
	switch table := l.table; {
	case table.family() == versionedCollapsing:
		sign := table.engineColumn(0)
		return compose("%s = 1", d.column(sign)), r.needs(l, sign)
	case table.family() == summing:
		return d.nonZero(r, l)
	case table.family() == replacing && l.rule.Deleted != "" && l.rule.Deleted != table.engineColumn(1):
		return d.alive(r, l.rule.Deleted, d.column(l.rule.Deleted)), cmp.Or(r.needs(l, l.rule.Deleted), r.checkTombstone(l.rule.Deleted))
	}
	return nil, nil
}

func hasPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

// innerType starts with the type inside LowCardinality and Nullable.
func innerType(name string) string {
	return strings.TrimPrefix(strings.TrimPrefix(name, "LowCardinality("), "Nullable(")
}

func isNullable(name string) bool {
	return strings.HasPrefix(strings.TrimPrefix(name, "LowCardinality("), "Nullable(")
}

// column names a column within an added subquery.
func (d *document) column(name string) fragment {
	return raw(d.rows + "." + sqltext.QuoteName(name))
}

// alive is true unless a tombstone column's value is non-zero.
func (d *document) alive(r *reference, name string, value fragment) fragment {
	column, _ := r.table.column(name)
	if kind := innerType(column.Type); hasPrefix(kind, "Date") && !hasPrefix(kind, "DateTime") {
		value = compose("toInt32(%s)", value)
	}
	if isNullable(column.Type) {
		return compose("ifNull(%s = 0, 1)", value)
	}
	return compose("%s = 0", value)
}

func (r *reference) checkTombstone(name string) *Refusal {
	if column, _ := r.table.column(name); hasPrefix(innerType(column.Type), "String", "FixedString", "UUID", "Array", "Map", "Tuple") {
		return &Refusal{Reason: "column", Cause: "the type of the rule's `deleted` column has no zero", Remedy: "Name a number, Bool, Enum or time, such as an ALIAS column that tests this one"}
	}
	return nil
}

// access is what the server lets the caller do with a table.
type access struct {
	filters []RowFilter
	// positions says that a row's place in its part can be read.
	positions bool
}

// filtersOnly reports whether every row policy treats all rows of a key alike.
func (a access) filtersOnly(key []term) bool {
	return !slices.ContainsFunc(a.filters, func(f RowFilter) bool { return !hasColumns(key, f.Columns) })
}

// access asks about the table that the statement names, and the one beneath it.
func (d *document) access(r *reference, l *leaf) (access, error) {
	found := access{positions: strings.HasSuffix(l.table.Engine, "MergeTree") && !l.route.buffered && !slices.ContainsFunc(positionColumns, r.table.has)}
	names := []Name{r.table.Name}
	if l.table != r.table && !l.table.Hidden {
		names = append(names, l.table.Name)
	}
	for _, name := range names {
		if name == (Name{}) {
			continue
		}
		var described Description
		var err error
		if found.positions {
			described, err = d.Describe("SELECT " + strings.Join(positionColumns, ", ") + " FROM " + name.sql())
			found.positions = err == nil
		}
		if !found.positions {
			described, err = d.Describe("SELECT 1 FROM " + name.sql())
		}
		if err != nil && (name == r.table.Name || !l.route.distributed) {
			return access{}, err
		}
		found.filters = append(found.filters, described.RowFilters...)
	}
	return found, nil
}
