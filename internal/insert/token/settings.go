package token

import (
	"regexp"
	"slices"
)

// Pin is a setting that goes with a token, if the server knows it. The server numbers
// the blocks under a token, so a retry that is cut differently loses or repeats rows.
type Pin struct {
	Name, Value string
	Alias       string
	// Vital tells that any other value makes blocks depend on timing or on the
	// server. Without it, another value in the SQL only makes another token.
	Vital bool
}

var (
	// Layout goes with every token.
	Layout = []Pin{
		{Name: "input_format_parallel_parsing", Value: "0", Vital: true},
		{Name: "input_format_max_block_wait_ms", Value: "0", Vital: true},
		// With this on, an upload that is cut off counts as complete.
		{Name: "input_format_connection_handling", Value: "0", Vital: true},
		{Name: "input_format_max_block_size_bytes", Value: "0"},
		{Name: "max_insert_block_size", Value: "1048449", Alias: "max_insert_block_size_rows"},
		{Name: "max_insert_block_size_bytes", Value: "0"},
		{Name: "min_insert_block_size_rows", Value: "1048449"},
		{Name: "min_insert_block_size_bytes", Value: "268402944"},
		{Name: "min_insert_block_size_rows_for_materialized_views", Value: "0"},
		{Name: "min_insert_block_size_bytes_for_materialized_views", Value: "0"},
		{Name: "use_strict_insert_block_limits", Value: "0"},
	}
	// ParquetOrder goes with that format.
	ParquetOrder = Pin{Name: "input_format_parquet_preserve_order", Value: "1", Vital: true}
	// Foreground goes to a Distributed table. In the background each block is an
	// insert of its own under the same token, and a shard drops all but the first.
	Foreground = Pin{Name: "distributed_foreground_insert", Value: "1", Alias: "insert_distributed_sync", Vital: true}
	// Views goes to a table that feeds materialized views.
	Views = Pin{Name: "deduplicate_blocks_in_dependent_materialized_views", Value: "1"}
	// Queue goes with an asynchronous insert, where the server would ignore its token.
	Queue = Pin{Name: "async_insert_deduplicate", Value: "1"}

	pins = slices.Concat(Layout, []Pin{ParquetOrder, Foreground, Views, Queue})
)

// IsPinned reports whether a setting is one of the pins. Only the SQL's value for it is hashed.
func IsPinned(name string) bool {
	return slices.ContainsFunc(pins, func(p Pin) bool { return p.Name == name || p.Alias == name })
}

var (
	// harmless matches the server's settings that change neither the rows nor
	// their blocks. What it misses costs at most a duplicate.
	harmless = regexp.MustCompile(`timeout|thread|memory|cache|bandwidth|execution_|profiler|quorum|keeper|compress|concurren|` +
		`opentelemetry|progress|http_|^(log|send|output_format|network|allow|wait|os|parts_to|max_result)_|` +
		`^(priority|workload|readonly|limit|offset|extremes|result_overflow_mode|max_query_size|max_partitions_per_insert_block|` +
		`min_chunk_bytes_for_parallel_parsing|session_timezone|insert_deduplicate|deduplicate_insert|insert_deduplication_token)$`)
	// shaping matches those that are known to change them.
	shaping = regexp.MustCompile(`^(input_format|format|date_time|cast|bool|type_json|json_type)_|` +
		`^(compatibility|precise_float_parsing|max_block_size|optimize_on_insert|insert_null_as_default|insert_shard_id|` +
		`async_insert|async_insert_max_data_size)$`)
)

// ShapesRows reports whether one of the server's settings is known to change the rows or their blocks.
func ShapesRows(name string) bool { return shaping.MatchString(name) }

// MayShapeRows reports whether one of the server's settings is not known to leave them alone.
func MayShapeRows(name string) bool { return ShapesRows(name) || !harmless.MatchString(name) }
