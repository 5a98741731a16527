package insert

import (
	"slices"
	"strings"

	"chproxy-dedup/internal/proxy/statement"
)

// pin is a setting that every tokened insert is sent with, if the server knows
// it. The values are part of the token's format: the server numbers blocks
// under a token, so a retry that is cut differently loses or repeats rows.
type pin struct {
	name, value string
	alias       string
	// vital tells that any other value makes blocks depend on timing or on the
	// server. Without it, another value in the SQL only makes another token.
	vital bool
}

var (
	layoutPins = []pin{
		{name: "input_format_parallel_parsing", value: "0", vital: true},
		{name: "input_format_max_block_wait_ms", value: "0", vital: true},
		// With this on, an upload that is cut off counts as complete.
		{name: "input_format_connection_handling", value: "0", vital: true},
		{name: "input_format_max_block_size_bytes", value: "0"},
		{name: "max_insert_block_size", value: "1048449", alias: "max_insert_block_size_rows"},
		{name: "max_insert_block_size_bytes", value: "0"},
		{name: "min_insert_block_size_rows", value: "1048449"},
		{name: "min_insert_block_size_bytes", value: "268402944"},
		{name: "min_insert_block_size_rows_for_materialized_views", value: "0"},
		{name: "min_insert_block_size_bytes_for_materialized_views", value: "0"},
		{name: "use_strict_insert_block_limits", value: "0"},
	}
	parquetPin = pin{name: "input_format_parquet_preserve_order", value: "1", vital: true}
	// In the background each block is an insert of its own under the same token, and all but one are dropped.
	foregroundPin = pin{name: "distributed_foreground_insert", value: "1", alias: "insert_distributed_sync", vital: true}
	viewsPin      = pin{name: "deduplicate_blocks_in_dependent_materialized_views", value: "1"}
	asyncPin      = pin{name: "async_insert_deduplicate", value: "1"}
	// unqueuedPin is not among allPins: the client's own async_insert has always been part of the token.
	unqueuedPin = pin{name: "async_insert", value: "0"}

	allPins = slices.Concat(layoutPins, []pin{parquetPin, foregroundPin, viewsPin, asyncPin})
)

func isPinned(name string) bool {
	return slices.ContainsFunc(allPins, func(p pin) bool { return p.name == name || p.alias == name })
}

// pins returns the settings that a token needs here, and where it still falls short.
func (s settings) pins(graph *Graph, format string) ([]statement.Setting, []Hazard) {
	wanted, hazards := s.deduplicationPins(graph)
	wanted = append(wanted, layoutPins...)
	if strings.EqualFold(format, "Parquet") {
		wanted = append(wanted, parquetPin)
	}
	if graph.distributed {
		wanted = append(wanted, foregroundPin)
	}
	var pinned []statement.Setting
	for _, p := range wanted {
		for _, name := range []string{p.name, p.alias} {
			if value, inText := s.text[name]; inText && p.vital && (value == asDefault || isOff(value) != isOff(p.value)) {
				hazards = append(hazards, Hazard{
					Reason: clientSettings, Unsafe: true,
					Cause:  "the statement sets " + name + ", and a token is safe only with " + p.value,
					Remedy: "Remove it from the SETTINGS clause",
				})
			}
		}
		for _, name := range []string{p.name, p.alias} {
			if _, known := s.server.Settings[name]; known && (name == p.name || s.needsAlias(p)) {
				pinned = append(pinned, statement.Setting{Name: name, Value: p.value})
			}
		}
	}
	return pinned, hazards
}

// needsAlias reports whether the server lacks the pin's name, or the request sets it under the other one.
func (s settings) needsAlias(p pin) bool {
	_, known := s.server.Settings[p.name]
	_, aliased := s.stmt.Setting(p.alias)
	return !known || aliased
}

// mayQueue reports whether the server may put the insert in a batch with others.
func (s settings) mayQueue(graph *Graph) bool {
	return s.isOn("async_insert") || slices.ContainsFunc(graph.Stores, func(store Store) bool {
		return !isOff(store.Table.Settings["async_insert"])
	})
}

// queueMixesTokens reports whether a whole batch would go under the token of its
// first insert, so that a retry which leads one takes the others' rows with it:
//
//	INSERT INTO distributed SETTINGS insert_deduplication_token = 'a' VALUES (1) -- flushed, and then in one batch:
//	INSERT INTO distributed SETTINGS insert_deduplication_token = 'a' VALUES (1)
//	INSERT INTO distributed SETTINGS insert_deduplication_token = 'b' VALUES (2) -- dropped
func (s settings) queueMixesTokens(graph *Graph) bool {
	return graph.sharded && s.isOn("async_insert") || s.mayQueue(graph) && graph.hasUnreplicatedStore() && !s.server.AtLeast(26, 2)
}

// asksForQueue tells the client's or the operator's wish from the server's default.
func (s settings) asksForQueue() bool {
	return s.chosen("async_insert") || s.server.Settings["async_insert"].Changed || !s.server.AtLeast(26, 2) ||
		!s.isOn("wait_for_async_insert") || !s.server.Accepts(unqueuedPin.name, unqueuedPin.value)
}

// deduplicationPins turns deduplication on where this version leaves it off.
func (s settings) deduplicationPins(graph *Graph) (wanted []pin, hazards []Hazard) {
	async := s.mayQueue(graph)
	if async && (s.value("deduplicate_insert") != "enable" || s.value("compatibility") != "") {
		wanted = append(wanted, asyncPin)
	}
	switch {
	case !s.queueMixesTokens(graph):
	case s.asksForQueue():
		hazards = append(hazards, Hazard{
			Reason: asyncInsert, Unsafe: !s.keepsRepeats, Remedy: "Set async_insert = 0 for this table",
			Cause: "the server would flush a whole batch of asynchronous inserts under one token",
		})
	default:
		wanted = append(wanted, unqueuedPin)
	}
	if !graph.views {
		return wanted, hazards
	}
	inText, overridden := s.text[viewsPin.name]
	switch {
	case !s.server.AtLeast(24, 7):
		hazards = append(hazards, Hazard{
			Reason: viewDeduplication, Unsafe: s.isOn(viewsPin.name), Cause: "before 24.7, blocks from different views can share a token",
		})
	case async && !s.server.AtLeast(26, 2):
		hazards = append(hazards, Hazard{Reason: viewDeduplication, Cause: "before 26.2, views do not deduplicate asynchronous inserts"})
	case overridden && (isOff(inText) || inText == asDefault):
		hazards = append(hazards, Hazard{
			Reason: viewDeduplication, Cause: "the statement sets " + viewsPin.name, Remedy: "Remove it from the SETTINGS clause",
		})
	case s.text["compatibility"] != "" && !overridden:
		// The server ignores a pin that changes nothing, and then lets this setting undo it.
		hazards = append(hazards, Hazard{
			Reason: viewDeduplication, Cause: "the statement sets compatibility", Remedy: "Send it as a setting of the request instead",
		})
		wanted = append(wanted, viewsPin)
	default:
		wanted = append(wanted, viewsPin)
	}
	return wanted, hazards
}
