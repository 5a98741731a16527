package inserts

import (
	"bytes"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"

	"chproxy-dedup/internal/testkit/chtest"
	"chproxy-dedup/internal/upstream/catalog"
)

// stream makes a stream of different rows. insert adds one more, and returns how many there were.
func (f *fixture) stream() (insert func() int) {
	sent := 0
	insert = func() int {
		sent++
		f.insert(batch{blocks: ids(uint64(1000+sent), 1, 1)})
		return sent
	}
	for range 4 {
		insert()
	}
	return insert
}

func TestARepeatInAStreamIsCheckedAfresh(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.serve("")
		f.stream()
		f.insert(hundred)
		f.exec("DELETE FROM $.t WHERE 1")
		f.insert(hundred, hundred)
		f.expectRows("t", 100)
	})
}

func TestADriverThatFollowsTheHeaderSendsAColumnThatWasJustAdded(t *testing.T) {
	t.Parallel()
	for _, user := range []string{"ingest", "fallible"} {
		f := newFixture(t, true, server)
		f.serve("")
		conn := chtest.Open(t, f.proxy.DriverOptions(clickhouse.Native, user))
		type row struct {
			ID    uint64 `ch:"id"`
			Added uint8  `ch:"added"`
		}
		for id := range uint64(6) {
			if id == 5 {
				f.exec("ALTER TABLE $.t ADD COLUMN added UInt8")
			}
			batch, err := conn.PrepareBatch(t.Context(), f.named("INSERT INTO $.t"))
			if err != nil {
				t.Fatal(err)
			}
			if err := errors.Join(batch.AppendStruct(&row{id, 7}), batch.Send()); err != nil {
				t.Fatal(err)
			}
		}
		f.expect("SELECT added FROM $.t WHERE id = 5", "7")
	}
}

func TestTheProxysLookupsSpendNoneOfAQuotaOfErrors(t *testing.T) {
	t.Parallel()
	f := newFixture(t, true, server)
	f.exec("CREATE TABLE $.r (id UInt64, note String) ENGINE = ReplacingMergeTree ORDER BY id", "INSERT INTO $.r VALUES (1, 'a')",
		"CREATE VIEW $.v AS SELECT * FROM $.r")
	f.serve(rule("freshness: exact"))
	for round := range uint64(6) {
		f.insert(batch{blocks: ids(round, 1, 1), user: "fallible"})
		for _, sql := range []string{"SELECT count() FROM $.r", "SELECT count() FROM $.v WHERE note = 'a'"} {
			if got, err := f.proxy.Post(t.Context(), "fallible", nil, f.named(sql)); got != "1" {
				t.Errorf("%s gives %q and the error %v", sql, got, err)
			}
		}
		f.proxy.Clock.Advance(time.Minute)
	}
	chtest.Eventually(t, "the proxy has looked for dropped inserts", func() bool {
		return f.proxy.Metric(t, "inserts_unchecked_total", "reason=not_granted") > 0
	})
	f.expectRows("t", 6)
	f.expect("SELECT sum(errors) FROM system.quotas_usage WHERE quota_name = 'faultless'", "0")
}

func TestAQuotaOfErrorsLeavesTheSystemTablesThatNeedNoGrant(t *testing.T) {
	t.Parallel()
	options := fallibleOptions
	options.Config = `<access_control_improvements>
		<select_from_system_db_requires_grant>false</select_from_system_db_requires_grant></access_control_improvements>`
	f := newFixture(t, true, chtest.New(t, options))
	f.exec("SYSTEM FLUSH LOGS")
	f.serve("")
	f.insert(hundred.as("fallible"))
	f.exec("DELETE FROM $.t WHERE 1")
	f.insert(hundred.as("fallible"), hundred.as("fallible"))
	f.expectRows("t", 100)
}

func TestAStreamRenewsItsChecksWithoutWaitingForThem(t *testing.T) {
	t.Parallel()
	for _, systemTable := range []string{"system.tables", "system.events"} {
		t.Run(systemTable, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, false, server)
			var hangs, asked atomic.Bool
			f.serveBehindLink("").filter(func() chtest.Filter {
				return func(chunk chtest.Chunk) (int, bool) {
					if hangs.Load() && bytes.Contains(chunk.Data, []byte(systemTable)) {
						asked.Store(true)
						return 0, false
					}
					return len(chunk.Data), false
				}
			})
			insert := f.stream()
			f.proxy.Clock.Advance(catalog.MaxAge - time.Second)
			insert()

			hangs.Store(true)
			f.proxy.Clock.Advance(900 * time.Millisecond)
			chtest.Eventually(t, "the check is renewed", func() bool {
				insert()
				return asked.Load()
			})
			f.expectRows("t", insert())
			f.expectMetric(0, "inserts_unprotected_total")
		})
	}
}
