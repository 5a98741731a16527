package inserts

import (
	"regexp"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
)

func (f *fixture) awaitMetric(want float64, name string, labels ...string) {
	f.Helper()
	for i := range labels {
		labels[i] = f.named(labels[i])
	}
	chtest.Eventually(f.T, name+" has risen", func() bool { return f.proxy.Metric(f.T, name, labels...) >= want })
	f.expectMetric(want, name, labels...)
}

func (f *fixture) expectDropLogged(table, user, queryID string) {
	f.Helper()
	line := regexp.MustCompile(`dropped an insert.*` + f.db + `\.` + table + `.*` + user + `.*` + queryID)
	if !line.MatchString(f.proxy.Logs()) {
		f.Errorf("the log has no line like %s:\n%s", line, f.proxy.Logs())
	}
}

func (b batch) named(queryID string) batch {
	b.queryID = queryID
	return b
}

func TestEveryDroppedInsertIsCountedOnceAndLogged(t *testing.T) {
	t.Parallel()
	f := newFixture(t, false, server)
	f.distribute("1") // the other shard, whose drops the upstream does not see
	f.exec("CREATE TABLE $.relayed AS $.t")
	f.serve("tables: [{match: $.relayed, token: off}]\n")
	for i, native := range []bool{true, false} {
		f.native = native
		for j, queued := range []string{"0", "1"} {
			b := batch{blocks: ids(uint64(200*i+100*j), 1, 100)}.as("ingest").with("async_insert", queued)
			id := f.db + queued + string(rune('a'+i))
			f.insert(b.named(id), b.named(id), b.into("relayed"), b.into("relayed"))
		}
		spread := batch{table: "spread", blocks: ids(uint64(1000+i), 1, 1)}
		spread = spread.with("distributed_foreground_insert", "1")
		f.insert(spread, spread)
	}
	f.awaitMetric(4, "inserts_deduplicated_total", "table=$.t")
	f.awaitMetric(4, "inserts_deduplicated_total", "table=$.relayed")
	f.awaitMetric(2, "inserts_deduplicated_total", "table=$.spread")
	for _, id := range []string{"0a", "1a", "0b", "1b"} {
		f.expectDropLogged("t", "ingest", f.db+id+".*same user, statement and data.*token: request")
	}

	// Once this one shows, the earlier ones have been looked at again.
	f.insert(hundred.into("relayed").with("async_insert", "0"))
	f.exec("SYSTEM FLUSH LOGS")
	f.awaitMetric(5, "inserts_deduplicated_total", "table=$.relayed")
	f.expectMetric(11, "inserts_deduplicated_total")
	f.expectMetric(0, "inserts_unchecked_total")
}

func TestDropThatTheProxyCannotSeeIsUnknownWithItsRemedy(t *testing.T) {
	t.Parallel()
	f := newFixture(t, false, server)
	f.exec("CREATE DATABASE IF NOT EXISTS granted", "CREATE TABLE granted.$ (id UInt64)"+windowed, "SYSTEM FLUSH LOGS")
	f.serve("")
	f.insert(hundred.with("log_queries", "0"))
	f.expectMetric(1, "inserts_unchecked_total", "table=$.t", "reason=not_logged")

	if err := hundred.into(f.db).as("writer").send(f.Context(), f.proxy.Endpoint, false, "granted"); err != nil {
		t.Fatal(err)
	}
	f.awaitMetric(1, "inserts_unchecked_total", "table=granted.$", "reason=not_granted")
	f.proxy.AwaitLog(t, "GRANT SELECT ON system.query_log, SELECT ON system.asynchronous_insert_log")
}
