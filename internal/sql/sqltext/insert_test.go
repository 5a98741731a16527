package sqltext

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

const noData = -1

var table = Name{Text: "t"}

// Unless it is noData, DataStart is expected at the end of head.
var inserts = []struct {
	head, data string
	want       InsertClause
}{
	{"INSERT INTO t VALUES", "", InsertClause{Table: table, Format: "Values"}},
	{"insert into table `d b`.t (a, `n`.x) values", " (1, '", InsertClause{
		Database: Name{Text: "d b"}, Table: table, Columns: []string{"a", "n.x"}, Format: "Values",
	}},
	{"INSERT INTO {d:Identifier}.{t:Identifier} FORMAT `CSV` \t\r\n", "\n'/*", InsertClause{
		Database: Name{"d", true}, Table: Name{"t", true}, Format: "CSV",
	}},
	{"INSERT INTO t (format, values) FORMAT TSV ", "-- a\tb", InsertClause{Table: table, Columns: []string{"format", "values"}, Format: "TSV"}},
	{"INSERT INTO t (* EXCEPT (a)) FORMAT TSV\n", "SETTINGS a = 1", InsertClause{Table: table, ColumnPattern: true, Format: "TSV"}},
	{"INSERT INTO t SETTINGS a = 'VALUES', b FORMAT Native", "", InsertClause{
		Table: table, Settings: []Setting{{Name: "a", Value: "VALUES"}, {Name: "b", Value: "1", Alone: true}}, Format: "Native",
	}},
	{"INSERT INTO FUNCTION file('f', CSV) PARTITION BY f(a) FORMAT CSV\n", "1", InsertClause{Function: "file", Format: "CSV"}},
	{"INSERT INTO t FROM INFILE 'f' COMPRESSION 'gzip' FORMAT CSV", "", InsertClause{Table: table, FromFile: true, Format: "CSV"}},
	{"INSERT INTO t SELECT a FROM input('a Int8') WHERE format IN (1) ORDER BY format DESC FORMAT TSV\n", "'", InsertClause{
		Table: table, Select: true, Input: true, Format: "TSV",
	}},
	{"WITH i AS (SELECT * FROM input('a Int8')) INSERT INTO t SELECT format f FROM i FORMAT TSV\n", "'", InsertClause{
		Table: table, Select: true, Input: true, Format: "TSV",
	}},
	{"INSERT INTO t SELECT format f FROM u FORMAT TSV", "", InsertClause{Table: table, Select: true, DataStart: noData}},
	{"INSERT INTO t (SELECT a FROM u)", "", InsertClause{Table: table, Select: true, DataStart: noData}},
	{"INSERT INTO t", "", InsertClause{Table: table, DataStart: noData}},
}

func TestAnInsertIsReadUpToItsData(t *testing.T) {
	for _, c := range inserts {
		got, want := *Scan(c.head + c.data).Insert, c.want
		if want.DataStart != noData {
			want.DataStart = len(c.head)
		}
		if got.ColumnPattern {
			got.Columns = nil
		}
		want.ColumnList = got.ColumnList
		if diff := cmp.Diff(want, got, cmpopts.IgnoreTypes(Values{}), cmpopts.IgnoreFields(Setting{}, "First", "Last")); diff != "" {
			t.Errorf("%q (-want +got):\n%s", c.head, diff)
		}
	}
}

func TestColumnListOrItsPlaceIsFound(t *testing.T) {
	for sql, want := range map[string]string{
		"INSERT INTO d.t VALUES":              "INSERT INTO d.t<> VALUES",
		"INSERT INTO t (* EXCEPT (a)) VALUES": "INSERT INTO t< (* EXCEPT (a))> VALUES",
	} {
		list := Scan(sql).Insert.ColumnList
		if got := sql[:list.Start] + "<" + sql[list.Start:list.End] + ">" + sql[list.End:]; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestValuesAreJudgedAlikeInPiecesOfAnySize(t *testing.T) {
	type verdict struct{ constant, subquery bool }
	for want, cases := range map[verdict][]string{
		{constant: true}: {
			"", "(1, -2.5e3, 0xFF, NULL, true, [inf], {'a': 1}, 2 * 3);", `('now()', 'it''s (SELECT', 'a\' SELECT')`,
			"(toDateTime('2026-01-01 00:00:00', 'UTC'), map('a', 1))", "({x:Array(UInt8)})", "(cast(1.5, 'Float64'))",
		},
		{}: {"({x:Identifier})", "(now())", "(cast(now(), 'Date'))", "(1, DEFAULT)", "(7up())", "({'a': rand()})", "({x:UInt8}, now())", "(1 /* ' */, now(), '')", "($$a$$)", "(now(), 'SELECT')"},
		{subquery: true}: {
			"((SELECT 1))", "(now(), (select 1))", "(1 -- '\n, (SELECT 1))", "(1 // '\n, (SELECT 1))", "(1 # '\n, (SELECT 1))",
			"($$'$$, (SELECT 1))", "(‘'’, (SELECT 1))", "(1 AS `'`, (SELECT 1))", `('\\', (SELECT 1))`,
		},
	} {
		for _, data := range cases {
			var whole, pieces Values
			_, _ = whole.WriteString(data)
			for piece := range slices.Chunk([]byte(data), 1) {
				_, _ = pieces.Write(piece)
			}
			for _, values := range []Values{whole, pieces} {
				if got := (verdict{values.Constant(), values.HasSubquery()}); got != want {
					t.Errorf("%q is %+v, want %+v", data, got, want)
				}
			}
		}
	}
}

func TestValuesNameTheirParameters(t *testing.T) {
	got := Scan("INSERT INTO t VALUES ({a:UInt8}, { b : Tuple(c String)}), ({a:UInt8}, '{d:String}')").Insert.Values.Params()
	if !slices.Equal(got, []string{"a", "b"}) {
		t.Errorf("got %q", got)
	}
}
