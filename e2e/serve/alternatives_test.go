package serve

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/proxytest"
)

// The README's table of what `final = 1` and a FINAL view answer.
func TestFinalAloneIsNotAlwaysTheRightAnswer(t *testing.T) {
	for name, c := range map[string]struct {
		table, first, second, rule, read string
		withFinal, right                 string
		viewFails                        bool
	}{
		"a mirror with deletes": {
			table: "(id UInt32, gone UInt8, ver UInt8) ENGINE = ReplacingMergeTree(ver) ORDER BY id",
			first: "SELECT number, 0, 1 FROM numbers(1000)", second: "SELECT number, 1, 2 FROM numbers(100)",
			rule: "deleted: gone", read: "SELECT count() FROM %s", withFinal: "1000", right: "900",
		},
		"a log with a replayed batch": {
			table: "(id UInt32) ENGINE = MergeTree ORDER BY id",
			first: "SELECT number FROM numbers(100)", second: "SELECT number FROM numbers(150)",
			rule: "key: id", read: "SELECT count() FROM %s", withFinal: "250", right: "150", viewFails: true,
		},
		"a skip index on a Coalescing table": {
			table: "(id UInt32, who Nullable(String), chat Nullable(String), INDEX a who TYPE bloom_filter, INDEX b chat TYPE bloom_filter)" +
				" ENGINE = CoalescingMergeTree ORDER BY id",
			first: "SELECT number, 'u', NULL FROM numbers(100)", second: "SELECT number, NULL, 'c' FROM numbers(100)",
			read: "SELECT count() FROM %s WHERE who = 'u' AND chat = 'c'", withFinal: "0", right: "100",
		},
	} {
		t.Run(name, func(t *testing.T) {
			database := server.Database(t)
			table, view := database+".t", database+".v"
			server.Must(t, "CREATE TABLE "+table+c.table, "SYSTEM STOP MERGES "+table, "INSERT INTO "+table+" "+c.first, "INSERT INTO "+table+" "+c.second)
			proxy := proxytest.Start(t, fmt.Sprintf("tables: [{match: %s, freshness: exact, %s}]", table, c.rule), server.Endpoint)
			if got := proxy.Must(t, fmt.Sprintf(c.read, table)); got != c.right {
				t.Errorf("the proxy gives %s, want %s", got, c.right)
			}
			if got, err := server.Post(t.Context(), "default", url.Values{"final": {"1"}}, fmt.Sprintf(c.read, table)); got != c.withFinal {
				t.Errorf("final = 1 gives %s (%v), and the README says %s", got, err, c.withFinal)
			}
			got, err := server.Post(t.Context(), "default", nil, "CREATE VIEW "+view+" AS SELECT * FROM "+table+" FINAL")
			if err == nil {
				got, err = server.Post(t.Context(), "default", nil, fmt.Sprintf(c.read, view))
			}
			if rejected := err != nil && strings.Contains(err.Error(), "ILLEGAL_FINAL"); rejected != c.viewFails || !rejected && got != c.withFinal {
				t.Errorf("a FINAL view gives %s (%v), which is not what the README says", got, err)
			}
		})
	}
}
