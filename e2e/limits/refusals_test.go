package limits_test

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/testkit/proxytest"
)

func labelOn(d door, reason *statement.Reason) string {
	return reason.Because("").Label(statement.Protocol(d.name))
}

func TestALimitIsTheSameOnBothProtocols(t *testing.T) {
	const limits = "limits: {max_query_bytes: 1000000, max_nesting: 10, memory_bytes: 64MiB}"
	proxy, table := proxytest.Start(t, rules+limits, server.Endpoint), customers(t)
	padded := func(sql string, size int) string { return sql + strings.Repeat(" ", size-len(sql)) }
	rows := strings.Repeat("(1, 2),", 200_000) + "(1, 2)"
	for _, test := range []struct {
		name, sql string
		reason    *statement.Reason // nil if it is served
		cause     string
	}{
		{"a text at the limit", padded("SELECT 1", 1_000_000), nil, ""},
		{"a text past it", padded("SELECT 1", 1_000_001), statement.TooLarge, "limit of 1000000 bytes"},
		{"rows past it", "INSERT INTO " + table + " VALUES " + rows, nil, ""},
		{"with a subquery", "INSERT INTO " + table + " VALUES ((SELECT 1), 2), " + rows, statement.TooLarge, "max_query_bytes"},
		{"deep brackets", "SELECT " + strings.Repeat("(", 11) + "1" + strings.Repeat(")", 11), statement.TooDeep, "nests 11 brackets"},
		{"a mistyped hint", "SELECT 1 /* freshness: exatc */", statement.BadHint, "exatc"},
	} {
		t.Run(test.name, func(t *testing.T) {
			onBoth(t, func(t *testing.T, d door) {
				c := call{user: "checkout", sql: test.sql, settings: map[string]string{"max_query_size": "2000000"}}
				if test.reason == nil {
					answers(t, d.run(proxy.Endpoint, c), "")
					return
				}
				refusals := func() float64 { return proxy.Metric(t, "refusals_total", "reason="+labelOn(d, test.reason)) }
				before := refusals()
				fails(t, d.run(proxy.Endpoint, c), test.reason.Code, test.cause)
				equal(t, "refusals", refusals()-before, 1)
			})
		})
	}
	equal(t, "failures", proxy.Metric(t, "query_errors_total"), 0)
}

func TestAStatementThatCanNeverBePlannedIsRefusedButMayPassAsItIs(t *testing.T) {
	proxy := proxytest.Start(t, rules+"limits: {memory_bytes: 64MiB}", server.Endpoint)
	sql := "SELECT 'found' WHERE 1 IN (" + strings.Repeat("1,", 1<<20) + "1)"
	onBoth(t, func(t *testing.T, d door) {
		fails(t, d.run(proxy.Endpoint, call{user: "checkout", sql: sql}), statement.StatementMemory.Code, "limits.memory_bytes")
		direct := d.run(server.Endpoint, call{user: "ingest", sql: sql})
		equal(t, "the code for a caller who reads raw", d.run(proxy.Endpoint, call{user: "ingest", sql: sql}).code, direct.code)
	})
}

func TestTheManualHasEveryReasonWithItsCode(t *testing.T) {
	page, err := os.ReadFile("../../docs/limits.md")
	must(t, err)
	var listed, known []string
	for line := range strings.Lines(string(page)) {
		if cells := strings.Split(line, " | "); strings.HasPrefix(line, "| `") {
			listed = append(listed, cells[0][len("| "):]+" "+cells[1])
		}
	}
	for _, reason := range statement.Reasons {
		row := "`" + reason.Label + "`"
		if reason.NativeLabel != "" {
			row += ", native `" + reason.NativeLabel + "`"
		}
		known = append(known, row+" "+cmp.Or(strings.TrimPrefix(fmt.Sprint(int(reason.Code)), "0"), "varies"))
	}
	slices.Sort(listed)
	slices.Sort(known)
	if diff := gocmp.Diff(known, listed); diff != "" {
		t.Errorf("the manual differs from the code:\n%s", diff)
	}
}
