package rewrite

import (
	"cmp"
	"slices"
	"strings"

	"chproxy-dedup/internal/finder"
	"chproxy-dedup/internal/sqltext"
	"chproxy-dedup/policy"
)

// versionLog is a table whose current row of a key is the one with the
// greatest version. A ReplacingMergeTree can be read as one.
type versionLog struct {
	key        []term
	version    string
	tombstones []string
	// positions says that the row stored last wins a tie, as it does for FINAL.
	positions bool
}

// logOf returns nil for a table that cannot be read as a log. It also reports
// whether the log is the engine's own, so that FINAL gives the same rows.
func logOf(l *leaf) (log *versionLog, own bool) {
	log = &versionLog{version: l.rule.Version}
	for _, name := range l.rule.Key {
		log.key = append(log.key, columnTerm(name))
	}
	if l.rule.Deleted != "" {
		log.tombstones = []string{l.rule.Deleted}
	}
	if !l.table.Collapses() {
		return log, false
	}
	if l.table.family() != replacing || len(l.table.EngineArgs) > 2 {
		return nil, true
	}
	sortingKey, version := parseKey(l.table.SortingKey), l.table.engineColumn(0)
	if deleted := l.table.engineColumn(1); deleted != "" && deleted != l.rule.Deleted {
		log.tombstones = append(log.tombstones, deleted)
	}
	if log.key == nil {
		log.key = sortingKey
	}
	if log.key == nil {
		return nil, true
	}
	log.version = cmp.Or(log.version, version)
	return log, sameTerms(log.key, sortingKey) && log.version == version
}

func sameTerms(a, b []term) bool {
	return len(a) == len(b) && !slices.ContainsFunc(a, func(t term) bool { return !hasTerm(b, t) })
}

// useLog has a leaf read by argmax or limit_by, and leaves it alone if it cannot be.
func (d *document) useLog(r *reference, l *leaf, log *versionLog, reason string) *Refusal {
	if d.survey != nil {
		d.survey.obstruct("FINAL cannot deduplicate a table beneath it")
		l.method = method{strategy: policy.StrategyLimitBy, form: Plain, log: log}
		return nil
	}
	if refusal := d.checkLog(r, l, log); refusal != nil {
		return refusal
	}
	m := method{strategy: policy.StrategyLimitBy, form: Plain, reason: reason, log: log}
	sortDrops := d.mayDrop(sortLimits)
	switch obstacle := d.argMaxObstacle(r, l, log); {
	case obstacle == "" && (l.rule.Strategy == policy.StrategyArgMax || sortDrops):
		m.strategy = policy.StrategyArgMax
	case l.rule.Strategy == policy.StrategyArgMax:
		m.reason += "; not argmax, because " + obstacle
	case l.rule.Strategy == policy.StrategyFinal:
		m.reason += "; FINAL cannot deduplicate it"
	}
	if sortDrops && m.strategy == policy.StrategyLimitBy {
		m.pins = append(m.pins, Override{sortLimits.mode, "throw"})
	}
	if l.route.distributed && d.mayHave("distributed_group_by_no_merge") {
		m.pins = append(m.pins, Override{"distributed_group_by_no_merge", "0"})
	}
	if l.table.Collapses() && d.mayHave("final") { // it would hide tombstones from the comparison
		m.pins = append(m.pins, Override{"final", "0"})
	}
	if i := slices.IndexFunc(m.pins, func(pin Override) bool { return !d.maySet(pin) }); i >= 0 {
		return fixedSetting(m.pins[i], "a setting would keep some rows of a key from being compared")
	}
	l.method = m
	return nil
}

// checkLog makes sure that all rows of a key can be seen and compared.
func (d *document) checkLog(r *reference, l *leaf, log *versionLog) *Refusal {
	needed := slices.Concat(columnsOf(log.key), log.tombstones)
	if log.version != "" {
		needed = append(needed, log.version)
	}
	if refusal := r.needs(l, needed...); refusal != nil {
		return refusal
	}
	if r.table.Name != (Name{}) && slices.ContainsFunc(needed, func(name string) bool { return !r.table.preserves(l.table, name) }) {
		return &Refusal{Reason: "column", Cause: "it gives the key or the version another type than the table beneath it does", Remedy: "Give those columns the same type in both"}
	}
	for _, name := range log.tombstones {
		if refusal := r.checkTombstone(name); refusal != nil {
			return refusal
		}
	}
	if l.table.declaration().ownTokens && d.searchesText() {
		return &Refusal{
			Reason: "text_index",
			Cause:  "its text index has its own tokenizer or preprocessor, which a search of the deduplicated rows would not use",
			Remedy: "Store the table as a ReplacingMergeTree",
		}
	}
	if !r.source.Sample.Empty() && !determines(log.key, l.table.SamplingKey) {
		return &Refusal{Reason: "sample", Cause: "the sampling key does not follow from the key, so SAMPLE can miss a key's newest row", Remedy: "Remove SAMPLE, or sample by the key"}
	}
	if custom := d.effective(r.source.Select, "parallel_replicas_custom_key"); !determines(log.key, custom) {
		return &Refusal{Reason: "setting", Cause: "parallel_replicas_custom_key would split the rows of a key", Remedy: "Make it follow from the key"}
	}
	if d.filtersBeneath(r, l) {
		return filteredBeneath()
	}
	if slices.Contains(r.extras, "_shard_num") {
		return &Refusal{Reason: "column", Cause: "the server loses _shard_num when rows are compared across shards", Remedy: "Leave that column out"}
	}
	access, err := d.access(r, l)
	d.fail(err)
	log.positions = access.positions
	switch {
	case !access.filtersOnly(log.key):
		return &Refusal{
			Reason: "row_policy",
			Cause:  "a row policy on columns outside the key can hide a key's newest row and bring back an old one",
			Remedy: "Filter only on the key's columns, or store the table as a ReplacingMergeTree",
		}
	case l.table.Collapses() && !log.positions && (log.version == "" || l.route.steps == 0 && l.rule.Key == nil):
		return &Refusal{Reason: "column", Cause: "the order of its rows decides which is current, and this user cannot read it", Remedy: "Grant SELECT on the whole table"}
	}
	return nil
}

var searchFunctions = setOf("hasToken hasTokenOrNull hasAnyToken hasAnyTokens hasAllToken hasAllTokens hasPhrase matchPhrase")

// searchesText reports whether this document, or one that leads to it, searches for tokens.
func (d *document) searchesText() bool {
	return slices.ContainsFunc(d.Calls, func(call finder.Use) bool { return searchFunctions.has(d.Value(call.Token)) }) ||
		d.parent != nil && d.parent.searchesText()
}

// argMaxObstacle says why argMax could change a type, tear a row or lose one.
func (d *document) argMaxObstacle(r *reference, l *leaf, log *versionLog) string {
	awkward := func(c Column) bool {
		return slices.ContainsFunc([]string{"AggregateFunction", "Variant", "Dynamic", "JSON", "Object", "Nested"},
			func(kind string) bool { return strings.Contains(c.Type, kind) })
	}
	switch {
	case !log.positions || l.route.distributed:
		return "ties could not be settled alike for every column"
	case r.table.Name == (Name{}) || slices.ContainsFunc(r.extras, func(name string) bool { return !r.table.has(name) }):
		return "the type of a column is not known"
	case slices.ContainsFunc(r.table.Columns, awkward):
		return "it would not keep a column's type"
	case d.mayDrop(groupLimits) || d.mayHave("aggregate_functions_null_for_empty") || d.mayUseOldAnalyzer() || d.mayLack(scopedWith):
		return "a setting changes what GROUP BY returns"
	}
	return ""
}

func (d *document) keyOf(log *versionLog) []fragment {
	var key []fragment
	for _, t := range log.key {
		key = append(key, t.under(d.rows+"."))
	}
	return key
}

// positionColumns add up to a row's place among all stored rows.
var positionColumns = []string{"_part_starting_offset", "_part_offset"}

func (d *document) position() fragment {
	return raw(d.rows + "." + positionColumns[0] + " + " + d.rows + "." + positionColumns[1])
}

// limitBy keeps the first row of each key, in the order of falling versions.
func (d *document) limitBy(r *reference, log *versionLog, rows rowSource) fragment {
	key := d.keyOf(log)
	order := slices.Clone(key)
	if log.version != "" {
		order = append(order, compose("%s DESC", d.column(log.version)))
	}
	if log.positions {
		order = append(order, compose("%s DESC", d.position()))
	}
	// A tombstone that is no ordinary column is carried along, and dropped again.
	columns, outer := []fragment{rows.projection(d)}, raw(d.rows+".*")
	var alive []fragment
	for _, name := range log.tombstones {
		if !slices.Contains(rows.columns, name) {
			columns, outer = append(columns, d.column(name)), compose("%s EXCEPT (%s)", outer, quoted(name))
		}
		alive = append(alive, d.alive(r, name, d.column(name)))
	}
	latest := compose("SELECT %s FROM %s%s ORDER BY %s LIMIT 1 BY %s%s",
		join(columns, ", "), rows.from, clause("WHERE", rows.where, " AND "), join(order, ", "), join(key, ", "), settingsClause(rows.pins))
	if len(alive) == 0 {
		return latest
	}
	return compose("SELECT %s FROM (%s) AS %s WHERE %s", outer, latest, raw(d.rows), join(alive, " AND "))
}

// argMax takes each column on its own, so that unused ones are not read. No
// two rows have the same rank, so all columns come from one row.
func (d *document) argMax(r *reference, log *versionLog, rows rowSource) fragment {
	rank := d.rank(r, log)
	latest := func(name string) fragment {
		column, _ := r.table.column(name)
		value := d.column(name)
		switch {
		case hasTerm(log.key, columnTerm(name)):
			return value
		case isNullable(column.Type): // argMax skips NULL
			value = compose("if(argMax(isNull(%s), %s), NULL, argMax(assumeNotNull(%s), %s))", value, rank, value, rank)
		default:
			value = compose("argMax(%s, %s)", value, rank)
		}
		if strings.Contains(column.Type, "LowCardinality") || isNullable(column.Type) {
			return compose("CAST(%s, %s)", value, raw(sqltext.QuoteString(column.Type)))
		}
		return value
	}
	var columns, alive []fragment
	for _, name := range rows.columns {
		columns = append(columns, compose("%s AS %s", latest(name), quoted(name)))
	}
	for _, name := range log.tombstones {
		alive = append(alive, d.alive(r, name, latest(name)))
	}
	return compose("SELECT %s FROM %s%s GROUP BY %s%s%s", join(columns, ", "), rows.from,
		clause("WHERE", rows.where, " AND "), join(d.keyOf(log), ", "), clause("HAVING", alive, " AND "), settingsClause(rows.pins))
}

// rank orders a key's rows by version, with NULL lowest, and then by position.
// One integer compares several times faster than a tuple.
func (d *document) rank(r *reference, log *versionLog) fragment {
	if log.version == "" {
		return d.position()
	}
	column, _ := r.table.column(log.version)
	version := d.column(log.version)
	switch {
	case isNullable(column.Type):
		return compose("(isNotNull(%s), assumeNotNull(%s), %s)", version, version, d.position())
	case slices.Contains(unsigned, column.Type):
		return compose("bitShiftLeft(toUInt128(%s), 64) + (%s)", version, d.position())
	}
	return compose("(%s, %s)", version, d.position())
}
