package generated_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// dice makes every choice, so that a seed gives the same tables and queries again.
type dice struct{ *rand.Rand }

func pick[T any](d dice, from ...T) T { return from[d.IntN(len(from))] }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

// maybe returns the text one time in n.
func (d dice) maybe(n int, text string) string {
	if d.oneIn(n) {
		return text
	}
	return ""
}

// kind is an engine, with the rule that says what its current rows are.
type kind struct {
	engine   string
	payloads []valueType
	// wholeRows says that each current row is a stored row.
	wholeRows bool
	// anyOrder says that the current rows do not depend on the order of inserts, so that a key may change partition.
	anyOrder bool
	// versioned has the column ver, and signed has sign. A log gets its key from the rule.
	versioned, signed, log bool
	// current is a condition on the merged rows.
	current string
}

var (
	replacing  = kind{engine: "ReplacingMergeTree(ver)", payloads: anyPayloads, wholeRows: true, anyOrder: true, versioned: true}
	versionLog = kind{engine: "MergeTree", payloads: anyPayloads, wholeRows: true, anyOrder: true, versioned: true, log: true}
	eventLog   = kind{engine: "MergeTree", payloads: anyPayloads, wholeRows: true, log: true}
	graphite   = kind{engine: "GraphiteMergeTree('rollup')", payloads: []valueType{float}, versioned: true}

	kinds = []kind{
		replacing, versionLog,
		{engine: "AggregatingMergeTree", payloads: aggregatedPayloads, anyOrder: true},
		{engine: "SummingMergeTree", payloads: summedPayloads, anyOrder: true},
		{engine: "CoalescingMergeTree", payloads: coalescedPayloads},
		{engine: "ReplacingMergeTree", payloads: anyPayloads, wholeRows: true},
		{engine: "ReplacingMergeTree(ver, dead)", payloads: anyPayloads, wholeRows: true, anyOrder: true, versioned: true, current: "dead = 0"},
		{engine: "CollapsingMergeTree(sign)", payloads: anyPayloads, wholeRows: true, signed: true, current: "sign = 1"},
		{engine: "VersionedCollapsingMergeTree(sign, ver)", payloads: anyPayloads, wholeRows: true, anyOrder: true, versioned: true, signed: true,
			current: "sign = 1"},
		eventLog, graphite, replacing,
		{engine: "SummingMergeTree(a)", payloads: summedPayloads[:5], anyOrder: true},
	}
)

const graphiteConfig = `<rollup><path_column_name>k</path_column_name><time_column_name>at</time_column_name>
<value_column_name>a</value_column_name><version_column_name>ver</version_column_name>
<default><function>max</function><retention><age>0</age><precision>1</precision></retention></default></rollup>`

type column struct {
	name string
	valueType
	// computed is MATERIALIZED or ALIAS, with the expression.
	computed       string
	inKey, indexed bool
	// fixed has one value for each value of k, which the definition does not show.
	fixed bool
	// open has no one right value in a current row, so no query reads it.
	open bool
}

func (c *column) in(template string) string { return strings.ReplaceAll(template, "$", c.name) }

// table has the columns k, g and at, of which its keys are made, and then the payloads.
type table struct {
	name string
	kind
	columns []*column
	// key says which rows are one, and order is the sorting key. They differ only for a log.
	key, order, partition string
	// primary is a prefix of order.
	primary string
	// moves says that a key can lie in several partitions.
	moves bool
	// extras are skip indexes, projections and statistics.
	extras    []string
	settings  []string
	tombstone tombstone
	rule      []string
	// replicated puts that word before the engine.
	replicated bool
	// copies, if set, makes that many neighbouring keys of each one that is written.
	copies int
	// found are some current rows, with the values of the indexed columns. An engine may have made them of several.
	found []row
}

func (t *table) column(name string) *column {
	return t.columns[slices.IndexFunc(t.columns, func(c *column) bool { return c.name == name })]
}

func (t *table) add(c column) { t.columns = append(t.columns, &c) }

func (t *table) where(keep func(*column) bool) []*column {
	return slices.DeleteFunc(slices.Clone(t.columns), func(c *column) bool { return !keep(c) })
}

func (t *table) written() []*column { return t.where(func(c *column) bool { return c.computed == "" }) }

// searchable are the indexed columns that a query can compare whole.
func (t *table) searchable() []*column {
	return t.where(func(c *column) bool { return c.indexed && !c.open && c.parts == nil })
}

func drawTable(d dice, name string, of kind, key valueType) *table {
	t := &table{name: name, kind: of}
	at := pick(d, timeTypes...)
	if of.engine == graphite.engine {
		key, at = keyTypes[2], timeTypes[0]
	}
	// In a log, a float inside a tuple is compared as GROUP BY does.
	if !of.anyOrder || of.signed || of.log && key.parts != nil {
		key.twin = ""
	}
	t.add(column{name: "k", valueType: key, inKey: true})
	t.add(column{name: "g", valueType: pick(d, groupTypes...)})
	t.add(column{name: "at", valueType: at})
	t.drawKey(d)
	t.drawPayloads(d)
	t.drawPartition(d)
	t.drawRule(d)
	t.drawExtras(d)
	return t
}

func (t *table) drawKey(d dice) {
	keys := list("k; k; g, k; k, g; k, at; g, at, k")
	if !t.log {
		keys = append(keys, list("k DESC; g, k DESC; at DESC, k")...)
	}
	if t.wholeRows && !t.log && !t.signed {
		keys = append(keys, list("g, toDate(at), k; toStartOfMonth(at), k; k, toDate(at); length(g), k")...)
	}
	if t.key = pick(d, keys...); t.engine == graphite.engine {
		t.key = "k, at"
	}
	if t.order = t.key; t.log {
		t.order = pick(d, t.key, t.key, t.key+", a", "at", "g, at")
	}
	if t.primary = t.order; d.oneIn(4) {
		t.primary, _, _ = strings.Cut(t.order, ", ")
	}
	terms := strings.FieldsFunc(t.key, func(r rune) bool { return strings.ContainsRune(", ()", r) })
	for _, c := range t.columns[1:] {
		c.inKey = slices.Contains(terms, c.name)
		c.fixed = !c.inKey && (d.oneIn(3) || !t.wholeRows && (!t.anyOrder || c.name == "g" || d.oneIn(2)))
		c.open = !c.inKey && !c.fixed && !t.wholeRows
	}
}

func (t *table) drawPayloads(d dice) {
	for _, name := range []string{"a", "b", "c"} {
		payload := pick(d, t.payloads...)
		if name == "a" && strings.HasSuffix(t.order, ", a") {
			payload = number
		}
		unmerged := name != "a" && (t.engine == graphite.engine || strings.HasSuffix(t.engine, "(a)"))
		t.add(column{name: name + payload.suffix, valueType: payload, fixed: unmerged})
	}
	if t.versioned {
		types := list("UInt32; UInt64; DateTime64(3)")
		if t.log {
			types = append(types, "Int64", "Nullable(Int64)")
		}
		if t.signed || t.engine == graphite.engine {
			types = types[:1]
		}
		t.add(column{name: "ver", valueType: valueType{sql: pick(d, types...), literals: list("1; 20; 50"), indexes: scalarIndexes[:1]}})
	}
	if t.signed {
		t.add(column{name: "sign", valueType: valueType{sql: "Int8", literals: list("1")}})
	}
	if strings.Contains(t.engine, "dead") {
		t.add(column{name: "dead", valueType: valueType{sql: "UInt8", literals: list("0; 0; 0; 1")}})
	}
	k, at := t.column("k"), t.column("at")
	t.add(column{name: "day", valueType: timeTypes[3], computed: pick(d, "MATERIALIZED", "MATERIALIZED", "ALIAS") + " toDate(at)",
		open: at.open})
	t.add(column{name: "code", valueType: valueType{sql: k.sql, literals: k.literals, twin: k.twin, parts: k.parts}, computed: "ALIAS k"})
	if a := t.columns[3]; a.parts == nil {
		t.add(column{name: "also", valueType: valueType{sql: "String", literals: list("'0'; '1'; 'red'")},
			computed: "ALIAS ifNull(toString(a), '')"})
	}
}

func (t *table) drawPartition(d dice) {
	t.partition = "tuple()"
	candidates := t.where(func(c *column) bool {
		return c.computed == "" && c.partitions != nil && (c.inKey || c.fixed || t.anyOrder && (t.wholeRows || c.open)) &&
			(t.wholeRows || len(c.name) > 1 || c.name == "k" || c.name == "g")
	})
	if d.oneIn(5) {
		return
	}
	c := pick(d, candidates...)
	if at := t.column("at"); slices.Contains(candidates, at) && d.oneIn(3) {
		c = at
	} else if k := t.column("k"); k.twin != "" && d.oneIn(2) {
		c = k
	}
	t.partition = c.in(pick(d, c.partitions...))
	isTerm := slices.Contains(strings.Split(strings.ReplaceAll(t.key, " DESC", ""), ", "), c.name)
	if t.moves = !isTerm && !c.fixed || c.twin != ""; t.moves && !t.anyOrder {
		t.partition, t.moves = "tuple()", false
	}
}

func (t *table) drawRule(d dice) {
	t.rule = []string{"freshness: exact", "strategy: " + pick(d, "auto", "auto", "auto", "argmax", "limit_by")}
	if t.log {
		t.rule = append(t.rule, "key: ["+t.key+"]")
	}
	if t.log && t.versioned {
		t.rule = append(t.rule, "version: ver")
	}
	if !t.moves && d.oneIn(3) {
		t.rule = append(t.rule, "keys_stay_in_partition: true")
	}
	if t.wholeRows && !t.signed && d.oneIn(3) {
		t.tombstone = pick(d, tombstones...)
		t.rule = append(t.rule, t.tombstone.rule)
		t.add(column{name: "gone", valueType: t.tombstone.valueType})
	}
}

// useAuto leaves the strategy at its default, the only one with shortcuts.
func (t *table) useAuto() {
	t.rule = slices.DeleteFunc(t.rule, func(line string) bool { return strings.HasPrefix(line, "strategy") })
}

func (t *table) drawExtras(d dice) {
	t.settings = []string{
		"index_granularity = " + pick(d, "1", "2", "4", "8192"), "allow_nullable_key = 1", "allow_dimensions_outside_sorting_key = 1",
		"allow_experimental_reverse_key = 1", "enable_block_number_column = 1", "enable_block_offset_column = 1",
		"deduplicate_merge_projection_mode = 'rebuild'", "lightweight_mutation_projection_mode = 'rebuild'",
		"min_bytes_for_wide_part = " + pick(d, "0", "1000000", "1000000"),
		"ratio_of_defaults_for_sparse_serialization = " + pick(d, "0.1", "0.95"),
		"auto_statistics_types = " + pick(d, "''", "'minmax, uniq'"), "add_minmax_index_for_numeric_columns = " + pick(d, "0", "0", "0", "1"),
	}
	for _, c := range t.written() {
		if c.indexed = c.indexes != nil && !d.oneIn(3); c.indexed {
			t.extras = append(t.extras, c.in("INDEX by_$ "+pick(d, c.indexes...)+" GRANULARITY 1"))
		}
	}
	if d.oneIn(4) {
		t.extras = append(t.extras, "PROJECTION other ("+pick(d, "SELECT * ORDER BY at", "SELECT g, count(), min(at), max(at) GROUP BY g",
			"SELECT _part_offset ORDER BY g", "SELECT k, count() GROUP BY k")+")")
	}
}

func (t *table) declare(name string, extras []string) string {
	var items []string
	for _, c := range t.columns {
		items = append(items, strings.TrimSpace(c.name+" "+c.sql+" "+c.computed))
	}
	return "CREATE TABLE " + name + " (" + strings.Join(append(items, extras...), ", ") + ")"
}

// create has no merges start by themselves, and yet lets mutations run.
func (t *table) create(engine string) string {
	if t.replicated {
		engine = "Replicated" + engine
	}
	return fmt.Sprintf("%s ENGINE = %s PARTITION BY %s PRIMARY KEY (%s) ORDER BY (%s) "+
		"SETTINGS max_bytes_to_merge_at_max_space_in_pool = 1, %s",
		t.declare(t.name, t.extras), engine, t.partition, strings.ReplaceAll(t.primary, " DESC", ""), t.order, strings.Join(t.settings, ", "))
}

// insert writes rows, each of which has a literal for every written column.
func (t *table) insert(into string, rows []row, settings string) string {
	var structure, values, tuples []string
	for _, c := range t.written() {
		structure = append(structure, c.name+" "+cmp.Or(c.written, c.sql))
		values = append(values, c.in(cmp.Or(c.stored, "$")))
	}
	for _, r := range rows {
		var literals []string
		for _, c := range t.written() {
			literals = append(literals, r[c.name])
		}
		tuples = append(tuples, "("+strings.Join(literals, ", ")+")")
	}
	copied := ""
	if t.copies > 0 {
		values[0], copied = fmt.Sprintf("k * %d + nth", t.copies), fmt.Sprintf(" ARRAY JOIN range(%d) AS nth", t.copies)
	}
	return fmt.Sprintf("INSERT INTO %s SETTINGS %s SELECT %s FROM format(Values, $$%s$$, $$%s$$)%s",
		into, settings, strings.Join(values, ", "), strings.Join(structure, ", "), strings.Join(tuples, ", "), copied)
}
