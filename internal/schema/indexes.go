package schema

import (
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/ddl"
	"chproxy-dedup/internal/sql/sqltext"
)

// IndexedColumns returns the columns of the skip indexes. It errs towards too many,
// since a setting can add indexes that no definition shows.
func (t *Table) IndexedColumns() []string {
	implicit := t.Definition == ""
	for setting := range t.Declared().Engine.Settings {
		implicit = implicit || strings.HasPrefix(setting, "add_minmax_index")
	}
	if implicit {
		return t.names()
	}
	return t.columnsOf(func(ddl.Index) bool { return true })
}

// TextIndexedColumns returns the columns of the text indexes.
func (t *Table) TextIndexedColumns() []string {
	return t.columnsOf(func(index ddl.Index) bool { return index.Type == "text" })
}

// MayHavePatches reports whether the table takes a lightweight UPDATE.
func (t *Table) MayHavePatches() bool {
	value := t.Settings["enable_block_offset_column"]
	return value == "1" || strings.EqualFold(value, "true")
}

// HasOwnTokenizer reports whether a text index splits its column in another way than the search functions do without it.
func (t *Table) HasOwnTokenizer() bool {
	return slices.ContainsFunc(t.Declared().Indexes, func(index ddl.Index) bool {
		return index.Type == "text" && (len(index.Options) != 1 || index.Options[0].Value != "splitByNonAlpha")
	})
}

// HasVectorIndex reports whether an index can choose the rows of ORDER BY … LIMIT.
func (t *Table) HasVectorIndex() bool {
	return slices.ContainsFunc(t.Declared().Indexes, func(index ddl.Index) bool {
		return index.Type == "vector_similarity" || index.Type == "annoy" || index.Type == "usearch"
	})
}

// columnsOf returns the columns that some indexes are made from, or all if one of those is an ALIAS.
func (t *Table) columnsOf(chosen func(ddl.Index) bool) []string {
	var columns []string
	for _, index := range t.Declared().Indexes {
		if chosen(index) {
			columns = append(columns, t.Row(index.Expression).Columns...)
		}
	}
	if slices.ContainsFunc(columns, func(name string) bool { return t.Alias(name) != "" }) {
		return t.names()
	}
	return columns
}

func (t *Table) names() []string {
	var names []string
	for _, column := range t.AllColumns() {
		names = append(names, column.Name)
	}
	return names
}

// expansionsPerColumn bounds the text of ALIAS columns that each use another twice.
const expansionsPerColumn = 32

// SpellOut returns an ALIAS column's expression over stored columns. It is nil for any other column.
func (t *Table) SpellOut(name string) *bind.Row {
	if t.Alias(name) == "" {
		return nil
	}
	budget := len(t.AllColumns()) * expansionsPerColumn
	var expand func(name string) string
	expand = func(name string) string {
		if budget--; t.Alias(name) == "" || budget < 0 {
			return sqltext.QuoteName(name)
		}
		return "_CAST(" + t.Row(t.Alias(name)).With(expand) + ", " + sqltext.QuoteString(t.TypeOf(name)) + ")"
	}
	return t.Row(expand(name))
}
