package policy

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

const mirror = `
tables:
  - {match: mirror.stock, deleted_when: "_sign = -1"}
  - {match: mirror.archive, deleted_when: false}
  - {match: "mirror.*", deleted: _peerdb_is_deleted}
  - {match: "mirror.*", deleted_when: _ab_cdc_deleted_at IS NOT NULL}
  - {match: "*.log_*", key: id, version: v, deleted: gone}
  - {match: "*.*", freshness: exact}
`

func TestTableGetsTheFirstTombstoneThatAppliesToIt(t *testing.T) {
	p := mustParse(t, mirror)
	if warnings := p.Warnings(); len(warnings) > 0 {
		t.Errorf("an optional tombstone hides no later one, but: %q", warnings)
	}
	peerdb, airbyte := Tombstone{Column: "_peerdb_is_deleted"}, Tombstone{Condition: "_ab_cdc_deleted_at IS NOT NULL"}
	for _, c := range []struct {
		database, table string
		has             []Tombstone
		want            Tombstone
	}{
		{"mirror", "users", []Tombstone{airbyte, peerdb}, peerdb},
		{"mirror", "users", []Tombstone{airbyte}, airbyte},
		{"mirror", "users", nil, Tombstone{}},
		{"mirror", "stock", []Tombstone{peerdb}, Tombstone{Condition: "_sign = -1"}},
		{"mirror", "archive", []Tombstone{peerdb}, Tombstone{}},
		{"mirror", "log_a", nil, Tombstone{Column: "gone"}},
		{"shop", "log_a", nil, Tombstone{Column: "gone"}},
		{"shop", "users", []Tombstone{peerdb}, Tombstone{}},
	} {
		got := p.Identify(Caller{}).Read(c.database, c.table).Tombstone(func(t Tombstone) bool { return slices.Contains(c.has, t) })
		if got != c.want {
			t.Errorf("%s.%s with %v: got %v, want %v", c.database, c.table, c.has, got, c.want)
		}
	}
}

func TestDeletedWhenIsOneExpressionOnTheRow(t *testing.T) {
	for condition, want := range map[string]string{
		"__deleted = 'true'":                    "",
		"op IN ('d', 't') OR `is gone`":         "",
		"CAST(flag AS UInt8) = 1":               "",
		"note = 'a; (SELECT) -- {x}'":           "",
		"has([1, 2], state) AND NOT isNull(at)": "",
		"a = 1, b = 2":                          "more than one expression",
		"a = 1; DROP TABLE t":                   "is not one SQL expression",
		"a = 1) OR (1":                          "is not one SQL expression",
		"(a = 1":                                "is not one SQL expression",
		"a = 1 -- gone":                         "has a comment",
		"a = 'x":                                "is not one SQL expression",
		"id IN (SELECT id FROM gone)":           "reads a table",
		"id IN gone":                            "reads a table",
		"a = {p:UInt8}":                         "query parameter",
		"(a AS id) = 1":                         "alias",
		"'a = 1'":                               "names no column",
		"true":                                  "names no column",
	} {
		_, err := Parse("p.yaml", fmt.Appendf(nil, "tables: [{match: a.b, deleted_when: %q}]", condition))
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", condition, err, want)
		}
	}
}

func TestQuorumImpliesLatestUnlessARuleSaysOtherwise(t *testing.T) {
	who := mustParse(t, `
tables:
  - {match: a.asked, consistency: latest}
  - {match: a.declined, consistency: replica}
  - {match: "a.*", quorum: auto}
`).Identify(Caller{})
	for name, want := range map[string]string{"a.asked": "latest false", "a.declined": "replica false", "a.t": "latest true", "b.t": "replica false"} {
		database, table, _ := strings.Cut(name, ".")
		read := who.Read(database, table)
		if got := fmt.Sprint(read.Consistency, " ", read.ConsistencyImplied); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}
