package rewrite

import (
	"cmp"
	"slices"
	"strings"

	"chproxy-dedup/internal/finder"
	"chproxy-dedup/internal/sqltext"
)

// scope is a SELECT with its references.
type scope struct {
	*finder.Select
	references []*reference
	// mentions are all the names that it spells. They are collected on first use.
	mentions map[string]bool
}

// partColumns are the virtual columns that differ between the rows of one key.
// The server applies a filter on them before FINAL.
var partColumns = strings.Fields(`_part _part_index _part_uuid _part_offset _part_starting_offset _part_granule_offset _part_data_version
	_partition_id _partition_value _disk_name _block_number _block_offset _row_exists`)

var otherVirtualColumns = strings.Fields("_table _database _sample_factor _shard_num")

func isPartColumn(name string) bool { return slices.Contains(partColumns, name) }

// anyColumn is mentioned by COLUMNS, which matches columns that * leaves out,
// except for the old analyzer.
const anyColumn = "COLUMNS("

func (d *document) mentionsOf(span finder.Span) map[string]bool {
	mentions := map[string]bool{}
	for i := span.First; i < span.End; i++ {
		switch {
		case d.Is(i, "COLUMNS") && d.Is(i+1, "("):
			mentions[anyColumn] = true
		case d.IsNameParam(i):
			mentions[d.name(i)] = true
		case d.IsName(i):
			mentions[d.Value(i)] = true
		}
	}
	return mentions
}

// inStar reports whether * gives a column.
func (d *document) inStar(r *reference, column Column) bool {
	switch column.Kind {
	case "EPHEMERAL":
		return false
	case "MATERIALIZED", "ALIAS":
		setting := "asterisk_include_" + strings.ToLower(column.Kind) + "_columns"
		return !r.source.In && means(d.effective(r.source.Select, setting), "1")
	}
	return true
}

// extras returns the columns outside * that a subquery would have to return.
func (d *document) extras(scope *scope, r *reference) []string {
	if r.source.In || r.table.Engine == "View" {
		return nil
	}
	if scope.mentions == nil {
		scope.mentions = d.mentionsOf(scope.Span)
	}
	filter := sqltext.Scan(d.tableFilter(r))
	mentioned := func(name string) bool {
		head, _, _ := strings.Cut(name, ".")
		for i := range filter.Tokens {
			if value := filter.Value(i); value == name || value == head {
				return true
			}
		}
		return scope.mentions[name] || scope.mentions[head]
	}
	var extras []string
	for _, column := range r.table.Columns {
		if column.Kind != "EPHEMERAL" && !d.inStar(r, column) && (mentioned(column.Name) || scope.mentions[anyColumn] && !d.usesOldAnalyzer(scope.Select)) {
			extras = append(extras, column.Name)
		}
	}
	for _, name := range slices.Concat(partColumns, otherVirtualColumns) {
		if _, aliased := scope.Aliases[name]; mentioned(name) && !r.table.has(name) && (!aliased || d.aliasesItself(scope.Select, name)) {
			extras = append(extras, name)
		}
	}
	return extras
}

// aliasesItself reports whether an alias's own expression spells the same name.
func (d *document) aliasesItself(s *finder.Select, name string) bool {
	alias := s.Aliases[name]
	for _, item := range d.Split(s.List, ",") {
		if item.Has(alias) {
			return d.mentionsOf(finder.Span{First: item.First, End: alias})[name]
		}
	}
	return false
}

// returnedColumns lists a subquery's columns in the order of the server's *.
// It also reports whether they must be spelt out.
func (d *document) returnedColumns(r *reference) (names []string, listed bool) {
	var aliases, late []string
	for _, column := range r.table.Columns {
		switch {
		case !d.inStar(r, column) && !slices.Contains(r.extras, column.Name):
		case column.Kind == "ALIAS":
			aliases = append(aliases, column.Name)
		case column.Kind == "MATERIALIZED" && d.usesOldAnalyzer(r.source.Select):
			late = append(late, column.Name)
		default:
			names = append(names, column.Name)
		}
	}
	virtual := slices.DeleteFunc(slices.Clone(r.extras), r.table.has)
	listed = len(r.extras) > 0 || d.mayHave("asterisk_include_materialized_columns", "asterisk_include_alias_columns", virtualStar) ||
		d.keepsNumbers() && r.table.partial() // view() checks the grants of unused columns too
	return slices.Concat(names, aliases, late, virtual), listed && len(names) > 0
}

const virtualStar = "asterisk_include_virtual_columns"

// checkExtras refuses where * could not be kept to the columns that it had.
func (d *document) checkExtras(scope *scope, r *reference) *Refusal {
	if r.source.In {
		return nil
	}
	refusal := &Refusal{
		Reason: "star",
		Cause:  "* cannot keep its meaning here beside a MATERIALIZED, ALIAS or virtual column",
		Remedy: "List the columns, or write table.* for each table of the join",
	}
	if len(scope.Stars) > 0 && means(d.effective(scope.Select, virtualStar), "1") {
		return refusal
	}
	if len(r.extras) == 0 {
		return nil
	}
	if scope.List.Empty() || scope.mentions["NATURAL"] || scope.mentions["natural"] {
		return refusal
	}
	if !slices.ContainsFunc(scope.Stars, func(star int) bool { return !d.Is(star-1, ".") }) {
		return nil
	}
	for _, other := range scope.references {
		clashes := func(name string) bool {
			column, has := other.table.column(name)
			return has && d.inStar(other, column)
		}
		if other != r && (other.table == nil || len(other.table.Columns) == 0 || slices.ContainsFunc(r.extras, clashes)) {
			return refusal
		}
	}
	return nil
}

// hideExtras keeps the extra columns out of every *.
func (d *document) hideExtras(scope *scope) {
	for _, star := range scope.Stars {
		var hidden []fragment
		for _, r := range scope.references {
			qualifier := d.Value(star - 2)
			if r.wrapped() && (!d.Is(star-1, ".") || qualifier == d.visibleName(r.source) || qualifier == r.table.Name.Table) {
				for _, name := range r.extras {
					hidden = append(hidden, quoted(name))
				}
			}
		}
		if len(hidden) > 0 {
			d.insert(after(star), compose(" EXCEPT (%s)", join(hidden, ", ")))
		}
	}
}

// visibleName is what qualifies a source's columns.
func (d *document) visibleName(source *finder.Source) string {
	switch {
	case source.Alias != finder.None:
		return d.name(source.Alias)
	case source.Kind == finder.Table:
		return d.name(source.Name)
	}
	return ""
}

func (d *document) innerAlias(r *reference) string {
	return cmp.Or(d.visibleName(r.source), r.table.Name.Table, d.rows)
}

// outerAlias names the subquery so that the result's columns keep their names.
func (d *document) outerAlias(scope *scope, r *reference) string {
	if r.source.Alias != finder.None || r.looped || r.table.Name == (Name{}) {
		return d.visibleName(r.source)
	}
	if slices.ContainsFunc(scope.Sources, func(other *finder.Source) bool {
		return other != r.source && d.visibleName(other) == r.table.Name.Table
	}) {
		return r.table.Name.String()
	}
	return r.table.Name.Table
}

// requalify rewrites database.table.column, and table.column where the table
// has another alias. A subquery answers to its alias alone.
func (d *document) requalify(scope *scope, r *reference) {
	if r.source.Kind != finder.Table {
		return
	}
	name, alias := r.table.Name, d.outerAlias(scope, r)
	bare := alias != name.Table && !r.table.has(name.Table)
	var visit func(s *finder.Select, bare bool)
	visit = func(s *finder.Select, bare bool) {
		for _, other := range s.Sources {
			if s != scope.Select && other.Kind == finder.Table && d.sourceName(other) == name {
				return
			}
			bare = bare && (other == r.source || d.visibleName(other) != name.Table)
		}
		for _, first := range s.Paths {
			second := d.After(first) + 1
			if d.name(first) == name.Database && d.Is(d.After(second), ".") && d.name(second) == name.Table {
				d.replace(finder.Span{First: first, End: d.After(second)}, quoted(alias))
			} else if bare && d.name(first) == name.Table {
				d.replace(finder.Span{First: first, End: second - 1}, quoted(alias))
			}
		}
		for _, child := range s.Children {
			visit(child, bare)
		}
	}
	visit(scope.Select, bare)
}
