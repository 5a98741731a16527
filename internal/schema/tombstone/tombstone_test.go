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
