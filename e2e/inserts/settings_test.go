package inserts

import (
	"slices"
	"strings"
	"testing"
)

func TestAutoSendsNoTokenThatWouldOverrideAChoice(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.exec("CREATE MATERIALIZED VIEW $.copy" + windowed + " AS SELECT id FROM $.t")
		f.serve("")
		choices := []batch{
			{inText: "SETTINGS input_format_parallel_parsing = 1"}, {inText: "SETTINGS profile = 'tokened'"},
			batch{}.with("allow_settings_after_format_in_insert", "1"), batch{}.with("min_insert_block_size_bytes", "1000"),
			batch{}.with("deduplicate_blocks_in_dependent_materialized_views", "0"),
			{user: "tokenless"}, {user: "small"}, {user: "blockwise"},
		}
		for i, b := range choices {
			b.blocks = ids(uint64(i), 1, 1)
			f.insert(b, b)
		}
		f.expectRows("t", len(choices)) // by the server's own check
		f.expectMetric(float64(2*len(choices)), "inserts_total", "token=none")
		f.expectMetric(float64(2*len(choices)), "inserts_unprotected_total", "reason=settings")
		if got := slices.Compact(f.sent("min_insert_block_size_bytes")); !slices.Equal(got, []string{"", "1000", ""}) {
			f.Errorf("the server got %q", got)
		}
	})
}

func TestBackfillOfManyPartitionsKeepsItsSmallBlocks(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.exec("CREATE TABLE $.parted (id UInt64)" + strings.Replace(windowed, "ORDER", "PARTITION BY intDiv(id, 10) ORDER", 1))
		backfill := batch{table: "parted", blocks: ids(0, 4, 10), user: "blockwise"}.with("max_partitions_per_insert_block", "2")
		f.serve(rule("token: content"))
		f.expectError(f.send(f.proxy.Endpoint, backfill), "TOO_MANY_PARTS")
		f.serve("")
		f.insert(backfill, backfill)
		f.expectRows("parted", 40)
	})
}

func TestUserWhoMayNotSetWhatThePolicyInsistsOnIsToldWhatToChange(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.serve(rule("token: content, quorum: 2"))
		f.expectError(f.send(f.proxy.Endpoint, hundred.as("tokenless")), "chproxy-dedup: $.t", "insert_deduplication_token", "`token: off`", "452")
		f.expectError(f.send(f.proxy.Endpoint, hundred.as("small")), "max_insert_block_size = 1048449", "`token: off`")
		f.expectError(f.send(f.proxy.Endpoint, hundred.as("noquorum")), "insert_quorum = 2", "`quorum`")
		f.expectError(f.send(f.proxy.Endpoint, hundred.as("viewer")), "READONLY", "in readonly mode")
		f.expectError(f.send(f.proxy.Endpoint, hundred.as("writer")), "ACCESS_DENIED")
		f.expectError(f.send(f.proxy.Endpoint, hundred.into("absent")), "UNKNOWN_TABLE")
		f.expectRows("t", 0)
		f.expectMetric(0, "inserts_total", "table=$.absent")
	})
}

func TestConstraintThatOnlyTheServerKnowsIsExplainedOrGivenWayTo(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.serve(rule("token: content"))
		do := f.session()
		if err := do("SET profile = 'tokenless'"); err != nil {
			f.Fatal(err)
		}
		f.expectError(do("INSERT INTO $.t VALUES (1)"), "chproxy-dedup: $.t", "insert_deduplication_token", "`token: off`")
		f.expectRows("t", 0)

		f.serve("")
		f.run("SET profile = 'tokenless'", "INSERT INTO $.t VALUES (1)")
		f.expectRows("t", 1)
		f.expectMetric(1, "inserts_unprotected_total", "reason=settings")
	})
}
