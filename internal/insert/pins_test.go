package insert

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"chproxy-dedup/internal/insert/token"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/upstream/catalog"
)

// No older server can run here, so these are described by the settings that they know.
func TestPinsFollowTheServersVersion(t *testing.T) {
	replicated := []Store{{Table: &catalog.Table{Engine: "ReplicatedMergeTree"}}}
	for name, c := range map[string]struct {
		major, minor int
		known        map[string]string
		graph        Graph
		pinned       []string
		hazards      []Reason
		unsafe       bool
	}{
		"old name": {
			major: 23, minor: 8, known: map[string]string{"insert_distributed_sync": "0", "max_insert_block_size": "1"},
			graph:  Graph{distributed: true},
			pinned: []string{"max_insert_block_size", "insert_distributed_sync"},
		},
		"views before 24.7": {
			major: 24, minor: 3, known: map[string]string{token.Views.Name: "1"}, graph: Graph{views: true},
			hazards: []Reason{viewDeduplication}, unsafe: true,
		},
		"views since 24.7": {
			major: 24, minor: 8, known: map[string]string{token.Views.Name: "0", token.Queue.Name: "0"}, graph: Graph{views: true},
			pinned: []string{token.Views.Name},
		},
		"async with views": {
			major: 25, minor: 8, known: map[string]string{token.Views.Name: "0", token.Queue.Name: "0", "async_insert": "1"},
			graph:  Graph{views: true, Stores: replicated},
			pinned: []string{token.Queue.Name}, hazards: []Reason{viewDeduplication},
		},
		"async by the table, unreplicated": {
			major: 25, minor: 8, known: map[string]string{token.Queue.Name: "0"},
			graph:  Graph{Stores: []Store{{Table: &catalog.Table{Settings: map[string]string{"async_insert": "1"}}}}},
			pinned: []string{token.Queue.Name}, hazards: []Reason{asyncInsert}, unsafe: true,
		},
		"async today": {
			major: 26, minor: 7, known: map[string]string{token.Views.Name: "1", token.Queue.Name: "0", "async_insert": "1", "deduplicate_insert": "enable"},
			graph: Graph{views: true, Stores: replicated}, pinned: []string{token.Views.Name},
		},
	} {
		s := settings{stmt: new(statement.Statement), server: &catalog.Server{Major: c.major, Minor: c.minor, Settings: map[string]catalog.Setting{}}}
		for name, value := range c.known {
			s.server.Settings[name] = catalog.Setting{Value: value}
		}
		s.insists = true
		pins, hazards := s.pins(&c.graph, "TSV")
		var pinned []string
		for _, pin := range pins {
			pinned = append(pinned, pin.Name)
		}
		var reasons []Reason
		for _, hazard := range hazards {
			reasons = append(reasons, hazard.Reason)
		}
		if diff := cmp.Diff(c.pinned, pinned) + cmp.Diff(c.hazards, reasons); diff != "" || slices.ContainsFunc(hazards, func(h Hazard) bool { return h.Unsafe }) != c.unsafe {
			t.Errorf("%s: %v\n%s", name, hazards, diff)
		}
	}
}

func TestOnlySettingsThatCanMatterIdentifyAnInsert(t *testing.T) {
	s := settings{
		server: &catalog.Server{Settings: map[string]catalog.Setting{
			"date_time_input_format": {Value: "basic", Changed: true}, "format_csv_delimiter": {Value: ";", Changed: true},
			"join_use_nulls": {Value: "0"}, "transform_null_in": {Value: "0"}, "SQL_cache": {Value: "1", Changed: true, Custom: true},
			"enable_producing_buckets_out_of_order_in_aggregation": {Value: "0", Changed: true}, "max_threads": {Value: "3", Changed: true}, "log_comment": {},
			"input_format_parquet_memory_low_watermark": {}, "min_insert_block_size_rows": {}, "max_insert_block_size": {},
		}},
		request: map[string]string{
			"join_use_nulls": "1", "transform_null_in": "0", "max_threads": "1",
			"format_csv_delimiter": "|", "SQL_thread": "7", "input_format_parquet_memory_low_watermark": "1", "min_insert_block_size_rows": "5",
		},
		text: map[string]string{"log_comment": "x", "max_insert_block_size": "9"},
	}
	want := map[string]string{
		"date_time_input_format": "basic", "format_csv_delimiter": "|", "SQL_thread": "7", "SQL_cache": "1", "join_use_nulls": "1",
		"input_format_parquet_memory_low_watermark": "1", "max_insert_block_size": "9",
	}
	if diff := cmp.Diff(want, s.identifying(identifyingOfProfile(s.server))); diff != "" {
		t.Error(diff)
	}
}
