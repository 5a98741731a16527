package bind

import (
	"slices"
	"strings"
	"testing"
)

func TestColumnsAreToldFromKeywordsTypesAndParameters(t *testing.T) {
	has := &Table{}
	for name := range strings.FieldsSeq("a day end date t n.x") {
		has.Columns = append(has.Columns, TableColumn{Name: name})
	}
	for sql, want := range map[string]string{
		"a = 1 AND NOT `a` IS NULL":                      "<a> = 1 AND NOT <a> IS NULL",
		"day + INTERVAL -1 day < DATE '2025-01-01'":      "<day> + INTERVAL -1 day < DATE '2025-01-01'",
		"CASE WHEN end > date THEN a ELSE end END":       "CASE WHEN <end> > <date> THEN <a> ELSE <end> END",
		"CAST(a AS Nullable(Int8)) = a::Int8":            "CAST(<a> AS Nullable(Int8)) = <a>::Int8",
		"extract(day FROM date) = trim(BOTH 'x' FROM a)": "extract(day FROM <date>) = trim(BOTH 'x' FROM <a>)",
		"arrayExists((x, y) -> x = y, n.x, n.x)":         "arrayExists((x, y) -> x = y, <n.x>, <n.x>)",
		"t.op = 'a' OR n.x.size0":                        "getSubcolumn(<t>, 'op') = 'a' OR getSubcolumn(<n.x>, 'size0')",
	} {
		e := ParseRow(sql, has)
		if got := e.With(func(name string) string { return "<" + name + ">" }); got != want || e.Missing != nil {
			t.Errorf("%s became %s, and lacks %q", sql, got, e.Missing)
		}
	}
	if e := ParseRow("a = b OR c.d OR a", has); !slices.Equal(e.Columns, []string{"a"}) || !slices.Equal(e.Missing, []string{"b", "c.d"}) {
		t.Errorf("got the columns %q, and %q missing", e.Columns, e.Missing)
	}
}
