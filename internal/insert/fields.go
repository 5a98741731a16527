package insert

import (
	"slices"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
)

// fields are the columns that an insert's data fills.
type fields struct {
	columns []catalog.Column
	// guessed tells that the column list holds more than plain names of columns,
	// such as a pattern or table.column. Then columns are all of the table's.
	guessed bool
	// volatile names the columns whose default is not steady.
	volatile []string
}

// listedFields leaves volatile empty.
func listedFields(clause *sqltext.InsertClause, table *catalog.Table) fields {
	if clause.Columns == nil && !clause.ColumnPattern {
		return fields{columns: slices.DeleteFunc(slices.Clone(table.Columns), func(c catalog.Column) bool {
			return !isInsertable(c) || c.Kind == "EPHEMERAL"
		})}
	}
	var listed []catalog.Column
	for _, name := range clause.Columns {
		if i := indexOfColumn(table.Columns, name); i >= 0 {
			listed = append(listed, table.Columns[i])
		}
	}
	if clause.ColumnPattern || len(listed) < len(clause.Columns) {
		return fields{columns: table.Columns, guessed: true}
	}
	return fields{columns: listed}
}

func describeFields(clause *sqltext.InsertClause, table *catalog.Table) fields {
	f, defaults := listedFields(clause, table), volatileColumns{}
	defaults.addDefaults(table, suppliesNothing)
	for _, column := range f.columns {
		if defaults.has(column.Name) {
			f.volatile = append(f.volatile, column.Name)
		}
	}
	return f
}

func indexOfColumn(columns []catalog.Column, name string) int {
	return slices.IndexFunc(columns, func(c catalog.Column) bool { return c.Name == name })
}

// supplies reports whether the data is known to fill a column.
func (f fields) supplies(name string) bool { return !f.guessed && indexOfColumn(f.columns, name) >= 0 }

// isVolatileAt reports whether a row's field may belong to a volatile column.
func (f fields) isVolatileAt(position int) bool {
	return f.guessed || position >= len(f.columns) || slices.Contains(f.volatile, f.columns[position].Name)
}

// coveredBy reports whether names include every volatile column.
func (f fields) coveredBy(names []string) bool {
	return !slices.ContainsFunc(f.volatile, func(name string) bool { return !slices.Contains(names, name) })
}
