package inserts

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/clickhouse-go/v2"

	"chproxy-dedup/internal/testkit/chtest"
)

func TestIdenticalRetryIsStoredOnceAcrossInstances(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.serve("")
		f.insert(hundred)
		f.proxy.Stop()
		f.serve("")
		f.insert(hundred)
		f.expectRows("t", 100)
		if tokens := f.sent("insert_deduplication_token"); len(tokens) != 2 || tokens[0] != tokens[1] || !strings.HasPrefix(tokens[0], "chproxy-dedup-v1-") {
			f.Errorf("tokens: %q", tokens)
		}
		f.expectMetric(1, "inserts_total", "table=$.t", "token=injected")
		f.expectMetric(0, "inserts_unprotected_total")
	})
}

func TestConcurrentIdenticalInsertsAreStoredOnce(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.serve("")
		var writers sync.WaitGroup
		for range 8 {
			writers.Go(func() {
				if err := f.send(f.proxy.Endpoint, hundred); err != nil {
					f.Error(err)
				}
			})
		}
		writers.Wait()
		f.expectRows("t", 100)
	})
}

func TestRetryInOtherBlocksOrOrderIsNewData(t *testing.T) {
	t.Parallel()
	reversed := ids(0, 4, 25)
	slices.Reverse(reversed)
	onBoth(t, func(f *fixture) {
		f.serve("")
		f.insert(hundred, batch{blocks: reversed})
		f.expect("SELECT count(), uniqExact(id) FROM $.t", "200\t100")
		if f.native {
			f.exec("TRUNCATE $.t")
			f.insert(hundred, batch{blocks: ids(0, 2, 50)})
			f.expect("SELECT count(), uniqExact(id) FROM $.t", "200\t100")
		}
	})
}

func TestDifferentDataNeverSharesAToken(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.exec("CREATE TABLE $.wide (id UInt64, a UInt64, b UInt64)" + windowed)
		f.serve("")
		f.insert(batch{blocks: ids(0, 4, 25), queryID: f.db}, batch{blocks: ids(100, 4, 25), queryID: f.db})
		f.expectRows("t", 200)
		f.insert(batch{table: "wide", column: "a", blocks: hundred.blocks}, batch{table: "wide", column: "b", blocks: hundred.blocks})
		f.expectRows("wide", 200)
		f.insert(hundred.as("ingest"))
		f.expectRows("t", 300)
	})
}

func TestTokenIgnoresWhatCannotChangeTheRows(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.serve(rule("token: content")) // under auto, a token gives way to the sizes of blocks
		f.insert(hundred,
			batch{blocks: hundred.blocks, compress: ch.CompressionLZ4, queryID: f.db},
			batch{blocks: hundred.blocks, compress: ch.CompressionZSTD, inText: "/* attempt 3 */ SETTINGS log_comment = 'again'"},
			batch{blocks: hundred.blocks, settings: map[string]string{
				"max_execution_time": "77", "max_threads": "1", "max_memory_usage": "1000000000", "insert_deduplication_token": "",
				"max_insert_block_size": "10", "min_insert_block_size_rows": "0", "min_insert_block_size_bytes": "0",
			}},
			hundred.with("max_insert_block_size_rows", "10"))
		if tokens := slices.Compact(f.sent("insert_deduplication_token")); len(tokens) != 1 {
			f.Errorf("tokens: %q", tokens)
		}
		f.expectRows("t", 100)
	})
}

func TestBodyEncodingAndPlacementLeaveTheTokenAlone(t *testing.T) {
	t.Parallel()
	f := newFixture(t, false, server)
	f.serve("")
	var zipped bytes.Buffer
	writer := gzip.NewWriter(&zipped)
	if _, err := io.WriteString(writer, "1\n2\n"); err != nil || writer.Close() != nil {
		t.Fatal(err)
	}
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, f.proxy.URL()+"/?database="+f.db+"&query=INSERT+INTO+t+FORMAT+TSV", &zipped)
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Content-Encoding", "gzip")
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil || response.Body.Close() != nil || response.StatusCode != http.StatusOK {
		t.Fatal(response, err)
	}
	f.run("INSERT INTO $.t FORMAT TSV\n1\n2\n")
	f.expectRows("t", 2)
	f.expectMetric(2, "inserts_total", "token=injected")
}

func TestDriverBatchesWithEveryKindOfColumnAreStoredOnce(t *testing.T) {
	t.Parallel()
	for _, protocol := range chtest.Protocols {
		f := newFixture(t, protocol == clickhouse.Native, server)
		f.exec("CREATE TABLE $.rich (id UInt64, s LowCardinality(String), a Array(Nullable(String)), at DateTime64(9) DEFAULT now64(9))" + windowed)
		f.serve("")
		options := f.proxy.DriverOptions(protocol, "ingest")
		options.Compression = &clickhouse.Compression{Method: clickhouse.CompressionLZ4}
		conn := chtest.Open(t, options)
		for _, id := range []uint64{1, 1, 2} {
			rows, err := conn.PrepareBatch(t.Context(), f.named("INSERT INTO $.rich (id, s, a)"))
			if err != nil {
				t.Fatal(err)
			}
			if err := errors.Join(rows.Append(id, "s", []*string{nil}), rows.Send()); err != nil {
				t.Fatal(err)
			}
		}
		f.expectRows("rich", 2)
		f.expectMetric(3, "inserts_total", "token=injected")
	}
}

func TestBlankLineIsARowLikeAnyOther(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.exec("CREATE TABLE $.texts (id String)" + windowed)
		f.serve("")
		f.run("INSERT INTO $.texts FORMAT TSV\n\n", "INSERT INTO $.texts FORMAT TSV\n\n", "INSERT INTO $.texts FORMAT TSV\n \n")
		f.expectRows("texts", 2)
		f.expectMetric(3, "inserts_total", "token=injected")
	})
}

func TestSessionStateIsPartOfTheToken(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.exec("CREATE TABLE $.times (id DateTime)" + windowed)
		f.serve("")
		const byParam, byZone = "INSERT INTO t VALUES ({x:UInt64})", "INSERT INTO times VALUES ('2026-01-01 00:00:00')"
		f.run("USE $", "SET param_x = 1", byParam, byParam, "SET param_x = 2", byParam,
			"SET session_timezone = 'Asia/Tokyo'", byZone, byZone, "SET session_timezone = 'America/Lima'", byZone)
		f.expectRows("t", 2)
		f.expectRows("times", 2)
		f.expectMetric(6, "inserts_total", "token=injected")
	})
}

func TestSettingsThatChangeParsingArePartOfTheToken(t *testing.T) {
	t.Parallel()
	f := newFixture(t, false, server)
	f.serve("")
	for _, skip := range []string{"0", "1", "1"} {
		if _, err := f.proxy.Post(t.Context(), "default", url.Values{"input_format_tsv_skip_first_lines": {skip}}, f.named("INSERT INTO $.t FORMAT TSV\n1\n2\n")); err != nil {
			t.Fatal(err)
		}
	}
	f.expectRows("t", 3)
}

func TestLargeTextRetriedUnderAnotherProfileIsStoredOnce(t *testing.T) {
	t.Parallel()
	own := chtest.New(t, chtest.Options{Users: chtest.User("loader", "default", "")})
	f := newFixture(t, false, own)
	f.exec("CREATE TABLE $.posted (id UInt64, line String)"+windowed, "CREATE TABLE $.inline AS $.posted")
	var lines []byte
	for id := range 400_000 {
		lines = fmt.Appendf(lines, "%d\t%080d\n", id, id)
	}
	load := func() {
		f.serve("")
		_, err := f.proxy.Post(t.Context(), "loader", nil, f.named("INSERT INTO $.posted FORMAT TSV\n")+string(lines))
		conn := chtest.Open(t, f.proxy.DriverOptions(clickhouse.Native, "loader"))
		if err := errors.Join(err, conn.Exec(t.Context(), f.named("INSERT INTO $.inline FORMAT TSV\n")+string(lines))); err != nil {
			t.Fatal(err)
		}
	}
	load()
	err := own.RestartWith(chtest.Options{Profiles: "<one><max_parsing_threads>1</max_parsing_threads></one>", Users: chtest.User("loader", "one", "")})
	if err != nil {
		t.Fatal(err)
	}
	load()
	f.expectRows("posted", 400_000)
	f.expectRows("inline", 400_000)
}

func TestErrorAfterSmallBlocksThenADefaultRetryLosesNothing(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.exec("ALTER TABLE $.t ADD CONSTRAINT picky CHECK id != 55")
		f.serve(rule("token: content"))
		small := batch{blocks: ids(0, 10, 10), settings: map[string]string{
			"max_insert_block_size": "10", "min_insert_block_size_rows": "0", "min_insert_block_size_bytes": "0",
		}}
		f.expectError(f.send(f.proxy.Endpoint, small), "VIOLATED_CONSTRAINT")
		f.exec("ALTER TABLE $.t DROP CONSTRAINT picky")
		f.insert(batch{blocks: small.blocks})
		f.expectRows("t", 100)

		// The proxy cannot override the text, so there the layout makes another token.
		f.exec("TRUNCATE $.t", "ALTER TABLE $.t ADD CONSTRAINT picky CHECK id != 55")
		inText := batch{blocks: small.blocks, inText: strings.Replace(eager, "= 25", "= 10", 1)}
		f.expectError(f.send(f.proxy.Endpoint, inText), "VIOLATED_CONSTRAINT")
		f.exec("ALTER TABLE $.t DROP CONSTRAINT picky")
		f.insert(batch{blocks: small.blocks})
		f.expect("SELECT count() > 100, uniqExact(id) FROM $.t", "1\t100")
	})
}

func TestNewSaltMakesEqualDataNew(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.serve("")
		f.insert(hundred)
		if err := f.proxy.Reload(f.T, f.named(rule("token_salt: again"))); err != nil {
			f.Fatal(err)
		}
		f.insert(hundred, hundred)
		f.expectRows("t", 200)
	})
}

func TestRetryBeyondTheWindowIsStoredAgain(t *testing.T) {
	t.Parallel()
	onBoth(t, func(f *fixture) {
		f.exec("ALTER TABLE $.t MODIFY SETTING non_replicated_deduplication_window = 3")
		f.serve("")
		f.insert(hundred, batch{blocks: ids(101, 1, 1)}, batch{blocks: ids(102, 1, 1)}, batch{blocks: ids(103, 1, 1)}, hundred)
		f.expectRows("t", 203)
	})
}

// A change of these values makes every retry across an upgrade a duplicate.
func TestTokensOnTheWireAreStable(t *testing.T) {
	t.Parallel()
	server.Must(t, "CREATE DATABASE IF NOT EXISTS golden", "CREATE OR REPLACE TABLE golden.t (id UInt64)"+windowed)
	for native, want := range map[bool]string{
		true:  "chproxy-dedup-v1-a268ceae99f40873522ce768959a3afea193237c5371e61a03d328d7e2ef828c",
		false: "chproxy-dedup-v1-8b470414f9d60b53625e07255bce32585a720697d49a3b9401b0b74b17be13aa",
	} {
		f := &fixture{T: t, native: native, server: server, db: "golden"}
		f.serve("")
		f.insert(batch{blocks: hundred.blocks, settings: map[string]string{"session_timezone": "UTC", "async_insert": "1"}})
		if tokens := f.sent("insert_deduplication_token"); tokens[len(tokens)-1] != want {
			t.Errorf("native %v: the token is %s", native, tokens[len(tokens)-1])
		}
	}
}
