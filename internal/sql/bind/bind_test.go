package bind_test

import (
	"slices"
	"strings"
	"testing"

	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/function"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/internal/testkit/chtest"
)

var server *chtest.Server

func TestMain(m *testing.M) { chtest.Main(m, &server, chtest.Options{}) }

// Each column holds its own name, so a result shows where it came from.
var tables = map[string][]string{"o": {"id", "a", "b", "from"}, "c": {"id", "name"}}

func bound(sql string) (*bind.Binder, *syntax.Select) {
	b := bind.New(syntax.Parse(sqltext.Scan(sql)), bind.Env{Table: func(source *syntax.Source) *bind.Table {
		table := &bind.Table{Database: "default", Name: source.Name.Text}
		for _, name := range tables[table.Name] {
			table.Columns = append(table.Columns, bind.TableColumn{Name: name})
		}
		return table
	}})
	return b, b.Queries[0].Arms[0]
}

func describe(c bind.Column) string { return c.Source.Name.Text + "." + c.Name }

func TestAnOutputIsTheColumnThatTheServerReturns(t *testing.T) {
	for table, columns := range tables {
		var items []string
		for _, name := range columns {
			items = append(items, "'"+table+"."+name+"' AS `"+name+"`")
		}
		server.Must(t, "CREATE TABLE "+table+" ENGINE = Memory AS SELECT "+strings.Join(items, ", "))
	}
	// The number is of the outputs that the binder must trace.
	for sql, traced := range map[string]int{
		"SELECT * FROM o": 4,
		"SELECT a AS b, b AS x, o.b, default.o.id, lower(from) FROM o":            4,
		"SELECT x, upper(y) FROM (SELECT a AS x, b AS y FROM o)":                  1,
		"WITH q AS (SELECT * EXCEPT (a) REPLACE (a AS b) FROM o) SELECT * FROM q": 3,
		"SELECT * FROM o, c":                                                   6,
		"SELECT id, c.id, name, x.a FROM o AS x, c":                            4,
		"SELECT COLUMNS('^[ab]'), * APPLY upper FROM o":                        2,
		"SELECT * FROM (SELECT c.*, a FROM o LEFT JOIN c ON 1 = 1)":            2,
		"WITH b AS a SELECT a FROM o":                                          1,
		"WITH o AS (SELECT name AS a FROM c) SELECT a, (SELECT 'x') FROM o":    1,
		"SELECT a FROM (SELECT [upper(a)] AS a, b FROM o) ARRAY JOIN a":        0,
		"SELECT arrayMap(a -> a, ['x'])[1], (a) FROM view(SELECT a, b FROM o)": 1,
	} {
		b, s := bound(sql)
		names, row, _ := strings.Cut(server.Must(t, sql+" FORMAT TSVWithNames"), "\n")
		outputs, found := b.Outputs(s), 0
		if !outputs.Positional() || len(outputs.List) != strings.Count(row, "\t")+1 {
			t.Errorf("%s: %d outputs (open: %v) for %s", sql, len(outputs.List), outputs.Open, names)
			continue
		}
		for n, output := range outputs.List {
			if name := strings.Split(names, "\t")[n]; output.Name != "" && output.Name != name {
				t.Errorf("%s: %s is called %s", sql, output.Name, name)
			}
			if column, unchanged := output.Unchanged(); unchanged && column.Origin() != nil {
				found++
				if got, want := describe(column.Origin()[len(column.Origin())-1]), strings.Split(row, "\t")[n]; got != want {
					t.Errorf("%s: output %d is taken for %s, and is %s", sql, n, got, want)
				}
			}
		}
		if found != traced {
			t.Errorf("%s: %d outputs were traced, want %d", sql, found, traced)
		}
	}
}

func TestTheColumnsThatAFilterUses(t *testing.T) {
	for sql, want := range map[string]string{
		"SELECT 1 FROM o WHERE lower(from) = 'x'":                                        "o.from",
		"SELECT a || b AS x FROM o WHERE x = '' AND arrayExists(id -> id, [1])":          "o.a o.b",
		"SELECT 1 FROM (SELECT a AS x FROM o UNION ALL SELECT name FROM c) WHERE x = ''": "c.name o.a",
		"SELECT 1 FROM o WHERE EXISTS (SELECT 1 FROM c WHERE name = b)":                  "c.name o.b",
		"SELECT 1 FROM o ARRAY JOIN [a] AS e WHERE e = ''":                               "o.a",
		"SELECT 1 FROM o WHERE a @@ 1":                                                   "any",
		"SELECT 1 FROM o WHERE mine(a)":                                                  "any",
		"SELECT 1 FROM (SELECT * FROM o) AS x (p, q, r, s) WHERE p = ''":                 "any",
		"WITH b AS a SELECT 1 FROM (SELECT a AS x FROM o) WHERE x = ''":                  "unbound",
		"SELECT 1 FROM o FULL JOIN c USING (id) WHERE id = ''":                           "unbound",
	} {
		b, s := bound(sql)
		uses := b.TableUses(s.Where)
		var got []string
		for _, column := range uses.Columns {
			got = append(got, describe(column))
		}
		if slices.Sort(got); uses.Any {
			got = []string{"any"}
		} else if !uses.Certain() {
			got = []string{"unbound"}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %s, want %s", sql, got, want)
		}
	}
}

func TestConditionsAreTheSameOnlyIfTheirTreesAre(t *testing.T) {
	for pair, want := range map[string]bool{
		"a = 1 OR b = 2 AND id = 3, (a = 1 OR b = 2) AND id = 3":    false,
		"a = 1 OR b = 2 AND id = 3, ((3 == id) and b = 2) OR a = 1": true,
		"a BETWEEN 1 AND 2, (`a` >= 1) AND (o.a <= 2)":              true,
		"LOWER(a) AS x, x":       true,
		"a - (b - 1), a - b - 1": false,
		"a = '1', a = 1":         false,
		"rand(), rand()":         false,
		"a @@ 1, a @@ 1":         false,
	} {
		if b, s := bound("SELECT " + pair + " FROM o"); b.Same(s.Items[0], s.Items[1]) != want {
			t.Errorf("%s: want %v", pair, want)
		}
	}
}

func TestVolatilityOfExpressions(t *testing.T) {
	for want, expressions := range map[function.Volatility][]string{
		function.Deterministic: {
			"", "user", "cityHash64(id) % 2", "LOWER(name)", "tuple()", "'rand()'", "CAST(x AS Nullable(Decimal(10, 2)))", "sumIfMergeState(x)",
			"a IN (1, 2) AND (b OR NOT (c))", "x IN (NULL)", "CASE WHEN (a) THEN (b) ELSE (c) END", "arrayJoin(tags)", "quantile(0.5)(x)",
			"at + INTERVAL '1 day' BETWEEN DATE '2020-01-01' AND extract(YEAR FROM at)", "arrayMap(negate, xs)",
		},
		function.Drifting: {
			"toDate(now())", "NOW64(3)", "CURRENT_DATE", "dictGetOrNull('d', 'a', id)", "(SELECT 1)", "id IN (shop.blocked)", "id IN blocked",
			"hostName()", "regionToCity(id)",
		},
		function.Random: {
			"rand()", "cityHash64(dateTimeToUUIDv7(at))", "now() + `rand`(id)", "myFunction(id)", "currentQueryID()", "arrayShuffle(tags)",
			"rowNumberInBlock()", "aiGenerate(text)", "groupArraySampleIf(1)(x, y)", "TODATE(at)", "If2(x)", "State(x)", "arrayMap(rand, xs)",
			"(SELECT 1) + rand()", "@@version",
		},
	} {
		for _, expression := range expressions {
			b := bind.New(syntax.ParseExpression(sqltext.Scan(expression)), bind.Env{})
			if got, _ := b.Volatility(b.Exprs...); got != want {
				t.Errorf("%s: got %d, want %d", expression, got, want)
			}
		}
	}
}

func TestAggregatesAreFoundThroughAliasesAndNotInWindowsOrSubqueries(t *testing.T) {
	b, s := bound("WITH sum(a) AS s, avg(a) AS unused SELECT s + 1, min(b) OVER (), (SELECT max(id) FROM c) FROM o HAVING countIf(a) > 1")
	calls, certain := b.Aggregates(s)
	if len(calls) != 2 || calls[0].Name != "countIf" || calls[1].Name != "sum" || !certain {
		t.Errorf("got %d calls, certain: %v", len(calls), certain)
	}
	if _, certain := bind.New(b.Statement, bind.Env{IsSQLFunction: func(string) bool { return true }}).Aggregates(s); certain {
		t.Error("a SQL function may hold an aggregate")
	}
}
