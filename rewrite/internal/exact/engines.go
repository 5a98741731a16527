package exact

import (
	"cmp"
	"slices"
	"strings"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/internal/schema/tombstone"
	"chproxy-dedup/policy"
)

// addEngineRules adds what FINAL needs to give what a merge would, less the deleted rows.
func (c *choice) addEngineRules(m *method) (refusal *Refusal) {
	var keep fragment
	switch sign := c.l.table.Roles().Sign; c.l.table.Traits().Combines {
	case engine.VersionedCollapsing: // FINAL returns a cancel row that has no state row
		keep, refusal = c.alive(tombstone.Sign(sign)), c.r.needs(c.l, sign)
	case engine.Summing:
		keep, refusal = c.nonZero()
		m.values = c.summedMaps()
	case engine.Graphite:
		keep = c.alsoRead(c.storedColumns())
	}
	switch alive := c.alive(c.l.tombstone); {
	case alive == nil:
		m.keep = keep
	case keep == nil:
		m.keep = alive
	default:
		m.keep = compose("%s AND %s", keep, alive)
	}
	if !c.l.table.Traits().Combines.Picks() {
		refusal = cmp.Or(refusal, c.readWholeColumns(m))
	}
	return refusal
}

// alsoRead is a condition that is always true, and has the server read the columns. It is nil for none.
// The server must not see that it is true: it drops `byteSize(a) >= 0` from a chain of ANDs.
func (w *rewriter) alsoRead(names []string) fragment {
	var columns []fragment
	for _, name := range names {
		columns = append(columns, w.column(name))
	}
	if columns == nil {
		return nil
	}
	return compose("byteSize(%s) + 1 > 0", join(columns, ", "))
}

// storedColumns are for FINAL on a GraphiteMergeTree, which fails unless it reads the four that the server's configuration names.
func (c *choice) storedColumns() (names []string) {
	for _, column := range c.l.table.Columns {
		if column.Kind != "ALIAS" && column.Kind != "EPHEMERAL" && c.r.table.Has(column.Name) {
			names = append(names, column.Name)
		}
	}
	return names
}

// keptBy returns the columns that the conditions of addEngineRules read.
func (c *choice) keptBy() []string {
	var columns []string
	switch c.l.table.Traits().Combines {
	case engine.VersionedCollapsing:
		columns = []string{c.l.table.Roles().Sign}
	case engine.Summing:
		for _, column := range summedColumns(c.l.table) {
			columns = append(columns, column.Name)
		}
	}
	if c.l.tombstone != nil {
		columns = append(columns, c.l.tombstone.Columns...)
	}
	return columns
}

// readWholeColumns keeps FINAL from combining a subcolumn apart from its column.
// With max() over the tuples (1, 10) and (2, 99), this gives 10:
//
//	SELECT reading.litres FROM tanks FINAL
func (c *choice) readWholeColumns(m *method) *Refusal {
	m.whole = c.mayReadSubcolumn()
	columns, _ := c.subquery(c.r).returnedColumns()
	for _, name := range columns {
		if column, _ := c.r.table.Column(name); column.Kind != "ALIAS" {
			continue
		}
		alias := c.l.table.SpellOut(name)
		if alias == nil || !alias.TakesSubcolumn() {
			continue
		}
		if refusal := c.r.needs(c.l, alias.Columns...); refusal != nil {
			return refusal
		}
		if m.values == nil {
			m.values = map[string]fragment{}
		}
		m.values[name] = raw(alias.With(c.qualified))
	}
	return nil
}

// mayReadSubcolumn reports whether the SELECT may name a part of a column outside the key.
func (c *choice) mayReadSubcolumn() bool {
	if c.r.source.In {
		return false
	}
	key := c.l.table.Key()

	for path := range c.r.mentions {
		head, _, dotted := strings.Cut(path, ".")
		if !dotted || head == "" || c.r.table.Has(path) {
			continue
		}
		// A dot may also follow an alias of the column, or the last part of a Nested column's name.
		isMeant := func(column Column) bool {
			return strings.HasSuffix(column.Name, "."+head) || strings.HasPrefix(path+".", column.Name+".") && !key.Has(keys.Column(column.Name))
		}
		if slices.ContainsFunc(c.r.table.Columns, isMeant) || head != c.bound.VisibleName(c.r.source) && c.isAlias(c.r.source.Select, head) {
			return true
		}
	}
	return strings.Contains(c.tableFilter(c.r), ".")
}

// finalReason also warns where the stored rows do not determine the answer.
func (c *choice) finalReason() string {
	e := c.l.table.Traits()
	reason := e.Family + " collapses rows only when parts merge"
	if e.Combines == engine.Collapsing {
		reason += "; a cancel row that is stored before its state row cancels nothing"
	}
	return reason + c.orderNote()
}

// orderNote is for a table in which the row stored last wins. Across partitions, that is the one in the last partition.
func (c *choice) orderNote() string {
	combines := c.l.table.Traits().Combines
	byOrder := combines == engine.Collapsing || combines == engine.Coalescing ||
		combines == engine.Replacing && c.l.table.Roles().Version == "" && c.l.rule.Version == ""
	if !byOrder || c.l.rule.KeysStayInPartition || c.l.rule.Partitions == policy.PartitionsApart ||
		c.l.table.Key().Determines(c.l.table.PartitionKey, c.l.table.TypeOf) != keys.Never {
		return ""
	}
	return "; it has no version, so if a key has rows in several partitions the last partition wins, and not the last insert"
}
