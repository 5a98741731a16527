package exact

import (
	"slices"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/syntax"
)

// A rollup may keep a dimension in its partition key alone. Merges never add up across partitions, but FINAL does,
// and gives the total to one of them. Under PARTITION BY day ORDER BY site, this has one day for each site:
//
//	SELECT day, sum(views) FROM totals FINAL GROUP BY day

var withinPartitions = Override{acrossPartitions.Name, "1"}

// dimension returns such a column if the statement reads one, and otherwise "".
func (c *choice) dimension() string {
	table := c.l.table
	combines := table.Traits().Combines
	if combines != engine.Summing && combines != engine.Aggregating || c.r.source.Final || c.r.source.In || c.l.rule.KeysStayInPartition {
		return ""
	}
	sorted := keys.Parse(table.SortingKey).Columns()
	for _, name := range keys.Parse(table.PartitionKey).Columns() {
		if !slices.Contains(sorted, name) && table.Type(name).Function == "" && c.readsColumn(name) {
			return name
		}
	}
	return ""
}

// readsColumn reports whether the statement uses a column of the table, or an ALIAS column that is made from it.
func (c *choice) readsColumn(name string) bool {
	return slices.ContainsFunc(c.l.table.Columns, func(column Column) bool {
		alias := c.l.table.SpellOut(column.Name)
		if column.Name != name && (alias == nil || !slices.Contains(alias.Columns, name)) {
			return false
		}
		return c.usesColumn(c.r.source, column.Name)
	})
}

// usesColumn reports whether a SELECT names a column of its source, or a * hands it to the result or to a SELECT that uses it.
func (d *document) usesColumn(source *syntax.Source, column string) bool {
	s := source.Select
	if source.In || !d.spend(s.Span.End-s.Span.First) {
		return false
	}
	isStar := func(e *syntax.Expr) bool { return e.Kind == syntax.Asterisk }
	if d.bound.Uses(slices.DeleteFunc(s.Roots(), isStar)...).May(source, column) {
		return true
	}
	outputs := d.bound.Outputs(s)
	passes := func(o bind.Output) bool { return o.TableUses().May(source, column) || o.Column.Source == source && o.Column.Name == column }
	if !outputs.Open && !slices.ContainsFunc(outputs.List, passes) {
		return false
	}
	return s.Parent == nil || slices.ContainsFunc(d.readersOf(s.Query), func(reader *syntax.Source) bool { return d.usesColumn(reader, column) })
}

// keepPartitionsApart has FINAL combine what a merge would, and no more.
func (c *choice) keepPartitionsApart(m *method, dimension string) *Refusal {
	pins := []Override{withinPartitions}
	// The server would also skip single parts, unless all parts of a partition have the same value.
	if partition := keys.Parse(c.l.table.PartitionKey); !partition.HasColumns(partition.Columns()) && c.mayPrunePartitions() {
		pins = append(pins, noPruning)
	}
	if len(c.r.leaves) > 1 || c.survey != nil || slices.ContainsFunc(pins, func(pin Override) bool { return !c.maySet(pin) }) {
		return &Refusal{
			Reason: ReasonSetting,
			Cause: dimension + " is in its partition key and not in its sorting key, so FINAL would add up rows of different partitions, " +
				"and this read cannot set " + withinPartitions.Name + " for the table",
			Remedy: "Add the column to ORDER BY, or set `keys_stay_in_partition: true` if no key has rows in two partitions",
		}
	}
	replaced := func(pin Override) bool { return pin == acrossPartitions || slices.Contains(pins, pin) }
	m.pins = append(slices.DeleteFunc(m.pins, replaced), pins...)
	m.reason += "; " + dimension + " is only in the partition key, so each partition is combined on its own"
	return nil
}
