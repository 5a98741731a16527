package inserts

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

func TestModesDecideWhatARepeatIs(t *testing.T) {
	t.Parallel()
	for mode, want := range map[string]int{"auto": 200, "content": 200, "query_id": 300, "request": 400} {
		t.Run(mode, func(t *testing.T) {
			onBoth(t, func(f *fixture) {
				f.serve(rule("token: " + mode))
				first, second := batch{blocks: hundred.blocks, queryID: f.db + "first"}, batch{blocks: hundred.blocks, queryID: f.db + "second"}
				other := batch{blocks: ids(100, 4, 25), queryID: first.queryID}
				f.insert(first, first, second, other)
				f.expectRows("t", want)
				f.expectMetric(4, "inserts_total", "token=injected")
			})
		})
	}
}

func TestQueryIDModeWithoutAnIDKeepsEveryRequest(t *testing.T) {
	t.Parallel()
	withDriver(t, rule("token: query_id"), func(f *fixture, conn driver.Conn) {
		for range 2 {
			if err := conn.Exec(t.Context(), f.named("INSERT INTO $.t VALUES (1)")); err != nil {
				f.Fatal(err)
			}
		}
		f.expectRows("t", 2)
	})
}

func TestOffAndDryRunChangeNothing(t *testing.T) {
	t.Parallel()
	for rules, counted := range map[string]string{rule("token: off"): "none", "dry_run: true\n" + rule("quorum: 2"): "injected"} {
		onBoth(t, func(f *fixture) {
			f.serve(rules)
			f.insert(hundred, batch{blocks: ids(100, 1, 1), user: "tokenless"})
			f.expectRows("t", 101)
			for _, setting := range []string{"insert_deduplication_token", "input_format_parallel_parsing", "insert_quorum"} {
				if got := f.sent(setting); !slices.Equal(got, []string{"", ""}) {
					f.Errorf("%s: %q", setting, got)
				}
			}
			if got := f.proxy.Metric(f.T, "inserts_total", "token="+counted); got == 0 {
				f.Errorf("nothing is counted as %s", counted)
			}
		})
	}
}

func TestWritingABAEndsAtAUnlessTheModeIsContent(t *testing.T) {
	t.Parallel()
	for mode, want := range map[string]string{"auto": "A", "content": "B", "request": "A"} {
		onBoth(t, func(f *fixture) {
			f.exec("CREATE TABLE $.state (id UInt64, v String)" + strings.Replace(windowed, "MergeTree", "ReplacingMergeTree", 1))
			f.serve(rule("token: " + mode))
			f.run("INSERT INTO $.state VALUES (1, 'A')", "INSERT INTO $.state VALUES (1, 'B')", "INSERT INTO $.state VALUES (1, 'A')")
			f.expect("SELECT v FROM $.state FINAL", want)
		})
	}
}

func TestClientsOwnTokenIsLeftAlone(t *testing.T) {
	t.Parallel()
	other := batch{blocks: ids(100, 4, 25)}
	for name, mark := range map[string]func(batch) batch{
		"request": func(b batch) batch { return b.with("insert_deduplication_token", "own") },
		"text": func(b batch) batch {
			return batch{blocks: b.blocks, inText: "SETTINGS insert_deduplication_token = 'own'"}
		},
		"profile": func(b batch) batch { return b.as("tokened") },
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(f *fixture) {
				f.serve("")
				f.insert(mark(hundred), mark(other))
				f.expectRows("t", 100)
				f.expectMetric(2, "inserts_total", "table=$.t", "token=client")
			})
		})
	}
	onBoth(t, func(f *fixture) {
		f.serve("")
		values := func(first int) string {
			return "INSERT INTO $.t VALUES " + f.exec(fmt.Sprintf("SELECT number FROM numbers(%d, 100) FORMAT Values", first))
		}
		f.run("SET insert_deduplication_token = 'own'", values(0), values(100))
		f.expectRows("t", 100)
		f.run("SET insert_deduplication_token = 'own'", "SET insert_deduplication_token = ''", values(100))
		f.expectMetric(1, "inserts_total", "token=injected")
	})
}

func TestOptOutIsLeftAlone(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.serve("")
		f.insert(hundred.with("deduplicate_insert", "disable"), hundred.as("optedout"), batch{blocks: hundred.blocks, inText: "SETTINGS deduplicate_insert = 'disable'"})
		f.expectRows("t", 300)
		f.insert(hundred.with("insert_deduplicate", "0"), batch{blocks: hundred.blocks, inText: "SETTINGS insert_deduplication_token = ''"})
		f.run("SET deduplicate_insert = 'disable'", "INSERT INTO $.t VALUES (1)")
		if got := slices.Compact(f.sent("insert_deduplication_token")); !slices.Equal(got, []string{""}) {
			f.Errorf("tokens: %q", got)
		}
		f.expectMetric(6, "inserts_total", "token=none")
		f.expectMetric(0, "inserts_unprotected_total")
	})
}

func TestQuorumGoesWithInsertsThatSetNone(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.serve(rule("quorum: 2, quorum_timeout: 7s"))
		f.insert(hundred, hundred.with("insert_quorum", "3"), hundred.with("insert_quorum", "0"),
			hundred.with("insert_quorum_timeout", "9000"), hundred.with("insert_deduplication_token", "own"))
		f.run("INSERT INTO $.t SELECT 1")
		if *queue && slices.Contains(f.sent("async_insert"), "0") {
			f.Error("the quorum turned the queue off")
		}
		for setting, want := range map[string][]string{
			"insert_quorum":          {"2", "3", "", "2", "2", "2"},
			"insert_quorum_timeout":  {"7000", "", "", "9000", "7000", "7000"},
			"insert_quorum_parallel": {"", "", "", "", "", ""},
		} {
			if got := f.sent(setting); !slices.Equal(got, want) {
				f.Errorf("%s: %q, want %q", setting, got, want)
			}
		}
	})
}

func TestAsyncInsertsKeepTheirSettingAndAllTheirPartitions(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.exec("CREATE TABLE $.parted (id UInt64)" + strings.Replace(windowed, "ORDER", "PARTITION BY id % 4 ORDER", 1))
		f.serve("")
		var writers sync.WaitGroup
		for i := range uint64(8) {
			writers.Go(func() {
				if err := f.send(f.proxy.Endpoint, batch{table: "parted", blocks: ids(i/2*10, 1, 10)}.with("async_insert", "1")); err != nil {
					f.Error(err)
				}
			})
		}
		writers.Wait()
		f.expectRows("parted", 40)
		f.insert(hundred.with("async_insert", "0"))
		if got := f.sent("async_insert"); len(got) != 9 || slices.Index(got, "0") != 8 {
			f.Errorf("async_insert: %q", got)
		}
	})
}
