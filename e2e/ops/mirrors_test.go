package ops

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

// shape is a table as a tool writes it: its own columns, and their values in a live and in a deleted row.
type shape struct{ name, columns, engine, live, deleted string }

var shapes = []shape{
	{"peerdb", "_peerdb_is_deleted Int8, _peerdb_version Int64", "_peerdb_version", "0, 1", "1, 2"},
	{"fivetran", "_fivetran_synced DateTime64(9, 'UTC'), _fivetran_deleted Bool", "_fivetran_synced", "1, false", "2, true"},
	{"airbyte", "_airbyte_extracted_at DateTime64(3), _ab_cdc_deleted_at Nullable(String)", "_airbyte_extracted_at", "1, NULL",
		"2, '2026-03-01'"},
	{"airbyte_time", "_ab_cdc_cursor Int64, _ab_cdc_deleted_at Nullable(DateTime64(3))", "_ab_cdc_cursor", "1, NULL", "2, now()"},
	{"debezium", "__lsn UInt64, __deleted LowCardinality(Nullable(String))", "__lsn", "1, if(number % 2, 'false', NULL)", "2, 'true'"},
	{"debezium_bool", "__lsn UInt64, __deleted Bool", "__lsn", "1, false", "2, true"},
	{"debezium_op", "__lsn UInt64, __op String", "__lsn", "1, 'c'", "2, 'd'"},
	{"altinity", "_sign Int8, _version UInt64", "_version", "1, 1", "-1, 2"},
	{"altinity_new", "_version UInt64, is_deleted UInt8", "_version, is_deleted", "1, 0", "2, 1"},
}

// fill gives the table 1,000 keys, of which 100 are then deleted.
func (s shell) fill(t *testing.T, table string, of shape) {
	s.Must(t, fmt.Sprintf("CREATE TABLE %s (id UInt32, %s) ENGINE ReplacingMergeTree(%s) ORDER BY id", table, of.columns, of.engine),
		"SYSTEM STOP MERGES "+table,
		"INSERT INTO "+table+" SELECT number, "+of.live+" FROM numbers(1000)",
		"INSERT INTO "+table+" SELECT number, "+of.deleted+" FROM numbers(100)")
}

func mirrors(t *testing.T, s shell) {
	s.Must(t, "CREATE DATABASE mixed", "CREATE DATABASE app")
	want := map[string]string{"mixed.by_hand": "900", "mixed.appended": "1100", "app.person": "1000"}
	for _, of := range shapes {
		s.Must(t, "CREATE DATABASE "+of.name)
		for _, table := range []string{of.name + ".today", "mixed." + of.name} {
			s.fill(t, table, of)
			want[table] = "900"
		}
	}
	s.fill(t, "mixed.by_hand", shape{columns: "v UInt8, _ab_cdc_deleted_at String", engine: "v", live: "1, ''", deleted: "2, '2026-03-01'"})
	s.fill(t, "app.person", shape{columns: "version UInt64, is_deleted Int8", engine: "version", live: "1, 0", deleted: "2, 1"})
	s.Must(t, "CREATE TABLE mixed.appended "+
		"ENGINE MergeTree ORDER BY _airbyte_raw_id AS SELECT toString(id) AS _airbyte_raw_id, * FROM mixed.airbyte")

	text := s.draft(t)
	path, drafted := s.save(t, text)
	if rules := len(regexp.MustCompile(`\n  - \{?match`).FindAllString(text, -1)); rules != 1 || len(drafted.Warnings()) > 0 {
		t.Errorf("%d rules, want only the last; warnings %q in:\n%s", rules, drafted.Warnings(), text)
	}
	for _, of := range shapes {
		for _, table := range []string{of.name + ".tomorrow", "mixed." + of.name + "_tomorrow"} {
			s.fill(t, table, of)
			want[table] = "900"
		}
	}
	proxy := s.serve(t, text)
	for table, count := range want {
		if got := proxy.Must(t, "SELECT count() FROM "+table); got != count {
			t.Errorf("%s has %s rows, want %s", table, got, count)
		}
	}

	// A name alone proves nothing, so that rule is a comment, which doctor raises.
	got := s.run(t, "doctor", "--config", path, "--only", "reads")
	if got.status != 0 || !strings.HasPrefix(got.stdout, "WARNING unused_tombstone") || !strings.Contains(got.stdout, "* app.person: ") ||
		!strings.HasSuffix(got.stdout, "errors: 0, warnings: 1.\n") {
		t.Errorf("doctor: %+v", got)
	}
	if got := s.serve(t, suggestion.ReplaceAllString(text, "  $1")).Must(t, "SELECT count() FROM app.person"); got != "900" {
		t.Errorf("with its rule, app.person has %s rows", got)
	}
}
