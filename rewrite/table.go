package rewrite

import (
	"slices"

	"chproxy-dedup/internal/schema/keys"
)

func (t *Table) column(name string) (Column, bool) {
	i := slices.IndexFunc(t.Columns, func(c Column) bool { return c.Name == name })
	if i < 0 {
		return Column{}, false
	}
	return t.Columns[i], true
}

func (t *Table) has(name string) bool {
	_, ok := t.column(name)
	return ok
}

// Determines reports whether all rows with one value of key have one value of
// expression, such as a partition or sharding key. Both are lists of SQL
// expressions, over columns that are taken for integers or times. It says false where it cannot tell.
func Determines(key, expression string) bool {
	return keys.Parse(key).Determines(expression, nil) == keys.Always
}

// determines is Determines with the types of the table's columns.
func (t *Table) determines(key keys.Key, expression string) bool {
	return key.Determines(expression, t.types()) == keys.Always
}

// types includes the columns that the caller may not read.
func (t *Table) types() keys.Types {
	types := t.columnTypes()
	return func(column string) string { return types[column] }
}

func (t *Table) columnTypes() map[string]string {
	types := map[string]string{}
	for _, column := range slices.Concat(t.declaration().columns, t.Columns) {
		types[column.Name] = column.Type
	}
	return types
}
