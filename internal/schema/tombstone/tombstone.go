// Package tombstone turns a rule's `deleted` or `deleted_when` into the SQL that
// tells a table's live rows from its deleted ones.
package tombstone

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"chproxy-dedup/internal/schema"
	"chproxy-dedup/internal/schema/volatile"
	"chproxy-dedup/internal/sql/rowexpr"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/policy"
)

// Test tells the live rows of one table. It is immutable.
type Test struct {
	// Columns are those that it reads.
	Columns []string
	alive   *rowexpr.Expr
	// rejections are other conditions that no deleted row passes.
	rejections []string
	// deleted are the canonical alternatives of deleted_when.
	deleted []string
}

// Error says why a rule's tombstone does not fit a table.
type Error struct{ Cause, Remedy string }

func (e *Error) Error() string { return e.Cause + ". " + e.Remedy }

// Of returns nil if the rule gives the table no tombstone. An error is an *Error.
func Of(rule policy.Read, table *schema.Table) (*Test, error) {
	has := table.Declares
	marked := rule.Tombstone(func(t policy.Tombstone) bool { return len(parse(t, has).Missing) == 0 })
	if marked == (policy.Tombstone{}) {
		return nil, nil
	}
	if missing := parse(marked, has).Missing; len(missing) > 0 {
		return nil, &Error{"it has no column " + sqltext.QuoteName(missing[0]) + ", which the rule's tombstone reads", "Correct the rule"}
	}
	if marked.Column != "" {
		return flag(marked.Column, table.TypeOf(marked.Column))
	}
	return when(marked.Condition, table)
}

// Columns returns the names that a tombstone reads.
func Columns(t policy.Tombstone) []string {
	return parse(t, func(string) bool { return false }).Missing
}

func parse(t policy.Tombstone, has func(string) bool) *rowexpr.Expr {
	if t.Column == "" {
		return rowexpr.Parse(t.Condition, has)
	}
	return rowexpr.Parse(sqltext.QuoteName(t.Column), func(name string) bool { return name == t.Column && has(name) })
}

var (
	wrappers = regexp.MustCompile(`^(LowCardinality\(|Nullable\(|SimpleAggregateFunction\(\w+, ?)*`)
	hasZero  = regexp.MustCompile(`^(U?Int|B?Float|Decimal|Bool|Date|Time|Enum.* = 0[,)])`)
	isDay    = regexp.MustCompile(`^Date(32)?\b`)
	nullable = regexp.MustCompile(`\bNullable\(`)
)

// flag is the test of a column that is zero or NULL in a live row.
func flag(name, kind string) (*Test, error) {
	column, inner := sqltext.QuoteName(name), wrappers.ReplaceAllString(kind, "")
	if !hasZero.MatchString(inner) {
		return nil, &Error{
			Cause:  "the type of the rule's `deleted` column has no zero",
			Remedy: fmt.Sprintf(`Say which value marks a deleted row, as in deleted_when: "%s = 'true'"`, name),
		}
	}
	alive := column + " = 0"
	if isDay.MatchString(inner) {
		alive = "toInt32(" + column + ") = 0"
	}
	rejections := []string{alive, "NOT " + column, column + " IS NULL", "NOT ifNull(" + column + ", 0)", "ifNull(" + column + ", 0) = 0"}
	if strings.HasPrefix(inner, "Bool") {
		rejections = append(rejections, column+" != 1")
	}
	if nullable.MatchString(kind) {
		alive = "ifNull(" + alive + ", 1)"
	}
	return ofColumn(name, alive, rejections...), nil
}

// Flag is the test of a ReplacingMergeTree's own is_deleted column.
func Flag(name string) *Test {
	return ofColumn(name, sqltext.QuoteName(name)+" = 0", "NOT "+sqltext.QuoteName(name))
}

// Sign is the test that leaves out a collapsing table's cancel rows.
func Sign(name string) *Test {
	return ofColumn(name, sqltext.QuoteName(name)+" = 1", sqltext.QuoteName(name)+" > 0", sqltext.QuoteName(name)+" != -1")
}

func ofColumn(name, alive string, rejections ...string) *Test {
	return &Test{Columns: []string{name}, alive: rowexpr.Parse(alive, func(c string) bool { return c == name }), rejections: rejections}
}

// when is the test of a condition. A row for which it is NULL is alive.
func when(condition string, table *schema.Table) (*Test, error) {
	text := sqltext.Scan(condition)
	for i := range text.Tokens {
		if volatile.At(text, i) != volatile.Steady || text.Is(i, "arrayJoin") {
			return nil, &Error{
				Cause:  "the rule's deleted_when uses " + text.Raw(i) + ", which is not known to give one value for one row",
				Remedy: "Use only the row's columns, constants and built-in deterministic functions",
			}
		}
	}
	alive := rowexpr.Parse("NOT ifNull("+condition+", 0)", table.Declares)
	overStrings := !slices.ContainsFunc(alive.Columns, func(name string) bool { return !isString.MatchString(table.TypeOf(name)) })
	deleted := alternatives(canonical(condition), overStrings)
	return &Test{Columns: alive.Columns, alive: alive, deleted: deleted, rejections: []string{"NOT " + condition}}, nil
}

// Alive writes a condition that is true of a live row, with the given SQL for each column.
func (t *Test) Alive(column func(name string) string) string { return t.alive.With(column) }
