package volatile

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
)

var (
	server *chtest.Server
	update = flag.Bool("update", false, "add the server's functions to steady.txt")
)

func TestMain(m *testing.M) { chtest.Main(m, &server, chtest.Options{}) }

// isSteadySQL corrects the server's own flag, which says whether a call may be folded into a constant.
const isSteadySQL = `(origin = 'System' AND (is_aggregate OR ifNull(deterministic, 0)
	OR name IN ('arrayJoin', 'unnest', 'arrayPartialSort', 'arrayPartialReverseSort'))
	AND name NOT IN ('groupArraySample', 'tid', 'showCertificate', 'globalVariable', 'hasThreadFuzzer', 'runningConcurrency',
		'getMaxTableNameLengthForDatabase', 'addressToLine', 'addressToLineWithInlines', 'addressToSymbol')
	AND NOT match(name, '^(ai|AI)[A-Z]|^pg'))`

func TestTheServersFunctionsAreSteadyOrNotAsItSays(t *testing.T) {
	if *update {
		writeSteadyNames(t)
		return
	}
	for line := range strings.Lines(server.Must(t, "SELECT name, "+isSteadySQL+" FROM system.functions")) {
		name, flag, _ := strings.Cut(strings.TrimSpace(line), "\t")
		if level := Function(name); (level == Steady) != (flag == "1") {
			t.Errorf("%s has the level %d, and the server's flag is %s", name, level, flag)
		}
	}
}

func writeSteadyNames(t *testing.T) {
	const width = 130
	names := server.Must(t, `SELECT if(case_insensitive, '~' || lower(name), name) FROM (
		SELECT name, case_insensitive FROM system.functions WHERE `+isSteadySQL+`
		UNION ALL SELECT name, case_insensitive FROM system.data_type_families WHERE name NOT LIKE '% %')`)
	var file, line string
	for _, name := range slices.Compact(slices.Sorted(strings.FieldsSeq(steadyNames + names))) {
		if len(line)+len(name) > width {
			file, line = file+line[1:]+"\n", ""
		}
		line += " " + name
	}
	if err := os.WriteFile("steady.txt", []byte(file+line[1:]+"\n"), 0o644); err != nil {
		t.Fatal(err)
	}
}

func TestFunctionsThatNeedNoBracketsAreKnown(t *testing.T) {
	for name := range strings.FieldsSeq(server.Must(t, "SELECT name FROM system.functions WHERE NOT "+isSteadySQL)) {
		if slices.Contains([]string{"user", "DATABASE", "SCHEMA"}, name) {
			continue
		}
		if _, err := server.Post(t.Context(), "default", nil, "SELECT "+name); err == nil && In(name) == Steady {
			t.Errorf("the server calls %s without brackets", name)
		}
	}
}

func TestLevelsOfExpressions(t *testing.T) {
	for want, expressions := range map[Level][]string{
		Steady: {
			"", "user", "cityHash64(id) % 2", "LOWER(name)", "tuple()", "'rand()'", "CAST(x AS Nullable(Decimal(10, 2)))", "sumIfMergeState(x)",
			"a IN (1, 2) AND (b OR NOT (c))", "x IN (NULL)", "CASE WHEN (a) THEN (b) ELSE (c) END", "arrayJoin(tags)", "quantile(0.5)(x)",
		},
		Drifting: {
			"toDate(now())", "NOW64(3)", "CURRENT_DATE", "dictGetOrNull('d', 'a', id)", "(SELECT 1)", "id IN (shop.blocked)", "id IN blocked",
			"hostName()", "regionToCity(id)",
		},
		Random: {
			"rand()", "cityHash64(dateTimeToUUIDv7(at))", "now() + `rand`(id)", "myFunction(id)", "currentQueryID()", "arrayShuffle(tags)",
			"rowNumberInBlock()", "aiGenerate(text)", "groupArraySampleIf(1)(x, y)", "TODATE(at)", "If2(x)", "State(x)",
		},
	} {
		for _, expression := range expressions {
			if got := In(expression); got != want {
				t.Errorf("%s: got %d, want %d", expression, got, want)
			}
		}
	}
}
