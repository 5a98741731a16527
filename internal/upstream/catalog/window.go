package catalog

import (
	"context"
	"strconv"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/schema/engine"
)

// Window is how much a table remembers of past inserts.
type Window struct {
	Blocks int           // 0 if the table ignores tokens
	Age    time.Duration // 0 if only Blocks limits it
	// Setting names the table setting behind Blocks. It is empty for an engine that has none.
	Setting string
	// Assumed tells that the table sets no window and the login may not read the server's default.
	Assumed bool
}

// assumedDefaults are the smallest defaults that ClickHouse has had.
var assumedDefaults = map[string]string{
	"non_replicated_deduplication_window":     "0",
	"replicated_deduplication_window":         "100",
	"replicated_deduplication_window_seconds": "3600",
	"finished_mutations_to_keep":              "100",
}

// Window returns a table's deduplication window, from its own settings or the server's defaults.
func (v *View) Window(ctx context.Context, table *Table) (Window, error) {
	if !engine.Of(table.Traits().Family).MergeTree {
		return Window{}, nil
	}
	var window Window
	var failure error
	number := func(name string) int {
		value, ok := table.Settings[name]
		if !ok && failure == nil {
			var defaults *tableDefaults
			if defaults, failure = v.tableDefaults(ctx); failure == nil {
				value, window.Assumed = defaults.values[name], defaults.assumed
			}
		}
		n, _ := strconv.Atoi(value) // what is no number promises no window
		return n
	}
	window.Setting = "non_replicated_deduplication_window"
	if table.Traits().Replicated {
		window.Setting = "replicated_deduplication_window"
		window.Age = time.Duration(number("replicated_deduplication_window_seconds")) * time.Second
	}
	window.Blocks = number(window.Setting)
	return window, failure
}

// MutationsKept returns how many finished mutations system.mutations lists for a table.
func (v *View) MutationsKept(ctx context.Context, table *Table) (int, error) {
	const name = "finished_mutations_to_keep"
	value, own := table.Settings[name]
	if !own {
		defaults, err := v.tableDefaults(ctx)
		if err != nil {
			return 0, err
		}
		value = defaults.values[name]
	}
	return strconv.Atoi(value)
}

type tableDefaults struct {
	values  map[string]string
	assumed bool
}

const defaultsQuery = `SELECT [name, value] AS fields FROM system.merge_tree_settings
 WHERE name IN ('non_replicated_deduplication_window', 'finished_mutations_to_keep')
 UNION ALL SELECT [name, value] FROM system.replicated_merge_tree_settings WHERE startsWith(name, 'replicated_deduplication_window')`

// tableDefaults are in the server's config, and change only when it restarts.
func (v *View) tableDefaults(ctx context.Context) (*tableDefaults, error) {
	return cached(ctx, v, "table defaults", v.RightsSince(ctx, profileAge), (*View).readTableDefaults)
}

func (v *View) readTableDefaults(ctx context.Context) (*tableDefaults, error) {
	rows, err := v.Rows(ctx, nil, defaultsQuery)
	if ch.IsErr(err, proto.ErrAccessDenied) {
		return &tableDefaults{assumedDefaults, true}, nil
	}
	if err != nil {
		return nil, err
	}
	return &tableDefaults{values: pairs(rows)}, nil
}
