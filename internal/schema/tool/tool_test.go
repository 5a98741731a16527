package tool

import (
	"strings"
	"testing"

	"chproxy-dedup/internal/schema"
)

func table(name, engine, key string, columns ...string) *schema.Table {
	t := &schema.Table{Name: schema.Name{Database: "d", Table: name}, Engine: engine, SortingKey: key}
	for _, column := range columns {
		name, kind, _ := strings.Cut(column, " ")
		t.Columns = append(t.Columns, schema.Column{Name: name, Type: kind})
	}
	return t
}

func TestAMarkIsReadAccordingToItsTypeAndTable(t *testing.T) {
	for _, c := range []struct{ engine, key, column, want string }{
		{"ReplacingMergeTree", "id", "_peerdb_is_deleted Int8", "_peerdb_is_deleted"},
		{"Memory", "", "_fivetran_deleted Nullable(Bool)", "_fivetran_deleted"},
		{"MergeTree", "id", "_fivetran_deleted String", "lower(toString(_fivetran_deleted)) IN ('true', '1')"},
		{"ReplacingMergeTree", "id", "_ab_cdc_deleted_at Nullable(String)", "_ab_cdc_deleted_at IS NOT NULL"},
		{"ReplacingMergeTree", "id", "_ab_cdc_deleted_at String", "_ab_cdc_deleted_at != ''"},
		{"ReplacingMergeTree", "id", "_ab_cdc_deleted_at DateTime", "_ab_cdc_deleted_at"},
		{"MergeTree", "_airbyte_raw_id", "_ab_cdc_deleted_at Nullable(String)", ""},
		{"SharedReplacingMergeTree", "id", "_sign Int8", "_sign = -1"},
		{"CollapsingMergeTree", "id", "_sign Int8", ""},
		{"MergeTree", "id", "_sign Int8", ""},
		{"SummingMergeTree", "day", "_peerdb_is_deleted UInt64", ""},
		{"SummingMergeTree", "day, _peerdb_is_deleted", "_peerdb_is_deleted UInt8", "_peerdb_is_deleted"},
		{"AggregatingMergeTree", "id", "_peerdb_is_deleted AggregateFunction(argMax, UInt8, UInt64)", ""},
		{"ReplacingMergeTree", "id", "is_deleted UInt8", ""},
	} {
		if mark, _ := MarkOf(table("t", c.engine, c.key, c.column)); mark.Tombstone.Column+mark.Tombstone.Condition != c.want {
			t.Errorf("%s with %s: got %+v, want %q", c.engine, c.column, mark, c.want)
		}
	}
}

func TestOnlyALoadersOwnStepSeesItsBatchWhole(t *testing.T) {
	for _, c := range []struct {
		read, written string
		want          bool
	}{
		{"mart__dbt_new_data_1f", "mart", true},
		{"shop_staging___orders", "shop___orders", true},
		{"_staging___orders", "orders", true},
		{"staging_shop___orders", "shop___orders", true},
		{"shop_staging___orders", "shop_staging___orders_delete_x1b2cg", true},
		{"shop___orders", "shop_staging___orders_delete_x1b2cg", true},
		{"shop_tmp___orders", "shop_tmp___orders_insert_x1b2cg", true},
		{"shop_staging___orders", "report", false},
		{"staging___orders", "shop___revenue", false},
		{"shop___orders", "copy___orders", false},
	} {
		if got := IsLoadStep(table(c.read, "MergeTree", "", "_dlt_id String"), schema.Name{Database: "d", Table: c.written}); got != c.want {
			t.Errorf("from %s into %s: got %t", c.read, c.written, got)
		}
	}
	for name, want := range map[string]bool{"shop____dlt_loads": true, "mart__dbt_tmp": true, "_peerdb_raw_m": true, "shop___orders": false} {
		if IsOwn(table(name, "MergeTree", "")) != want {
			t.Errorf("%s is a tool's own: got %t", name, !want)
		}
	}
}
