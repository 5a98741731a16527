package exact

import (
	"cmp"
	"slices"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/internal/schema/tombstone"
	"chproxy-dedup/internal/sql/datatype"
	"chproxy-dedup/policy"
	"chproxy-dedup/rewrite/internal/settings"
)

// versionLog is a table whose current row of a key is the one with the
// greatest version, or any one if there is no version. A ReplacingMergeTree can be read as one.
type versionLog struct {
	key        keys.Key
	version    string
	tombstones []*tombstone.Test
	// floats are the terms in which a key takes -0 for 0 and one NaN for another, as LIMIT BY does not.
	floats []string
	// positions says that the row stored last wins a tie, as it does for FINAL.
	positions bool
}

// logOf returns nil for a table that cannot be read as a log. It also reports
// whether the log is the engine's own, so that FINAL gives the same rows.
func logOf(l *leaf) (log *versionLog, own bool) {
	log = &versionLog{key: l.key(), version: l.rule.Version}
	if l.tombstone != nil {
		log.tombstones = []*tombstone.Test{l.tombstone}
	}
	if !l.table.Collapses() {
		log.floats = floatsOf(l.table, log.key)
		return log, false
	}
	if l.table.Traits().Combines != engine.Replacing {
		return nil, true
	}
	engineKey, version := l.table.RowKey(policy.Read{Partitions: l.rule.Partitions}), l.table.Roles().Version
	if deleted := l.table.Roles().Deleted; deleted != "" && !l.carried {
		log.tombstones = append(log.tombstones, tombstone.Flag(deleted))
	}
	if len(log.key) == 0 {
		return nil, true
	}
	log.version = cmp.Or(log.version, version)
	log.floats = floatsOf(l.table, log.key)
	return log, sameTerms(log.key, engineKey) && log.version == version
}

func floatsOf(table *Table, key keys.Key) (floats []string) {
	for _, t := range key {
		if t.IsColumn() && table.Type(t.Columns[0]).Is(datatype.Float) {
			floats = append(floats, t.SQL)
		}
	}
	return floats
}

// isEventLog reports whether any row of a key is as good as another.
func (log *versionLog) isEventLog(l *leaf) bool {
	return log.version == "" && len(log.tombstones) == 0 && !l.table.Collapses()
}

func (log *versionLog) description(l *leaf) string {
	if log.isEventLog(l) {
		return "an event log"
	}
	return "a version log"
}

func (log *versionLog) tombstoneColumns() []string {
	var columns []string
	for _, test := range log.tombstones {
		columns = append(columns, test.Columns...)
	}
	slices.Sort(columns)
	return slices.Compact(columns)
}

func sameTerms(a, b keys.Key) bool {
	return len(a) == len(b) && !slices.ContainsFunc(a, func(t keys.Term) bool { return !b.Has(t) })
}

// useLog has a leaf read by argmax or limit_by, and leaves it alone if it cannot be.
func (c *choice) useLog(log *versionLog, reason string) *Refusal {
	if c.survey != nil {
		c.survey.obstruct("FINAL cannot deduplicate a table beneath it")
		c.l.method = method{strategy: policy.StrategyLimitBy, form: Plain, log: log}
		return nil
	}
	if refusal := c.checkLog(log); refusal != nil {
		return refusal
	}
	m := method{strategy: policy.StrategyLimitBy, form: Plain, reason: reason + c.orderNote(), log: log}
	sortDrops := c.MayDrop(settings.SortLimits)
	switch obstacle := c.argMaxObstacle(log); {
	case obstacle == "" && (c.l.rule.Strategy == policy.StrategyArgMax || sortDrops):
		m.strategy = policy.StrategyArgMax
	case c.l.rule.Strategy == policy.StrategyArgMax:
		m.reason += "; not argmax, because " + obstacle
	case c.l.rule.Strategy == policy.StrategyFinal:
		m.reason += "; FINAL cannot deduplicate it"
	}
	if sortDrops && m.strategy == policy.StrategyLimitBy {
		m.pins = append(m.pins, Override{Name: settings.SortLimits.Mode, Value: "throw"})
	}
	if c.l.route.distributed && c.MayHave("distributed_group_by_no_merge") {
		m.pins = append(m.pins, Override{Name: "distributed_group_by_no_merge", Value: "0"})
	}
	if c.mayRecastKey(log.key) {
		m.pins = append(m.pins, settings.PlainCasts)
	}
	if c.l.table.Collapses() && c.MayHave("final") { // it would hide tombstones from the comparison
		m.pins = append(m.pins, Override{Name: "final", Value: "0"})
	}
	if i := slices.IndexFunc(m.pins, func(pin Override) bool { return !c.MaySet(pin) }); i >= 0 {
		return fixedSetting(m.pins[i], "a setting would keep some rows of a key from being compared")
	}
	c.l.method = m
	return nil
}

// checkLog makes sure that all rows of a key can be seen and compared.
func (c *choice) checkLog(log *versionLog) *Refusal {
	needed := append(log.key.Columns(), log.tombstoneColumns()...)
	if log.version != "" {
		needed = append(needed, log.version)
	}
	if refusal := c.r.needsAsStored(c.l, needed...); refusal != nil {
		return refusal
	}
	if refusal := c.checkSearch(); refusal != nil {
		return refusal
	}
	holdsFloats := func(t keys.Term) bool {
		return t.IsColumn() && !slices.Contains(log.floats, t.SQL) && c.l.table.Type(t.Columns[0]).Contains(datatype.Float)
	}
	if c.l.table.Collapses() && slices.ContainsFunc(log.key, holdsFloats) {
		return &Refusal{
			Reason: ReasonColumn,
			Cause:  "its key has floats inside a tuple or an array, where only FINAL takes 0 and -0 as equal",
			Remedy: "Read the table itself, as a user who may change settings",
		}
	}
	if !c.r.source.Sample.Empty() && !c.l.table.Determines(log.key, c.l.table.SamplingKey) {
		return &Refusal{
			Reason: ReasonSample,
			Cause:  "the sampling key does not follow from the key, so SAMPLE can miss a key's newest row",
			Remedy: "Remove SAMPLE, or sample by the key",
		}
	}
	if custom := c.Effective(c.r.source.Select, "parallel_replicas_custom_key"); !c.l.table.Determines(log.key, custom) {
		return &Refusal{
			Reason: ReasonSetting,
			Cause:  "parallel_replicas_custom_key would split the rows of a key",
			Remedy: "Make it follow from the key",
		}
	}
	if c.filtersBeneath(c.r, c.l) {
		return filteredBeneath()
	}
	if slices.Contains(c.r.extras, "_shard_num") {
		return &Refusal{
			Reason: ReasonColumn,
			Cause:  "the server loses _shard_num when rows are compared across shards",
			Remedy: "Leave that column out",
		}
	}
	access, err := c.askAccess()
	c.fail(err)
	log.positions = access.positions
	switch {
	case !access.filtersOnly(log.key) && !log.isEventLog(c.l):
		return &Refusal{
			Reason: ReasonRowPolicy,
			Cause:  "a row policy on columns outside the key can hide a key's newest row and bring back an old one",
			Remedy: "Filter only on the key's columns, or store the table as a ReplacingMergeTree",
		}
	case c.l.table.Collapses() && !log.positions && (log.version == "" || c.l.route.steps == 0 && c.l.rule.Key == nil && !c.l.carried):
		return &Refusal{
			Reason: ReasonColumn,
			Cause:  "the order of its rows decides which is current, and this user cannot read it",
			Remedy: "Grant SELECT on the whole table",
		}
	}
	return nil
}

// argMaxObstacle says why argMax could change a type, tear a row or lose one.
func (c *choice) argMaxObstacle(log *versionLog) string {
	awkward := func(c Column) bool {
		return datatype.Parse(c.Type).Any(func(t datatype.Type) bool {
			return t.Function != "" || t.Is(datatype.Variant|datatype.Dynamic|datatype.JSON|datatype.Nested|datatype.Unknown)
		})
	}
	switch {
	case !log.positions || c.l.route.distributed:
		return "ties could not be settled alike for every column"
	case c.r.table.Name == (Name{}) || slices.ContainsFunc(c.r.extras, func(name string) bool { return !c.r.table.Has(name) }):
		return "the type of a column is not known"
	case slices.ContainsFunc(c.r.table.Columns, awkward) || len(log.floats) > 0:
		return "it would not keep a column's type"
	case c.MayDrop(settings.GroupLimits) || c.MayHave("aggregate_functions_null_for_empty") || c.MayUseOldAnalyzer() || c.MayLack(settings.ScopedWith):
		return "a setting changes what GROUP BY returns"
	// The server groups each partition alone if it takes the partition to follow from the key, as in PARTITION BY assumeNotNull(k).
	case c.l.table.PartitionKey != "" && log.key.Risks(c.l.table.PartitionKey, c.l.table.TypeOf).AutomaticMerge:
		return "a key could be grouped once in each partition"
	// Under ORDER BY (at DESC, k), this runs groups together: SELECT at, k FROM t GROUP BY at, k
	case c.l.table.MayDescend() && c.MayHave("optimize_aggregation_in_order"):
		return "aggregation in order loses rows of a descending key"
	}
	return ""
}
