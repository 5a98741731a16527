package inserts

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
)

// distribute makes $.t a table on both shards, and $.spread one over them.
func (f *fixture) distribute(shardingKey string) {
	shard.Must(f.T, f.named("CREATE DATABASE IF NOT EXISTS $"), f.named("CREATE TABLE IF NOT EXISTS $.t (id UInt64)"+windowed))
	f.exec("CREATE OR REPLACE TABLE $.spread AS $.t ENGINE = Distributed(two, $, t, " + shardingKey + ")")
}

func (f *fixture) expectSpread(want int) {
	f.Helper()
	f.exec("SYSTEM FLUSH DISTRIBUTED $.spread")
	f.expectRows("spread", want)
}

func TestLargeDistributedInsertArrivesWholeAndOnce(t *testing.T) {
	t.Parallel()
	large := batch{table: "spread", blocks: ids(0, 12, 100_000)} // two of the server's blocks
	onBoth(t, func(f *fixture) {
		f.distribute("id")
		f.serve("")
		f.insert(large)
		f.expectSpread(1_200_000)
		f.expectMetric(1, "inserts_unprotected_total", "reason=background_blocks")

		f.exec("TRUNCATE $.t")
		shard.Must(f.T, f.named("TRUNCATE $.t"))
		f.serve(rule("token: content"))
		f.insert(large, large)
		f.expectSpread(1_200_000)
		f.expectMetric(2, "inserts_total", "table=$.spread", "token=injected")
	})
}

func TestClientsOwnTokenLosesNoRowsOnTheWayToShards(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.distribute("id")
		f.exec("CREATE TABLE $.source (id UInt64)" + windowed)
		f.exec(twoViewsIntoSpread...)
		f.serve("")
		own := batch{table: "spread", blocks: hundred.blocks, inText: eager}.with("insert_deduplication_token", "own")
		f.insert(own, own)
		f.expectSpread(100)
		f.run("INSERT INTO $.spread " + eager + ", max_block_size = 25, insert_deduplication_token = 'selected' SELECT 100 + number FROM numbers(100)")
		f.expectSpread(200)
		f.insert(batch{table: "source", blocks: ids(200, 1, 100)}.with("insert_deduplication_token", "viewed"))
		f.expectSpread(400)
		parallel := "INSERT INTO $.spread " + eager + ", max_block_size = 25, max_threads = 4, insert_deduplication_token = 'parallel'" +
			" SELECT 1000 + number FROM numbers_mt(200)"
		if _, err := f.proxy.Post(f.Context(), "default", url.Values{"max_insert_threads": {"4"}}, f.named(parallel)); err != nil {
			f.Fatal(err)
		}
		f.expectSpread(600)

		fixed := batch{table: "spread", blocks: ids(5000, 4, 25), inText: eager + ", distributed_foreground_insert = 0, insert_deduplication_token = 'a'"}
		f.expectError(f.send(f.proxy.Endpoint, fixed), "chproxy-dedup: $.spread", "shards would drop")
		f.expectSpread(600)
	})
}

func TestDistributedRetryRepairsAShardThatMissedIt(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.distribute("cityHash64(id)")
		f.serve("")
		f.insert(hundred.into("spread"))
		f.expectSpread(100)
		shard.Must(f.T, f.named("TRUNCATE $.t"))
		f.insert(hundred.into("spread"))
		f.expectSpread(100)
		f.expect("SELECT uniqExact(id) FROM $.spread", "100")
	})
}

func TestDistributedTableFollowsTheRuleOfTheTableBeneath(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.distribute("id")
		f.serve("tables: [{match: $.t, token: request}, {match: '$.*', token: content}]\n")
		f.insert(hundred.into("spread"), hundred.into("spread"))
		f.expectSpread(200)
	})
}

func TestUnsafeDistributedInsertsGoWithoutAToken(t *testing.T) {
	t.Parallel()
	const unsquashed = "SETTINGS min_insert_block_size_rows = 0, min_insert_block_size_bytes = 0, max_insert_block_size = 25"
	onBoth(t, func(f *fixture) {
		f.distribute("rand()")
		f.exec("CREATE TABLE $.keyed (id UInt64 DEFAULT rand64()) ENGINE = Distributed(two, $, t, id)",
			"CREATE TABLE $.steady AS $.t ENGINE = Distributed(two, $, t, id)")
		f.serve("")
		f.insert(batch{table: "spread", blocks: ids(0, 4, 25), inText: unsquashed})
		f.expectSpread(100)
		f.insert(batch{table: "steady", blocks: ids(100, 4, 25), inText: unsquashed + ", insert_distributed_sync = 0"})
		f.exec("SYSTEM FLUSH DISTRIBUTED $.steady")
		f.expectSpread(200)
		f.run("INSERT INTO $.keyed FORMAT JSONEachRow {}")
		f.expectMetric(3, "inserts_total", "token=none")
		f.expectMetric(2, "inserts_unprotected_total", "reason=random_sharding")
	})
}

func TestClustersWithASharedOrADeadShardLoseAndFailNothing(t *testing.T) {
	t.Parallel()
	_, port, _ := strings.Cut(server.Native, ":")
	same := fmt.Sprintf("<shard><replica><host>127.0.0.1</host><port>%s</port></replica></shard>", port)
	unused, err := chtest.FreeAddress()
	if err != nil {
		t.Fatal(err)
	}
	_, unusedPort, _ := strings.Cut(unused, ":")
	dead := strings.Replace(same, port, unusedPort, 1)
	front := chtest.New(t, chtest.Options{Config: "<remote_servers><twice>" + same + same + "</twice><half>" + same + dead + "</half></remote_servers>"})
	f := newFixture(t, true, server)
	front.Must(t, f.named("CREATE DATABASE IF NOT EXISTS $"), f.named("CREATE TABLE $.t (id UInt64)"+windowed),
		f.named("CREATE TABLE $.spread AS $.t ENGINE = Distributed(twice, $, t, id)"))
	f.serve("", front.Endpoint)
	f.insert(hundred.into("spread").with("distributed_foreground_insert", "1"))
	f.expectRows("t", 100)
	f.expectMetric(1, "inserts_unprotected_total", "reason=shared_shards")

	front.Must(t, f.named("CREATE TABLE $.half AS $.t ENGINE = Distributed(half, $, t, id)"))
	for _, f.native = range []bool{true, false} {
		half := hundred.into("half")
		f.insert(half, half.with("insert_deduplication_token", "own"), batch{table: "half", blocks: ids(0, 2, 10_000)})
	}
	f.expectMetric(2, "inserts_total", "table=$.half", "token=injected")
}

var twoViewsIntoSpread = []string{
	"CREATE MATERIALIZED VIEW $.low TO $.spread AS SELECT id FROM $.source",
	"CREATE MATERIALIZED VIEW $.high TO $.spread AS SELECT id + 1000 AS id FROM $.source",
}

func TestTwoViewsIntoOneDistributedTableBothArrive(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.distribute("id")
		f.exec("CREATE TABLE $.first (id UInt64)"+windowed, "CREATE TABLE $.source (id UInt64)"+windowed,
			"CREATE MATERIALIZED VIEW $.relay TO $.source AS SELECT id FROM $.first")
		f.exec(twoViewsIntoSpread...)
		f.serve("")
		f.insert(hundred.into("source"))
		f.expectRows("source", 100)
		f.expectSpread(200)
		f.insert(batch{table: "first", blocks: ids(100, 4, 25)})
		f.expectSpread(400)
		f.expectMetric(2, "inserts_unprotected_total", "reason=view_to_distributed")
	})
}

func TestViewsMadePastTheProxyAMomentAgoLoseNothing(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.distribute("id")
		f.exec("CREATE TABLE $.source (id UInt64)" + windowed)
		f.serve("")
		f.insert(batch{table: "source", blocks: ids(500, 1, 1)})
		f.exec(twoViewsIntoSpread...)
		f.insert(hundred.into("source"))
		f.expectSpread(200)
		f.expectMetric(1, "inserts_total", "token=none")
	})
}

func TestHiddenViewsWithholdTheTokenUnlessAnAccountSeesThem(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		target := f.db
		f.exec("CREATE DATABASE IF NOT EXISTS granted", "CREATE TABLE granted.$ (id UInt64)"+windowed,
			"CREATE MATERIALIZED VIEW $.copy TO $.t DEFINER = default SQL SECURITY DEFINER AS SELECT id FROM granted.$")
		write := func(b batch) {
			if err := b.into(target).as("writer").send(f.Context(), f.proxy.Endpoint, f.native, "granted"); err != nil {
				f.Fatal(err)
			}
		}
		f.serve("")
		write(hundred)
		f.expectMetric(1, "inserts_unprotected_total", "table=granted.$", "reason=hidden")
		f.expectMetric(1, "inserts_total", "token=none")

		f.serve("catalog: {user: dashboard, password_env: CATALOG_PASSWORD}\n")
		write(batch{blocks: ids(100, 4, 25)})
		write(batch{blocks: ids(100, 4, 25)})
		f.expectMetric(2, "inserts_total", "token=injected")
		f.expectRows("t", 200)
	})
}

func TestRetryIsStoredOnceThroughoutAGraphOfViews(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.exec("CREATE TABLE $.gate (id UInt64) ENGINE = Null",
			"CREATE MATERIALIZED VIEW $.low TO $.t AS SELECT id FROM $.gate",
			"CREATE MATERIALIZED VIEW $.high TO $.t AS SELECT id + 1000 AS id FROM $.gate",
			"CREATE MATERIALIZED VIEW $.inner"+windowed+" AS SELECT id FROM $.t")
		f.serve("")
		direct := batch{table: "low", blocks: ids(5000, 4, 25)}
		f.insert(hundred.into("gate"), hundred.into("gate"), direct, direct)
		f.expectRows("t", 300)
		f.expectRows("inner", 300)
		f.expectMetric(4, "inserts_total", "token=injected")
		f.expectMetric(0, "inserts_unprotected_total")
	})
}

func TestOldCompatibilityKeepsViewsProtectedUnlessTheSQLSetsIt(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.exec("CREATE MATERIALIZED VIEW $.copy" + windowed + " AS SELECT id FROM $.t")
		f.serve("")
		f.insert(hundred.with("compatibility", "24.8"), hundred.with("compatibility", "24.8"))
		f.expectRows("copy", 100)
		inText := batch{blocks: ids(100, 4, 25), inText: "SETTINGS compatibility = '24.8'"}
		f.insert(inText, inText)
		f.expectRows("t", 200)
		f.expectRows("copy", 300)
		f.expectMetric(2, "inserts_unprotected_total", "reason=view_deduplication")
	})
}

func TestViewsOfEveryShapeGetAllBlocksOnce(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.exec("CREATE TABLE $.gate (id UInt64) ENGINE = Null", "CREATE TABLE $.meeting AS $.gate",
			"CREATE TABLE $.pairs ENGINE = Memory AS SELECT number % 2 AS parity FROM numbers(4)",
			"CREATE MATERIALIZED VIEW $.grouped TO $.meeting AS SELECT id FROM $.gate GROUP BY id",
			"CREATE MATERIALIZED VIEW $.joined TO $.meeting AS SELECT id FROM $.gate JOIN $.pairs ON id % 2 = parity",
			"CREATE MATERIALIZED VIEW $.doubled TO $.t AS SELECT id FROM $.meeting ARRAY JOIN [1, 2] AS n")
		f.serve("")
		blockwise := batch{table: "gate", blocks: hundred.blocks, inText: eager}
		f.insert(blockwise, blockwise.with("max_threads", "1"))
		f.expect("SELECT count(), uniqExact(id) FROM $.t", "600\t100")
	})
}

func TestViewIntoAFileIsWrittenOnlyByTheRealInsert(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.exec("CREATE MATERIALIZED VIEW $.export ENGINE = File(Parquet) AS SELECT id FROM $.t")
		f.serve("")
		f.insert(hundred)
		f.expectRows("export", 100)
		f.expectMetric(1, "inserts_unprotected_total", "reason=engine")
	})
}

func TestRetryRepairsAViewThatThrewOrMissedAPartition(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.exec("CREATE TABLE $.source (id UInt64)"+strings.Replace(windowed, "ORDER", "PARTITION BY id % 2 ORDER", 1),
			"CREATE TABLE $.copy AS $.source", "ALTER TABLE $.copy ADD CONSTRAINT never CHECK id > 1000",
			"CREATE MATERIALIZED VIEW $.copier TO $.copy AS SELECT id FROM $.source")
		f.serve("")
		f.expectError(f.send(f.proxy.Endpoint, hundred.into("source")), "VIOLATED_CONSTRAINT")
		f.exec("ALTER TABLE $.copy DROP CONSTRAINT never")
		for range 2 {
			f.insert(hundred.into("source"))
			f.expectRows("source", 100)
			f.expectRows("copy", 100)
			f.exec("ALTER TABLE $.source DROP PARTITION 1", "ALTER TABLE $.copy DROP PARTITION 1")
		}
	})
}

func TestMissingWindowIsCountedAndLoggedOnceWithItsFix(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.exec("CREATE TABLE $.bare (id UInt64) ENGINE = MergeTree ORDER BY id", "CREATE TABLE $.copy AS $.bare",
			"CREATE MATERIALIZED VIEW $.copier TO $.copy AS SELECT id FROM $.t")
		f.serve("")
		f.insert(hundred.into("bare"), hundred.into("bare"), hundred, hundred)
		f.expectRows("bare", 200)
		f.expectRows("t", 100)
		f.expectRows("copy", 200)
		f.expectMetric(2, "inserts_unprotected_total", "table=$.bare", "reason=no_window")
		f.expectMetric(2, "inserts_unprotected_total", "table=$.t", "reason=view_no_window")
		for _, table := range []string{"bare", "copy"} {
			fix := "ALTER TABLE `$`.`" + table + "` MODIFY SETTING non_replicated_deduplication_window = 1000"
			if n := strings.Count(f.proxy.Logs(), f.named(fix)); n != 1 {
				f.Errorf("the log has %q %d times:\n%s", fix, n, f.proxy.Logs())
			}
			f.exec(fix, "TRUNCATE $."+table)
		}
		f.insert(hundred.into("bare"), hundred.into("bare"))
		f.expectRows("bare", 100)
		f.expectMetric(2, "inserts_unprotected_total", "reason=no_window")
	})
}

func TestUnprotectedInsertCountsOnceAndOnlyIfTheServerTookIt(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.exec("CREATE TABLE $.bare (id UInt64, CONSTRAINT small CHECK id < 100) ENGINE = MergeTree ORDER BY id",
			"CREATE MATERIALIZED VIEW $.copy ENGINE = MergeTree ORDER BY id AS SELECT id FROM $.bare")
		f.serve("")
		f.insert(hundred.into("bare"))
		f.expectError(f.send(f.proxy.Endpoint, batch{table: "bare", blocks: ids(100, 1, 1)}), "VIOLATED_CONSTRAINT")
		f.expectMetric(1, "inserts_unprotected_total")
	})
}

func TestPartitionComputedOnInsertIsReported(t *testing.T) {
	t.Parallel()
	by := func(key string) string { return strings.Replace(windowed, "ORDER", "PARTITION BY "+key+" ORDER", 1) }
	onBoth(t, func(f *fixture) {
		f.exec("CREATE TABLE $.daily (id UInt64, at DateTime DEFAULT now(), day Date MATERIALIZED toDate(at))"+by("day"),
			"CREATE TABLE $.lottery (id UInt64, lot UInt32 DEFAULT rand())"+by("lot % 4"),
			"CREATE TABLE $.drawn (id UInt64, seed UInt32 EPHEMERAL rand(), lot UInt32 MATERIALIZED seed)"+by("lot % 4"),
			"CREATE TABLE $.seen (id UInt64, at DateTime)"+by("toDate(at)"),
			"CREATE MATERIALIZED VIEW $.stamp TO $.seen AS SELECT id, now() AS at FROM $.t")
		f.serve("")
		f.insert(hundred.into("daily"), hundred.into("lottery"), hundred)
		f.run("INSERT INTO $.daily VALUES (1, '2026-01-01 00:00:00')", "INSERT INTO $.drawn VALUES (1)")
		for _, table := range []string{"daily", "lottery", "drawn", "t"} {
			f.expectMetric(1, "inserts_unprotected_total", "table=$."+table, "reason=insert_time_partition")
		}
		f.expectMetric(1, "inserts_total", "table=$.lottery", "token=none")
		f.expectMetric(3, "inserts_total", "token=injected")
	})
}

func TestTargetsThatIgnoreTokensAreRelayed(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.exec("CREATE TABLE $.memory (id UInt64) ENGINE = Memory", "CREATE TABLE $.void (id UInt64) ENGINE = Null",
			"CREATE TABLE $.buffer AS $.t ENGINE = Buffer($, t, 1, 1, 1, 1, 1, 1, 1)")
		f.serve("")
		f.insert(hundred.into("memory"), hundred.into("void"), hundred.into("buffer"))
		f.run("INSERT INTO FUNCTION null('id UInt64') VALUES (1)")
		f.run("USE $", "CREATE TEMPORARY TABLE t (id UInt64)", "INSERT INTO t VALUES (1)", "INSERT INTO t VALUES (1)",
			"SELECT throwIf(count() != 2) FROM t")
		f.expectRows("memory", 100)
		f.expectRows("t", 100)
		f.expectMetric(6, "inserts_total", "token=none")
		f.expectMetric(2, "inserts_unprotected_total", "reason=engine")
		f.expectMetric(1, "inserts_unprotected_total", "reason=table_function")
	})
}

func TestTableNamedByAParameterIsKnown(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.serve("")
		const sql = "INSERT INTO {db:Identifier}.{name:Identifier} VALUES (1)"
		f.run("SET param_db = '$', param_name = 't'", sql, sql)
		f.expectRows("t", 1)
		f.expectMetric(2, "inserts_total", "table=$.t", "token=injected")
	})
}
