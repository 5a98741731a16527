package main

import (
	"strings"
	"testing"

	"chproxy-dedup/internal/tools/compare"
)

func TestCompareLooksInsideViews(t *testing.T) {
	t.Parallel()
	file := shop(t, `tables: [{match: "shop.*", strategy: argmax}]`)
	ping := "('http://" + clickhouse.HTTP + "/ping', RawBLOB)"
	clickhouse.Must(t, "CREATE VIEW shop.fetched AS SELECT * FROM url"+ping, "CREATE VIEW shop.outer AS SELECT * FROM shop.fetched",
		"CREATE TABLE shop.far (s String) ENGINE = URL"+ping,
		"CREATE VIEW shop.sampled AS SELECT groupArray(5)(id) FROM shop.products")
	for _, table := range []string{"`outer`", "far"} {
		report, _ := reportOf(t, 1, "--config", file, "--database", "shop", "SELECT count() FROM products, "+table)
		if read := report.Reads[0]; read.Verdict != compare.Skipped || !strings.Contains(read.Detail, "may leave the server") {
			t.Errorf("%s: got %+v", table, read)
		}
	}
	// Each form lists other rows, and all are right.
	if report, _ := reportOf(t, 0, "--config", file, "SELECT * FROM shop.sampled"); report.Reads[0].Verdict == compare.Fault {
		t.Errorf("got %+v", report.Reads[0])
	}
}
