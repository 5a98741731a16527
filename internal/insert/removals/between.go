package removals

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"chproxy-dedup/internal/insert/systables"
	"chproxy-dedup/internal/sql/ddl"
	"chproxy-dedup/internal/upstream/catalog"
)

const (
	commandsQuery   = `SELECT [toString(n), toString(deletes), command] AS fields FROM ` + mutations
	statementsQuery = `SELECT DISTINCT [current_database, head, toString(began), query] AS fields FROM ` + moves
)

// Between returns, for each table that had removals between two states, a condition
// that every removed row met. It reports false if it cannot tell.
func (t *Tracker) Between(ctx context.Context, at systables.Source, before, after State) (_ map[catalog.Name]string, known bool) {
	if after.InDoubt {
		return nil, false
	}
	removed := map[catalog.Name]string{}
	for _, now := range after.tables {
		then := tableState{Table: now.Table}
		if i := slices.IndexFunc(before.tables, func(s tableState) bool { return s.Name == now.Name && s.UUID == now.UUID }); i >= 0 {
			then = before.tables[i]
		}
		var deleted, moved []string
		if now.deletion != then.deletion || now.highest != then.highest {
			if deleted = then.deletionsSince(ctx, at, now.deletion); deleted == nil {
				return nil, false
			}
		}
		if now.move != then.move && !now.Traits().Replicated {
			if moved = then.movesSince(ctx, at, systables.Within(after.at.Sub(before.at)+systables.LogLag)); moved == nil {
				return nil, false
			}
		}
		if conditions := slices.Concat(deleted, moved); conditions != nil {
			removed[now.Name] = "(" + strings.Join(conditions, ") OR (") + ")"
		}
	}
	return removed, true
}

// deletionsSince returns the conditions of the mutations after t, up to the deleting one
// with the number newest. It returns nil if it cannot tell which rows they met.
func (t *tableState) deletionsSince(ctx context.Context, at systables.Source, newest int64) (conditions []string) {
	rows, _ := at.Rows(ctx, fmt.Sprintf(commandsQuery, tableFilter(t.Name)))
	var numbers []int64
	for _, row := range rows {
		n, command := systables.Number(row[0]), row[2]
		if numbers = append(numbers, n); n <= t.mutation || n > newest {
			continue
		}
		// Any other mutation may have changed the values that a later condition saw.
		deletion, ok := ddl.ParseDeletion(command)
		if !ok {
			return nil
		}
		conditions = append(conditions, t.inPartition(deletion.Partition)+" AND ("+deletion.Where+")")
	}
	slices.Sort(numbers)
	if numbers = slices.Compact(numbers); !slices.Contains(numbers, newest) || t.mayHaveMissed(numbers[0], int64(len(numbers))) {
		return nil
	}
	return conditions
}

// movesSince returns a condition for each partition that has left the table after t, or nil if it cannot tell.
func (t *tableState) movesSince(ctx context.Context, at systables.Source, logFilter string) (conditions []string) {
	rows, _ := at.Rows(ctx, fmt.Sprintf(statementsQuery, logFilter))
	for _, row := range rows {
		if alteredTable(row[0], row[1]) != t.Name || systables.Number(row[2]) <= t.move {
			continue
		}
		vacated := ddl.ParseAlter(row[3]).Vacated
		if vacated == nil {
			return nil
		}
		for _, partition := range vacated {
			conditions = append(conditions, t.inPartition(partition))
		}
	}
	return conditions
}

// inPartition returns a condition on rows.
func (t *tableState) inPartition(partition ddl.Partition) string {
	if partition == (ddl.Partition{}) || t.PartitionKey == "" {
		return "1"
	}
	if partition.ID == "" {
		return "ifNull((" + t.PartitionKey + ") = (" + partition.Value + "), 1)"
	}
	// The function takes a key's terms one by one, and gives another id for a tuple of them.
	var terms []string
	for _, term := range t.Partition() {
		terms = append(terms, term.SQL)
	}
	return "partitionId(" + strings.Join(terms, ", ") + ") = " + partition.ID
}
