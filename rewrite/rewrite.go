package rewrite

import (
	"chproxy-dedup/internal/sql/splice"
	"chproxy-dedup/policy"
	"chproxy-dedup/rewrite/internal/exact"
	"chproxy-dedup/rewrite/internal/settings"
)

// Exact rewrites a statement so that it reads only current rows, from every
// table whose rule is not eventual.
func Exact(request Request) (*Result, error) {
	done, err := exact.Rewrite(exact.Request(request))
	if err != nil {
		return nil, err
	}
	return &Result{
		SQL: done.Template.SQL(), Settings: done.Settings, Reads: done.Reads,
		Volatile: done.Volatile, Expanded: done.Expanded, template: done.Template,
	}, nil
}

// Request is a statement, and the means to learn what it reads. Only SQL,
// Database, Rule and Table are required. An error from a function ends the
// rewrite, unless the function's comment says otherwise.
type Request struct {
	SQL string
	// Database is that of names without one.
	Database string
	// Temporary are the temporary and external tables, which hide real ones.
	Temporary []string

	// Rule gives what is required of a table, such as [policy.Identity.Read].
	Rule func(database, table string) policy.Read
	// Table returns nil for a table that does not exist or cannot be seen.
	Table func(Name) (*Table, error)
	// Matching lists the tables that a Merge table or merge() reads. Without
	// it, such a read fails.
	Matching func(Pattern) ([]Name, error)
	// Feeders lists the materialized views that fill a table, also through a Distributed, Buffer or Alias table.
	// Without it, a rollup that counts old versions or deleted rows goes unnoticed.
	Feeders func(Name) ([]Name, error)
	// Examine is Table for those views and their sources, which the statement does not read. Without it, Table is used.
	Examine func(Name) (*Table, error)
	// Function returns the CREATE FUNCTION of a SQL function, or "" for any other name.
	Function func(name string) (string, error)
	// Param returns a query parameter's value in the Escaped format.
	Param func(name string) (value string, ok bool, err error)
	// Setting describes a setting as it stands before the statement's own
	// SETTINGS. Without it, the server has ClickHouse 26.7's defaults and the
	// user may change them all.
	Setting func(name string) Setting
	// Shards counts a cluster's shards, or returns 0 if it cannot.
	Shards func(cluster string) int
	// Describe has the server analyse a query as the caller. It is how grants
	// and row policies are noticed, and some of its errors are expected.
	// Without it, the caller may read everything and has no row policy, and
	// views return what their queries do.
	Describe func(query string) (Description, error)
	// Rationed reports whether Describe, for a table, would count against the caller's quota. No cheaper form then asks.
	Rationed func(Name) bool
	// Lookup runs a SELECT as the caller, and returns its one row of strings. A DELETE needs it to find the older
	// versions of the rows that it removes, and is refused without it. A Result that used it is good for one statement.
	Lookup func(Lookup) ([]string, error)
	// Cheaper decides whether a form that reads fewer rows is worth its extra
	// pass. Without it none is used. The answer never affects the result's rows.
	Cheaper func(Offer) bool
	// Rows says about how many rows a SELECT reads, as EXPLAIN ESTIMATE does.
	// It sets where a cheaper form gives up. Without it, a million.
	Rows func(query string) uint64
	// FormOff reports whether a cheaper form is turned off for a table, which is
	// named as in [Read.Stored]. Without it, none is.
	FormOff func(table Name, form Form) bool
}

// Result is a statement made exact. It is safe for concurrent use.
type Result struct {
	SQL string
	// Settings must be sent with the SQL, in place of the caller's own.
	Settings []Override
	// Reads has an entry for each table that each reference leads to.
	Reads []Read
	// Volatile says that the answer depends on more than the tables in Reads,
	// such as a table function or a dictionary, or that it may be cut short.
	Volatile bool
	// Expanded says that a query stands in the place of a view or a rollup. The server
	// does not check the caller's right to that name, which Describe has shown.
	Expanded bool

	template *splice.Template
}

// Apply makes the same rewrite of another statement, in a fraction of the
// time. It reports false unless the two differ only in spacing, comments and
// literals that do not affect what is read. The rest of the Request, and the
// answers of its functions, must be unchanged.
func (r *Result) Apply(sql string) (string, bool) { return r.template.Apply(sql) }

// Hazards lists the settings under which FINAL alone can return an old row,
// each with its safe value.
func Hazards() []Override { return settings.Hazards() }
