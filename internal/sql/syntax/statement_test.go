package syntax_test

import (
	"slices"
	"strings"
	"testing"

	"chproxy-dedup/internal/sql/bind"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

func name(source *syntax.Source) string {
	if source.Database.Absent() {
		return source.Name.Text
	}
	return source.Database.Text + "." + source.Name.Text
}

// tables lists the tables after FROM and JOIN as EXPLAIN AST prints them.
func tables(s *syntax.Statement) (names []string) {
	for _, source := range s.Sources {
		if source.Kind == syntax.Table && !source.In {
			names = append(names, name(source))
		}
	}
	return names
}

var tableCases = []struct{ sql, tables string }{
	{"SELECT 1 FROM a, d.b AS x JOIN c ON 1 = 1, e", "a d.b c e"},
	{"SELECT 1 FROM a JOIN b USING x, y JOIN c USING (x), d", "a b c d"},
	{"SELECT 1 FROM a ANTI LEFT JOIN b USING (x) PASTE JOIN c NATURAL JOIN d", "a b c d"},
	{"select 1 from a array join b, c left join d on left(x, 1) = any(y)", "a d"},
	{"FROM a SELECT (FROM b SELECT 1)", "a b"},
	{"SELECT from, x AS from, t.from, FROM a", "a"},
	{"SELECT interval, case FROM a WHERE limit > 1 AND x IN (SELECT where FROM b)", "a b"},
	{"SELECT extract(DAY FROM x), trim(BOTH 'x' FROM (SELECT y FROM b)), x IS DISTINCT FROM y FROM a ORDER BY x WITH FILL FROM z", "b a"},
	{"SELECT * EXCEPT (x) FROM a EXCEPT (SELECT * FROM b) UNION ALL SELECT * FROM c", "a b c"},
	{"SELECT x IN ((SELECT 1 FROM a) UNION ALL (SELECT 1 FROM b)), ((SELECT 1 FROM c) + 1)", "a b c"},
	{"SELECT 1 FROM (a JOIN b USING (x)), ((SELECT 1 FROM c) AS x JOIN d ON 1), (VALUES (1)) AS v", "a b c d"},
	{"SELECT 1 FROM view(WITH 1 AS k SELECT k FROM a), (EXPLAIN header = 1 SELECT 1 FROM b)", "a b"},
	{"SELECT $$ -- $$ /* /* */ FROM x */ FROM `\\x61`", "a"},
	{"WITH 1 AS k, SELECT k FROM 'a' FORMAT TSV SETTINGS final", "a"},
	{"INSERT INTO from (x) SETTINGS max_threads = 1 SELECT x FROM a", "a"},
	{"WITH c AS (SELECT 1 FROM a) INSERT INTO t SELECT * FROM c", "a c"},
	{"CREATE TABLE t (x UInt8, PROJECTION p (SELECT x)) ORDER BY x AS SELECT x FROM a COMMENT 'c'", "a"},
	{"EXPLAIN PIPELINE INSERT INTO t FROM a SELECT 1", "a"},
	{"count() FROM a", "a"},
	{"(SELECT 1 FROM a) + count() FROM b", "a b"},
	{"SELECT 1 FROM a; SELECT 1 FROM b", "a b"},
}

func TestEveryTableIsFoundAndNoneInvented(t *testing.T) {
	for _, c := range tableCases {
		parsed := syntax.Parse(sqltext.Scan(c.sql))
		if got := tables(parsed); !slices.Equal(got, strings.Fields(c.tables)) || parsed.Doubtful {
			t.Errorf("%s\nfound %q (doubtful: %v), want %s", c.sql, got, parsed.Doubtful, c.tables)
		}
	}
}

func TestOnlyALoneNameAfterInMayBeATable(t *testing.T) {
	parsed := syntax.Parse(sqltext.Scan(
		"SELECT x IN a, x NOT IN ((d.b)), notIn(x, c), x IN (p, q), x IN (p + 1), x IN f(p), x IN p[1], position(x IN p), x IN NULL"))
	var got []string
	for _, source := range parsed.Sources {
		got = append(got, name(source))
	}
	if want := []string{"a", "d.b", "c"}; !slices.Equal(got, want) {
		t.Errorf("found %q, want %q", got, want)
	}
}

func TestAKeywordTakenForANameRaisesDoubt(t *testing.T) {
	for _, sql := range []string{"SELECT newFunction(x FROM a)", "SELECT 1 FROM a STREAM JOIN b ON 1"} {
		if !syntax.Parse(sqltext.Scan(sql)).Doubtful {
			t.Errorf("no doubt about %s", sql)
		}
	}
}

func TestANameIsBoundWhereTheServerBindsIt(t *testing.T) {
	for sql, want := range map[string][]syntax.Binding{
		"WITH t AS (SELECT * FROM t) SELECT * FROM t, (SELECT * FROM t)":                  {syntax.Unbound, syntax.Bound, syntax.Inherited},
		"SELECT (WITH t AS (SELECT 1) SELECT * FROM t) FROM t":                            {syntax.Bound, syntax.Unbound},
		"WITH t AS (SELECT 1) SELECT 1 UNION ALL SELECT * FROM t":                         {syntax.Inherited},
		"SELECT 1 UNION ALL WITH t AS (SELECT 1) SELECT 1 UNION ALL SELECT * FROM t":      {syntax.Unbound},
		"WITH RECURSIVE t AS (SELECT * FROM t UNION ALL SELECT * FROM t) SELECT * FROM t": {syntax.Unbound, syntax.Inherited, syntax.Bound},
		"WITH a AS (SELECT * FROM t), t AS (SELECT 1) SELECT 1":                           {syntax.Forward},
		"WITH t AS (SELECT * FROM u), u AS (SELECT * FROM t) SELECT * FROM t":             {syntax.Unbound, syntax.Circular, syntax.Bound},
		"WITH t AS (SELECT 1) SELECT * FROM view(SELECT * FROM t)":                        {syntax.Outside},
	} {
		var got []syntax.Binding
		for _, source := range syntax.Parse(sqltext.Scan(sql)).Sources {
			if source.Kind == syntax.Table {
				got = append(got, source.Binding("t"))
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s\nbindings %v, want %v", sql, got, want)
		}
	}
}

func FuzzParseEndsWithSpansInsideTheText(f *testing.F) {
	for _, c := range tableCases {
		f.Add(c.sql)
	}
	for sql := range treeCases {
		f.Add("SELECT " + sql[:min(len(sql), 200)])
	}
	f.Fuzz(func(t *testing.T, sql string) {
		text := sqltext.Scan(sql)
		if text.Depth > syntax.MaxDepth {
			return
		}
		for _, parsed := range []*syntax.Statement{syntax.Parse(text), syntax.ParseExpression(text)} {
			for _, source := range parsed.Sources {
				if source.Span.Empty() || source.Span.End > len(text.Tokens) {
					t.Errorf("source at %v of %d tokens", source.Span, len(text.Tokens))
				}
			}
			roots, binder := parsed.Exprs, bind.New(parsed, bind.Env{})
			for _, s := range parsed.Selects {
				roots = append(roots, s.Roots()...)
				binder.Outputs(s)
				binder.Aggregates(s)
			}
			for e := range syntax.Walk(roots...) {
				within := parsed.Whole()
				if e.Parent != nil {
					within = e.Parent.Span
				}
				if !within.Contains(e.Outer) || !e.Outer.Contains(e.Span) {
					t.Errorf("a node at %v and %v lies outside %v", e.Span, e.Outer, within)
				}
				binder.Same(e, e)
			}
			binder.TableUses(roots...)
			binder.Volatility(roots...)
		}
	})
}
