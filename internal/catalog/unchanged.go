package catalog

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/sqltext"
)

type definitions map[Name]definition

type definition struct {
	createQuery string
	dependents  []Name
}

// Unchanged asks the server now whether the tables, of which there must be
// some, still have these definitions and dependents. It errs towards false.
// Concurrent calls about the same tables share their queries.
func (v *View) Unchanged(ctx context.Context, tables []*Table) (bool, error) {
	var databases, names []string
	for _, table := range tables {
		databases, names = append(databases, sqltext.QuoteString(table.Database)), append(names, sqltext.QuoteString(table.Name))
	}
	found, err := current(ctx, entryKey{v, topicDefinitions, strings.Join(databases, ","), strings.Join(names, ",")}, readDefinitions)
	if err != nil {
		return false, err
	}
	return !slices.ContainsFunc(tables, func(table *Table) bool {
		now, exists := (*found)[table.ID()]
		return !exists || now.createQuery != table.CreateQuery || !slices.Equal(now.dependents, table.Dependents)
	}), nil
}

// definitionsQuery runs for every insert. It does without the cost of oneRow,
// since a row that a limit takes away only counts as a change.
const definitionsQuery = `SELECT database, name, create_table_query, dependencies_database, dependencies_table
 FROM system.tables WHERE database IN (%s) AND name IN (%s)`

func readDefinitions(ctx context.Context, key entryKey) (*definitions, error) {
	found := definitions{}
	var database, name, createQuery proto.ColStr
	databases, tables := new(proto.ColStr).Array(), new(proto.ColStr).Array()
	_, err := key.view.lookUp(ctx, fmt.Sprintf(definitionsQuery, key.database, key.name),
		proto.Results{{Data: &database}, {Data: &name}, {Data: &createQuery}, {Data: databases}, {Data: tables}},
		func(i int) {
			found[Name{database.Row(i), name.Row(i)}] = definition{createQuery.Row(i), zipNames(databases.Row(i), tables.Row(i))}
		})
	if err != nil && !hitLimit(err) {
		return nil, fmt.Errorf("read the catalog: %w", err)
	}
	return &found, nil
}
