package tombstone

import (
	"testing"

	"chproxy-dedup/internal/schema"
	"chproxy-dedup/policy"
)

func TestOnlyAConditionThatNoDeletedRowPassesImpliesLife(t *testing.T) {
	columns := &schema.Table{Columns: []schema.Column{{Name: "n", Type: "UInt8"}, {Name: "b", Type: "Nullable(Bool)"}, {Name: "s", Type: "String"}}}
	for _, c := range []struct {
		rule     policy.Read
		yes, not []string
	}{
		{policy.Read{Deleted: "n"}, []string{"`n` == 0", "not (n)"}, []string{"n != 1", "n = 1", "N = 0", "b = 0"}},
		{policy.Read{Deleted: "b"}, []string{"b = FALSE", "b <> true", "b IS NULL"}, []string{"b IS NOT NULL", "b"}},
		{policy.Read{DeletedWhen: "s = 'd'"}, []string{"s != 'd'", "s = 'u'", "NOT (s = 'd')"}, []string{"s = 'd'", "s != 'u'",
			"s != 'D'"}},
		{policy.Read{DeletedWhen: "n = 1"}, []string{"n = 2"}, []string{"n = '1'", "n = 01", "n = 1.0", "n = true"}},
		{policy.Read{DeletedWhen: "b IS NOT NULL"}, []string{"b IS NULL", "isNull(b)"}, []string{"b = 0", "b IS NOT NULL"}},
		{policy.Read{DeletedWhen: "toString(s) IN ('true', '1')"}, []string{"s = 'false'"}, []string{"s = '1'", "s != 'true'", "s != '0'"}},
		{policy.Read{DeletedWhen: "toString(s) = 'd'"}, []string{"s != 'd'"}, []string{"s = 'd'"}},
		{policy.Read{DeletedWhen: "n = 1 OR b = 1 AND s = 'd'"}, []string{"NOT (n = 1 OR (s = 'd' AND b = 1))", "n = 0 AND s = 'u'"},
			[]string{"NOT ((n = 1 OR b = 1) AND s = 'd')", "n = 0", "s = 'u'", "n = 0 OR s = 'u'"}},
		{policy.Read{Deleted: "b"}, []string{"b = 0 OR b IS NULL", "NOT coalesce(b, false)", "ifNull(b, 0) = 0", "ifNull(b = 0, 1)"},
			[]string{"b = 0 OR n = 0", "ifNull(b, 0) != 0", "NOT (b = 0)", "b > 0", "NOT ifNull(b = 0, 0)"}},
		{policy.Read{DeletedWhen: "s IN ('d', 't')"}, []string{"s IN ('c', 'u')", "s NOT IN ('t', 'd', 'x')", "NOT (s IN ('t', 'd'))"},
			[]string{"s != 'd'", "s IN ('c', 't')", "NOT (s NOT IN ('d', 't'))"}},
		{policy.Read{DeletedWhen: "toString(n) = '1'"}, nil, []string{"n = '01'"}},
	} {
		test, err := Of(c.rule, columns)
		if err != nil {
			t.Fatal(err)
		}
		for want, conditions := range map[bool][]string{true: c.yes, false: c.not} {
			for _, condition := range conditions {
				if test.ImpliedBy(condition) != want {
					t.Errorf("%s%s: %s gave %t", c.rule.Deleted, c.rule.DeletedWhen, condition, !want)
				}
			}
		}
	}
}

func TestAKnownMarkCountsUnlessARuleReplacesOrCancelsIt(t *testing.T) {
	table := &schema.Table{Engine: "MergeTree", Columns: []schema.Column{{Name: "_peerdb_is_deleted", Type: "Int8"}, {Name: "gone", Type: "UInt8"}}}
	absent := policy.TombstoneChoice{Tombstone: policy.Tombstone{Column: "absent"}, Optional: true}
	for want, rules := range map[string][]policy.Read{
		"_peerdb_is_deleted = 0":                {{}, {Tombstones: []policy.TombstoneChoice{absent}}, {Deleted: "_peerdb_is_deleted"}},
		"gone = 0 AND _peerdb_is_deleted = 0":   {{Deleted: "gone"}},
		"NOT ifNull(_peerdb_is_deleted = 2, 0)": {{DeletedWhen: "_peerdb_is_deleted = 2"}},
		"":                                      {{Tombstones: []policy.TombstoneChoice{{}}}, {Tombstones: []policy.TombstoneChoice{absent, {}}}},
	} {
		for _, rule := range rules {
			got := ""
			if test, err := Of(rule, table); err != nil {
				t.Fatal(err)
			} else if test != nil {
				got = test.Alive(func(name string) string { return name })
			}
			if got != want {
				t.Errorf("%+v: got %q, want %q", rule, got, want)
			}
		}
	}
}
