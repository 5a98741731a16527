package catalog

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"chproxy-dedup/internal/schema"
	"chproxy-dedup/internal/sql/sqltext"
)

// These are the catalog's answers.
type (
	Name    = schema.Name
	Table   = schema.Table
	Column  = schema.Column
	Pattern = schema.Pattern
)

// stampColumn changes with a table's definition, and costs the server a tenth of printing that.
// The time is in whole seconds, so a table that has just changed has no stamp yet. Nor has
// one without a file, or one that takes its columns from another.
const stampColumn = `if(toUInt32(metadata_modification_time) BETWEEN 1 AND toUInt32(now()) - 2 AND engine != 'Alias',
  toString(cityHash64(toString(uuid), engine, metadata_modification_time, metadata_version, dependencies_database, dependencies_table)), '')`

const tablesQuery = `SELECT arrayConcat(['table', ` + stampColumn + `,
  database, name, toString(uuid), engine, engine_full, sorting_key, primary_key,
  partition_key, sampling_key, create_table_query, as_select], dependencies_database, dependencies_table) AS fields
 FROM system.tables WHERE NOT is_temporary AND database %[1]s AND name %[2]s
 UNION ALL SELECT ['column', database, table, toString(position), name, type, default_kind, default_expression]
 FROM system.columns WHERE database %[1]s AND table %[2]s`

// namesPerQuery keeps a query's text and time small.
const namesPerQuery = 1000

// stamped is a definition with the value of stampColumn.
type stamped struct {
	table *Table
	stamp string
}

// readTables leaves out those that are not there.
func (v *View) readTables(ctx context.Context, names []Name) (map[Name]stamped, error) {
	found := make(map[Name]stamped, len(names))
	for some := range slices.Chunk(slices.SortedFunc(slices.Values(names), Name.Compare), namesPerQuery) {
		databases, tables := nameFilters(some)
		rows, err := v.Rows(ctx, nil, fmt.Sprintf(tablesQuery, databases, tables))
		if err != nil {
			return nil, err
		}
		columns := map[Name][][]string{}
		for _, row := range rows {
			if row[0] == "column" {
				name := Name{Database: row[1], Table: row[2]}
				columns[name] = append(columns[name], row[3:])
			}
		}
		for _, row := range rows {
			if _, asked := slices.BinarySearchFunc(some, Name{Database: row[2], Table: row[3]}, Name.Compare); row[0] == "table" && asked {
				table := newTable(row[2:], newColumns(columns[Name{Database: row[2], Table: row[3]}]))
				found[table.Name] = stamped{table, row[1]}
			}
		}
	}
	return found, nil
}

// nameFilters returns two conditions, which the server applies before it opens a table. For an equality, newer ones list no others.
func nameFilters(names []Name) (databases, tables string) {
	list := func(part func(Name) string) string {
		var parts []string
		for _, name := range names {
			parts = append(parts, part(name))
		}
		slices.Sort(parts)
		if parts = slices.Compact(parts); len(parts) == 1 {
			return "= " + sqltext.QuoteString(parts[0])
		}
		return "IN (" + quotedList(parts, sqltext.QuoteString) + ")"
	}
	return list(func(n Name) string { return n.Database }), list(func(n Name) string { return n.Table })
}

func newTable(row []string, columns []Column) *Table {
	dependents := row[11:]
	return schema.New(Table{
		Name: Name{Database: row[0], Table: row[1]}, UUID: row[2], Engine: row[3], EngineFull: row[4],
		SortingKey: row[5], PrimaryKey: row[6], PartitionKey: row[7], SamplingKey: row[8],
		Definition: row[9], Query: row[10], Columns: columns,
		Dependents: zipNames(dependents[:len(dependents)/2], dependents[len(dependents)/2:]),
	})
}

func zipNames(databases, tables []string) []Name {
	var names []Name
	for i := range min(len(databases), len(tables)) {
		names = append(names, Name{Database: databases[i], Table: tables[i]})
	}
	slices.SortFunc(names, Name.Compare)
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
		columns[i] = Column{Name: row[1], Type: row[2], Kind: row[3], DefaultExpression: row[4]}
	}
	return columns
}
