package inserts

import (
	"bytes"
	"fmt"
	"math"
	"strings"
	"sync"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
)

// serveBehindLink starts a proxy whose connections to the server can be cut.
func (f *fixture) serveBehindLink(rules string) *link {
	upstream := newLink(f.T, f.server.Endpoint)
	f.serve(rules, upstream.Endpoint)
	return upstream
}

func (f *fixture) expectUnknownOutcome(err error, why string) {
	f.Helper()
	f.expectError(err, "chproxy-dedup: $.", "outcome of the insert is unknown", "319", why)
	f.expectMetric(1, "inserts_outcome_unknown_total")
}

func TestReplyLostUpstreamIsReplayed(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		upstream := f.serveBehindLink("")
		upstream.loseAcknowledgement(nil)
		f.insert(markedHundred)
		f.expectRows("t", 100)
		upstream.loseAcknowledgement(nil)
		if err := f.once(fmt.Sprintf("INSERT INTO $.t VALUES (%d), (1)", marked)); err != nil {
			f.Fatal(err)
		}
		f.expectRows("t", 102)
		f.expectMetric(2, "insert_replays_total", "table=$.t")
		f.expectMetric(2, "inserts_total")
	})
}

// once runs a statement with inline data, outside any session.
func (f *fixture) once(sql string) error {
	if f.native {
		return f.session()(sql)
	}
	_, err := f.proxy.Post(f.Context(), "default", nil, f.named(sql))
	return err
}

func TestReplyLostToTheClientIsRepairedByItsRetry(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.serve("")
		client := newLink(f.T, f.proxy.Endpoint)
		client.loseAcknowledgement(nil)
		if f.send(client.Endpoint, markedHundred) == nil {
			f.Fatal("the reply was not lost")
		}
		f.expectRows("t", 100)
		f.insert(markedHundred)
		f.expectRows("t", 100)
	})
}

// cutAfter cuts the first connection that sends more than so many bytes.
func cutAfter(limit int) func() chtest.Filter {
	return func() chtest.Filter {
		sent, done := map[int]int{}, false
		return func(chunk chtest.Chunk) (int, bool) {
			if chunk.ToServer {
				sent[chunk.Conn] += len(chunk.Data)
			}
			cut := !done && sent[chunk.Conn] > limit
			done = done || cut
			return len(chunk.Data), cut
		}
	}
}

func TestUpstreamCutAfterAPartialCommitIsReplayed(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.serveBehindLink("").filter(cutAfter(2_000_000))
		f.insert(batch{blocks: ids(0, 8, 50_000), inText: strings.Replace(eager, "= 25", "= 50000", 1)})
		f.expect("SELECT count(), uniqExact(id) FROM $.t", "400000\t400000")
		f.expectMetric(1, "insert_replays_total")
		f.expect("SELECT count() FROM system.parts WHERE database = '$' AND level = 0", "8")
	})
}

func TestServerKilledDuringAnInsertIsReplayedWhenItReturns(t *testing.T) {
	t.Parallel()
	own := chtest.New(t, chtest.Options{})
	for _, native := range []bool{true, false} {
		f := newFixture(t, native, own)
		f.exec("CREATE TABLE $.parted (id UInt64)"+strings.Replace(windowed, "ORDER", "PARTITION BY id % 20 ORDER", 1),
			"CREATE MATERIALIZED VIEW $.slow TO $.t AS SELECT id FROM $.parted WHERE sleep(1) = 0")
		f.serve("")
		result := make(chan error)
		go func() { result <- f.send(f.proxy.Endpoint, hundred.into("parted")) }()
		chtest.Eventually(t, "only the view is left to do", func() bool { return f.exec("SELECT count() FROM $.parted") == "100" })
		f.crashServer(map[string]bool{})
		if err := <-result; err != nil {
			t.Fatal(err)
		}
		f.expectRows("parted", 100)
		f.expectRows("t", 100)
		f.expectMetric(1, "insert_replays_total")
		f.proxy.AwaitLog(t, "the server restarted during an insert")
	}
}

func TestServerThatStaysAwayLeavesTheOutcomeUnknown(t *testing.T) {
	t.Parallel()
	f := newFixture(t, true, server)
	upstream := f.serveBehindLink("")
	upstream.loseAcknowledgement(nil)
	upstream.outage.Store(math.MaxInt32)
	f.expectUnknownOutcome(f.send(f.proxy.Endpoint, markedHundred), "Send the same insert again")
	f.expectRows("t", 100)
}

func TestCounterSurvivesALostReply(t *testing.T) {
	t.Parallel()
	for mode, want := range map[string]string{"auto": "3", "request": "3", "content": "1"} {
		onBoth(t, func(f *fixture) {
			f.exec("CREATE TABLE $.counter (id UInt64, n UInt64 DEFAULT 1)" + strings.Replace(windowed, "MergeTree", "SummingMergeTree", 1))
			f.serveBehindLink(rule("token: " + mode)).loseAcknowledgement(nil)
			tick := batch{table: "counter", blocks: [][]uint64{{marked}}}
			f.insert(tick, tick, tick)
			f.expect("SELECT sum(n) FROM $.counter", want)
			f.expectMetric(1, "insert_replays_total")
		})
	}
}

func TestUnprotectedInsertIsNotReplayed(t *testing.T) {
	t.Parallel()
	for why, setup := range map[string][]string{
		"no_window":      {"ALTER TABLE $.t MODIFY SETTING non_replicated_deduplication_window = 0"},
		"view_no_window": {"CREATE MATERIALIZED VIEW $.copy ENGINE = MergeTree ORDER BY id AS SELECT id FROM $.t"},
		"moved past":     {"CREATE OR REPLACE TABLE $.t (id UInt64) ENGINE = MergeTree PARTITION BY id % 4 ORDER BY id SETTINGS non_replicated_deduplication_window = 3"},
	} {
		t.Run(why, func(t *testing.T) {
			onBoth(t, func(f *fixture) {
				f.exec(setup...)
				f.serveBehindLink("").loseAcknowledgement(nil)
				f.expectUnknownOutcome(f.send(f.proxy.Endpoint, markedHundred), why)
				f.expectRows("t", 100)
				f.expectMetric(0, "insert_replays_total")
			})
		})
	}
}

func TestInsertThatOthersPushedOutOfTheWindowIsNotReplayed(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.exec("ALTER TABLE $.t MODIFY SETTING non_replicated_deduplication_window = 3")
		f.serveBehindLink("").loseAcknowledgement(func() {
			f.exec("INSERT INTO $.t VALUES (101)", "INSERT INTO $.t VALUES (102)", "INSERT INTO $.t VALUES (103)", "OPTIMIZE TABLE $.t FINAL")
		})
		f.expectUnknownOutcome(f.send(f.proxy.Endpoint, markedHundred), "moved past")
		f.expectRows("t", 103)
	})
}

func TestInsertIsNotReplayedWhereTheWindowCannotBeChecked(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.exec("CREATE DATABASE IF NOT EXISTS granted", "CREATE TABLE granted.$ AS $.t")
		f.serveBehindLink("").loseAcknowledgement(nil)
		write := func() error {
			return markedHundred.into(f.db).as("writer").send(f.Context(), f.proxy.Endpoint, f.native, "granted")
		}
		f.expectError(write(), "outcome of the insert is unknown", "system.parts")
		if err := write(); err != nil {
			f.Fatal(err)
		}
		f.expect("SELECT count() FROM granted.$", "100")
	})
}

func TestReplayNeedsTheSameSessionState(t *testing.T) {
	t.Parallel()
	sql := fmt.Sprintf("INSERT INTO t VALUES (%d)", marked)
	onBoth(t, func(f *fixture) {
		upstream := f.serveBehindLink("")
		do := f.session()
		if err := do("USE $"); err != nil {
			f.Fatal(err)
		}
		upstream.loseAcknowledgement(nil)
		if err := do(sql); f.native {
			f.expectUnknownOutcome(err, "lost with the connection")
		} else if err != nil {
			f.Error(err)
		}
		f.expectRows("t", 1)
	})
	t.Run("restarted", func(t *testing.T) {
		f := newFixture(t, false, chtest.New(t, chtest.Options{}))
		f.exec("CREATE TABLE default.t AS $.t")
		upstream := f.serveBehindLink("")
		do := f.session()
		if err := do("USE $"); err != nil {
			t.Fatal(err)
		}
		upstream.loseAcknowledgement(func() {
			if err := f.server.Restart(); err != nil {
				t.Error(err)
			}
		})
		f.expectUnknownOutcome(do(sql), "SESSION_NOT_FOUND")
		f.expect("SELECT (SELECT count() FROM $.t), (SELECT count() FROM default.t)", "1\t0")
	})
}

// A view stands in for a quorum that is not reached, since the test server has no replicas.
func TestUnknownQuorumStatusIsReplayedUnderTheSameToken(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.exec("CREATE TABLE $.down (id UInt64) ENGINE = Memory AS SELECT 1", "CREATE TABLE $.copy AS $.t")
		allow := hundred.with("allow_custom_error_code_in_throwif", "1")
		if _, err := server.Post(f.Context(), "default", params("", allow.settings), f.named(
			"CREATE MATERIALIZED VIEW $.v TO $.copy AS SELECT id FROM $.t WHERE NOT throwIf(id IN (SELECT id FROM $.down), 'no quorum', toInt16(319))")); err != nil {
			f.Fatal(err)
		}
		upstream := f.serveBehindLink(rule("quorum: 2"))
		f.expectUnknownOutcome(f.send(f.proxy.Endpoint, allow), "no quorum")
		f.expectMetric(4, "insert_replays_total")

		var recovery sync.Once
		upstream.filter(func() chtest.Filter {
			return func(chunk chtest.Chunk) (int, bool) {
				if !chunk.ToServer && bytes.Contains(chunk.Data, []byte("while pushing to view")) {
					recovery.Do(func() { f.exec("TRUNCATE $.down") })
				}
				return len(chunk.Data), false
			}
		})
		f.insert(allow)
		f.expectMetric(5, "insert_replays_total")
		f.expectRows("t", 100)
		f.expectRows("copy", 100)
	})
}

// twoServers gives the fixture's table an unreplicated twin, and returns the rows on each.
func (f *fixture) twoServers() (rows func() (here, there string)) {
	shard.Must(f.T, f.named("CREATE DATABASE IF NOT EXISTS $"), f.named("CREATE TABLE $.t (id UInt64)"+windowed))
	return func() (string, string) {
		const sql = "SELECT count() FROM $.t"
		return f.exec(sql), shard.Must(f.T, f.named(sql))
	}
}

func TestTokenPicksTheServerOnEveryInstance(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		rows := f.twoServers()
		for _, upstreams := range [][]chtest.Endpoint{{server.Endpoint, shard.Endpoint}, {shard.Endpoint, server.Endpoint}} {
			f.serve("", upstreams...)
			for id := range uint64(15) {
				own := batch{blocks: ids(100+id, 1, 1)}.with("insert_deduplication_token", fmt.Sprint(id))
				f.insert(batch{blocks: ids(id, 1, 1)}, own, own)
			}
		}
		f.expect("SELECT count() FROM cluster(two, $.t)", "30")
		if here, there := rows(); here == "0" || there == "0" {
			f.Errorf("the servers have %s and %s rows", here, there)
		}
	})
}

func TestViewWhoseInnerTableDiffersByServerIsStillProtected(t *testing.T) {
	t.Parallel()
	const view = "CREATE MATERIALIZED VIEW $.copy" + windowed + " AS SELECT id FROM $.t"
	onBoth(t, func(f *fixture) {
		f.twoServers()
		f.exec(view)
		shard.Must(f.T, f.named(view))
		f.serve("", server.Endpoint, shard.Endpoint)
		f.insert(hundred, hundred, hundred, hundred)
		f.expect("SELECT count() FROM cluster(two, $.copy)", "100")
		f.expectMetric(4, "inserts_total", "token=injected")
	})
}

func TestInsertFailsOverOnlyBeforeItIsSent(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		dead, err := chtest.FreeEndpoint()
		if err != nil {
			f.Fatal(err)
		}
		f.serve("", dead, server.Endpoint)
		for id := range uint64(8) {
			f.insert(batch{blocks: ids(id, 1, 1)})
		}
		f.expectRows("t", 8)
	})
}

func TestInsertThatWasSentNeverGoesToAnotherServer(t *testing.T) {
	t.Parallel()
	for _, native := range []bool{true, false} {
		f := newFixture(t, native, server)
		f.twoServers()
		var upstreams []chtest.Endpoint
		for _, to := range []*chtest.Server{server, shard} {
			upstream := newLink(t, to.Endpoint)
			upstreams = append(upstreams, upstream.Endpoint)
			// The server stays out of reach for the proxy's first tries to get back to it.
			upstream.loseAcknowledgement(nil)
			upstream.outage.Store(3)
		}
		f.serve("", upstreams...)
		f.insert(markedHundred)
		f.expect("SELECT count() FROM cluster(two, $.t)", "100")
		f.expectMetric(1, "insert_replays_total")
	}
}
