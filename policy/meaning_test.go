package policy

import (
	"slices"
	"strings"
	"testing"
)

func TestPartitionsAndRollupComeFromTheFirstRuleThatSetsThem(t *testing.T) {
	p := mustParse(t, `
tables:
  - {match: a.streams, partitions: Apart}
  - {match: a.revenue, rollup: recompute}
  - {match: "a.*", partitions: undecided}
  - {match: a.late, partitions: together}
`)
	for table, want := range map[string]string{"a.streams": "apart ", "a.revenue": "undecided recompute", "a.late": "undecided ", "b.t": " "} {
		database, name, _ := strings.Cut(table, ".")
		if read := p.Identify(Caller{}).Read(database, name); string(read.Partitions)+" "+string(read.Rollup) != want {
			t.Errorf("%s: got %q and %q, want %q", table, read.Partitions, read.Rollup, want)
		}
	}
	if warnings := p.Warnings(); len(warnings) != 1 || !strings.Contains(warnings[0], "partitions for a.late can never apply") {
		t.Errorf("got the warnings %q", warnings)
	}
}

func TestOptingOutOfMarksDiffersFromHavingNoRule(t *testing.T) {
	silent := mustParse(t, `tables: [{match: a.t, freshness: exact}]`)
	opted := mustParse(t, `tables: [{match: a.t, freshness: exact, deleted_when: false}]`)
	if got := silent.Identify(Caller{}).Read("a", "t").Tombstones; got != nil {
		t.Errorf("without a rule: got %v", got)
	}
	if got := opted.Identify(Caller{}).Read("a", "t").Tombstones; !slices.Equal(got, []TombstoneChoice{{}}) {
		t.Errorf("with the opt-out: got %v", got)
	}
	if got := opted.Loosens(silent); !slices.Equal(got, []string{"a.t: deleted rows are no longer hidden"}) || silent.Loosens(opted) != nil {
		t.Errorf("a reload that opts out reports %q, and the reverse %q", got, silent.Loosens(opted))
	}
}
