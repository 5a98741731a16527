package bind

import (
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/syntax"
)

// findColumn looks a path up in a SELECT's sources. absent says that it is certainly none of their columns.
func (b *Binder) findColumn(s *syntax.Select, path []string) (binding Binding, absent bool) {
	binding, absent = b.findUnqualified(s, path)
	source, qualifier, unique := b.qualifiedSource(s, path[:len(path)-1])
	switch {
	case source == nil:
		return binding, absent
	case !unique || binding.Kind == SourceColumn: // the dot may also lead to a subcolumn
		return Binding{}, false
	}
	binding, certain := b.columnIn(source, path, qualifier)
	if !certain && len(path) == qualifier+1 {
		binding = Binding{Kind: SourceColumn, Column: Column{b, source, path[qualifier]}, Qualifier: qualifier}
	}
	binding.Using = binding.Kind == SourceColumn && b.usingOf(s, binding.Column.Name) != nil
	return binding, false
}

// qualifiedSource returns the source that the start of a path names, and how many of its parts that takes.
func (b *Binder) qualifiedSource(s *syntax.Select, path []string) (found *syntax.Source, parts int, unique bool) {
	if len(path) == 0 {
		return nil, 0, false
	}
	matches := 0
	for _, source := range s.Sources {
		isTable := source.Kind == syntax.Table
		switch spelt := isTable && len(path) > 1 && b.NameOf(source.Name) == path[1] && b.databaseOf(source) == path[0]; {
		case spelt && parts == 2 && found.Alias.Absent() != source.Alias.Absent(): // of a table's two copies, it means the one without an alias
			if source.Alias.Absent() {
				found = source
			}
		case spelt:
			found, parts, matches = source, 2, matches+1
		case b.VisibleName(source) == path[0], isTable && b.NameOf(source.Name) == path[0]:
			found, parts, matches = source, 1, matches+1
		}
	}
	return found, parts, matches == 1
}

func (b *Binder) databaseOf(source *syntax.Source) string {
	if table := b.TableOf(source); table != nil && source.Database.Absent() {
		return table.Database
	}
	return b.NameOf(source.Database)
}

// columnIn takes the longest start of a path, after its qualifier, that is a column of a source.
func (b *Binder) columnIn(source *syntax.Source, path []string, qualifier int) (binding Binding, certain bool) {
	name := strings.Join(path[qualifier:], ".")
	for end := len(name); end > 0; end = strings.LastIndexByte(name[:end], '.') {
		var found bool
		if found, certain = b.Has(source, name[:end]); found && certain {
			column := Column{b, source, name[:end]}
			return Binding{Kind: SourceColumn, Column: column, Qualifier: qualifier, Subcolumn: strings.TrimPrefix(name[end:], ".")}, true
		}
	}
	return Binding{}, certain && !strings.HasPrefix(name, "_") // which may be a virtual column
}

func (b *Binder) findUnqualified(s *syntax.Select, path []string) (binding Binding, absent bool) {
	var owners []Binding
	uncertain := 0
	for _, source := range s.Sources {
		if found, certain := b.columnIn(source, path, 0); found.Kind == SourceColumn {
			owners = append(owners, found)
		} else if !certain {
			uncertain++
		}
	}
	if len(owners) == 0 {
		return Binding{}, uncertain == 0
	}
	binding = owners[0]
	using := b.usingOf(s, binding.Column.Name)
	binding.Shared, binding.Using = len(owners) > 1, using != nil
	switch {
	case len(owners)+uncertain == 1:
	case binding.Column.Source != s.Sources[0], b.changed("single_join_prefer_left_table"):
		return Binding{}, false
	case using != nil && slices.ContainsFunc(s.Sources, padsLeft): // the column is then that of either side
		return Binding{}, false
	case using == nil && binding.Shared && b.sameTable(binding.Column.Source, owners[1].Column.Source):
		return Binding{}, false // of a table's two copies, the server prefers the one without an alias
	}
	return binding, false
}

func padsLeft(source *syntax.Source) bool {
	return source.Join.Kind == "RIGHT" || source.Join.Kind == "FULL"
}

func (b *Binder) sameTable(x, y *syntax.Source) bool {
	return x.Kind == syntax.Table && y.Kind == syntax.Table && b.NameOf(x.Name) == b.NameOf(y.Name) && x.Alias.Absent() != y.Alias.Absent()
}

// usingOf returns the first source that may be joined by a column's name, or nil.
func (b *Binder) usingOf(s *syntax.Select, column string) *syntax.Source {
	for _, source := range s.Sources {
		names := func(e *syntax.Expr) bool {
			return e.Kind != syntax.Identifier || e.Alias == column || slices.Contains(b.PathOf(e), column)
		}
		if source.Join.Natural || slices.ContainsFunc(source.Using, names) {
			return source
		}
	}
	return nil
}
