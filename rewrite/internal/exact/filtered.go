package exact

import (
	"maps"
	"slices"
	"strings"

	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/internal/sql/syntax"
)

// An index or the partition key can skip a key's newest row only if the statement filters on their columns.

// mayFilterOn reports whether a filter on one of the columns may reach the table, and treat a key's rows differently.
func (c *choice) mayFilterOn(columns []string) bool {
	key, types := c.l.table.Key(), c.l.table.TypeOf
	columns = slices.DeleteFunc(columns, func(name string) bool { return key.Has(keys.Column(name)) && keys.Column(name).Identical(types) })
	if len(columns) == 0 {
		return false
	}
	filtered, kept := c.filteredNames(), c.keptBy()
	isFiltered := func(name string) bool {
		head, _, _ := strings.Cut(name, ".")
		return filtered[name] || filtered[head] || slices.Contains(kept, name)
	}
	// A view that is not expanded may have a row policy of its own.
	return filtered[anyColumn] || c.survey != nil || c.MayHave(tableFilters, resultFilter, "filter") ||
		slices.ContainsFunc(columns, isFiltered) ||
		slices.ContainsFunc(slices.Concat(c.r.table.Columns, c.l.table.Columns), func(column Column) bool {
			return column.Kind == "ALIAS" && isFiltered(column.Name)
		}) || c.hasPolicyOutsideKey()
}

// filteredNames returns the names in every filter and join condition, here and in the SQL that leads here.
// It has anyColumn if one of them may be another name for a column.
func (d *document) filteredNames() mentions {
	if d.filtered != nil {
		return d.filtered
	}
	d.filtered = maps.Clone(d.called)
	if d.parent != nil {
		maps.Copy(d.filtered, d.parent.filteredNames())
	}
	for _, s := range d.bound.Selects {
		for _, span := range filterSpans(s) {
			d.addOuterMentions(d.filtered, span)
			if slices.ContainsFunc(s.Stars, func(star syntax.Star) bool { return span.Contains(star.Span) }) {
				d.filtered[anyColumn] = true
			}
		}
		if s.Qualify != nil || slices.ContainsFunc(s.Sources, func(source *syntax.Source) bool { return source.Join.Natural }) {
			d.filtered[anyColumn] = true
		}
	}
	for name := range maps.Clone(d.filtered) { // a quoted one may hold a subcolumn, or spell an expression
		head, _, _ := strings.Cut(name, ".")
		d.filtered[head] = true
		if strings.Contains(name, "(") {
			d.filtered[anyColumn] = true
		}
	}
	if d.renamesFiltered() {
		d.filtered[anyColumn] = true
	}
	return d.filtered
}

func filterSpans(s *syntax.Select) []syntax.Span {
	spans := []syntax.Span{s.PrewhereSpan, s.WhereSpan, s.HavingSpan}
	for _, source := range s.Sources {
		spans = append(spans, source.OnSpan, source.UsingSpan)
	}
	return spans
}

// renamesFiltered reports whether a filter may know a column by an alias, or by its place in a list or a UNION.
func (d *document) renamesFiltered() bool {
	for _, s := range d.bound.Selects {
		if s.ParamAlias {
			return true
		}
		for alias := range s.Aliased {
			if d.filtered[alias] && d.isAlias(s, alias) {
				return true
			}
		}
		listsColumns := slices.ContainsFunc(s.Sources, func(source *syntax.Source) bool { return source.Renames }) ||
			slices.ContainsFunc(s.CTEs, func(cte *syntax.CTE) bool { return cte.Renames })
		if listsColumns || s.Query.Single() == nil && (s.Parent != nil || d.parent != nil) {
			return true
		}
	}
	return false
}
