package catalog

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"chproxy-dedup/internal/sqltext"
)

// Name identifies a table.
type Name struct{ Database, Table string }

// String gives database.table, unquoted, as policies and metrics write it.
func (n Name) String() string { return n.Database + "." + n.Table }

// SQL gives the name quoted.
func (n Name) SQL() string { return sqltext.QuoteName(n.Database) + "." + sqltext.QuoteName(n.Table) }

// Table is a table, view or dictionary. Keys and arguments are SQL text as the server prints it.
type Table struct {
	Database, Name string
	UUID           string
	Engine         string // such as ReplicatedReplacingMergeTree
	EngineFull     string
	// Family is Engine without Replicated or Shared, and Replicated tells that one was there.
	Family     string
	Replicated bool
	// EngineArgs are those of Family: without the Keeper path and replica name.
	EngineArgs []string
	Settings   map[string]string // the table's own, without quotes

	SortingKey, PrimaryKey, PartitionKey, SamplingKey string
	// Columns are those on which the login has a grant, in order.
	Columns []Column
	// CreateQuery is empty if the server hides the definition.
	CreateQuery, AsSelect string

	// Target holds the rows of a materialized view (its inner table, if it has
	// no TO), or is the table behind a Buffer, Alias or Distributed table. It
	// is the zero value for other engines, and where the definition does not say.
	// A Distributed table may leave the database to each shard, and so empty.
	Target Name
	// Cluster and ShardingKey are those of a Distributed table.
	Cluster, ShardingKey string
	// Children select the tables of a Merge table.
	Children *Pattern
	// Dependents are the materialized views that an insert here feeds, visible or not.
	Dependents []Name
}

// Column is one column of a table.
type Column struct {
	Name, Type string
	// DefaultKind is empty, DEFAULT, MATERIALIZED, ALIAS or EPHEMERAL.
	DefaultKind, DefaultExpression string
}

// ID returns the table's full name.
func (t *Table) ID() Name { return Name{t.Database, t.Name} }

// Table returns nil if there is no such table or the login cannot see it.
// That answer is never cached, so a new table shows on first use.
func (v *View) Table(ctx context.Context, database, name string) (*Table, error) {
	return v.TableSince(ctx, Name{database, name}, time.Time{})
}

// TableSince is Table from a lookup that began after since.
func (v *View) TableSince(ctx context.Context, name Name, since time.Time) (*Table, error) {
	return cached(ctx, entryKey{v, topicTable, name.Database, name.Table}, since, readTable)
}

func readTable(ctx context.Context, key entryKey) (*Table, error) {
	database, name := sqltext.QuoteString(key.database), sqltext.QuoteString(key.name)
	tables, err := key.view.readTables(ctx, "database = "+database+" AND name = "+name, "database = "+database+" AND table = "+name)
	if len(tables) == 0 {
		return nil, err
	}
	return tables[0], nil
}

// Tables returns every visible table outside the server's own databases, in
// order of name. It is for commands: nothing is cached.
func (v *View) Tables(ctx context.Context) ([]*Table, error) {
	const perQuery = 1000
	listing, err := v.readListing(ctx, "database NOT IN ('system', 'INFORMATION_SCHEMA', 'information_schema')")
	if err != nil {
		return nil, err
	}
	var all []*Table
	for names := listing.Names; len(names) > 0; {
		n := 1
		for n < min(len(names), perQuery) && names[n].Database == names[0].Database {
			n++
		}
		database, first, last := sqltext.QuoteString(names[0].Database), sqltext.QuoteString(names[0].Table), sqltext.QuoteString(names[n-1].Table)
		between := func(column string) string {
			return fmt.Sprintf("database = %s AND %s BETWEEN %s AND %s", database, column, first, last)
		}
		tables, err := v.readTables(ctx, between("name"), between("table"))
		if err != nil {
			return nil, err
		}
		all, names = append(all, tables...), names[n:]
	}
	return all, nil
}

const tablesQuery = `SELECT arrayConcat(['table', database, name, toString(uuid), engine, engine_full, sorting_key, primary_key,
  partition_key, sampling_key, create_table_query, as_select], dependencies_database, dependencies_table) AS fields
 FROM system.tables WHERE NOT is_temporary AND %s
 UNION ALL SELECT ['column', database, table, toString(position), name, type, default_kind, default_expression]
 FROM system.columns WHERE %s`

func (v *View) readTables(ctx context.Context, tableFilter, columnFilter string) ([]*Table, error) {
	rows, err := v.list(ctx, fmt.Sprintf(tablesQuery, tableFilter, columnFilter))
	if err != nil {
		return nil, err
	}
	var tables []*Table
	columnRows := map[Name][][]string{}
	for _, row := range rows {
		if row[0] == "table" {
			tables = append(tables, newTable(row[1:]))
		} else {
			name := Name{row[1], row[2]}
			columnRows[name] = append(columnRows[name], row[3:])
		}
	}
	for _, table := range tables {
		table.Columns = newColumns(columnRows[table.ID()])
	}
	slices.SortFunc(tables, func(a, b *Table) int { return compareNames(a.ID(), b.ID()) })
	return tables, nil
}

func newTable(row []string) *Table {
	t := &Table{
		Database: row[0], Name: row[1], UUID: row[2], Engine: row[3], EngineFull: row[4],
		SortingKey: row[5], PrimaryKey: row[6], PartitionKey: row[7], SamplingKey: row[8],
		CreateQuery: row[9], AsSelect: row[10],
	}
	dependents := row[11:]
	t.Dependents = zipNames(dependents[:len(dependents)/2], dependents[len(dependents)/2:])
	t.readDefinition()
	return t
}

func zipNames(databases, tables []string) []Name {
	var names []Name
	for i := range min(len(databases), len(tables)) {
		names = append(names, Name{databases[i], tables[i]})
	}
	slices.SortFunc(names, compareNames)
	return names
}

func newColumns(rows [][]string) []Column {
	position := func(row []string) int {
		n, _ := strconv.Atoi(row[0]) // the server printed it from an integer
		return n
	}
	slices.SortFunc(rows, func(a, b []string) int { return cmp.Compare(position(a), position(b)) })
	columns := make([]Column, len(rows))
	for i, row := range rows {
		columns[i] = Column{Name: row[1], Type: row[2], DefaultKind: row[3], DefaultExpression: row[4]}
	}
	return columns
}

func compareNames(a, b Name) int {
	return cmp.Or(cmp.Compare(a.Database, b.Database), cmp.Compare(a.Table, b.Table))
}
