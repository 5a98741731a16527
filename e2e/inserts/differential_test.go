package inserts

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/testkit/chtest"
)

// twins are two databases with the same tables. One is written directly, and the other through the proxy.
type twins struct {
	*testing.T
	alone, proxied *fixture
	histories      []history
}

// history writes ids from first on, up to historyIDs of them.
type history struct {
	name  string
	write func(f *fixture, to chtest.Endpoint, first uint64) error
}

const historyIDs = 1000

func newTwins(t *testing.T, on *chtest.Server, ddl ...string) *twins {
	w := &twins{T: t, alone: newFixture(t, false, on), proxied: newFixture(t, false, on)}
	w.alone.exec(ddl...)
	w.proxied.exec(ddl...)
	w.proxied.serve("")
	return w
}

// compare runs the histories side by side, so that queued inserts share their batches.
func (w *twins) compare(tables ...string) {
	w.Helper()
	var writers sync.WaitGroup
	turns := make(chan struct{}, 8)
	for i, h := range w.histories {
		for f, to := range map[*fixture]chtest.Endpoint{w.alone: w.alone.server.Endpoint, w.proxied: w.proxied.proxy.Endpoint} {
			writers.Go(func() {
				turns <- struct{}{}
				defer func() { <-turns }()
				if err := h.write(f, to, uint64(i*historyIDs)); err != nil {
					w.Errorf("%s, proxied %v: %v", h.name, f == w.proxied, err)
				}
			})
		}
	}
	writers.Wait()
	for _, table := range tables {
		count := fmt.Sprintf("SELECT arrayStringConcat(sumForEach(arrayMap(i -> intDiv(id, %d) = i, range(%d))), ' ') FROM $.%s",
			historyIDs, len(w.histories), table)
		alone, proxied := strings.Fields(w.alone.exec(count)), strings.Fields(w.proxied.exec(count))
		if len(alone) != len(w.histories) || len(proxied) != len(w.histories) {
			w.Fatalf("%s has the counts %v alone and %v through the proxy", table, alone, proxied)
		}
		for i, h := range w.histories {
			if alone[i] != proxied[i] || alone[i] == "0" {
				w.Errorf("%s: %s has %s rows, and %s without the proxy", h.name, table, proxied[i], alone[i])
			}
		}
	}
	w.histories = nil
}

// retried is the order of a history's batches: one, its retry, and another.
var retried = []uint64{0, 0, 100}

// inFormat posts rows that the server has written in a format.
func inFormat(into, selected, format string) history {
	return history{into + " from " + selected + " in " + format, func(f *fixture, to chtest.Endpoint, first uint64) error {
		for _, offset := range retried {
			rows := fmt.Sprintf("(SELECT %d + number AS id, toDateTime64('2026-01-02 03:04:05', 3) AS at FROM numbers(3))", first+offset)
			data, err := export(f.server, "SELECT "+selected+" FROM "+rows+" FORMAT "+format)
			if err == nil {
				_, err = to.Post(f.Context(), "default", url.Values{"query": {f.named("INSERT INTO $." + into + " FORMAT " + format)}}, data)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}}
}

// export returns an answer to its last byte.
func export(from *chtest.Server, sql string) (string, error) {
	response, err := http.Get(from.URL() + "/?query=" + url.QueryEscape(sql))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	return string(data), err
}

// inText sends a statement whose %[1]d is the first id.
func inText(sql string, native bool) history {
	return history{fmt.Sprintf("%s, native %v", sql, native), func(f *fixture, to chtest.Endpoint, first uint64) error {
		send := func(sql string) error {
			_, err := to.Post(f.Context(), "default", nil, sql)
			return err
		}
		if native {
			client, err := ch.Dial(f.Context(), ch.Options{Address: to.Native})
			if err != nil {
				return err
			}
			defer client.Close()
			send = func(sql string) error {
				return client.Do(f.Context(), ch.Query{Body: sql, Result: new(proto.Results).Auto()})
			}
		}
		for _, offset := range retried {
			if err := send(f.named(fmt.Sprintf(sql, first+offset))); err != nil {
				return err
			}
		}
		return nil
	}}
}

// inBatches sends ids alone, each attempt with its own async_insert.
func inBatches(table string, native bool, blocks int, queued ...string) history {
	name := fmt.Sprintf("%d blocks into %s, native %v, queued %v", blocks, table, native, queued)
	return history{name, func(f *fixture, to chtest.Endpoint, first uint64) error {
		for i, offset := range retried {
			b := batch{table: table, blocks: ids(first+offset, blocks, 5)}.with("async_insert", queued[i%len(queued)])
			if err := b.send(f.Context(), to, native, f.db); err != nil {
				return err
			}
		}
		return nil
	}}
}

func (w *twins) addBatches(table string) {
	for _, native := range []bool{true, false} {
		w.histories = append(w.histories,
			inBatches(table, native, 1, "0"), inBatches(table, native, 3, "0"), inBatches(table, native, 1, "1"),
			inBatches(table, native, 3, "1"), inBatches(table, native, 1, "0", "1"), inBatches(table, native, 1, "1", "0"),
			inText("INSERT INTO $."+table+" (id) VALUES (%d)", native))
	}
}

func TestEveryFormatAndDefaultStoresWhatClickHouseAloneDoes(t *testing.T) {
	t.Parallel()
	positional := []string{"TSV", "CSV", "Values", "RowBinary", "JSONCompactEachRow", "JSONCompactStringsEachRow", "CustomSeparated"}
	named := []string{"JSONEachRow", "CSVWithNames", "TSKV", "Native", "RowBinaryWithNamesAndTypes", "Parquet", "Arrow", "JSONColumns"}
	// The second changes with the clock, but not between two attempts.
	for _, value := range []string{"DEFAULT now64(9)", "DEFAULT toStartOfYear(now())", "DEFAULT toDateTime(id)"} {
		t.Run(value, func(t *testing.T) {
			w := newTwins(t, server, "CREATE TABLE $.d (id UInt64, at DateTime64(9) "+value+")"+windowed)
			for _, format := range append(positional, named...) {
				w.histories = append(w.histories, inFormat("d", "id, toDateTime64(at, 9) AS at", format))
			}
			for _, format := range named {
				w.histories = append(w.histories, inFormat("d", "id", format))
			}
			w.histories = append(w.histories, inFormat("d (id)", "id", "JSONCompactEachRow"), inBatches("d", true, 2, "0"))
			for _, rest := range []string{
				"VALUES (%d, now64(9))", "VALUES (%d, toStartOfYear(today()))", "VALUES (%d, NULL)", "VALUES (%d + 1, 7)",
				"SELECT %d, 7", "SELECT %d + number, 7 FROM numbers(3) ORDER BY ALL",
			} {
				w.histories = append(w.histories, inText("INSERT INTO $.d "+rest, true), inText("INSERT INTO $.d "+rest, false))
			}
			w.compare("d")
		})
	}
}

// engineShapes take their inserts in the table `in`.
var engineShapes = map[string]struct{ ddl, tables []string }{
	"partitions": {[]string{"CREATE TABLE $.in (id UInt64) {engine}MergeTree PARTITION BY id % 2 ORDER BY id {settings}"}, []string{"in"}},
	"materialized clock": {
		[]string{"CREATE TABLE $.in (id UInt64, at DateTime64(9) MATERIALIZED now64(9)) {engine}MergeTree ORDER BY id {settings}"}, []string{"in"},
	},
	"summing behind a view": {[]string{
		"CREATE TABLE $.in (id UInt64) ENGINE = Null",
		"CREATE TABLE $.sums (id UInt64, n UInt64 DEFAULT 1) {engine}SummingMergeTree ORDER BY id {settings}",
		"CREATE MATERIALIZED VIEW $.adder TO $.sums AS SELECT id FROM $.in",
		"CREATE VIEW $.summed AS SELECT id FROM $.sums FINAL ARRAY JOIN range(n) AS i",
	}, []string{"summed"}},
	"chain of views": {[]string{
		"CREATE TABLE $.in (id UInt64) {engine}MergeTree ORDER BY id {settings}",
		"CREATE TABLE $.mid (id UInt64, at DateTime64(9)) {engine}MergeTree ORDER BY id {settings}",
		"CREATE TABLE $.out (id UInt64) ENGINE = MergeTree ORDER BY id",
		"CREATE MATERIALIZED VIEW $.one TO $.mid AS SELECT id, now64(9) AS at FROM $.in",
		"CREATE MATERIALIZED VIEW $.two TO $.out AS SELECT id FROM $.mid",
	}, []string{"in", "mid", "out"}},
	"two views behind Null": {[]string{
		"CREATE TABLE $.in (id UInt64) ENGINE = Null", "CREATE TABLE $.out (id UInt64) {engine}MergeTree ORDER BY id {settings}",
		"CREATE MATERIALIZED VIEW $.one TO $.out AS SELECT id FROM $.in", "CREATE MATERIALIZED VIEW $.two TO $.out AS SELECT id FROM $.in",
	}, []string{"out"}},
}

func compareShapes(t *testing.T, on *chtest.Server, engine, settings string, created func()) {
	for name, shape := range engineShapes {
		t.Run(name, func(t *testing.T) {
			var ddl []string
			for _, sql := range shape.ddl {
				ddl = append(ddl, strings.NewReplacer("{engine}", engine, "{settings}", settings).Replace(sql))
			}
			w := newTwins(t, on, ddl...)
			created()
			w.addBatches("in")
			w.compare(shape.tables...)
		})
	}
}

func TestEveryEngineAndViewStoresWhatClickHouseAloneDoes(t *testing.T) {
	t.Parallel()
	compareShapes(t, server, "ENGINE = ", "SETTINGS non_replicated_deduplication_window = 1000", func() {})
}

func TestSortedSelectIsNotCountedAsUnprotected(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.serve("")
		for _, c := range []struct {
			query       string
			rows, count int
		}{
			{"SELECT number FROM numbers(3) ORDER BY ALL", 3, 0},
			{"SELECT * FROM (SELECT number FROM numbers(3) ORDER BY ALL)", 6, 2},
			{"SELECT 1 UNION ALL SELECT number FROM numbers(3) ORDER BY ALL", 8, 4},
		} {
			f.exec("TRUNCATE $.t")
			f.run("INSERT INTO $.t "+c.query, "INSERT INTO $.t "+c.query)
			f.expectRows("t", c.rows)
			f.expectMetric(float64(c.count), "inserts_unprotected_total")
		}
	})
}
