package exact

import (
	"slices"
	"strconv"
	"strings"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/sql/datatype"
)

// What FINAL returns from a SummingMergeTree depends on which columns are
// read, and in what order. These conditions and values take that away.

// nonZero has FINAL read every summed column, since it drops a row when those that it reads are zero.
func (c *choice) nonZero() (fragment, *Refusal) {
	var names []string
	for _, column := range summedColumns(c.l.table) {
		names = append(names, column.Name)
	}
	if refusal := c.r.needs(c.l, names...); refusal != nil {
		return nil, refusal
	}
	if test := c.anyNumberNonZero(); test != nil {
		return test, nil
	}
	return c.alsoRead(names), nil
}

// anyNumberNonZero is nil unless all summed columns are plain numbers. For other types only the server knows what zero is.
func (c *choice) anyNumberNonZero() fragment {
	var tests []fragment
	for _, column := range summedColumns(c.l.table) {
		if kind := c.l.table.Type(column.Name); !kind.Is(datatype.Number) || kind.Nullable || kind.LowCardinality || kind.Simple() {
			return nil
		}
		tests = append(tests, compose("%s != 0", c.column(column.Name)))
	}
	if tests == nil {
		return nil
	}
	return compose("(%s)", join(tests, " OR "))
}

const neverSummed = datatype.Text | datatype.Calendar | datatype.Enum | datatype.UUID | datatype.IP |
	datatype.Array | datatype.Map | datatype.JSON

// summedColumns errs towards too many, but never for a plain number.
func summedColumns(table *Table) []Column {
	keyed := slices.Concat(table.Key(), table.Partition()).Columns()
	listed := table.Roles().Listed
	return slices.DeleteFunc(slices.Clone(table.AllColumns()), func(c Column) bool {
		switch {
		case c.Kind == "ALIAS", c.Kind == "EPHEMERAL", slices.Contains(keyed, c.Name):
			return true
		case mapOf(c) != "":
			return false
		}
		kind := table.Type(c.Name)
		return listed != nil && !slices.Contains(listed, c.Name) || kind.Is(neverSummed) && !kind.Simple()
	})
}

// mapOf returns the Nested structure that a column belongs to, if the engine sums that by its first column.
func mapOf(c Column) string {
	if nested, _, dotted := strings.Cut(c.Name, "."); dotted && strings.HasSuffix(nested, "Map") {
		return nested
	}
	return ""
}

// summedMaps reads each column of a map through all of them, in their order.
// FINAL takes the one that is read first for the map's key.
func (c *choice) summedMaps() map[string]fragment {
	if c.l.table.Traits().Combines != engine.Summing {
		return nil
	}
	members := map[string][]string{}
	for _, column := range summedColumns(c.l.table) {
		if nested := mapOf(column); nested != "" {
			members[nested] = append(members[nested], column.Name)
		}
	}
	values := map[string]fragment{}
	for _, names := range members {
		var all []fragment
		for _, name := range names {
			all = append(all, c.column(name))
		}
		for i, name := range names {
			values[name] = compose("tupleElement(identity(tuple(%s)), %s)", join(all, ", "), raw(strconv.Itoa(i+1)))
		}
	}
	return values
}
