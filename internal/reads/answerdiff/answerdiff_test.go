package answerdiff_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/ClickHouse/ch-go"

	"chproxy-dedup/internal/reads/answerdiff"
	"chproxy-dedup/internal/schema"
	"chproxy-dedup/internal/testkit/chtest"
)

var server *chtest.Server

func TestMain(m *testing.M) { chtest.Main(m, &server, chtest.Options{}) }

const byRegion = "SELECT region, sum(amount) AS revenue FROM sales GROUP BY region"

// connect gives a database the table sales, and a view of it.
func connect(t *testing.T, rows string) answerdiff.Request {
	database := server.Database(t)
	server.Must(t, "CREATE TABLE "+database+".sales ENGINE Memory AS SELECT * FROM values('id UInt8, region String, amount Int64', "+rows+")")
	client, err := ch.Dial(t.Context(), ch.Options{Address: server.Native, Database: database})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	if err := client.Do(t.Context(), ch.Query{Body: "CREATE VIEW report AS " + byRegion}); err != nil {
		t.Fatal(err)
	}
	tables := map[string]*schema.Table{
		"sales":  {Engine: "Memory", Columns: []schema.Column{{Name: "id"}, {Name: "region"}, {Name: "amount"}}},
		"report": {Engine: "View", Query: byRegion, Columns: []schema.Column{{Name: "region"}, {Name: "revenue"}}},
		"queue":  {Engine: "Kafka"},
		"ahead":  {Engine: "View", Query: "SELECT * FROM queue"},
	}
	return answerdiff.Request{
		Database: database, Send: func(ctx context.Context, query ch.Query) error { return client.Do(ctx, query) },
		Table: func(name schema.Name) (*schema.Table, error) { return tables[name.Table], nil },
	}
}

func fetch(t *testing.T, from answerdiff.Request, read *answerdiff.Read, sql string) *answerdiff.Answer {
	t.Helper()
	answer, err := read.Fetch(t.Context(), from.Send, sql, answerdiff.Limits{Rows: 100, Bytes: 1 << 20})
	if err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
	return answer
}

func TestADifferenceHasTheSizeThatAPersonWouldQuote(t *testing.T) {
	t.Parallel()
	truth := connect(t, "(1, 'north', 10), (2, 'south', 10), (3, 'south', 20)")
	stale := connect(t, "(1, 'north', 10), (1, 'north', 10), (1, 'north', 10), (2, 'south', 10), (3, 'south', 20), (3, 'south', 20), (4, 'west', 40)")
	const grouped = "+1 -0 ~2 [{revenue 120 40}] size 2; revenue 30 for 10 in region = north"
	for sql, want := range map[string]string{
		byRegion: grouped,
		"SELECT * FROM report FORMAT JSON; -- all":                                            grouped,
		"WITH r AS (" + byRegion + ") SELECT region, revenue FROM r":                          grouped,
		byRegion + " WITH TOTALS":                                                             "+1 -0 ~3 [{revenue 120 40}] size 2; revenue 30 for 10 in region = north",
		"SELECT region, count() AS n FROM sales GROUP BY region WITH ROLLUP":                  "+1 -0 ~3 [] size 2; n 3 for 1 in region = north",
		"SELECT toString(count()) AS n FROM sales":                                            "+0 -0 ~1 [{n 7 3}] size 1.33; n 7 for 3 in ",
		"SELECT (SELECT count() FROM sales) AS n":                                             "+0 -0 ~1 [] size 1.33; n 7 for 3 in ",
		"SELECT id, region FROM sales ORDER BY id LIMIT 3":                                    "+2 -2 ~0 [] size 0.667",
		"SELECT region, avg(amount) AS a FROM sales WHERE id < 4 GROUP BY ALL":                "+0 -0 ~1 [] size 0.111; a 16.666666666666668 for 15 in region = south",
		"SELECT sum(amount) AS s FROM sales WHERE id < 4 GROUP BY region":                     "+0 -0 ~2 [{s 80 40}] size 2; s 30 for 10 in ",
		"SELECT count(DISTINCT id) AS n, -sum(amount) AS s FROM sales":                        "+0 -0 ~1 [] size 2; s -120 for -40 in ",
		"SELECT countIf(id = 4) AS n FROM sales":                                              "+0 -0 ~1 [{n 1 0}] size 1; n 1 for 0 in ",
		"SELECT max(region) AS last FROM sales":                                               "+0 -0 ~1 [] size 1; last west for south in ",
		"SELECT id, count() AS n FROM sales GROUP BY id WITH TOTALS HAVING id = 2":            "+0 -0 ~0 [{n 1 1}] size 0",
		"SELECT id, count() AS n FROM sales GROUP BY id WITH TOTALS ORDER BY id != 2 LIMIT 1": "+0 -0 ~1 [{n 1 1}] size 1.33; n 7 for 3 in ",
		"SELECT uniqExact(id < 9) AS n, 0.3 + count() * 1e-13 AS f FROM sales":                "+0 -0 ~0 [] size 0",
	} {
		request := truth
		request.SQL = sql
		read, err := answerdiff.NewRead(t.Context(), request)
		if err != nil {
			t.Fatalf("%s: %v", sql, err)
		}
		wrong, right := fetch(t, stale, read, sql), fetch(t, truth, read, sql)
		d := answerdiff.Compare(wrong, right)
		got := fmt.Sprintf("+%d -%d ~%d %v size %.3g", d.Extra, d.Missing, d.Changed, d.Totals, d.Size())
		if d.Worst != nil {
			got += fmt.Sprintf("; %s %s for %s in %s", d.Worst.Column, d.Worst.Value, d.Worst.True, d.Worst.Group)
		}
		if got != want || wrong.Equal(right) != (d.Size() == 0) {
			t.Errorf("%s:\n got %s\nwant %s", sql, got, want)
		}
	}
}

func TestOnlyAReadThatStaysOnTheServerIsAccepted(t *testing.T) {
	t.Parallel()
	request := connect(t, "(1, 'north', 10)")
	for sql, want := range map[string]string{
		"DROP TABLE sales":              "only a SELECT",
		"SELECT 1) UNION ALL (SELECT 2": "one whole statement",
		"SELECT 1; SELECT 2":            "one whole statement",
		"SELECT 1 INTO OUTFILE 'x'":     "one whole statement",
		"SELECT 1 WHERE 1 IN ahead":     "queue is a Kafka table",
		"SELECT * FROM loop(url('http://" + server.HTTP + "/ping', RawBLOB)) LIMIT 1": "url() may leave",
	} {
		request.SQL = sql
		_, err := answerdiff.NewRead(t.Context(), request)
		if reason, ok := errors.AsType[answerdiff.Incomparable](err); !ok || !strings.Contains(reason.Error(), want) {
			t.Errorf("%s: got %v", sql, err)
		}
	}
}
