package exact

import (
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/datatype"
)

func hasPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

// hasFloat reports whether any of a table's columns holds a float, at any depth of its type.
func hasFloat(table *Table, columns []string) bool {
	return slices.ContainsFunc(columns, func(name string) bool { return table.Type(name).Contains(datatype.Float) })
}

// hasMembers reports whether a dot can follow a column's name, other than for a subcolumn.
func hasMembers(column Column) bool {
	kind := datatype.Parse(column.Type)
	return kind.Is(datatype.Tuple|datatype.JSON|datatype.Nested) || kind.Is(datatype.Array) && kind.Contains(datatype.Tuple)
}
