package forms

import (
	"slices"
	"strconv"

	"chproxy-dedup/internal/schema"
	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/splice"
	"chproxy-dedup/internal/sql/syntax"
)

// Read is one reference to a table, whose plain form is planned.
type Read struct {
	Host
	Document *Document
	Source   *syntax.Source
	Table    *Table
	// Alias is a name that the statement does not use, under which added subqueries read.
	Alias string
	// Pins are the settings that the plain form has in its subquery.
	Pins []Setting
	// HidesKeys says that the rule marks deleted rows. SettlesTies says that a log gives the same one of a key's equal versions each time.
	HidesKeys, SettlesTies bool
	// KeysStay is the operator's word that no key has rows in two partitions.
	KeysStay bool
	// Summed are the columns that a SummingMergeTree may add up.
	Summed []schema.Column
}

// Document is the statement, or the query of a view that it leads to.
type Document struct {
	*bind.Binder
	Editor *splice.Editor
	// Outer leads here, through its source Via if this is a view. Unaltered says that the view's rows arrive as its query gives them.
	Outer     *Document
	Via       *syntax.Source
	Unaltered bool
	// CallsFunctions says that it calls a SQL function, whose body may name its subqueries.
	CallsFunctions bool
}

// Table is what a source names.
type Table struct {
	*schema.Table
	// Stored says that it is a MergeTree table of this server, so that a scan sees the rows that the statement does.
	Stored bool
	// RowKey has the terms for which a read gives one row. Log says that FINAL is not what finds it.
	RowKey keys.Key
	Log    bool
}

// Host is the rewrite, as the forms see it.
type Host interface {
	// Setting returns a value as it is before the statement's own SETTINGS, and whether the server has such a setting.
	Setting(name string) (value string, known bool)
	// MayLack reports whether a setting may have another value anywhere in the statement, and MaySet whether the caller may give it this one.
	MayLack(Setting) bool
	MaySet(Setting) bool
	// TableOf returns nil unless a source names a table whose columns are all known.
	TableOf(*Document, *syntax.Source) *Table
	// PolicyColumns returns what the caller's row policies on a table read. It reports false if that is not known.
	PolicyColumns(*Table) ([]string, bool)
	// MayReadVirtual reports whether the caller may read the virtual columns of the read's table.
	MayReadVirtual() bool
	// MayFilterOn reports whether a filter on one of the columns may reach the table.
	MayFilterOn(columns []string) bool
	// MayWrap reports whether a subquery can take the table's place.
	MayWrap() bool
	// MayReachShards reports whether the statement may take a subquery to the shards of a cluster.
	MayReachShards() bool
	// SQL writes a query for the table's rows.
	SQL(Reading) splice.Fragment
	// Clause writes a SETTINGS clause, or nothing for no settings.
	Clause([]Setting) splice.Fragment
	// Render writes a fragment out with the statement's literals.
	Render(splice.Fragment) string
	// Rows says about how many rows a query reads.
	Rows(query string) uint64
	Pays(Offer) bool
	IsOff(Form) bool
}

// Setting is a setting with a value.
type Setting struct{ Name, Value string }

// Reading is a variation of the plain form.
type Reading struct {
	// Candidates is a condition that is applied before the deduplication. It must be alike for all rows of a key.
	Candidates splice.Fragment
	// Pins are further settings, which win over those of the plain form.
	Pins []Setting
	// Columns are returned too, although * leaves them out.
	Columns []string
	// Stored leaves the deduplication out, and lets no filter or order reach the table but Candidates.
	Stored bool
}

// Choice is how a read is served. With none of its SQL set, the table is read as the statement has it, without deduplication.
type Choice struct {
	Form Form
	// Candidates and Pins are those of a [Reading], and Instead is a whole query for the rows.
	Candidates, Instead splice.Fragment
	Pins                []Setting
	// Sends are settings for the whole statement.
	Sends []Setting
}

// These are short names, since every form writes SQL.
type fragment = splice.Fragment

var raw, compose, join, clause = splice.Raw, splice.Compose, splice.Join, splice.Clause

func number[N int | uint64](n N) fragment { return raw(strconv.FormatUint(uint64(n), 10)) }

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(name string) bool { return slices.Contains(b, name) })
}

// those returns the items that pass a test.
func those[T any](items []T, wanted func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !wanted(item) })
}
