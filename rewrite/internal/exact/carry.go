package exact

import (
	"regexp"
	"slices"

	"chproxy-dedup/internal/schema/tombstone"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// A statement that stores its result gets each key's current row, deleted or not,
// if the tombstone goes with it. Otherwise a delete would never reach a copy.

// carries reports whether the statement names each of the leaf's tombstone columns, or copies it into a table that has it too.
func (c *choice) carries(columns []string) bool {
	if kind := c.statement.Kind; kind != sqltext.Insert && kind != sqltext.CreateAs {
		return false
	}
	return !slices.ContainsFunc(columns, func(column string) bool {
		t := trail{table: c.l.table, seen: map[step]bool{}}
		return !t.reaches(c.document, c.r.source, column)
	})
}

// trail follows a column from a table towards the statement's result.
type trail struct {
	table *Table
	seen  map[step]bool
}

type step struct {
	source *syntax.Source
	column string
}

func (t trail) reaches(d *document, source *syntax.Source, column string) bool {
	s := source.Select
	if source.In || t.seen[step{source, column}] || !d.spend(s.Span.End-s.Span.First) {
		return false
	}
	t.seen[step{source, column}] = true
	if d.parent == nil && d.namesColumn(source, s.Span, column) {
		return true
	}
	for _, name := range d.outputsOf(source, column) {
		switch {
		case s.Parent != nil:
			if slices.ContainsFunc(d.readersOf(s), func(reader *syntax.Source) bool {
				return !d.renamesColumns(reader) && t.reaches(d, reader, name)
			}) {
				return true
			}
		case d.via != nil && t.reaches(d.parent, d.via, name), d.parent == nil && d.targetHasTombstone(name, t.table):
			return true
		}
	}
	return false
}

// namesColumn reports whether a part of the source's SELECT uses its column. To leave it out of * is no use.
func (d *document) namesColumn(source *syntax.Source, span syntax.Span, column string) bool {
	s := source.Select
	for i := span.First; i < span.End; i++ {
		switch alias, aliased := s.Aliases[column]; {
		case d.IsSubquery(i):
			i = d.After(i) - 1
		case d.Is(i, "EXCEPT"):
			i = d.After(i+1) - 1
		case d.word(i) != column || !d.IsName(i) || d.Is(i-1, "AS") || aliased && i == alias:
		case d.Is(i-1, "."):
			if d.word(i-2) == d.visibleName(source) || source.Kind == syntax.Table && d.word(i-2) == d.name(source.NameToken) {
				return true
			}
		case d.isFirstWith(source, column) && (!aliased || s.ListSpan.Has(i) && i < alias):
			return true
		}
	}
	return false
}

// isFirstWith reports whether no table before the source has a column, so that the name alone means the source's.
func (d *document) isFirstWith(source *syntax.Source, column string) bool {
	earlier := source.Select.Sources[:slices.Index(source.Select.Sources, source)]
	return !slices.ContainsFunc(earlier, func(other *syntax.Source) bool {
		table := d.resolve().tableOf(other)
		return table != nil && table.Has(column)
	})
}

// outputsOf returns the names under which a SELECT returns a column of its source, or something made of it.
func (d *document) outputsOf(source *syntax.Source, column string) []string {
	s := source.Select
	if s.ListSpan.Empty() {
		return []string{column}
	}
	var names []string
	for _, item := range d.Split(s.ListSpan, ",") {
		star := slices.IndexFunc(s.StarTokens, func(star int) bool { return star == item.First || item.Has(star) && d.Is(star-1, ".") })
		switch {
		case d.transformsAway(item, column):
		case d.Is(item.First, "COLUMNS") && d.matches(item.First+2, column) && d.isFirstWith(source, column):
			names = append(names, column)
		case star < 0 && d.namesColumn(source, item, column):
			names = append(names, d.word(item.End-1))
		case star < 0 || d.mentionsOf(item)[column]: // in EXCEPT or REPLACE
		case s.StarTokens[star] == item.First && d.isFirstWith(source, column), d.word(s.StarTokens[star]-2) == d.visibleName(source):
			names = append(names, column)
		}
	}
	return names
}

// transformsAway is true of `* EXCEPT '^_cdc'` and `* APPLY toString`, whose result lacks the column though they do not name it.
func (d *document) transformsAway(item syntax.Span, column string) bool {
	for i := item.First + 1; i < item.End; i = d.After(i) {
		if d.Is(i, "APPLY") {
			return true
		}
		if !d.Is(i, "EXCEPT") {
			continue
		}
		list := i + 1
		if d.Is(list, "STRICT") {
			list++
		}
		for at := list; at < d.After(list); at++ {
			if d.word(at) == column || d.matches(at, column) {
				return true
			}
		}
	}
	return false
}

// matches reports whether token i is a pattern that selects a column.
func (d *document) matches(i int, column string) bool {
	if d.At(i).Kind != sqltext.String {
		return false
	}
	matched, _ := regexp.MatchString(d.value(i), column) // the server rejects a bad one
	return matched
}

// renamesColumns is true of `(SELECT …) AS t (a, b)`.
func (d *document) renamesColumns(source *syntax.Source) bool {
	return source.Span.End > source.Primary.End && d.Is(source.Span.End-1, ")")
}

// readersOf returns the sources that read an inner SELECT, as a subquery or by the name that WITH gives it.
func (d *document) readersOf(s *syntax.Select) []*syntax.Source {
	for _, item := range d.Split(s.Parent.WithSpan, ",") {
		if item.Has(s.Span.First) {
			return slices.DeleteFunc(slices.Clone(d.sources), func(source *syntax.Source) bool {
				return source.Kind != syntax.Table || source.DatabaseToken != syntax.None || d.name(source.NameToken) != d.word(item.First)
			})
		}
	}
	return slices.DeleteFunc(slices.Clone(s.Parent.Sources), func(source *syntax.Source) bool { return !source.Primary.Has(s.Span.First) })
}

// targetHasTombstone reports whether a column marks the deleted rows of the table that
// the statement fills. One that it creates has the columns of the table that it reads.
func (d *document) targetHasTombstone(column string, read *Table) bool {
	name := d.target()
	if name == (Name{}) {
		return false
	}
	var leaves []*leaf
	if d.statement.Kind == sqltext.CreateAs {
		created := &Table{Columns: read.Columns}
		created.Engine, created.EngineArgs = d.engineClause()
		leaves = []*leaf{{table: created, rule: d.ruleOf(name)}}
	} else if table := d.lookup(name); table != nil {
		leaves = d.resolve().leaves(table, front{}, route{})
	}
	return slices.ContainsFunc(leaves, func(l *leaf) bool {
		test, _ := tombstone.Of(l.rule, l.table) // one that does not fit marks nothing
		return l.table.Roles().Deleted == column || test != nil && slices.Contains(test.Columns, column)
	})
}

// engineClause reads the ENGINE of a CREATE statement.
func (d *document) engineClause() (name string, args []string) {
	for i := 0; i < len(d.tokens); i = d.After(i) {
		if !d.Is(i, "ENGINE") || d.IsAny(i-1, "TABLE", "EXISTS", ".") {
			continue
		}
		if i++; d.Is(i, "=") {
			i++
		}
		if d.Is(i+1, "(") {
			for _, arg := range d.Split(d.Inside(i+1), ",") {
				args = append(args, d.spelling(arg))
			}
		}
		return d.word(i), args
	}
	return "", nil
}
