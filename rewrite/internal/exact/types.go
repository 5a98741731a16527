package exact

import (
	"slices"
	"strings"
)

func hasPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

// innerType starts with the type inside LowCardinality and Nullable.
func innerType(name string) string {
	return strings.TrimPrefix(strings.TrimPrefix(name, "LowCardinality("), "Nullable(")
}

func isNullable(name string) bool {
	return strings.HasPrefix(strings.TrimPrefix(name, "LowCardinality("), "Nullable(")
}

// hasMembers reports whether a dot can follow the column's name, other than for a subcolumn.
func (c Column) hasMembers() bool {
	return hasPrefix(innerType(c.Type), "Tuple", "JSON", "Nested", "Array(Tuple")
}

// unsigned are the types of which each holds all values of those before it.
var unsigned = []string{"UInt8", "UInt16", "UInt32", "UInt64"}

// preserves reports whether a column of the table beneath keeps its values when read through this one.
func (t *Table) preserves(beneath *Table, name string) bool {
	plain := func(of *Table) string {
		column, _ := of.column(name)
		kind, _, _ := strings.Cut(strings.TrimRight(innerType(column.Type), ")"), "'") // a time zone
		return strings.TrimRight(kind, "(, ")
	}
	outer, inner := plain(t), plain(beneath)
	return outer == inner || inner == "" ||
		slices.Contains(unsigned, inner) && slices.Index(unsigned, inner) < slices.Index(unsigned, outer)
}
