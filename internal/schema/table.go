// Package schema describes a table, for the catalog, the rewrite, inserts and the tools alike.
// It uses no network. The packages beneath it draw conclusions about engines, keys and deleted rows.
package schema

import (
	"cmp"
	"slices"
	"strings"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/internal/sql/datatype"
	"chproxy-dedup/internal/sql/sqltext"
)

// Name identifies a table.
type Name struct{ Database, Table string }

// String gives database.table, unquoted, as policies and metrics write it.
func (n Name) String() string { return n.Database + "." + n.Table }

// SQL gives the name quoted.
func (n Name) SQL() string { return sqltext.QuoteName(n.Database) + "." + sqltext.QuoteName(n.Table) }

// Compare orders by database, and then by table.
func (n Name) Compare(other Name) int {
	return cmp.Or(cmp.Compare(n.Database, other.Database), cmp.Compare(n.Table, other.Table))
}

// IsInner reports whether it names the table that a materialized view has of its own.
func (n Name) IsInner() bool {
	return strings.HasPrefix(n.Table, ".inner.") || strings.HasPrefix(n.Table, ".inner_id.")
}

// Table is a table, view or dictionary. Keys and arguments are SQL, as system.tables prints them.
// A literal works, but parses its definition at each question. One from [New] does so once.
type Table struct {
	Name Name
	UUID string
	// Engine is a name such as ReplicatedReplacingMergeTree, and EngineFull has its arguments and clauses too.
	Engine, EngineFull string
	// EngineArgs leave out a replicated table's path and replica name.
	EngineArgs []string
	Settings   map[string]string // the table's own, without quotes

	SortingKey, PrimaryKey, PartitionKey, SamplingKey string
	// Columns are those that the caller may see, in order.
	Columns []Column
	// Definition is the CREATE statement, and Query the SELECT of a view. They are empty if the server hides them.
	Definition, Query string

	// Target holds the rows of a materialized view (its inner table, if it has
	// no TO), or is the table behind a Buffer, Alias or Distributed table. It
	// is the zero value for other engines, and where the definition does not say.
	// A Distributed table may leave the database to each shard, and so empty.
	Target Name
	// Cluster and ShardingKey are those of a Distributed table.
	Cluster, ShardingKey string
	// Children select the tables of a Merge table.
	Children *Pattern
	// Dependents are the materialized views that an insert here feeds, visible or not.
	Dependents []Name

	// Hidden says that the caller cannot see this table. It is then reached
	// only through another, and neither its name nor its definition is shown.
	Hidden bool

	// These remember their results. They are nil in a literal.
	parse     func() *parsed
	parseKeys func() (sorting, partition keys.Key)
}

// Column is a column of a table or of a result.
type Column struct {
	Name, Type string
	// Kind is DEFAULT, MATERIALIZED, ALIAS or EPHEMERAL, or empty.
	Kind, DefaultExpression string
}

// AsHidden returns the table as a caller has it who cannot see it.
func (t *Table) AsHidden() *Table {
	hidden := *t
	hidden.Hidden = true
	return &hidden
}

// Traits tells what the table's engine does.
func (t *Table) Traits() engine.Engine { return engine.Of(t.Engine) }

// Roles returns the columns that the engine's arguments name.
func (t *Table) Roles() engine.Roles { return t.Traits().Roles(t.EngineArgs) }

// IsView is true of a view that stores nothing.
func (t *Table) IsView() bool { return t.Traits().Source == engine.Query }

// Collapses reports whether the table's engine turns several rows of a key into fewer.
func (t *Table) Collapses() bool { return t.Traits().Collapses() }

// Key returns the terms of the sorting key, which must not be modified.
func (t *Table) Key() keys.Key {
	if t.parseKeys == nil {
		return keys.Parse(t.SortingKey)
	}
	sorting, _ := t.parseKeys()
	return sorting
}

// Partition returns the terms of the partition key, which must not be modified.
func (t *Table) Partition() keys.Key {
	if t.parseKeys == nil {
		return keys.Parse(t.PartitionKey)
	}
	_, partition := t.parseKeys()
	return partition
}

// Determines reports whether all rows with one value of a key have one value of a list of expressions.
func (t *Table) Determines(key keys.Key, expressions string) bool {
	return key.Determines(expressions, t.TypeOf) == keys.Always
}

// TargetName is Target, with the table's own database where the definition leaves that open.
func (t *Table) TargetName() Name {
	return Name{cmp.Or(t.Target.Database, t.Name.Database), t.Target.Table}
}

// CombinedBy names the aggregate function with which a Summing or Aggregating table merges a column, such as sum.
// It is "" for a column of which a merge keeps one value, and for a Nested column that is summed as a map.
func (t *Table) CombinedBy(column string) string {
	kind, combines, listed := t.Type(column), t.Traits().Combines, t.Roles().Listed
	switch {
	case combines != engine.Summing && combines != engine.Aggregating,
		slices.Contains(t.Key().Columns(), column), slices.Contains(t.Partition().Columns(), column):
		return ""
	case kind.Function != "":
		return kind.Function
	case combines == engine.Summing && kind.Is(datatype.Number) && (listed == nil || slices.Contains(listed, column)):
		return "sum"
	}
	return ""
}
