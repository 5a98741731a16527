package function

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"chproxy-dedup/internal/testkit/chtest"
)

var (
	server *chtest.Server
	update = flag.Bool("update", false, "add the server's functions to the lists")
)

func TestMain(m *testing.M) { chtest.Main(m, &server, chtest.Options{}) }

// isDeterministic corrects the server's own flag, which says whether a call may be folded into a constant.
const isDeterministic = `(origin = 'System' AND (is_aggregate OR ifNull(deterministic, 0)
	OR name IN ('arrayJoin', 'unnest', 'arrayPartialSort', 'arrayPartialReverseSort'))
	AND name NOT IN ('groupArraySample', 'tid', 'showCertificate', 'globalVariable', 'hasThreadFuzzer', 'runningConcurrency',
		'getMaxTableNameLengthForDatabase', 'addressToLine', 'addressToLineWithInlines', 'addressToSymbol', 'sleep', 'sleepEachRow')
	AND NOT match(name, '^(ai|AI)[A-Z]|^pg'))`

func TestEveryFunctionHasThePropertiesThatTheServerLists(t *testing.T) {
	if *update {
		addNames(t, "deterministic.txt", deterministicList, isDeterministic+" AND NOT is_aggregate")
		addNames(t, "aggregates.txt", aggregateList, "is_aggregate")
		addNames(t, "higher_order.txt", higherOrderList, "higher_order")
		return
	}
	for line := range strings.Lines(server.Must(t, "SELECT name, "+isDeterministic+", is_aggregate FROM system.functions")) {
		fields := strings.Fields(line)
		if p := Of(fields[0]); (p.Volatility == Deterministic) != (fields[1] == "1") || p.Aggregate != (fields[2] == "1") {
			t.Errorf("%+v, and the server's flags are %s", p, fields[1:])
		}
	}
}

// addNames keeps the names that other releases have added.
func addNames(t *testing.T, file, known, condition string) {
	const width = 130
	names := server.Must(t, "SELECT if(case_insensitive, '~' || lower(name), name) FROM system.functions WHERE "+condition)
	var text, line string
	for _, name := range slices.Compact(slices.Sorted(strings.FieldsSeq(known + names))) {
		if len(line)+len(name) > width {
			text, line = text+line[1:]+"\n", ""
		}
		line += " " + name
	}
	if err := os.WriteFile(file, []byte(text+line[1:]+"\n"), 0o644); err != nil {
		t.Fatal(err)
	}
}

func TestFunctionsThatNeedNoBracketsAreKnown(t *testing.T) {
	for name := range strings.FieldsSeq(server.Must(t, "SELECT name FROM system.functions WHERE NOT "+isDeterministic)) {
		if slices.Contains([]string{"user", "DATABASE", "SCHEMA"}, name) {
			continue
		}
		if _, err := server.Post(t.Context(), "default", nil, "SELECT "+name); err == nil && !NeedsNoBrackets(name) {
			t.Errorf("the server calls %s without brackets", name)
		}
	}
}

func TestCombinatorsCaseAndUnknownNames(t *testing.T) {
	for name, want := range map[string]Properties{
		"SUM":                {Name: "sum", Aggregate: true, Base: "sum"},
		"sumIfMergeState":    {Name: "sumIfMergeState", Aggregate: true, Base: "sum", Combinators: []string{"If", "Merge", "State"}},
		"groupArraySampleIf": {Name: "groupArraySampleIf", Volatility: Random, Aggregate: true, Base: "groupArraySample", Combinators: []string{"If"}},
		"arrayMap":           {Name: "arrayMap", Scalar: true, HigherOrder: true},
		"arrayJoin":          {Name: "arrayJoin"},
		"NOW64":              {Name: "NOW64", Volatility: Drifting, Scalar: true, Clock: true},
		"TODATE":             {Name: "TODATE", Volatility: Random},
		"toDateIf":           {Name: "toDateIf", Volatility: Random},
		"State":              {Name: "State", Volatility: Random},
	} {
		if diff := cmp.Diff(want, Of(name)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}
