package exact

import (
	"slices"
	"strings"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/policy"
	"chproxy-dedup/rewrite/internal/settings"
)

var withinPartitions = Override{Name: settings.AcrossPartitions.Name, Value: "1"}

// acrossPartitionGuards protect a key whose rows in several partitions are one row.
var acrossPartitionGuards = []Override{settings.AcrossPartitions, settings.NoAutomaticMerge, settings.LatePruning, settings.NoPruning}

func (c *choice) checkPartitionsRule() *Refusal {
	if c.l.rule.Partitions == policy.PartitionsTogether && slices.ContainsFunc(dimensionsOf(c.l.table), c.isFilteredOn) {
		return &Refusal{
			Reason: ReasonRowPolicy,
			Cause:  "its rule adds up a key's rows of all partitions, and a row policy or a filter setting hides some partitions from this user",
			Remedy: "Write `partitions: apart`, or add the partition key's columns to ORDER BY",
		}
	}
	if c.l.rule.Partitions != policy.PartitionsUndecided || !c.l.table.SpansPartitions(c.l.rule) {
		return nil
	}
	return &Refusal{
		Reason: ReasonPartitions,
		Cause:  "a key can have rows in several partitions, and its rule does not say what that means",
		Remedy: "Write `partitions: apart` if a key has a row of its own in each partition, or `partitions: together` if it has one row in all",
	}
}

// whyApart says why FINAL must combine each partition on its own, and is "" if it must not.
func (c *choice) whyApart() string {
	if c.l.rule.Partitions == policy.PartitionsApart && c.l.table.SpansPartitions(c.l.rule) {
		return "its rule says `partitions: apart`"
	}
	if dimension := c.dimension(); dimension != "" {
		return dimension + " is in its partition key and not in its sorting key"
	}
	return ""
}

// dimension returns a column that the statement reads, and that a rollup has in its partition key alone, or else "".
// Merges never add up across partitions, but FINAL does, and gives the total to one of them.
// Under PARTITION BY day ORDER BY site, this has one day for each site:
//
//	SELECT day, sum(views) FROM totals FINAL GROUP BY day
func (c *choice) dimension() string {
	if c.r.source.Final || c.r.source.In || c.l.rule.KeysStayInPartition || c.l.rule.Partitions != "" {
		return ""
	}
	for _, name := range dimensionsOf(c.l.table) {
		if c.readsColumn(name) || c.isFilteredOn(name) {
			return name
		}
	}
	return ""
}

// dimensionsOf returns the columns that a table whose rows add up has in its partition key alone.
func dimensionsOf(table *Table) []string {
	if combines := table.Traits().Combines; combines != engine.Summing && combines != engine.Aggregating {
		return nil
	}
	sorted := table.Key().Columns()
	return slices.DeleteFunc(table.Partition().Columns(), func(name string) bool {
		return slices.Contains(sorted, name) || table.Type(name).Function != ""
	})
}

// readsColumn reports whether the statement uses a column of the table, or an ALIAS column that is made from it.
func (c *choice) readsColumn(name string) bool {
	return slices.ContainsFunc(c.l.table.Columns, func(column Column) bool {
		return c.isMadeFrom(column.Name, name) && c.usesColumn(c.r.source, column.Name)
	})
}

// isFilteredOn reports whether a row policy or a filter setting reads a column. Under PARTITION BY tenant,
// FINAL would otherwise give one tenant the totals of all.
func (c *choice) isFilteredOn(name string) bool {
	granted, _ := c.askAccess() // the server rejects the read as well
	filters := slices.Concat(granted.filters, []RowFilter{{Columns: bind.ParseRow(c.tableFilter(c.r), nil).Columns}})
	return slices.ContainsFunc(filters, func(filter RowFilter) bool {
		return slices.ContainsFunc(filter.Columns, func(column string) bool { return c.isMadeFrom(column, name) })
	})
}

// isMadeFrom reports whether a column, which may be qualified, is the source itself or an ALIAS that reads it.
func (c *choice) isMadeFrom(column, source string) bool {
	alias := c.l.table.SpellOut(column)
	return column == source || strings.HasSuffix(column, "."+source) || alias != nil && slices.Contains(alias.Columns, source)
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
	passes := func(o bind.Output) bool {
		return o.TableUses().May(source, column) || o.Column.Source == source && o.Column.Name == column
	}
	if !outputs.Open && !slices.ContainsFunc(outputs.List, passes) {
		return false
	}
	switch {
	case s.Distinct || s.Query.Single() == nil:
		return true
	case s.Parent == nil:
		return d.via == nil || d.parent.usesColumn(d.via, column)
	}
	return slices.ContainsFunc(d.readersOf(s.Query), func(reader *syntax.Source) bool { return d.usesColumn(reader, column) })
}

// keepPartitionsApart has FINAL combine what a merge would, and no more.
func (c *choice) keepPartitionsApart(m *method, why string) *Refusal {
	pins := []Override{withinPartitions}
	// The server would also skip single parts, unless all parts of a partition have the same value.
	if partition := c.l.table.Partition(); !partition.HasColumns(partition.Columns()) && c.mayPrunePartitions() {
		pins = append(pins, settings.NoPruning)
	}
	if slices.ContainsFunc(pins, func(pin Override) bool { return !c.MaySet(pin) }) {
		return &Refusal{
			Reason: ReasonSetting,
			Cause:  why + ", so FINAL must not combine rows of different partitions, and this user cannot set " + withinPartitions.Name,
			Remedy: "Make that setting and " + settings.NoPruning.Name + " changeable, or add the partition key's columns to ORDER BY",
		}
	}
	c.survey.obstruct("a table beneath it keeps its partitions apart")
	m.pins = append(m.pins, pins...)
	m.reason += "; " + why + ", so each partition is combined on its own"
	return nil
}
