package inserts

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
)

// trial is one run of a scenario, directly or through a proxy.
type trial struct {
	*fixture
	to     chtest.Endpoint
	direct bool
}

func (r trial) post(statements ...string) {
	r.Helper()
	for _, sql := range statements {
		if _, err := r.to.Post(r.Context(), "default", nil, r.named(sql)); err != nil {
			r.Fatal(err)
		}
	}
}

func (r trial) write(batches ...batch) {
	r.Helper()
	for _, b := range batches {
		if err := r.send(r.to, b); err != nil {
			r.Fatal(err)
		}
	}
}

func omittingClock(r trial) {
	r.exec(stamped, "CREATE MATERIALIZED VIEW $.copier TO $.t AS SELECT id FROM $.stamped")
	sql := "INSERT INTO $.stamped FORMAT JSONEachRow "
	for id := range 100 {
		sql += fmt.Sprintf(`{"id":%d}`, id)
	}
	r.post(sql, sql)
}

func reloadAfter(removal string) func(trial) {
	return func(r trial) {
		r.exec("CREATE TABLE $.archive AS $.t")
		r.write(hundred)
		r.post(removal)
		r.write(hundred, hundred)
	}
}

func thrice(r trial) { r.write(hundred, hundred, hundred) }

// summed makes $.t a view with a row for each unit of the counter's sum.
func (r trial) summed() {
	r.exec("CREATE OR REPLACE VIEW $.t AS SELECT arrayJoin(range(sum(n))) FROM $.counter")
}

// leaveAndRetry has a client leave before its reply. The retry goes to another instance if elsewhere is set.
func leaveAndRetry(b batch, meanwhile string, elsewhere bool) func(trial) {
	return func(r trial) {
		r.exec(counter)
		if r.direct {
			r.write(b)
		} else {
			r.abandon(r.serveBehindLink(""), b)
			if elsewhere {
				r.serve("")
			}
			r.to = r.proxy.Endpoint
		}
		r.post(meanwhile)
		if r.write(b); b.table == tick.table {
			r.summed()
		}
	}
}

// scenarios are the rows of the table in docs/inserts.md. Each counts the rows of $.t.
var scenarios = []struct {
	name, rule string
	run        func(trial)
}{
	{"A load is deleted with `DELETE`, loaded again, and that is retried", "", reloadAfter(removals["DELETE"])},
	{"The same after `MOVE PARTITION`", "", reloadAfter(removals["MOVE PARTITION"])},
	{"A client dies after three of four blocks, and retries in two", "", func(r trial) {
		r.native = true
		dying := batch{blocks: hundred.blocks, inText: eager + ", max_insert_threads = 1", before: func(block int) error {
			if block < 3 {
				return nil
			}
			if r.direct {
				chtest.Eventually(r.T, "two blocks are stored", func() bool { return r.exec("SELECT count() FROM $.t") == "50" })
			}
			return errors.New("the client dies")
		}}
		r.expectError(r.send(r.to, dying), "the client dies")
		r.write(batch{blocks: ids(0, 2, 50), inText: eager})
	}},
	{"A load balancer sends the retry to a second unreplicated server", "", func(r trial) {
		r.distribute("id")
		second := shard.Endpoint
		if !r.direct {
			r.serve("", server.Endpoint, shard.Endpoint)
			r.to = r.proxy.Endpoint
			r.serve("", server.Endpoint, shard.Endpoint)
			second = r.proxy.Endpoint
		}
		r.write(hundred)
		r.to = second
		r.write(hundred)
		r.exec("RENAME TABLE $.t TO $.here", "CREATE VIEW $.t AS SELECT * FROM $.here UNION ALL SELECT * FROM remote('"+shard.Native+"', $, t)")
	}},
	{"Equal values go into two different columns, 100 rows each", "", func(r trial) {
		r.exec("ALTER TABLE $.t ADD COLUMN other UInt64")
		r.write(hundred, batch{column: "other", blocks: hundred.blocks})
	}},
	{"A retry feeds a view under `compatibility = '25.8'`; rows in the view's table", "", func(r trial) {
		r.exec("CREATE TABLE $.feed (id UInt64) ENGINE = Null", "CREATE MATERIALIZED VIEW $.copier TO $.t AS SELECT id FROM $.feed")
		old := hundred.into("feed").with("compatibility", "25.8")
		r.write(old, old)
	}},
	{"One increment is sent three times to a Summing table; its sum", "", func(r trial) {
		r.exec(counter)
		r.write(tick, tick, tick)
		r.summed()
	}},
	{"A Replacing table without a version gets 1, 0 and 1; its value", "", func(r trial) {
		r.exec("CREATE TABLE $.state (id UInt8, value UInt8)"+strings.Replace(windowed, "Merge", "ReplacingMerge", 1),
			"CREATE OR REPLACE VIEW $.t AS SELECT id FROM $.state FINAL WHERE value")
		r.post("INSERT INTO $.state VALUES (7, 1)", "INSERT INTO $.state VALUES (7, 0)", "INSERT INTO $.state VALUES (7, 1)")
	}},
	{"The same increment is sent three times, and its table feeds a view; its sum", "", func(r trial) {
		r.exec(counter, "CREATE MATERIALIZED VIEW $.copy"+windowed+" AS SELECT id FROM $.counter")
		r.write(tick, tick, tick)
		r.summed()
	}},
	{"A client leaves before its reply, other rows are deleted, and it retries", "",
		leaveAndRetry(markedHundred, "DELETE FROM $.t WHERE id = 1000", false)},
	{"Other rows are deleted, and the retry reaches another instance", "", leaveAndRetry(markedHundred, "DELETE FROM $.t WHERE id = 1000", true)},
	{"A client leaves before its reply, one of its rows is deleted, and it retries", "",
		leaveAndRetry(markedHundred, "DELETE FROM $.t WHERE id = 7", false)},
	{"A client leaves before its reply, and retries one increment; its sum", "", leaveAndRetry(tick, "SELECT 1", false)},
	{"That increment's retry reaches another instance", "", leaveAndRetry(tick, "SELECT 1", true)},
	{"The same counts are sent three times on purpose, with `token: request`", "token: request", thrice},
	{"A retry leaves out a `DEFAULT now64()` field, with `token: content`", "token: content", omittingClock},
	{"An identical retry", "", func(r trial) { r.write(hundred, hundred) }},
	{"A retry that turns `async_insert` off", "", func(r trial) {
		r.write(hundred.with("async_insert", "1"), hundred.with("async_insert", "0"))
	}},
	{"A load is removed with `TRUNCATE`, loaded again, and that is retried", "", reloadAfter("TRUNCATE $.t")},
	{"A retry of `INSERT … SELECT … ORDER BY ALL`", "", func(r trial) {
		const sql = "INSERT INTO $.t SELECT number FROM numbers(100) ORDER BY ALL"
		r.post(sql, sql)
	}},
	{"The same counts are sent three times on purpose, with no rule", "", thrice},
	{"A retry leaves out a `DEFAULT now64()` field, with no rule", "", omittingClock},
	{"A retry has its rows in another order", "", func(r trial) {
		r.write(hundred, batch{blocks: append(ids(50, 2, 25), ids(0, 2, 25)...)})
	}},
	{"A retry into a table without a deduplication window", "", func(r trial) {
		r.exec("ALTER TABLE $.t MODIFY SETTING non_replicated_deduplication_window = 0")
		r.write(hundred, hundred)
	}},
	{"The same rows come again from another user", "", func(r trial) { r.write(hundred, hundred.as("ingest")) }},
	{"The same rows come again in another format", "", func(r trial) {
		rows := r.exec("SELECT number FROM numbers(100)") + "\n"
		r.post("INSERT INTO $.t FORMAT TSV\n"+rows, "INSERT INTO $.t FORMAT CSV\n"+rows)
	}},
}

func TestManualsScenariosAreAsMeasured(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile("../../docs/inserts.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, scenario := range scenarios {
		t.Run(scenario.name, func(t *testing.T) {
			t.Parallel()
			var rows []string
			for _, direct := range []bool{true, false} {
				r := trial{newFixture(t, false, server), server.Endpoint, direct}
				if !direct {
					r.serve(rule("freshness: eventual, " + scenario.rule))
					r.to = r.proxy.Endpoint
				}
				scenario.run(r)
				rows = append(rows, r.exec("SELECT count() FROM $.t"))
			}
			line := fmt.Sprintf("| %s | %s | %s |", scenario.name, rows[0], rows[1])
			if !strings.Contains(strings.ReplaceAll(string(manual), "**", ""), line) {
				t.Errorf("the manual lacks the row\n%s", line)
			}
		})
	}
}
