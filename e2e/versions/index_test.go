//go:build versions

package versions

import (
	"fmt"
	"net/url"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/testkit/proxytest"
)

const keys = 20_000

// fewRows fails a read of more than a few granules of each part.
var fewRows = url.Values{"max_rows_to_read": {fmt.Sprint(keys / 4)}}

// Each table has two rows for each key, in different partitions.
var indexedTables = []struct{ name, engine, rule string }{
	{"by_final", "ReplacingMergeTree(ver)", "strategy: auto"},
	{"by_limit", "ReplacingMergeTree(ver)", "strategy: limit_by"},
	{"by_argmax", "ReplacingMergeTree(ver)", "strategy: argmax"},
	{"mirror", "ReplacingMergeTree(ver)", "deleted: gone"},
	{"log_by_limit", "MergeTree", "key: [id], version: ver, deleted: gone"},
	{"log_by_argmax", "MergeTree", "key: [id], version: ver, deleted: gone, strategy: argmax"},
}

var pointReads = []string{
	"SELECT ver FROM %s WHERE id = 42",
	"SELECT ver FROM %s WHERE id IN (42, 1000000) AND note != 'x'",
	"SELECT t.ver FROM %s AS t WHERE t.id BETWEEN 42 AND 42",
	"SELECT ver FROM %s WHERE id IN (SELECT 42)",
	"SELECT ver FROM %s WHERE code = 42",
	"SELECT ver FROM (SELECT id, ver FROM %s) AS source WHERE source.id = 42",
	"WITH named AS (SELECT * FROM %s) SELECT ver FROM named WHERE id = 42",
	"SELECT ver FROM %s_view WHERE id = 42",
	"SELECT t.ver FROM %s AS t LEFT JOIN system.one AS o ON o.dummy = t.gone WHERE t.id = 42",
}

func TestAFilterOnTheKeyReachesTheIndexInEveryStrategy(t *testing.T) {
	onEachRelease(t, chtest.Options{}, func(t *testing.T, server *chtest.Server) {
		rules := "tables:\n"
		for _, table := range indexedTables {
			rules += fmt.Sprintf("  - {match: default.%s, freshness: exact, %s}\n", table.name, table.rule)
			server.Must(t,
				fmt.Sprintf(`CREATE TABLE %s (id UInt32, at Date, ver UInt32, gone UInt8, note String, code UInt32 ALIAS id)
					ENGINE = %s PARTITION BY toYYYYMM(at) ORDER BY id SETTINGS index_granularity = 256`, table.name, table.engine),
				fmt.Sprintf("INSERT INTO %s SELECT number, '2026-02-01', 1, 0, 'old' FROM numbers(%d)", table.name, keys),
				fmt.Sprintf("INSERT INTO %s SELECT number, '2026-01-01', 2, 0, 'new' FROM numbers(%d)", table.name, keys),
				fmt.Sprintf("CREATE VIEW %s_view AS SELECT * FROM %[1]s", table.name))
		}
		proxy := proxytest.Start(t, rules, server.Endpoint)
		for _, table := range indexedTables {
			for _, read := range pointReads {
				sql := fmt.Sprintf(read, table.name)
				if got, err := proxy.Post(t.Context(), "default", fewRows, sql); err != nil || got != "2" {
					t.Errorf("%s gave %q: %.120v", sql, got, err)
				}
			}
			if _, err := proxy.Post(t.Context(), "default", fewRows, "SELECT max(note) FROM "+table.name); err == nil {
				t.Errorf("the limit lets a scan of %s pass", table.name)
			}
			// The old partition's row must stay hidden.
			if got := proxy.Must(t, "SELECT count() FROM "+table.name+" WHERE id = 42 AND at = '2026-02-01'"); got != "0" {
				t.Errorf("%s has %s rows that were replaced", table.name, got)
			}
		}
	})
}
