package rewrite

import (
	"chproxy-dedup/internal/schema"
	"chproxy-dedup/rewrite/internal/exact"
	"chproxy-dedup/rewrite/internal/settings"
)

// Name identifies a table by its Database and its Table.
type Name = schema.Name

// Table is the shape of a table or view, as system.tables has it. A table with
// rows needs its Name, Engine, EngineArgs, SortingKey, PartitionKey and Columns,
// and a view its Query. [schema.Table] lists the other fields.
type Table = schema.Table

// Column is the Name and Type of a column. Its Kind is the default_kind of
// system.columns, such as MATERIALIZED.
type Column = schema.Column

// Pattern selects the tables of a Database by the regular expression Table.
// Database is one too if DatabaseIsRegexp is set.
type Pattern = schema.Pattern

// Setting is the Value of a ClickHouse setting for one caller. It is Unknown if
// the server has no such setting, and Fixed if the caller may not change it.
type Setting = settings.Setting

// Override is the Name of a setting and the Value that it must have.
type Override = settings.Override

// Description has the Columns of a query and the RowFilters that the server applies to it.
type Description = exact.Description

// Lookup is the SQL of a SELECT, with the Database and the Settings that it is to run with.
type Lookup = exact.Lookup

// RowFilter is the Condition of a row policy, and the Columns that it may read.
type RowFilter = exact.RowFilter

// ErrUnanswered is what an error of [Request.Describe] wraps when the server could not be asked, or was too
// busy to say. It ends the rewrite. Any other error means that the server rejects the query from this caller.
var ErrUnanswered = exact.ErrUnanswered

// Read tells what was done about one Table: the Rule that applies, the Strategy
// and Form that were used, and the Reason. Passed is set if the rule waived a
// refusal, and the read is then not exact. [exact.Read] lists the other fields.
type Read = exact.Read

// Refusal is the error that says why a statement cannot be made exact. It names
// the Table, and has a Cause and a Remedy for people. Its Reason is for programs,
// and is one of the words in snake_case that the manual lists.
type Refusal = exact.Refusal

// The reasons for a refusal that have a name in Go.
const (
	// ReasonMutation is for a statement that changes rows, and could change the wrong ones.
	ReasonMutation = exact.ReasonMutation
	// ReasonPartitions is for a table whose rule says `partitions: undecided`.
	ReasonPartitions = exact.ReasonPartitions
	// ReasonRollup is for a table whose materialized view counts old versions or deleted rows.
	ReasonRollup = exact.ReasonRollup
	// ReasonSyntax is for a statement in which a second parser finds a table that the rewrite did not.
	ReasonSyntax = exact.ReasonSyntax
)
