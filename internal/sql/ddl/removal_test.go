package ddl

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestDeletionsAreToldFromOtherMutations(t *testing.T) {
	for command, want := range map[string]*Deletion{
		"(DELETE WHERE (a = 1) OR (b = 2))":                             {Where: "(a = 1) OR (b = 2)"},
		"UPDATE _row_exists = 0 WHERE a = ' WHERE '":                    {Where: "a = ' WHERE '"},
		"DELETE IN PARTITION (1, 'WHERE') WHERE 1":                      {Partition{Value: "(1, 'WHERE')"}, "1"},
		"(UPDATE _row_exists = 0 IN PARTITION ID '202601' WHERE a > 0)": {Partition{ID: "'202601'"}, "a > 0"},
		"UPDATE a = 0 WHERE 1":                                          nil,
		"UPDATE _row_exists = 0 + a WHERE 1":                            nil,
		"DELETE WHERE":                                                  nil,
	} {
		if got, ok := ParseDeletion(command); ok != (want != nil) || ok && got != *want {
			t.Errorf("%s gives %+v, %v", command, got, ok)
		}
	}
}

func TestAlterNamesThePartitionsThatItVacates(t *testing.T) {
	for sql, want := range map[string]Alter{
		"ALTER TABLE `a.b`": {Table: "a.b"},
		"/* job */ alter table d.t move partition 7 to table d.u, REPLACE PARTITION ID 'x' FROM d.v": {
			"d", "t", []Partition{{Value: "7"}, {ID: "'x'"}},
		},
		"ALTER TABLE t (REPLACE PARTITION ALL FROM u)":  {"", "t", []Partition{{}}},
		"ALTER TABLE t MOVE PARTITION 7 TO DISK 'cold'": {Table: "t"},
	} {
		if diff := cmp.Diff(want, ParseAlter(sql)); diff != "" {
			t.Errorf("%s: %s", sql, diff)
		}
	}
}
