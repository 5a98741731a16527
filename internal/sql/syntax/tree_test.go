package syntax_test

import (
	"fmt"
	"strings"
	"testing"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// printed writes a tree as calls, with ? for what is opaque.
func printed(s *syntax.Statement, e *syntax.Expr) string {
	var args []string
	for _, child := range e.Children() {
		args = append(args, printed(s, child))
	}
	text := s.Spelling(e.Span)
	switch e.Kind {
	case syntax.Opaque:
		text = "?"
	case syntax.QueryExpr:
		text = fmt.Sprintf("query%d", len(e.Query.Arms))
	case syntax.LongList:
		text = "list"
	case syntax.Call:
		text = e.Name + "(" + strings.Join(args, ", ") + ")"
	case syntax.Lambda:
		text = fmt.Sprintf("lambda%d(%s)", len(e.Path), args[0])
	case syntax.Asterisk:
		text = fmt.Sprintf("star%d(%s)", len(e.Path), strings.Join(args, ", "))
	}
	if e.Alias != "" {
		text += " AS " + e.Alias
	}
	return text
}

var treeCases = map[string]string{
	"a = 1 OR b = 2 AND c = 3":                    "or(equals(a, 1), and(equals(b, 2), equals(c, 3)))",
	"(a = 1 OR b = 2) AND c AND d":                "and(or(equals(a, 1), equals(b, 2)), c, d)",
	"NOT a BETWEEN 1 AND 2 AND b IS NOT NULL":     "and(not(between(a, 1, 2)), isNotNull(b))",
	"-a.1[2]::Int8 - -1 * 2":                      "minus(negate(CAST(arrayElement(tupleElement(a, 1), 2), Int8)), multiply(-1, 2))",
	"lower(from) LIKE 'a' || b":                   "like(lower(from), concat('a', b))",
	"CAST(a AS Nullable(Int8)) x":                 "CAST(a, Nullable(Int8)) AS x",
	"at - INTERVAL 1 + 1 DAYS":                    "minus(at, toIntervalDay(plus(1, 1)))",
	"interval AS end":                             "interval AS end",
	"CASE a WHEN 1 THEN end ELSE (b AS c) END":    "caseWithExpression(a, 1, end, b AS c)",
	"arrayMap(x, y -> x + y, a, b)":               "arrayMap(lambda2(plus(x, y)), a, b)",
	"quantile(0.5)(a) FILTER (WHERE b)":           "quantile(0.5, a, b)",
	"sum(a) OVER (PARTITION BY b ORDER BY c ASC)": "sum(a, b, c)",
	"a IN (SELECT 1 UNION ALL (SELECT 2))":        "in(a, query2)",
	"t.* EXCEPT (a) REPLACE (b + 1 AS b)":         "star1(plus(b, 1) AS b)",
	"(a,) = (a)":                                  "equals(tuple(a), a)",
	"f(a, b @@ c, d) AS e":                        "f(a, ?, d) AS e",
	"a = ANY (SELECT 1) AS e":                     "? AS e",
	"NOT (a) + 1":                                 "?",
	"a IN (" + strings.Repeat("1, ", 999) + "1)":  "in(a, list)",
	"1" + strings.Repeat(" + 1", 5000):            "?",
}

func TestOperatorsBindAsTheServersDoAndTheRestIsOpaque(t *testing.T) {
	for sql, want := range treeCases {
		s := syntax.Parse(sqltext.Scan("SELECT " + sql + " FROM t"))
		if got := printed(s, s.Queries[0].Arms[0].Items[0]); got != want {
			t.Errorf("%.80s\n got %.200s\nwant %s", sql, got, want)
		}
	}
}

func TestOnlyTheLiteralsThatAreReadAreNoted(t *testing.T) {
	s := syntax.Parse(sqltext.Scan("SELECT 1 FROM 't' WHERE a = 'x' LIMIT 5"))
	read := s.WatchLiterals()
	if got := s.Literal(s.Selects[0].Limit.Count); got != "5" || len(read) != 2 || !read[3] || !read[9] {
		t.Errorf("got %s, and noted %v", got, read)
	}
}

// largeShapes are statements that grow with n.
func largeShapes(n int) map[string]string {
	nested := min(n, syntax.MaxDepth-1)
	return map[string]string{
		"list":     "SELECT 1 FROM t WHERE a IN (" + strings.Repeat("1,", n) + "1)",
		"names":    "SELECT " + strings.Repeat("a,", n) + "a FROM t",
		"or":       "SELECT 1 FROM t WHERE " + strings.Repeat("a=1 OR ", n/2) + "1",
		"sum":      "SELECT " + strings.Repeat("a+", n) + "1",
		"not":      "SELECT " + strings.Repeat("NOT ", 2*n) + "1",
		"brackets": "SELECT " + strings.Repeat("f(", nested) + strings.Repeat("1,", n) + "a" + strings.Repeat(")", nested),
		"union":    strings.Repeat("SELECT a FROM t UNION ALL ", n/3) + "SELECT 1",
	}
}

func TestTheTreeOfAHugeStatementStaysWithinItsBound(t *testing.T) {
	for name, sql := range largeShapes(300_000) {
		s, nodes := syntax.Parse(sqltext.Scan(sql)), int64(0)
		for _, sel := range s.Selects {
			for range syntax.Walk(sel.Roots()...) {
				nodes++
			}
		}
		if limit := syntax.TreeBytes(len(s.Tokens))/syntax.TreeBytes(1) + int64(len(s.Selects)); nodes == 0 || nodes > limit+1 {
			t.Errorf("%s has %d nodes, and may have %d", name, nodes, limit)
		}
	}
}

func BenchmarkParseLarge(b *testing.B) {
	for _, n := range []int{50_000, 500_000, 5_000_000} {
		for name, sql := range largeShapes(n) {
			b.Run(fmt.Sprintf("%s/%d", name, n), func(b *testing.B) {
				b.SetBytes(int64(len(sql)))
				b.ReportAllocs()
				for b.Loop() {
					syntax.Parse(sqltext.Scan(sql))
				}
			})
		}
	}
}
