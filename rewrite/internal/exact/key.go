package exact

import (
	"slices"

	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/policy"
)

// KeyOf returns the terms for which an exact read of a table gives one row: the rule's key, or else the sorting key of
// an engine that collapses rows. Under `partitions: apart` the terms of the partition key follow. It is nil for a table
// that keeps every row.
func KeyOf(rule policy.Read, table *Table) keys.Key {
	var key keys.Key
	for _, name := range rule.Key {
		key = append(key, keys.Column(name))
	}
	switch {
	case key == nil && !table.Collapses():
		return nil
	case key == nil:
		key = slices.Clone(table.Key())
	}
	if rule.Partitions == policy.PartitionsApart && !table.Determines(key, table.PartitionKey) {
		for _, term := range keys.Parse(table.PartitionKey) {
			if !key.Has(term) {
				key = append(key, term)
			}
		}
	}
	return key
}

func (l *leaf) key() keys.Key { return KeyOf(l.rule, l.table) }
