package rewrite

import (
	"maps"
	"slices"
	"strings"

	"chproxy-dedup/internal/finder"
	"chproxy-dedup/internal/sqltext"
)

// scope is a SELECT with its references.
type scope struct {
	*finder.Select
	references []*reference
	// mentions are all the names that can be its columns. They are collected on first use.
	mentions map[string]bool
}

// partColumns are the virtual columns that differ between the rows of one key.
// The server applies a filter on them before FINAL.
var partColumns = strings.Fields(`_part _part_index _part_uuid _part_offset _part_starting_offset _part_granule_offset _part_data_version
	_partition_id _partition_value _disk_name _block_number _block_offset _row_exists`)

// nameColumns are the virtual columns that a view has too.
var nameColumns = []string{"_table", "_database"}

var otherVirtualColumns = append([]string{"_sample_factor", "_shard_num"}, nameColumns...)

func isPartColumn(name string) bool { return slices.Contains(partColumns, name) }

// anyColumn is mentioned by a matcher, which matches columns that * leaves out,
// except for the old analyzer.
const anyColumn = "COLUMNS("

// mention adds the name at token i. One that is qualified is also added with a dot before it.
func (d *document) mention(to map[string]bool, i int) {
	switch {
	case d.IsMatcher(i):
		to[anyColumn] = true
	case d.Is(i-1, ".") && d.IsName(i):
		to[d.Value(i)], to["."+d.Value(i)] = true, true
	case d.IsNameParam(i):
		to[d.name(i)] = true
	case d.IsName(i):
		to[d.Value(i)] = true
	}
}

func (d *document) mentionsOf(span finder.Span) map[string]bool {
	mentions := map[string]bool{}
	for i := span.First; i < span.End; i++ {
		d.mention(mentions, i)
	}
	return mentions
}

// addOuterMentions adds the names of an expression, without those of its subqueries.
func (d *document) addOuterMentions(to map[string]bool, span finder.Span) {
	for i := span.First; i < span.End; i++ {
		if d.IsSubquery(i) {
			i = d.After(i) - 1
		}
		d.mention(to, i)
	}
}

// mentionsIn returns the names that a SELECT spells, and those that an outer
// WITH or a SQL function can bring into it.
func (d *document) mentionsIn(s *finder.Select) map[string]bool {
	mentions := d.mentionsOf(s.Span)
	maps.Copy(mentions, d.called)
	for _, expression := range d.definitions(s) {
		d.addOuterMentions(mentions, expression)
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
	if r.source.In {
		return nil
	}
	if scope.mentions == nil {
		scope.mentions = d.mentionsIn(scope.Select)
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
	virtual := slices.Concat(partColumns, otherVirtualColumns)
	if r.table.Engine == "View" {
		if virtual = nameColumns; r.source.Kind == finder.Function {
			virtual = nil // its columns are not known, and could be these
		}
	}
	for _, name := range virtual {
		if mentioned(name) && !r.table.has(name) && !d.isOnlyAlias(scope, name) {
			extras = append(extras, name)
		}
	}
	return extras
}

// isOnlyAlias reports whether a name is an alias, and nowhere the column that it hides.
func (d *document) isOnlyAlias(scope *scope, name string) bool {
	_, aliased := scope.Aliases[name]
	expression, _ := d.aliasedExpression(scope.Select, name)
	return aliased && !scope.mentions["."+name] && !d.mentionsOf(expression)[name]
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
		if other != r && slices.ContainsFunc(r.extras, func(name string) bool { return d.mayReturn(other, name) }) {
			return refusal
		}
	}
	return nil
}

// mayReturn reports whether * may give a column of this name from a source.
func (d *document) mayReturn(r *reference, name string) bool {
	if r.table != nil && len(r.table.Columns) > 0 {
		column, has := r.table.column(name)
		return has && d.inStar(r, column)
	}
	span := r.source.Span
	mentions := d.mentionsOf(span)
	return r.source.Kind != finder.Subquery || mentions[name] || mentions[anyColumn] ||
		slices.ContainsFunc(d.Selects, func(s *finder.Select) bool { return span.Has(s.Span.First) && (len(s.Stars) > 0 || s.Implicit) })
}

// hideExtras keeps the extra columns out of every *, and the virtual ones out of every pattern.
func (d *document) hideExtras(scope *scope) {
	for _, star := range scope.Stars {
		qualifier := d.Value(star - 2)
		d.except(scope, star, func(r *reference, _ string) bool {
			return !d.Is(star-1, ".") || qualifier == d.visibleName(r.source) || qualifier == r.table.Name.Table
		})
	}
	for _, matcher := range scope.Matchers {
		d.except(scope, matcher, func(r *reference, name string) bool { return !r.table.has(name) || d.usesOldAnalyzer(scope.Select) })
	}
}

func (d *document) except(scope *scope, last int, hides func(r *reference, name string) bool) {
	var hidden []fragment
	for _, r := range scope.references {
		for _, name := range r.extras {
			if r.wrapped() && hides(r, name) {
				hidden = append(hidden, quoted(name))
			}
		}
	}
	if len(hidden) > 0 {
		d.insert(after(last), compose(" EXCEPT (%s)", join(hidden, ", ")))
	}
}
