package schema

import (
	"slices"

	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/policy"
)

// RowKey returns the terms for which an exact read gives one row: the rule's key, or else the sorting key of an engine
// that collapses rows. Under `partitions: apart` the terms of the partition key follow. It is nil if every row counts.
func (t *Table) RowKey(rule policy.Read) keys.Key {
	var key keys.Key
	for _, name := range rule.Key {
		key = append(key, keys.Column(name))
	}
	switch {
	case key == nil && !t.Collapses():
		return nil
	case key == nil:
		key = slices.Clone(t.Key())
	}
	if rule.Partitions == policy.PartitionsApart && !t.Determines(key, t.PartitionKey) {
		for _, term := range t.Partition() {
			if !key.Has(term) {
				key = append(key, term)
			}
		}
	}
	return key
}

// SpansPartitions reports whether the definition lets a key have rows in several partitions.
func (t *Table) SpansPartitions(rule policy.Read) bool {
	rule.Partitions = ""
	return (t.Collapses() || len(rule.Key) > 0) && t.PartitionKey != "" && !t.Determines(t.RowKey(rule), t.PartitionKey)
}
