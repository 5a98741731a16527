package exact

import (
	"cmp"
	"slices"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/schema/tool"
	"chproxy-dedup/internal/sql/ddl"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/policy"
)

// target returns the table that the statement writes. It is the zero Name for a table function or a temporary table.
func (d *document) target() Name {
	if d.parent != nil {
		return d.parent.target()
	}
	written := d.bound.Write.Table
	if insert := d.statement.Insert; insert != nil {
		written.Database = syntax.Ident{Text: insert.Database.Text, Param: insert.Database.Param}
		written.Table = syntax.Ident{Text: insert.Table.Text, Param: insert.Table.Param}
	}
	createsTemporary := d.statement.Kind == sqltext.CreateAs && d.statement.KeepsState
	if name := d.tableName(written); !createsTemporary {
		return name
	}
	return Name{}
}

// tableName returns the zero Name if the statement names no table, or a temporary one.
func (d *document) tableName(written syntax.TableName) Name {
	database, table := d.name(written.Database), d.name(written.Table)
	if table == "" || database == "" && slices.Contains(d.Temporary, table) {
		return Name{}
	}
	return Name{Database: cmp.Or(database, d.Database), Table: table}
}

// destination is the table that INSERT … SELECT or CREATE … AS fills.
type destination struct {
	table *Table
	// leaves hold its rows.
	leaves []*leaf
	// columns take the result's columns, by position. It is nil if their order is not known.
	columns []string
}

// destination returns nil if the table is not known. One that is created without a list of columns gets those of the result.
func (c *choice) destination(result arrival) *destination {
	name := c.target()
	if name == (Name{}) {
		return nil
	}
	var to destination
	if c.statement.Kind == sqltext.CreateAs {
		to.table = c.createdTable(name, result)
		to.leaves = []*leaf{{table: to.table, rule: c.ruleOf(name)}}
	} else if to.table = c.lookup(name); to.table != nil {
		to.leaves = c.resolve().leaves(to.table, front{}, route{})
	} else {
		return nil
	}
	// dbt fills a table under another name, and then copies or renames it to the model's.
	if model, ok := tool.ModelOf(name); ok && len(to.leaves) == 1 {
		if rule := c.ruleOf(model); rule.Named {
			to.leaves[0].rule = rule
		}
	}
	switch insert := c.statement.Insert; {
	case insert != nil && insert.ColumnPattern, to.table.Partial() && (insert == nil || insert.Columns == nil):
	case insert != nil && insert.Columns != nil:
		to.columns = insert.Columns
	default:
		for _, column := range to.table.Columns {
			if column.Kind == "" || column.Kind == "DEFAULT" {
				to.columns = append(to.columns, column.Name)
			}
		}
	}
	return &to
}

func (c *choice) createdTable(name Name, result arrival) *Table {
	create := ddl.Parse(c.statement.SQL)
	table := &Table{Name: name, Engine: cmp.Or(create.Engine.Name, "MergeTree")}
	if table.Traits().Source != engine.Stored {
		return table
	}
	table.SortingKey, table.PartitionKey = create.Engine.OrderBy, create.Engine.PartitionBy
	for _, arg := range create.Engine.Args {
		table.EngineArgs = append(table.EngineArgs, arg.SQL)
	}
	for _, column := range create.Columns {
		table.Columns = append(table.Columns, Column{Name: column.Name, Type: column.Type, Kind: column.Kind})
	}
	for i, v := range result.values {
		if len(create.Columns) == 0 && i < len(result.names) {
			table.Columns = append(table.Columns, Column{Name: result.names[i], Type: c.l.table.TypeOf(v.column)})
		}
	}
	return table
}

// origins maps each column of the destination that gets one of the table's columns, unchanged, to that column.
func (to *destination) origins(result arrival) map[string]string {
	origins := map[string]string{}
	for i, v := range result.values {
		if v.column != "" && result.ordered && len(to.columns) == len(result.values) {
			origins[to.columns[i]] = v.column
		}
	}
	return origins
}

// isKeyed reports whether a row written there stays current until another one replaces it.
func (to *destination) isKeyed() bool {
	return tool.IsStaging(to.table) || slices.ContainsFunc(to.leaves, func(l *leaf) bool { return !l.keepsEveryRow() })
}

// isExact reports whether the caller's own reads of a leaf follow its rule.
func isExact(rule policy.Read) bool { return !rule.Freshness.Eventual() }
