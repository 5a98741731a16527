package forms_test

import (
	"strings"
	"testing"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/sql/sqltext"
)

// rows is the answer of a read with every form forced, less its two lines of names and types.
func rows(t *testing.T, user, database, sql string) string {
	t.Helper()
	p := newPlanner(t, user, database, reads.Forcing(reads.CheaperForms()...))
	answer := p.run(t, p.plan(t, sql).SQL)
	if strings.Contains(answer, "DB::Exception") {
		t.Fatalf("%s: %s", sql, answer)
	}
	return strings.ReplaceAll(strings.Join(strings.Split(answer, "\n")[2:], " "), "\t", " ")
}

func TestARawScanIsLeftOutWhereItWouldMissAKeyOrFail(t *testing.T) {
	server.Must(t,
		"CREATE TABLE live.balances (id UInt64, region UInt8, amount UInt64) ENGINE = SummingMergeTree ORDER BY (region, id)",
		"SYSTEM STOP MERGES live.balances", "INSERT INTO live.balances VALUES (1, 1, 60)", "INSERT INTO live.balances VALUES (1, 1, 60)",
		"CREATE TABLE live.bills (id UInt64, at DateTime, price Decimal(18, 2)) "+
			"ENGINE = ReplacingMergeTree PARTITION BY toYYYYMM(at) ORDER BY id",
		"INSERT INTO live.bills VALUES (1, '2026-01-31 23:59:59', 5)")
	// Releases differ on whether the session's zone applies to the column.
	const inFebruary = " WHERE toYYYYMM(at) = 202602 SETTINGS session_timezone = 'Pacific/Kiritimati'"
	for sql, want := range map[string]string{
		"SELECT b.id FROM bills AS b JOIN balances AS a ON a.id = b.id WHERE a.region = 1":     "1",
		"SELECT id FROM bills" + inFebruary:                                                    server.Must(t, "SELECT id FROM live.bills FINAL"+inFebruary),
		"SELECT id FROM bills WHERE intDiv(price, 100) = 1 AND price * 900000000000000000 > 1": "",
	} {
		if got := rows(t, "paid_only", "live", sql); got != want {
			t.Errorf("%s: got %q, want %q", sql, got, want)
		}
	}
}

func TestAFilterThatATextIndexAnswersDoesNotFail(t *testing.T) {
	server.Must(t,
		"CREATE TABLE live.notes (id UInt32, body String, stars UInt8, INDEX words body TYPE text(tokenizer = 'splitByNonAlpha')) "+
			"ENGINE = ReplacingMergeTree ORDER BY id",
		"SYSTEM STOP MERGES live.notes",
		"INSERT INTO live.notes VALUES (1, 'red wine', 5), (2, 'red wine', 5)", "INSERT INTO live.notes VALUES (2, 'water', 1)")
	for _, filter := range []string{"body = 'red wine'", "body LIKE '%wine%' AND NOT body = 'red'", "hasToken(body, 'wine') AND stars = 5"} {
		if got := rows(t, "checkout", "live", "SELECT count() FROM notes WHERE "+filter); got != "1" {
			t.Errorf("%s: got %q, want 1", filter, got)
		}
	}
}

func TestADimensionInThePartitionKeyAloneKeepsItsTotals(t *testing.T) {
	for engine, views := range map[string]string{"Summing": "UInt64", "Aggregating": "SimpleAggregateFunction(sum, UInt64)"} {
		t.Run(engine, func(t *testing.T) {
			db := server.Database(t)
			for table, partition := range map[string]string{db + ".daily": "day", db + ".monthly": "toYYYYMM(day)"} {
				server.Must(t,
					"CREATE TABLE "+table+" (day Date, site UInt8, views "+views+") ENGINE = "+engine+"MergeTree PARTITION BY "+partition+" ORDER BY site",
					"SYSTEM STOP MERGES "+table,
					"INSERT INTO "+table+" VALUES ('2026-01-01', 1, 1), ('2026-02-01', 1, 10)",
					"INSERT INTO "+table+" VALUES ('2026-01-01', 1, 2), ('2026-02-01', 1, 20)")
				for sql, want := range map[string]string{
					"SELECT day, sum(views) FROM @ GROUP BY day ORDER BY day":      "2026-01-01 3 2026-02-01 30",
					"SELECT t.views FROM @ AS t WHERE t.day >= '2026-02-01'":       "30",
					"SELECT views FROM (SELECT * FROM @) WHERE day < '2026-02-01'": "3",
					"SELECT * FROM @ ORDER BY views":                               "2026-01-01 1 3 2026-02-01 1 30",
					"SELECT * EXCEPT (day) FROM (SELECT * FROM @)":                 "1 33",
					"SELECT count(*), max(views) FROM @":                           "1 33",
				} {
					if got := rows(t, "checkout", db, strings.ReplaceAll(sql, "@", table)); got != want {
						t.Errorf("%s on %s: got %q, want %q", sql, table, got, want)
					}
				}
			}
			viewer := newPlanner(t, "viewer", db, reads.Thresholds{})
			stmt := &statement.Statement{SQL: "SELECT day FROM daily", Database: db, Login: statement.Login{User: "viewer", Password: "viewer"}}
			_, err := viewer.Plan(t.Context(), stmt, sqltext.Scan(stmt.SQL), viewer.who)
			if err == nil || !strings.Contains(err.Error(), "partition key") {
				t.Errorf("a user who cannot change settings got %v", err)
			}
		})
	}
}
