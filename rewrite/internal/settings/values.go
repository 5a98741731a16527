// Package settings tells which values the server's settings may have at each place in a statement,
// and knows the safe value of each one that can defeat FINAL. It edits no SQL.
package settings

import "strings"

// Override is a setting with the value that it must have.
type Override struct{ Name, Value string }

// Setting is a ClickHouse setting as one caller has it.
type Setting struct {
	Value string
	// Unknown says that this version of the server has no such setting.
	Unknown bool
	// Fixed says that the caller may not change it.
	Fixed bool
}

// The settings that can defeat FINAL, with their safe values.
var (
	AcrossPartitions = Override{"do_not_merge_across_partitions_select_final", "0"}
	NoAutomaticMerge = Override{"enable_automatic_decision_for_merging_across_partitions_for_final", "0"}
	LatePruning      = Override{"defer_partition_pruning_after_final", "1"}
	ExactSkipIndexes = Override{"use_skip_indexes_if_final_exact_mode", "1"}
	LateRowPolicy    = Override{"apply_row_policy_after_final", "1"}
	NoSkipIndexes    = Override{"use_skip_indexes_if_final", "0"}
	NoPruning        = Override{"use_partition_pruning", "0"}
	NoConstraints    = Override{"optimize_using_constraints", "0"}
	LateKeyFilter    = Override{"optimize_move_to_prewhere_if_final", "0"}
	NoLazyFinal      = Override{"query_plan_optimize_lazy_final", "0"}
	NoLazyColumns    = Override{"query_plan_optimize_lazy_materialization", "0"}
	NoLayers         = Override{"split_intersecting_parts_ranges_into_layers_final", "0"}
	NoDirectTextRead = Override{"query_plan_direct_read_from_text_index", "0"}
	PlainCasts       = Override{"cast_keep_nullable", "0"}
	GlobalWith       = Override{"enable_global_with_statement", "1"}
	OwnFinal         = Override{"analyzer_compatibility_apply_final_to_all_joined_tables", "0"}
	SharedSnapshot   = Override{"enable_shared_storage_snapshot_in_query", "1"}
	Analyzer         = Override{"allow_experimental_analyzer", "1"}
	analyzerAlias    = Override{"enable_analyzer", "1"}
	LocalReplica     = Override{"prefer_localhost_replica", "1"}
	ScopedWith       = Override{"enable_scopes_for_with_statement", "1"}
)

// dated are the settings whose default was once the unsafe value, which
// `compatibility` brings back.
var dated = []Override{LatePruning, ExactSkipIndexes, LateRowPolicy, OwnFinal, SharedSnapshot, Analyzer, ScopedWith}

// Hazards lists the settings under which FINAL alone can return an old row, each with its safe value.
func Hazards() []Override {
	return []Override{AcrossPartitions, LatePruning, ExactSkipIndexes, LateRowPolicy}
}

// Default returns a setting's default, or "" if that is zero or empty.
func Default(name string) string { return defaults[name] }

// defaults are ClickHouse 26.7's, for the settings read here whose default is not zero or empty.
var defaults = map[string]string{
	"dialect": "clickhouse", GlobalWith.Name: "1", "join_default_strictness": "ALL", "enable_reads_from_query_cache": "1",
	LatePruning.Name: "1", ExactSkipIndexes.Name: "1", LateRowPolicy.Name: "1", NoSkipIndexes.Name: "1", NoPruning.Name: "1",
	LocalReplica.Name: "1", NoAutomaticMerge.Name: "1", SharedSnapshot.Name: "1", Analyzer.Name: "1", analyzerAlias.Name: "1",
	ScopedWith.Name: "1", NoLayers.Name: "1", NoDirectTextRead.Name: "1", "single_join_prefer_left_table": "1",
	"enable_scalar_subquery_optimization": "1", "enable_positional_arguments": "1", NoLazyColumns.Name: "1",
}

// Overflow is a mode that silently drops rows once one of its limits is reached.
type Overflow struct {
	Mode   string
	Limits []string
}

var (
	// ReadOverflows stop a read early, which may then have seen a key's old row and not its new one.
	ReadOverflows = []Overflow{
		{"read_overflow_mode", []string{"max_rows_to_read", "max_bytes_to_read"}},
		{"read_overflow_mode_leaf", []string{"max_rows_to_read_leaf", "max_bytes_to_read_leaf"}},
		{"timeout_overflow_mode", []string{"max_execution_time"}},
		{"timeout_overflow_mode_leaf", []string{"max_execution_time_leaf"}},
	}
	SortLimits  = Overflow{"sort_overflow_mode", []string{"max_rows_to_sort", "max_bytes_to_sort"}}
	GroupLimits = Overflow{"group_by_overflow_mode", []string{"max_rows_to_group_by"}}
	SetLimits   = Overflow{"set_overflow_mode", []string{"max_rows_in_set", "max_bytes_in_set"}}
	OtherLimits = []Overflow{
		{"result_overflow_mode", []string{"max_result_rows", "max_result_bytes"}},
		{"join_overflow_mode", []string{"max_rows_in_join", "max_bytes_in_join"}},
		{"distinct_overflow_mode", []string{"max_rows_in_distinct", "max_bytes_in_distinct"}},
		{"transfer_overflow_mode", []string{"max_rows_to_transfer", "max_bytes_to_transfer"}},
	}
)

// Means reports whether a value as written is the given one. Empty text, or an empty map, is a zero or a default.
func Means(written, value string) bool {
	switch strings.ToLower(written) {
	case "", "{}":
		return value == "0" || value == "throw" || value == "" || value == written
	case "true":
		return value == "1"
	case "false":
		return value == "0"
	}
	return strings.EqualFold(written, value)
}
