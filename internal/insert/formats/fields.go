// Package formats answers the few questions that the proxy has about an insert's data, without decoding
// its values: whether it leaves a field to a default, and whether it has few rows.
package formats

import (
	"slices"
	"strings"

	"chproxy-dedup/internal/upstream/catalog"
)

// Fields are the columns that an insert's data fills.
type Fields struct {
	Columns []catalog.Column
	// Guessed tells that the column list holds more than plain names of columns,
	// such as a pattern or table.column. Then Columns are all of the table's.
	Guessed bool
	// Volatile names the columns whose default can differ between two attempts.
	Volatile []string
}

// Index returns the position of a column, or -1.
func (f Fields) Index(name string) int {
	return slices.IndexFunc(f.Columns, func(c catalog.Column) bool { return c.Name == name })
}

// Supplies reports whether the data is known to fill a column.
func (f Fields) Supplies(name string) bool { return !f.Guessed && f.Index(name) >= 0 }

// isVolatileAt reports whether a row's field may belong to a volatile column.
func (f Fields) isVolatileAt(position int) bool {
	return f.Guessed || position >= len(f.Columns) || slices.Contains(f.Volatile, f.Columns[position].Name)
}

// coveredBy reports whether names include every volatile column.
func (f Fields) coveredBy(names []string) bool {
	return !slices.ContainsFunc(f.Volatile, func(name string) bool { return !slices.Contains(names, name) })
}

// family returns one lower-case name for a format's aliases and for its variants with a header.
func family(format string) (name string, headerRows int) {
	name = strings.ToLower(format)
	for _, suffix := range []string{"andtypes", "withnames"} {
		if rest, found := strings.CutSuffix(name, suffix); found {
			name = rest
			headerRows++
		}
	}
	switch name {
	case "tabseparated":
		name = "tsv"
	case "jsonlines", "ndjson":
		name = "jsoneachrow"
	}
	return name, headerRows
}
