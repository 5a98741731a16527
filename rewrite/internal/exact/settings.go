package exact

import (
	"cmp"
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// The settings that can defeat FINAL, with their safe values.
var (
	acrossPartitions = Override{"do_not_merge_across_partitions_select_final", "0"}
	noAutomaticMerge = Override{"enable_automatic_decision_for_merging_across_partitions_for_final", "0"}
	latePruning      = Override{"defer_partition_pruning_after_final", "1"}
	exactSkipIndexes = Override{"use_skip_indexes_if_final_exact_mode", "1"}
	lateRowPolicy    = Override{"apply_row_policy_after_final", "1"}
	noSkipIndexes    = Override{"use_skip_indexes_if_final", "0"}
	noPruning        = Override{"use_partition_pruning", "0"}
	noConstraints    = Override{"optimize_using_constraints", "0"}
	lateKeyFilter    = Override{"optimize_move_to_prewhere_if_final", "0"}
	noLazyFinal      = Override{"query_plan_optimize_lazy_final", "0"}
	noLazyColumns    = Override{"query_plan_optimize_lazy_materialization", "0"}
	noLayers         = Override{"split_intersecting_parts_ranges_into_layers_final", "0"}
	noDirectTextRead = Override{"query_plan_direct_read_from_text_index", "0"}
	plainCasts       = Override{"cast_keep_nullable", "0"}
	globalWith       = Override{"enable_global_with_statement", "1"}
	ownFinal         = Override{"analyzer_compatibility_apply_final_to_all_joined_tables", "0"}
	sharedSnapshot   = Override{"enable_shared_storage_snapshot_in_query", "1"}
	analyzer         = Override{"allow_experimental_analyzer", "1"}
	analyzerAlias    = Override{"enable_analyzer", "1"}
	scopedWith       = Override{"enable_scopes_for_with_statement", "1"}
)

// dated are the settings whose default was once the unsafe value, which
// `compatibility` brings back.
var dated = []Override{latePruning, exactSkipIndexes, lateRowPolicy, ownFinal, sharedSnapshot, analyzer, scopedWith}

// defaults are ClickHouse 26.7's, for the settings read here whose default is not zero or empty.
var defaults = map[string]string{
	"dialect": "clickhouse", globalWith.Name: "1", "join_default_strictness": "ALL", "enable_reads_from_query_cache": "1",
	latePruning.Name: "1", exactSkipIndexes.Name: "1", lateRowPolicy.Name: "1", noSkipIndexes.Name: "1", noPruning.Name: "1",
	localReplica.Name: "1", noAutomaticMerge.Name: "1", sharedSnapshot.Name: "1", analyzer.Name: "1", analyzerAlias.Name: "1",
	scopedWith.Name: "1", noLayers.Name: "1", noDirectTextRead.Name: "1", "single_join_prefer_left_table": "1",
	"enable_scalar_subquery_optimization": "1", "enable_positional_arguments": "1", noLazyColumns.Name: "1",
}

// overflow is a mode that silently drops rows once one of its limits is reached.
type overflow struct {
	mode   string
	limits []string
}

var (
	// A read that stops early may have seen a key's old row and not its new one.
	readOverflows = []overflow{
		{"read_overflow_mode", []string{"max_rows_to_read", "max_bytes_to_read"}},
		{"read_overflow_mode_leaf", []string{"max_rows_to_read_leaf", "max_bytes_to_read_leaf"}},
		{"timeout_overflow_mode", []string{"max_execution_time"}},
		{"timeout_overflow_mode_leaf", []string{"max_execution_time_leaf"}},
	}
	sortLimits  = overflow{"sort_overflow_mode", []string{"max_rows_to_sort", "max_bytes_to_sort"}}
	groupLimits = overflow{"group_by_overflow_mode", []string{"max_rows_to_group_by"}}
	setLimits   = overflow{"set_overflow_mode", []string{"max_rows_in_set", "max_bytes_in_set"}}
	otherLimits = []overflow{
		{"result_overflow_mode", []string{"max_result_rows", "max_result_bytes"}},
		{"join_overflow_mode", []string{"max_rows_in_join", "max_bytes_in_join"}},
		{"distinct_overflow_mode", []string{"max_rows_in_distinct", "max_bytes_in_distinct"}},
		{"transfer_overflow_mode", []string{"max_rows_to_transfer", "max_bytes_to_transfer"}},
	}
)

// means reports whether a value as written is the given one. Empty text, or an empty map, is a zero or a default.
func means(written, value string) bool {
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

// settings tells which values the settings may have within a text.
type settings struct {
	*names
	// outer belongs to the text that leads here, and within is the SELECT of it that does.
	outer  *settings
	within *syntax.Select
	// clauses has the entries of every SETTINGS clause by name, and shared those that govern the whole text.
	clauses map[string][]sqltext.Setting
	shared  []sqltext.Setting
	// unsafe remembers the answers of mayLack.
	unsafe map[Override]bool
}

// written returns a value from a SETTINGS clause.
func (st *settings) written(setting sqltext.Setting) string {
	st.bound.Spelling(syntax.Span{First: setting.First, End: setting.Last + 1}) // which Value comes from
	switch {
	case setting.Param:
		return st.parameter(setting.Value)
	case setting.Default:
		return defaults[setting.Name]
	}
	return setting.Value
}

// mayLack reports whether a setting may have another value anywhere in the
// statement. Which SETTINGS clause governs which SELECT differs between
// versions, so any of them counts. A setting that the server lacks counts as off.
func (st *settings) mayLack(safe Override) bool {
	lacks, known := st.unsafe[safe]
	if known {
		return lacks
	}
	if st.outer != nil {
		lacks = st.outer.mayLack(safe)
	} else {
		lacks = !means(st.Setting(safe.Name).Value, safe.Value)
	}
	lacks = lacks || st.writesOther(safe) || len(st.clauses["compatibility"]) > 0 && slices.Contains(dated, safe) ||
		st.detached && slices.Contains(Hazards(), safe)
	st.unsafe[safe] = lacks
	return lacks
}

// mayHave reports whether any of the settings may be other than zero or empty.
func (st *settings) mayHave(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return st.mayLack(Override{name, "0"}) })
}

func (st *settings) mayDrop(o overflow) bool {
	return st.mayLack(Override{o.mode, "throw"}) && st.mayHave(o.limits...)
}

// mayUseOldAnalyzer is false for a server without the setting, which has only the new analyzer, as 26.9 does.
func (st *settings) mayUseOldAnalyzer() bool {
	return slices.ContainsFunc(analyzerNames, func(on Override) bool { return !st.Setting(on.Name).Unknown && st.mayLack(on) })
}

var analyzerNames = []Override{analyzer, analyzerAlias}

// usesOldAnalyzer is for where a wrong guess either way changes the result's columns.
func (st *settings) usesOldAnalyzer(s *syntax.Select) bool {
	return slices.ContainsFunc(analyzerNames, func(on Override) bool {
		value := st.effective(s, on.Name)
		return !st.Setting(on.Name).Unknown && value != "" && means(value, "0")
	})
}

// maySet reports whether the server accepts a setting from this caller.
func (st *settings) maySet(o Override) bool {
	setting := st.Setting(o.Name)
	return !setting.Unknown && (!setting.Fixed || means(setting.Value, o.Value))
}

// effective returns a setting's value within one SELECT.
func (st *settings) effective(s *syntax.Select, name string) string {
	last := func(list []sqltext.Setting) (string, bool) {
		for _, setting := range slices.Backward(list) {
			if setting.Name == name {
				return st.written(setting), true
			}
		}
		return "", false
	}
	if len(st.clauses[name]) > 0 {
		for ; s != nil; s = s.Parent {
			if value, ok := last(s.Settings); ok {
				return value
			}
		}
		if value, ok := last(st.shared); ok {
			return value
		}
	}
	if st.outer != nil {
		return st.outer.effective(st.within, name)
	}
	return st.Setting(name).Value
}

// force gives a setting a value throughout the statement, if the caller may.
func (st *settings) force(o Override) bool {
	if !st.maySet(o) {
		return false
	}
	st.forced[o.Name] = o.Value
	if !means(st.Setting(o.Name).Value, o.Value) {
		st.override(o.Name, o.Value)
	}
	return true
}

// neutraliseWritten corrects the SETTINGS clauses, which would beat the request's settings.
func (st *settings) neutraliseWritten() (corrected bool) {
	for name, value := range st.forced {
		for _, setting := range st.clauses[name] {
			if means(st.written(setting), value) {
				continue
			}
			safe := raw(settingValue(value))
			if setting.Alone {
				safe = compose("%s = %s", raw(name), safe)
			}
			st.Replace(syntax.Span{First: setting.First, End: setting.Last + 1}, safe)
			corrected = true
		}
	}
	return corrected
}

func settingValue(value string) string {
	if value == "0" || value == "1" || value == "{}" {
		return value
	}
	return sqltext.QuoteString(value)
}

// settingsClause pins settings within one subquery, where nothing can override them.
func settingsClause(pins []Override) fragment {
	pins = slices.Clone(pins)
	slices.SortFunc(pins, func(a, b Override) int { return cmp.Compare(a.Name, b.Name) })
	var entries []fragment
	for _, pin := range slices.Compact(pins) {
		entries = append(entries, raw(pin.Name+" = "+settingValue(pin.Value)))
	}
	return clause("SETTINGS", entries, ", ")
}

func fixedSetting(o Override, effect string) *Refusal {
	return &Refusal{
		Reason: ReasonSetting,
		Cause:  effect + ", and this user cannot set " + o.Name,
		Remedy: "Give the user's profile " + o.Name + " = " + settingValue(o.Value) + ", or make that setting changeable",
	}
}

// writesOther reports whether a SETTINGS clause of this text gives a setting another value.
func (st *settings) writesOther(safe Override) bool {
	return slices.ContainsFunc(st.clauses[safe.Name], func(setting sqltext.Setting) bool { return !means(st.written(setting), safe.Value) })
}
