package forms

import (
	"slices"
)

// Partitions deduplicates only partitions that can pass the filter, and each on its own.
const Partitions Form = "partitions"

const partitionID = "_partition_id"

func partitions(s *site) ([]proposal, *Obstacle) {
	switch {
	case s.Table.PartitionKey == "" || s.own.key.HasColumns(s.partitionColumns()):
		return nil, because("the table has no partitions, or the server tells them apart by itself", "")
	case !s.keysStayUnseen():
		return nil, because("a key may have rows in several partitions", "Set `keys_stay_in_partition: true` if none ever has")
	}
	if obstacle := s.checkExtraPass(); obstacle != nil {
		return nil, obstacle
	}
	p, named := proposal{Choice: Choice{Candidates: s.kept()}}, s.passingPartitions() != nil
	apart := []Setting{{"do_not_merge_across_partitions_select_final", "1"}, {partitionPruning, "0"}}
	switch {
	case !s.Table.Log && s.MaySet(apart[0]) && s.MaySet(apart[1]):
		p.Pins = apart
	case !named && !s.Table.Log:
		return nil, because("this user cannot set "+apart[0].Name+" and "+apart[1].Name, "Give the user readonly = 2, or make them changeable")
	case !named:
		return nil, because("no filter that partitions can be chosen by reaches the table", "Compare the partition key's column with constants")
	}
	// A filter on time that names no partitions is better served by a range.
	p.fallback = !named && slices.ContainsFunc(those(s.conditionsOn(s.own), isMutable), s.isOnTime)
	return []proposal{p}, nil
}

func (s *site) partitionColumns() []string { return s.Table.Partition().Columns() }

// keysStayUnseen reports whether no key leaves its partition, although the server cannot tell.
func (s *site) keysStayUnseen() bool {
	return !s.own.key.HasColumns(s.partitionColumns()) && (s.KeysStay || s.Table.Determines(s.own.key, s.Table.PartitionKey))
}

// passingPartitions is a condition that names the partitions that can pass the filters, if the indexes can tell them.
// It takes each whole. The server's own pruning also skips single parts, and so a key's newest row.
func (s *site) passingPartitions() []fragment {
	pass := s.scanOf(s.own, s.conditionsOn(s.own))
	if !pass.filtersOn(s.partitionColumns(), isAny) || pass.shielded || !pass.mayPrune() || !s.keysStayUnseen() ||
		s.checkExtraPass() != nil || !s.mayNamePartitions() {
		return nil
	}
	if pruning := (Setting{partitionPruning, "1"}); s.MaySet(pruning) { // which the subquery around it may turn off
		pass.off = append(pass.off, pruning)
	}
	pass.conditions = pass.hints()
	id := s.column(partitionID)
	passing := pass.scalar(compose("SELECT groupArray(%s) FROM (%s GROUP BY %s)", raw(partitionID), pass.rows(id), id))
	return []fragment{compose("%s IN (SELECT arrayJoin(%s))", id, passing)}
}

func (s *site) mayNamePartitions() bool { return !s.Table.Has(partitionID) && s.MayReadVirtual() }
