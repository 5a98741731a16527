package sqltext

import (
	"strings"
	"testing"
)

func TestARedactedStatementShowsNoSecret(t *testing.T) {
	for _, c := range []struct {
		sql      string
		accepted bool
		want     string
	}{
		{"CREATE USER u IDENTIFIED BY secret", true, "CREATE USER u IDENTIFIED …"},
		{`SELECT * FROM mysql('host', "db", "secret")`, true, "SELECT * FROM mysql(?, ?, ?)"},
		{"INSERT INTO db.t VALEUS (secret)", false, "INSERT INTO db.t …"},
		{"SELECT " + strings.Repeat("a, ", 1000) + "b", true, "SELECT " + strings.Repeat("a, ", 11) + "a …"},
	} {
		if got := Scan(c.sql).Redacted(c.accepted, 40); got != c.want {
			t.Errorf("%.60q is shown as %q, want %q", c.sql, got, c.want)
		}
	}
}

func TestAShapeIgnoresLiteralsAndNothingElse(t *testing.T) {
	want := Scan("SELECT a FROM t WHERE b IN (1) AND c = 'x'").ShapeHash()
	for sql, same := range map[string]bool{
		"SELECT a /* panel 7 */ FROM t\nWHERE b IN (2, -3, 4) AND c='y'": true,
		"SELECT a FROM u WHERE b IN (1) AND c = 'x'":                     false,
		"SELECT a FROM t WHERE b IN (1) AND c > 'x'":                     false,
		"SELECT a FROM t WHERE b IN (1, d) AND c = 'x'":                  false,
	} {
		if got := Scan(sql).ShapeHash() == want; got != same {
			t.Errorf("%q has the same shape: %v", sql, got)
		}
	}
}
