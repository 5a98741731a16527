package exact

import (
	"slices"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// Two settings hold SQL. It can read tables, and the first runs where PREWHERE does.
const (
	tableFilters = "additional_table_filters"
	resultFilter = "additional_result_filter"
)

type filterEntry struct{ table, condition string }

// parseTableFilters reads a map such as {'orders': 'qty > 1'}.
func parseTableFilters(value string) []filterEntry {
	strings := sqltext.Scan(value).Strings()
	var filters []filterEntry
	for ; len(strings) >= 2; strings = strings[2:] {
		filters = append(filters, filterEntry{strings[0], strings[1]})
	}
	return filters
}

// filterFor returns the first filter for a table or its alias, as the server does.
func (d *document) filterFor(s *syntax.Select, name Name, alias string) string {
	for _, filter := range parseTableFilters(d.Effective(s, tableFilters)) {
		d.taken[filter.table] = true
		if filter.table == alias && alias != "" || filter.table == name.String() ||
			filter.table == name.Table && name.Database == d.Database {
			return filter.condition
		}
	}
	return ""
}

func (d *document) tableFilter(r *reference) string {
	return d.filterFor(r.source.Select, r.table.Name, d.name(r.source.Alias))
}

func (d *document) filtersBeneath(r *reference, l *leaf) bool {
	return l.table != r.table && d.filterFor(r.source.Select, l.table.Name, "") != ""
}

func filteredBeneath() *Refusal {
	return &Refusal{
		Reason: ReasonSetting,
		Cause:  tableFilters + " would filter a table beneath it before deduplication",
		Remedy: "Write the filter in WHERE",
	}
}

// deferFilters moves a wrapped table's filter to after the deduplication.
func (d *document) deferFilters(r *reference) *Refusal {
	condition := d.tableFilter(r)
	if condition != "" && !r.source.In {
		filter := d.filterDocument(condition, r.source.Select)
		filter.requalifyFilter(r.table, d.innerAlias(r))
		r.filters = append(r.filters, compose("(%s)", filter.Whole()))
	}
	off := Override{Name: tableFilters, Value: "{}"}
	for _, l := range r.leaves {
		early := l.log != nil || l.barrier // FINAL itself runs before the filter
		switch {
		case !early:
		case d.filtersBeneath(r, l) || condition != "" && r.view != nil:
			return filteredBeneath()
		case condition == "":
		case !d.MaySet(off):
			return fixedSetting(off, "a filter that runs before deduplication can bring back an old row")
		default:
			l.pins = append(l.pins, off)
		}
	}
	return nil
}

// requalifyFilter has a filter's database.table.column and table.column use the table's alias.
func (d *document) requalifyFilter(table *Table, alias string) {
	for _, qualifier := range d.bound.Qualifiers {
		if span, _ := d.tableIn(qualifier, table.Name); !span.Empty() && !table.Has(d.name(qualifier[0])) {
			d.Replace(span, quoted(alias))
		}
	}
}

func (d *document) filterDocument(condition string, s *syntax.Select) *document {
	filter := d.nested(condition, syntax.ParseExpression, s)
	filter.rewrite()
	return filter
}

// exactFilters returns the value of one of the two settings with its
// subqueries made exact, and whether that changed it.
func (d *document) exactFilters(name, value string) (string, bool) {
	changed := false
	exact := func(condition string) string {
		if filter := d.filterDocument(condition, nil); filter.Changed() {
			changed = true
			return filter.Whole().String()
		}
		return condition
	}
	if name == resultFilter {
		value = exact(value)
		return value, changed
	}
	var entries []fragment
	for _, filter := range parseTableFilters(value) {
		entries = append(entries, raw(sqltext.QuoteString(filter.table)+": "+sqltext.QuoteString(exact(filter.condition))))
	}
	return compose("{%s}", join(entries, ", ")).String(), changed
}

// checkConstructed declines the tables that the constructing settings read, since their SQL is not rewritten.
func (d *document) checkConstructed() {
	for _, name := range sqltext.Constructing {
		setting := d.Setting(name)
		if setting.Unknown {
			continue
		}
		values := []string{setting.Value}
		for _, written := range d.Clauses(name) {
			values = append(values, d.Written(written))
		}
		for _, value := range values {
			if first := len(d.result.Reads); value != "" && d.filterDocument(value, nil).Changed() {
				d.declineFrom(first, ReasonSetting, "the "+name+" setting reads it", "Write that part in the statement")
			}
		}
	}
}

func (d *document) rewriteWrittenFilters() {
	for _, setting := range slices.Concat(d.Clauses(tableFilters), d.Clauses(resultFilter)) {
		value, changed := d.exactFilters(setting.Name, d.Written(setting))
		if !changed {
			continue
		}
		if setting.Name == resultFilter {
			value = sqltext.QuoteString(value)
		}
		d.Replace(syntax.Span{First: setting.First, End: setting.Last + 1}, raw(value))
		d.survey.obstruct("its SETTINGS would have to change")
	}
}

func (d *document) rewriteRequestFilters() {
	for _, name := range []string{tableFilters, resultFilter} {
		setting, first := d.Setting(name), len(d.result.Reads)
		switch value, changed := d.exactFilters(name, setting.Value); {
		case changed && setting.Fixed:
			d.declineFrom(first, ReasonSetting, "this user's "+name+" reads it, and cannot be changed", "Write FINAL in the filter")
		case changed:
			d.override(name, value)
		}
	}
}
