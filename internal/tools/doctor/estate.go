package doctor

import (
	"cmp"
	"slices"
	"strings"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/internal/schema/rollup"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
)

// estate is a server's tables, the links between them, and what a policy asks of each. It does no I/O.
type estate struct {
	tables  []*catalog.Table
	byName  map[catalog.Name]*catalog.Table
	feeders map[catalog.Name][]*catalog.Table // the materialized views that write to a table
	sources map[catalog.Name]*catalog.Table   // the table whose inserts run a materialized view
	fronts  map[catalog.Name]*catalog.Table   // a Distributed table over a table
	judge   *rollup.Judge

	policy  *policy.Policy
	rules   []policy.Rule
	callers []policy.Identity
	reads   map[*catalog.Table]policy.Read // remembers strictest
}

func newEstate(tables []*catalog.Table, p *policy.Policy) *estate {
	e := &estate{
		tables: tables, byName: map[catalog.Name]*catalog.Table{}, feeders: map[catalog.Name][]*catalog.Table{},
		sources: map[catalog.Name]*catalog.Table{}, fronts: map[catalog.Name]*catalog.Table{},
		policy: p, rules: p.Rules(), callers: p.Callers(), reads: map[*catalog.Table]policy.Read{},
	}
	for _, table := range tables {
		e.byName[table.Name] = table
		for _, view := range table.Dependents {
			e.sources[view] = table
		}
		if table.Engine == "MaterializedView" {
			e.feeders[table.Target] = append(e.feeders[table.Target], table)
		} else if table.Traits().Sharded {
			e.fronts[table.Target] = table
		}
	}
	byStore := map[catalog.Name][]catalog.Name{}
	e.judge = &rollup.Judge{
		Table:   func(name catalog.Name) *catalog.Table { return e.byName[name] },
		Feeders: func(name catalog.Name) []catalog.Name { return byStore[name] },
		Rule:    e.strictest,
	}
	for _, table := range tables {
		if store := e.judge.Store(table); table.Engine == "MaterializedView" && store != table {
			byStore[store.Name] = append(byStore[store.Name], table.Name)
		}
	}
	return e
}

// strictest returns the most that any caller asks of a table.
func (e *estate) strictest(table *catalog.Table) policy.Read {
	read, known := e.reads[table]
	if known {
		return read
	}
	for i, caller := range e.callers {
		next := caller.Read(table.Name.Database, table.Name.Table)
		if i == 0 || next.Freshness < read.Freshness || next.Freshness == read.Freshness && read.Line == 0 {
			read = next
		}
	}
	e.reads[table] = read
	return read
}

// isExact also counts a rule that names the view or Distributed table through which the table is read.
func (e *estate) isExact(table *catalog.Table) bool {
	for _, outer := range []*catalog.Table{e.public(table), e.fronts[table.Name]} {
		if outer != nil && e.strictest(outer).Named && !e.strictest(outer).Freshness.Eventual() {
			return true
		}
	}
	return !e.strictest(table).Freshness.Eventual()
}

// isUnruled reports whether no rule gives the table a freshness, not even eventual.
func (e *estate) isUnruled(table *catalog.Table) bool {
	return !e.isExact(table) && e.strictest(table).Line == 0 && e.strictest(e.public(table)).Line == 0
}

// isWaived reports whether a rule says that the table's reads may be stale.
func (e *estate) isWaived(table *catalog.Table) bool { return !e.isExact(table) && !e.isUnruled(table) }

// firstLine is where the rules for a table begin, or 0.
func (e *estate) firstLine(table *catalog.Table) int {
	for _, rule := range e.rules {
		if rule.Matches(table.Name.Database, table.Name.Table) {
			return rule.Line
		}
	}
	return 0
}

// public returns the view that owns an inner table, whose own name changes when the view is created again.
func (e *estate) public(table *catalog.Table) *catalog.Table {
	if views := e.feeders[table.Name]; table.Name.IsInner() && len(views) > 0 {
		return views[0]
	}
	return table
}

// rowKey returns what identifies a row of a table that can hold duplicates. Otherwise it is empty.
func (e *estate) rowKey(table *catalog.Table) keys.Key {
	if !table.Traits().MergeTree {
		return nil
	}
	return table.RowKey(e.judge.RuleOf(table))
}

// version returns the column that orders a key's rows, if there is one.
func (e *estate) version(table *catalog.Table) string {
	return cmp.Or(e.strictest(table).Version, table.Roles().Version)
}

// holdsVersions reports whether a stored row can be one that a later row has replaced or cancelled.
func (e *estate) holdsVersions(table *catalog.Table) bool {
	return len(e.rowKey(table)) > 0 && !holdsParts(table)
}

// holdsParts reports whether the stored rows of a key all count, each as a part of the whole.
func holdsParts(table *catalog.Table) bool {
	return slices.Contains([]engine.Combination{engine.Summing, engine.Aggregating, engine.Graphite}, combination(table))
}

func combination(table *catalog.Table) engine.Combination { return table.Traits().Combines }

func isPlain(table *catalog.Table) bool {
	return table.Traits().MergeTree && !table.Collapses()
}

// follows reports whether the rows of one key agree on an expression, such as the partition key.
func follows(expression string, key keys.Key, table *catalog.Table) bool {
	return key.Determines(expression, func(name string) string { return columnOf(table, name).Type }) != keys.Never
}

func keySQL(key keys.Key) string {
	terms := make([]string, len(key))
	for i, term := range key {
		terms[i] = term.SQL
	}
	return strings.Join(terms, ", ")
}

// columnOf returns the zero value if the table has no such column.
func columnOf(table *catalog.Table, name string) catalog.Column {
	for _, column := range table.Columns {
		if column.Name == name {
			return column
		}
	}
	return catalog.Column{}
}

func columnNames(table *catalog.Table) []string {
	names := make([]string, len(table.Columns))
	for i, column := range table.Columns {
		names[i] = column.Name
	}
	return names
}
