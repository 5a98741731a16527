package sqltext

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// spell lists the tokens, each after a letter for its kind.
func spell(text *Text) string {
	var words []string
	for i, token := range text.Tokens {
		words = append(words, string(" wqsn !"[token.Kind])+text.Raw(i))
	}
	return strings.Join(words, "│")
}

var boundaries = map[string]string{
	"a.b`c`\"d\"'e'":              "wa│ .│wb│q`c`│q\"d\"│s'e'",
	"'a''b\\'c' `d``\\``":         "s'a''b\\'c'│q`d``\\``",
	"a--b\nc//d\ne# f\ng#!h\ni":   "wa│wc│we│wg│wi",
	"a -- b\rc":                   "wa",
	"a#b":                         "wa│!#│wb",
	"a/*b/*c*/d*/e/*/f*/g":        "wa│we│wg",
	"a/*b/*c*/d":                  "wa│!/*b/*c*/d",
	"$$ -- $$,$a$ $$ ' $a$":       "s$$ -- $$│ ,│s$a$ $$ ' $a$",
	"$a$ $b$ $c$x$c$ a$b $ $-$":   "w$a$│w$b$│s$c$x$c$│wa$b│ $│ $│ -│ $",
	"‘a'’“b\"”−1":                 "s‘a'’│q“b\"”│ −│n1",
	"\ufeffa\u00a0b\u200bc\u2060": "wa│wb│wc",
	"é":                           "!é",
	"x'4a' B'01' x '1' ax'1'":     "sx'4a'│sB'01'│wx│s'1'│wax│s'1'",
	"b'2' a":                      "!b'2' a",
	"1 1.5 1. .5 1e-3 1_000":      "n1│n1.5│n1.│ .│n5│n1e-3│n1_000",
	"(.5,0xFFp-1,0b12,1e+)":       " (│n.5│ ,│n0xFFp-1│ ,│n0b12│ ,│n1e+│ )",
	"7d 0xG 1_ 1__0 1e5x 1.5x":    "w7d│w0xG│w1_│w1__0│w1e5x│!1.5x",
	"1e--x":                       "n1e-│ -│wx",
	"t.1.2 a[1].3 db.7d":          "wt│ .│n1│ .│n2│wa│ [│n1│ ]│ .│n3│wdb│ .│w7d",
	"<=><=<>!===->::||@@>=":       " <=>│ <=│ <>│ !=│ ==│ ->│ ::│ ||│ @@│ >=",
	"! \\ \x00 'open":             "!!│!\\│!\x00│!'open",
}

func TestTokensEndWhereTheServersDo(t *testing.T) {
	for sql, want := range boundaries {
		if got := spell(Scan(sql)); got != want {
			t.Errorf("%q gives\n%s, want\n%s", sql, got, want)
		}
	}
}

func TestCommentsAndDepthAreReported(t *testing.T) {
	text := Scan("/* a */ SELECT [({'(': 1})], ')))' -- b\n, (1)")
	var comments []string
	for _, comment := range text.Comments {
		comments = append(comments, text.Source(comment))
	}
	if !slices.Equal(comments, []string{"/* a */", "-- b"}) || text.Depth != 3 || text.Closing(1) != 9 {
		t.Errorf("got the comments %q, depth %d, and a bracket that closes at %d", comments, text.Depth, text.Closing(1))
	}
}

func TestMaskingLeavesNoLiteralCommentOrData(t *testing.T) {
	for sql, want := range map[string]string{
		"SELECT f(1,'a') /* secret */ FROM\n`t` WHERE x=$$b$$ AND y = 'open": "SELECT f(?,?) FROM `t` WHERE x=? AND y = ?",
		"INSERT INTO t FORMAT TSV secret":                                    "INSERT INTO t FORMAT TSV",
		"INSERT INTO t VALUES (secret)":                                      "INSERT INTO t VALUES",
	} {
		if got := Scan(sql).MaskLiterals(); got != want {
			t.Errorf("%q is masked as %q, want %q", sql, got, want)
		}
	}
}

func TestSettingsAreReadFromEveryClause(t *testing.T) {
	text := Scan("SELECT * FROM (SELECT 1 FROM system.settings s SETTINGS `final` = 0, a.b = -1.5, c) " +
		"SETTINGS d = 'it''s', e = DEFAULT, f = {'t': 'x, y'}, g = {p:UInt8}, h = disk(a = 1) FORMAT TSV")
	var got []string
	for _, setting := range text.Settings() {
		got = append(got, fmt.Sprint(setting.Name, "=", setting.Value, " ", setting.Default, setting.Param))
	}
	want := []string{
		"final=0 false false", "a.b=-1.5 false false", "c=1 false false", "d=it's false false", "e=DEFAULT true false",
		"f={'t': 'x, y'} false false", "g=p false true", "h=disk(a = 1) false false",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAColumnNamedSettingsHidesNoClause(t *testing.T) {
	settings := Scan("SELECT settings a, b = (SELECT 1 SETTINGS final = 0) FROM t").Settings()
	if last := settings[len(settings)-1]; last.Name != "final" || last.Value != "0" {
		t.Errorf("got %+v", settings)
	}
}

func FuzzScan(f *testing.F) {
	for sql := range boundaries {
		f.Add(sql)
	}
	for _, c := range inserts {
		f.Add(c.head + c.data)
	}
	f.Fuzz(func(t *testing.T, sql string) {
		text := Scan(sql)
		end := int32(0)
		for i, token := range text.Tokens {
			if token.Start < end || token.End <= token.Start {
				t.Fatalf("token %d is %+v, after one that ends at %d", i, token, end)
			}
			end = token.End
			text.Value(i)
		}
		text.Settings()
		if text.Insert != nil && text.Insert.DataStart >= 0 && !text.Insert.Values.HasSubquery() && int(end) > text.Insert.DataStart {
			t.Fatalf("tokens reach %d, into data that starts at %d", end, text.Insert.DataStart)
		}
		for _, quoted := range []string{QuoteName(sql), QuoteString(sql)} {
			if again := Scan(quoted); len(again.Tokens) != 1 || again.Value(0) != sql {
				t.Fatalf("%s reads back as %s", quoted, spell(again))
			}
		}
	})
}

func BenchmarkScan(b *testing.B) {
	var tags strings.Builder
	for i := range 100_000 {
		fmt.Fprintf(&tags, "$t%d$ ", i)
	}
	for name, sql := range map[string]string{
		"300 bytes": "-- Metabase:: userID: 7\nSELECT toStartOfDay(o.created_at) AS day, c.country, count() AS orders, sum(o.total) AS revenue " +
			"FROM shop.orders AS o JOIN `shop`.`customers` AS c ON c.id = o.customer_id WHERE o.status = 'paid' AND o.created_at >= 1767225600 " +
			"GROUP BY day, c.country ORDER BY day LIMIT 100",
		"long list":         "SELECT 1 IN (" + strings.Repeat("1234567, ", 100_000) + "0)",
		"brackets":          "INSERT INTO t " + strings.Repeat("(", 1_000_000),
		"unclosed heredocs": tags.String(),
		"settings":          strings.Repeat("SETTINGS a = (", 70_000),
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(sql)))
			b.ReportAllocs()
			for b.Loop() {
				Scan(sql)
			}
		})
	}
}
