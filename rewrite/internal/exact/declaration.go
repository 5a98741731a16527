package exact

import (
	"maps"
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/rowexpr"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// declaration is what only the CREATE statement tells.
type declaration struct {
	// columns include those that the caller may not read.
	columns []Column
	// aliases are the expressions of the ALIAS columns.
	aliases map[string]string
	// indexes are the expressions of the skip indexes, and texts those of the text indexes among them.
	indexes, texts []string
	// ownTokens says that a text index changes what the search functions match.
	ownTokens bool
	// vectors says that an index can choose the rows of ORDER BY … LIMIT.
	vectors bool
	// definer says that a view reads with other rights than its caller's.
	definer bool
	// security is a view's DEFINER and SQL SECURITY, after a space.
	security string
}

func (t *Table) declaration() declaration {
	if t.Definition == "" {
		return declaration{columns: t.Columns}
	}
	text := syntax.ParseExpression(sqltext.Scan(t.Definition))
	found := declaration{aliases: map[string]string{}}
	for i := 0; i < len(text.Tokens) && !text.IsAny(i, "ENGINE", "AS"); i = text.After(i) {
		found.definer = found.definer || text.Is(i, "SECURITY") && text.IsAny(i+1, "DEFINER", "NONE")
		if text.Is(i, "SECURITY") && text.Is(i-1, "SQL") {
			first := min(i-1, cut(text, syntax.Span{End: i}, "DEFINER").End)
			found.security = " " + text.Spelling(syntax.Span{First: first, End: i + 2})
		}
		if !text.Is(i, "(") {
			continue
		}
		for _, item := range text.Split(text.Inside(i), ",") {
			if text.Is(item.First, "INDEX") {
				found.addIndex(text, item)
			} else if text.At(item.First).Kind == sqltext.QuotedName {
				found.addColumn(text, item, t)
			}
		}
	}
	return found
}

func (d *declaration) addColumn(text *syntax.Statement, item syntax.Span, table *Table) {
	for _, keyword := range []string{"COMMENT", "CODEC", "STATISTICS", "TTL", "SETTINGS"} {
		item = cut(text, item, keyword)
	}
	kind := cut(text, cut(text, cut(text, item, "ALIAS"), "DEFAULT"), "MATERIALIZED")
	column, visible := table.column(text.Value(item.First))
	if !visible {
		column = Column{Name: text.Value(item.First), Type: text.Spelling(syntax.Span{First: item.First + 1, End: kind.End})}
	}
	d.columns = append(d.columns, column)
	if text.Is(kind.End, "ALIAS") {
		d.aliases[column.Name] = text.Spelling(syntax.Span{First: kind.End + 1, End: item.End})
	}
}

func (d *declaration) addIndex(text *syntax.Statement, item syntax.Span) {
	expression := cut(text, syntax.Span{First: item.First + 2, End: item.End}, "TYPE")
	d.indexes = append(d.indexes, text.Spelling(expression))
	switch kind := expression.End + 1; {
	case text.Is(kind, "text"): // which may split its column in another way than the functions do without it
		d.texts = append(d.texts, text.Spelling(expression))
		options := text.Split(text.Inside(kind+1), ",")
		d.ownTokens = d.ownTokens || len(options) != 1 || text.Value(options[0].End-1) != "splitByNonAlpha"
	case text.IsAny(kind, "vector_similarity", "annoy", "usearch"):
		d.vectors = true
	}
}

// cut returns what precedes a keyword. The server prints keywords in capitals, which tells them from a column called type.
func cut(text *syntax.Statement, span syntax.Span, keyword string) syntax.Span {
	for i := span.First; i < span.End; i = text.After(i) {
		if text.Raw(i) == keyword {
			return syntax.Span{First: span.First, End: i}
		}
	}
	return span
}

// indexedColumns errs towards too many: a setting can add indexes that no definition shows.
func (t *Table) indexedColumns() []string {
	if t.Definition == "" || strings.Contains(t.Definition, "add_minmax_index") {
		return slices.Collect(maps.Keys(t.columnTypes()))
	}
	return t.columnsOf(t.declaration().indexes)
}

// columnsOf returns the columns that indexes are made from, or all if one of those is an ALIAS.
func (t *Table) columnsOf(indexes []string) []string {
	declared, types := t.declaration(), t.columnTypes()
	var columns []string
	for _, index := range indexes {
		columns = append(columns, rowexpr.Parse(index, func(name string) bool { return types[name] != "" }).Columns...)
	}
	if slices.ContainsFunc(columns, func(name string) bool { return declared.aliases[name] != "" }) {
		return slices.Collect(maps.Keys(types))
	}
	return columns
}

// spellOut returns an ALIAS column's expression over stored columns. It is nil for any other column.
func (t *Table) spellOut(name string) *rowexpr.Expr {
	declared, types := t.declaration(), t.columnTypes()
	has, budget := func(name string) bool { return types[name] != "" }, len(declared.aliases)*maxIndirection
	var expand func(name string) string
	expand = func(name string) string {
		if budget--; declared.aliases[name] == "" || budget < 0 {
			return sqltext.QuoteName(name)
		}
		return "_CAST(" + rowexpr.Parse(declared.aliases[name], has).With(expand) + ", " + sqltext.QuoteString(types[name]) + ")"
	}
	if declared.aliases[name] == "" {
		return nil
	}
	return rowexpr.Parse(expand(name), has)
}

// function returns the call that a table was created AS.
func (t *Table) function() string {
	text := syntax.ParseExpression(sqltext.Scan(t.Definition))
	for i := 0; i < len(text.Tokens); i = text.After(i) {
		if text.Is(i, "AS") && text.Is(i+2, "(") {
			return text.Spelling(syntax.Span{First: i + 1, End: text.After(i + 2)})
		}
	}
	return ""
}

// mayDescend reports whether a term of the sorting key may be descending, which system.tables leaves out of sorting_key.
func (t *Table) mayDescend() bool {
	return t.Definition == "" || strings.Contains(t.Definition, " DESC")
}

// partial reports whether the table has columns that the caller cannot see.
func (t *Table) partial() bool { return len(t.declaration().columns) > len(t.Columns) }
