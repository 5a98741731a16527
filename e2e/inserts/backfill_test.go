package inserts

import (
	"bytes"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/upstream/catalog"
)

// removals each empty $.t, and leave its tokens in the window.
var removals = map[string]string{
	"DELETE":            "DELETE FROM $.t WHERE 1",
	"ALTER DELETE":      "ALTER TABLE $.t DELETE WHERE 1 SETTINGS mutations_sync = 1",
	"MOVE PARTITION":    "ALTER TABLE $.t MOVE PARTITION tuple() TO TABLE $.archive",
	"REPLACE PARTITION": "/* nightly */ alter table `$`.`t`\nreplace partition tuple() from $.staged",
}

func (f *fixture) prepareRemovals() {
	f.exec("CREATE TABLE $.archive AS $.t", "CREATE TABLE $.staged AS $.t", "INSERT INTO $.staged VALUES (1000)")
}

const loaded = "SELECT count() FROM $.t WHERE id < 100"

func TestReloadAfterARemovalIsStoredOnceByAnyInstance(t *testing.T) {
	t.Parallel()
	for name, removal := range removals {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(f *fixture) {
				f.prepareRemovals()
				f.serve("")
				f.insert(hundred, hundred, hundred, hundred)
				for range 2 {
					f.run(removal)
					f.expect(loaded, "0")
					f.insert(hundred, hundred)
					f.expect(loaded, "100")
					f.serve("")
					f.insert(hundred)
					f.expect(loaded, "100")
				}
			})
		})
	}
}

func TestRemovalPastTheProxyCountsInTheMidstOfAStream(t *testing.T) {
	t.Parallel()
	for name, removal := range removals {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, true, server)
			f.prepareRemovals()
			f.serve("")
			f.insert(hundred, hundred, hundred, hundred)
			f.exec(removal)
			f.proxy.Clock.Advance(catalog.MaxAge)
			f.insert(hundred)
			f.expect(loaded, "100")
			f.exec("SYSTEM FLUSH LOGS")
			f.serve("")
			f.insert(hundred)
			f.expect(loaded, "100")
		})
	}
}

func TestWhatRemovesNothingOrClearsTheWindowLeavesTokensAlone(t *testing.T) {
	t.Parallel()
	f := newFixture(t, false, server)
	f.exec("ALTER TABLE $.t ADD COLUMN note String", "CREATE TABLE $.other AS $.t")
	f.serve("")
	f.insert(hundred)
	for _, sql := range []string{
		"ALTER TABLE $.t UPDATE note = 'DELETE WHERE' WHERE 1 SETTINGS mutations_sync = 1", "OPTIMIZE TABLE $.t FINAL",
		"ALTER TABLE $.other REPLACE PARTITION tuple() FROM $.t", "DELETE FROM $.other WHERE id = 1",
		"ALTER TABLE $.t DROP PARTITION ALL", "TRUNCATE $.t",
	} {
		f.run(sql)
		f.insert(hundred)
		f.expectRows("t", 100)
	}
	if tokens := slices.Compact(f.sent("insert_deduplication_token")); len(tokens) != 1 {
		t.Errorf("the tokens are %q", tokens)
	}
}

func TestOldTokenStaysAwayWhenTheServerForgetsTheMutation(t *testing.T) {
	t.Parallel()
	f := newFixture(t, false, server)
	f.exec(`CREATE OR REPLACE TABLE $.t (id UInt64, note String)` + windowed + `, finished_mutations_to_keep = 2`)
	f.serve("")
	f.insert(hundred)
	const update = "ALTER TABLE $.t UPDATE note = 'x' WHERE 1 SETTINGS mutations_sync = 1"
	f.exec("DELETE FROM $.t WHERE 1", "INSERT INTO $.t (id) VALUES (1000)", update, update)
	// The cleanup comes to the same, but in its own time.
	f.exec("KILL MUTATION WHERE database = '$' AND command LIKE '%_row_exists%'")
	f.expect("SELECT count() FROM system.mutations WHERE database = '$'", "2")
	for range 2 {
		f.serve("")
		f.insert(hundred)
		f.expect(loaded, "100")
	}
}

func TestOldTokenStaysAwayFromAnInstanceThatSawAKilledMutation(t *testing.T) {
	t.Parallel()
	f := newFixture(t, false, server)
	f.serve("")
	f.insert(hundred)
	f.run("DELETE FROM $.t WHERE 1")
	f.insert(batch{blocks: ids(1000, 1, 1)})
	f.exec("KILL MUTATION WHERE database = '$'")
	f.expect("SELECT count() FROM system.mutations WHERE database = '$'", "0")
	f.insert(hundred, hundred)
	f.expect(loaded, "100")
}

func TestReloadReachesATableBehindAViewOrShards(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.distribute("id")
		f.exec("CREATE TABLE $.feed (id UInt64) ENGINE = Null", "CREATE MATERIALIZED VIEW $.copier TO $.t AS SELECT id FROM $.feed")
		f.serve("")
		for _, table := range []string{"feed", "spread"} {
			f.insert(hundred.into(table))
			for range 2 {
				f.exec("SYSTEM FLUSH DISTRIBUTED $.spread")
				shard.Must(f.T, f.named("DELETE FROM $.t WHERE 1"))
				f.run("DELETE FROM $.t WHERE 1")
				f.insert(hundred.into(table), hundred.into(table))
				f.expectSpread(100)
			}
		}
	})
}

func TestRemovalOnOneServerLeavesEachRetryWithItsFirstAttempt(t *testing.T) {
	t.Parallel()
	f := newFixture(t, true, server)
	f.distribute("id")
	f.exec("DELETE FROM $.t WHERE 1")
	for range 2 {
		f.serve("", server.Endpoint, shard.Endpoint)
		for i := range uint64(8) {
			f.insert(batch{blocks: ids(i, 1, 1)})
		}
	}
	f.expectSpread(8)
}

func TestWriterThatMayNotSeeRemovalsIsServedAndTheGrantLogged(t *testing.T) {
	t.Parallel()
	f := newFixture(t, true, server)
	f.exec("CREATE DATABASE IF NOT EXISTS granted", "CREATE TABLE granted.$ (id UInt64)"+windowed, "SYSTEM FLUSH LOGS")
	f.serve("")
	for range 3 {
		if err := hundred.into(f.db).as("writer").send(f.Context(), f.proxy.Endpoint, true, "granted"); err != nil {
			t.Fatal(err)
		}
	}
	f.expect("SELECT count() FROM granted.$", "100")
	if n := strings.Count(f.proxy.Logs(), "GRANT SELECT ON system.query_log to"); n != 1 {
		t.Errorf("the log has the grant %d times:\n%s", n, f.proxy.Logs())
	}
}

func TestLookupThatTheServerRejectsFailsNoInsertAndLosesNoReload(t *testing.T) {
	t.Parallel()
	f := newFixture(t, false, server)
	f.serveBehindLink("").filter(func() chtest.Filter {
		return func(chunk chtest.Chunk) (int, bool) {
			if at := bytes.Index(chunk.Data, []byte("mutation_id")); at >= 0 && chunk.ToServer {
				chunk.Data[at] = 'x'
			}
			return len(chunk.Data), false
		}
	})
	f.insert(hundred)
	f.exec("DELETE FROM $.t WHERE 1")
	f.insert(hundred)
	f.expectRows("t", 100)
	f.proxy.AwaitLog(t, "cannot learn in time whether rows were removed")
	f.expectMetric(2, "inserts_unprotected_total", "reason=removals_unknown")
}

func TestHistoryThatNeverAnswersDelaysOneInsertAndLosesNoReload(t *testing.T) {
	t.Parallel()
	for _, systemTable := range []string{"system.query_log", "system.mutations"} {
		t.Run(systemTable, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, false, server)
			f.exec("CREATE TABLE $.other AS $.t")
			var asked atomic.Int32
			f.serveBehindLink("").filter(func() chtest.Filter {
				return func(chunk chtest.Chunk) (int, bool) {
					if bytes.Contains(chunk.Data, []byte(systemTable)) && !bytes.Contains(chunk.Data, []byte("Duplicated")) {
						asked.Add(1)
						return 0, false
					}
					return len(chunk.Data), false
				}
			})
			f.proxy.Clock.SetGrace(0)
			f.insert(hundred, hundred.into("other"))
			f.run("DELETE FROM $.t WHERE 1")
			f.insert(hundred)
			f.expectRows("t", 100)
			f.expectRows("other", 100)
			f.expectMetric(3, "inserts_unprotected_total", "reason=removals_unknown")
			if asked.Load() == 0 {
				t.Error("no lookup was held up")
			}
		})
	}
}

func TestProfileThatDemandsADateFilterStillSeesRemovals(t *testing.T) {
	t.Parallel()
	f := newFixture(t, false, server)
	f.prepareRemovals()
	f.exec("SYSTEM FLUSH LOGS query_log")
	f.serve("")
	load := hundred.as("bydate")
	for _, removal := range []string{"DELETE", "MOVE PARTITION"} {
		f.insert(load)
		f.run(removals[removal])
		f.insert(load, load)
		f.expectRows("t", 100)
	}
	f.expectMetric(0, "inserts_unprotected_total")
}

func TestUpdatesThatTheServerTrimsLeaveTokensAlone(t *testing.T) {
	t.Parallel()
	f := newFixture(t, false, server)
	f.exec(`CREATE OR REPLACE TABLE $.t (id UInt64, note String)` + windowed + `, finished_mutations_to_keep = 2`)
	f.serve("")
	f.insert(hundred)
	for i := range 4 {
		f.run("ALTER TABLE $.t UPDATE note = 'x' WHERE 1 SETTINGS mutations_sync = 1")
		if i >= 2 { // the cleanup comes to the same, but in its own time
			oldest := f.exec("SELECT min(mutation_id) FROM system.mutations WHERE database = '$'")
			f.exec("KILL MUTATION WHERE database = '$' AND mutation_id = '" + oldest + "'")
		}
		f.insert(hundred)
	}
	f.expectRows("t", 100)
}

// The server is its own, since any other test's DDL would end the quiet.
func TestOccasionalInsertListsNoMutationsOrPartsOnAQuietServer(t *testing.T) {
	t.Parallel()
	f := newFixture(t, false, chtest.New(t, chtest.Options{}))
	// Without an account that watches the access rules, the proxy's own SHOW GRANTS would end it too.
	upstream := f.serveBehindLink("catalog: {user: dashboard, password_env: CATALOG_PASSWORD}\n")
	occasional := func(first uint64) {
		f.proxy.Clock.Advance(20 * time.Second)
		f.insert(batch{blocks: ids(first, 1, 100)})
	}
	occasional(0)
	occasional(100)
	listings := upstream.watch("FROM system.mutations")
	occasional(200)
	occasional(300)
	if listings.Load() != 0 {
		t.Errorf("the mutations were listed %d times", listings.Load())
	}
	f.exec("DELETE FROM $.t WHERE 1")
	occasional(0)
	f.expectRows("t", 100)
}

func TestInsertThatWentInDoubtOfRemovalsIsStillKnownToItsRetries(t *testing.T) {
	t.Parallel()
	f := newFixture(t, false, server)
	var broken atomic.Bool
	broken.Store(true)
	f.serveBehindLink("").filter(func() chtest.Filter {
		return func(chunk chtest.Chunk) (int, bool) {
			if at := bytes.Index(chunk.Data, []byte("mutation_id")); at >= 0 && chunk.ToServer && broken.Load() {
				chunk.Data[at] = 'x'
			}
			return len(chunk.Data), false
		}
	})
	f.insert(hundred)
	f.expectMetric(1, "inserts_unprotected_total", "reason=removals_unknown")
	broken.Store(false)
	f.insert(hundred, hundred)
	f.expectRows("t", 100)

	f.run("DELETE FROM $.t WHERE 1")
	f.insert(hundred, hundred)
	f.expectRows("t", 100)
}
