package exact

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

// determines reports whether all rows with one value of key have one value of expression.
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
