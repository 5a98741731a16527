package exact

import (
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/rewrite/internal/settings"
)

// partColumns are the virtual columns that differ between the rows of one key.
// The server applies a filter on them before FINAL.
var partColumns = strings.Fields(`_part _part_index _part_uuid _part_offset _part_starting_offset _part_granule_offset _part_data_version
	_partition_id _partition_value _disk_name _block_number _block_offset _row_exists`)

// nameColumns are the virtual columns that a view has too.
var nameColumns = []string{"_table", "_database"}

var otherVirtualColumns = append([]string{"_sample_factor", "_shard_num"}, nameColumns...)

func isPartColumn(name string) bool { return slices.Contains(partColumns, name) }

// inStar reports whether * gives a column.
func (d *document) inStar(source *syntax.Source, column Column) bool {
	switch column.Kind {
	case "EPHEMERAL":
		return false
	case "MATERIALIZED", "ALIAS":
		setting := "asterisk_include_" + strings.ToLower(column.Kind) + "_columns"
		return !source.In && settings.Means(d.Effective(source.Select, setting), "1")
	}
	return true
}

// extras returns the columns outside * that a subquery would have to return.
func (s *scope) extras(r *reference) []string {
	if r.source.In {
		return nil
	}
	if s.mentions == nil {
		s.mentions = s.mentionsIn(s.Select)
	}
	r.mentions = s.mentions
	filter := slices.Collect(sqltext.Scan(s.tableFilter(r)).Words())
	mentioned := func(name string) bool {
		head, _, _ := strings.Cut(name, ".")
		return s.mentions[name] || s.mentions[head] || slices.Contains(filter, name) || slices.Contains(filter, head)
	}
	var extras []string
	for _, column := range r.table.Columns {
		if column.Kind != "EPHEMERAL" && !s.inStar(r.source, column) && (mentioned(column.Name) ||
			s.mentions[anyColumn] && !s.UsesOldAnalyzer(s.Select)) {
			extras = append(extras, column.Name)
		}
	}
	virtual := slices.Concat(partColumns, otherVirtualColumns)
	if r.table.IsView() {
		if virtual = nameColumns; r.source.Kind == syntax.Function {
			virtual = nil // its columns are not known, and could be these
		}
	}
	for _, name := range virtual {
		if mentioned(name) && !r.table.Has(name) && !s.isOnlyAlias(name) {
			extras = append(extras, name)
		}
	}
	return extras
}

// isOnlyAlias reports whether a name is an alias, and nowhere the column that it hides.
func (s *scope) isOnlyAlias(name string) bool {
	usesColumn := func(e *syntax.Expr) bool { return s.mentionsOf(e.Span)[name] }
	return len(s.Aliased[name]) > 0 && !s.mentions["."+name] && !slices.ContainsFunc(s.Aliased[name], usesColumn)
}

const virtualStar = "asterisk_include_virtual_columns"

// checkExtras refuses where * could not be kept to the columns that it had.
func (s *scope) checkExtras(r *reference) *Refusal {
	if r.source.In {
		return nil
	}
	refusal := &Refusal{
		Reason: ReasonStar,
		Cause:  "* cannot keep its meaning here beside a MATERIALIZED, ALIAS or virtual column",
		Remedy: "List the columns, or write table.* for each table of the join",
	}
	if len(s.Stars) > 0 && settings.Means(s.Effective(s.Select, virtualStar), "1") {
		return refusal
	}
	if len(r.extras) == 0 {
		return nil
	}
	if s.ListSpan.Empty() || slices.ContainsFunc(s.Sources, func(source *syntax.Source) bool { return source.Join.Natural }) {
		return refusal
	}
	if !slices.ContainsFunc(s.Stars, func(star syntax.Star) bool { return star.Table.Absent() }) {
		return nil
	}
	for _, other := range s.references {
		clashes := func(name string) bool {
			if s.joinsOn(r, name) {
				return slices.Contains(other.extras, name) && other.wrapped() && !s.joinsOn(other, name)
			}
			return s.mayReturn(other, name)
		}
		if other != r && slices.ContainsFunc(r.extras, clashes) {
			return refusal
		}
	}
	return nil
}

// joinsOn reports whether a column of r is in a USING list. The analyzer's * then starts with it, whatever its kind.
func (s *scope) joinsOn(r *reference, name string) bool {
	return !s.UsesOldAnalyzer(s.Select) &&
		slices.ContainsFunc(s.Sources[slices.Index(s.Sources, r.source):], func(source *syntax.Source) bool {
			return s.mentionsOf(source.UsingSpan)[name]
		})
}

// mayReturn reports whether * may give a column of this name from a source.
func (d *document) mayReturn(r *reference, name string) bool {
	if r.table != nil && len(r.table.Columns) > 0 {
		column, has := r.table.Column(name)
		return has && d.inStar(r.source, column)
	}
	span := r.source.Span
	named := d.mentionsOf(span)
	return r.source.Kind != syntax.Subquery || named[name] || named[anyColumn] ||
		slices.ContainsFunc(d.bound.Selects, func(s *syntax.Select) bool { return span.Has(s.Span.First) && (len(s.Stars) > 0 || s.Implicit) })
}

// hideExtras keeps the extra columns out of every *, and the virtual ones out of every pattern.
func (s *scope) hideExtras() {
	for _, star := range s.Stars {
		qualifier := s.name(star.Table)
		s.except(star.Span, func(r *reference, name string) bool {
			if star.Table.Absent() {
				return !s.joinsOn(r, name)
			}
			return qualifier == s.bound.VisibleName(r.source) || qualifier == r.table.Name.Table
		})
	}
	for _, matcher := range s.Patterns {
		s.except(matcher, func(r *reference, name string) bool { return !r.table.Has(name) || s.UsesOldAnalyzer(s.Select) })
	}
}

func (s *scope) except(matcher syntax.Span, hides func(r *reference, name string) bool) {
	var hidden []fragment
	for _, r := range s.references {
		for _, name := range r.extras {
			if r.wrapped() && hides(r, name) {
				hidden = append(hidden, quoted(name))
			}
		}
	}
	if len(hidden) > 0 {
		s.InsertAfter(matcher, compose(" EXCEPT (%s)", join(hidden, ", ")))
	}
}
