package rewrite

import (
	"slices"
	"strings"

	"chproxy-dedup/internal/finder"
	"chproxy-dedup/internal/sqltext"
)

// The engines that need more than FINAL, or can do without it.
const (
	replacing           = "ReplacingMergeTree"
	summing             = "SummingMergeTree"
	versionedCollapsing = "VersionedCollapsingMergeTree"
)

func (t *Table) family() string {
	return strings.TrimPrefix(strings.TrimPrefix(t.Engine, "Replicated"), "Shared")
}

func (t *Table) replicated() bool { return t.family() != t.Engine }

// Collapses reports whether the table's engine turns several rows of a key into fewer.
func (t *Table) Collapses() bool {
	return strings.HasSuffix(t.Engine, "MergeTree") && t.family() != "MergeTree"
}

// engineColumn returns the column that is the engine's nth argument, if any.
// The syntax from before PARTITION BY has more arguments, in other places.
func (t *Table) engineColumn(n int) string {
	if n >= len(t.EngineArgs) || len(t.EngineArgs) > 2 {
		return ""
	}
	return sqltext.Scan(t.EngineArgs[n]).Value(0)
}

func (t *Table) column(name string) (Column, bool) {
	i := slices.IndexFunc(t.Columns, func(c Column) bool { return c.Name == name })
	if i < 0 {
		return Column{}, false
	}
	return t.Columns[i], true
}

func (t *Table) has(name string) bool {
	_, ok := t.column(name)
	return ok
}

// hasMembers reports whether a dot can follow the column's name, other than for a subcolumn.
func (c Column) hasMembers() bool {
	return hasPrefix(innerType(c.Type), "Tuple", "JSON", "Nested", "Array(Tuple")
}

// unsigned are the types of which each holds all values of those before it.
var unsigned = []string{"UInt8", "UInt16", "UInt32", "UInt64"}

// preserves reports whether a column of the table beneath keeps its values when read through this one.
func (t *Table) preserves(beneath *Table, name string) bool {
	plain := func(of *Table) string {
		column, _ := of.column(name)
		kind, _, _ := strings.Cut(strings.TrimRight(innerType(column.Type), ")"), "'") // a time zone
		return strings.TrimRight(kind, "(, ")
	}
	outer, inner := plain(t), plain(beneath)
	return outer == inner || inner == "" || slices.Contains(unsigned, inner) && slices.Index(unsigned, inner) < slices.Index(unsigned, outer)
}

// mayHaveSkipIndexes errs towards true: a setting can add indexes that no definition shows.
func (t *Table) mayHaveSkipIndexes() bool {
	return t.Definition == "" || strings.Contains(t.Definition, "INDEX") || strings.Contains(t.Definition, "add_minmax_index")
}

// declaration is what only the CREATE statement tells.
type declaration struct {
	// columns include those that the caller may not read.
	columns []Column
	// ownTokens says that a text index changes what the search functions match.
	ownTokens bool
	// definer says that a view reads with other rights than its caller's.
	definer bool
}

func (t *Table) declaration() declaration {
	if t.Definition == "" {
		return declaration{columns: t.Columns}
	}
	text := finder.ParseExpression(sqltext.Scan(t.Definition))
	var found declaration
	for i := 0; i < len(text.Tokens) && !text.IsAny(i, "ENGINE", "AS"); i = text.After(i) {
		found.definer = found.definer || text.Is(i, "SECURITY") && text.IsAny(i+1, "DEFINER", "NONE")
		if !text.Is(i, "(") {
			continue
		}
		for _, item := range text.Split(text.Inside(i), ",") {
			found.ownTokens = found.ownTokens || text.Is(item.First, "INDEX") && hasOwnTokens(text, item)
			if text.At(item.First).Kind == sqltext.QuotedName {
				column, visible := t.column(text.Value(item.First))
				if !visible {
					column = Column{Name: text.Value(item.First), Type: text.Spelling(finder.Span{First: item.First + 1, End: item.End})}
				}
				found.columns = append(found.columns, column)
			}
		}
	}
	return found
}

// hasOwnTokens is true of a text index that does not split its column as the functions do without it.
func hasOwnTokens(text *finder.Statement, index finder.Span) bool {
	for i := index.First; i < index.End; i = text.After(i) {
		if text.Is(i, "TYPE") && text.Is(i+1, "text") {
			options := text.Split(text.Inside(i+2), ",")
			return len(options) != 1 || text.Value(options[0].End-1) != "splitByNonAlpha"
		}
	}
	return false
}

// function returns the call that a table was created AS.
func (t *Table) function() string {
	text := finder.ParseExpression(sqltext.Scan(t.Definition))
	for i := 0; i < len(text.Tokens); i = text.After(i) {
		if text.Is(i, "AS") && text.Is(i+2, "(") {
			return text.Spelling(finder.Span{First: i + 1, End: text.After(i + 2)})
		}
	}
	return ""
}

// partial reports whether the table has columns that the caller cannot see.
func (t *Table) partial() bool { return len(t.declaration().columns) > len(t.Columns) }

// term is one expression of a key.
type term struct {
	// sql has its columns quoted, so that equal terms are equal text.
	sql     string
	columns []string
	// parts are the text around the columns.
	parts []string
}

func columnTerm(name string) term {
	return term{sql: sqltext.QuoteName(name), columns: []string{name}, parts: []string{"", ""}}
}

func (t term) isColumn() bool { return len(t.parts) == 2 && t.parts[0]+t.parts[1] == "" }

// under writes the term with qualified columns, which no alias can capture.
func (t term) under(qualifier string) fragment {
	sql := t.parts[0]
	for i, column := range t.columns {
		sql += qualifier + sqltext.QuoteName(column) + t.parts[i+1]
	}
	return raw(sql)
}

// parseKey splits a key as the server prints it.
func parseKey(key string) []term {
	text := finder.ParseExpression(sqltext.Scan(key))
	span := finder.Span{End: len(text.Tokens)}
	open := 0
	if text.Is(0, "tuple") {
		open++
	}
	if text.Is(open, "(") && text.After(open) == span.End {
		span = text.Inside(open)
	}
	var terms []term
	for _, item := range text.Split(span, ",") {
		if text.IsAny(item.End-1, "ASC", "DESC") && item.End-item.First > 1 {
			item.End--
		}
		terms = append(terms, parseTerm(text, item))
	}
	return terms
}

func parseTerm(text *finder.Statement, span finder.Span) term {
	var t term
	copied := text.At(span.First).Start
	for i := span.First; i < span.End; i++ {
		if text.IsName(i) && !text.Is(i+1, "(") && !text.Is(i-1, ".") {
			t.columns, t.parts = append(t.columns, text.Value(i)), append(t.parts, text.SQL[copied:text.At(i).Start])
			copied = text.At(i).End
		}
	}
	t.parts = append(t.parts, text.SQL[copied:max(copied, text.At(span.End-1).End)])
	t.sql = t.under("")[0].text
	return t
}

func columnsOf(terms []term) []string {
	var columns []string
	for _, t := range terms {
		columns = append(columns, t.columns...)
	}
	return columns
}

func hasTerm(key []term, wanted term) bool {
	return slices.ContainsFunc(key, func(t term) bool { return t.sql == wanted.sql })
}

func hasColumns(key []term, columns []string) bool {
	return !slices.ContainsFunc(columns, func(name string) bool { return !hasTerm(key, columnTerm(name)) })
}

// Determines reports whether all rows with one value of key have one value of
// expression, such as a partition or sharding key. Both are lists of SQL
// expressions. It says false where it cannot tell.
func Determines(key, expression string) bool { return determines(parseKey(key), expression) }

func determines(key []term, expression string) bool {
	for _, t := range parseKey(expression) {
		if !hasTerm(key, t) && (!hasColumns(key, t.columns) || isRandom(t.sql)) {
			return false
		}
	}
	return true
}

// isRandom finds the functions that a sharding key may use and other keys may not.
func isRandom(expression string) bool {
	text := sqltext.Scan(expression)
	for i := range text.Tokens {
		name := strings.ToLower(text.Value(i))
		varies := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
		if text.Is(i+1, "(") && (text.Is(i+2, ")") || slices.ContainsFunc([]string{"rand", "generate", "now", "dictget", "joinget"}, varies)) {
			return true
		}
	}
	return false
}
