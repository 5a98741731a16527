package insert

import (
	"slices"

	"chproxy-dedup/internal/insert/formats"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
)

// listedFields leaves Volatile empty.
func listedFields(clause *sqltext.InsertClause, table *catalog.Table) formats.Fields {
	if clause.Columns == nil && !clause.ColumnPattern {
		return formats.Fields{Columns: slices.DeleteFunc(slices.Clone(table.Columns), func(c catalog.Column) bool {
			return !isInsertable(c) || c.Kind == "EPHEMERAL"
		})}
	}
	var listed []catalog.Column
	for _, name := range clause.Columns {
		if i := (formats.Fields{Columns: table.Columns}).Index(name); i >= 0 {
			listed = append(listed, table.Columns[i])
		}
	}
	if clause.ColumnPattern || len(listed) < len(clause.Columns) {
		return formats.Fields{Columns: table.Columns, Guessed: true}
	}
	return formats.Fields{Columns: listed}
}

func describeFields(clause *sqltext.InsertClause, table *catalog.Table) formats.Fields {
	f, defaults := listedFields(clause, table), volatileColumns{}
	defaults.addDefaults(table, suppliesNothing)
	for _, column := range f.Columns {
		if defaults.has(column.Name) {
			f.Volatile = append(f.Volatile, column.Name)
		}
	}
	return f
}
