package review

import (
	"slices"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/chtest"
)

// inScope selects each setting that speaks of FINAL, of a plan's optimisations, or of a way to read fewer rows.
const inScope = `NOT is_obsolete AND alias_for = '' AND (match(description, 'FINAL') OR match(name,
	'final|^query_plan_|^optimize_|^apply_|index|projection|prewhere|prun|statistics|lazy|subcolumn|in_order|top_k|vector_search|' ||
	'runtime_filters|push_|pushdown|independently|condition_cache|^use_query_cache|storage_snapshot|overflow_mode|' ||
	'^use_partition|^use_primary')) AND NOT match(name, '^(input_format|output_format|iceberg|delta_lake|use_iceberg|use_paimon)')`

func TestEachSettingThatCanActBelowFinalHasAVerdict(t *testing.T) {
	server := chtest.New(t, chtest.Options{})
	if version := server.Must(t, "SELECT version()"); !Covers(version) {
		t.Logf("the server is %s: raise LastVersion once this test and the generated reads pass on it", version)
	}
	for name := range strings.FieldsSeq(server.Must(t, "SELECT name FROM system.settings WHERE "+inScope+" ORDER BY name")) {
		if !slices.ContainsFunc(Settings(), func(s Setting) bool { return s.Name == name }) {
			t.Errorf("%s has no verdict in settings.txt. If the server's source turns it off under FINAL, it is a shortcut", name)
		}
	}
}

func TestVerdictsAreWellFormed(t *testing.T) {
	seen := map[string]bool{}
	for _, s := range Settings() {
		if !slices.Contains([]Verdict{Guarded, Shortcut, Safe, Asked, Untried, Unrelated}, s.Verdict) || seen[s.Name] {
			t.Errorf("%+v is listed twice, or under no verdict", s)
		}
		if seen[s.Name] = true; s.Verdict == Safe && s.Trial == "" {
			t.Errorf("%s is called safe, and is never tried", s.Name)
		}
		if hasStep := slices.Contains(Steps, s.Step); hasStep != (s.Verdict == Shortcut) {
			t.Errorf("%+v: a shortcut needs a step, and no other verdict has one", s)
		}
	}
}

func TestANewerReleaseIsNotCovered(t *testing.T) {
	for version, want := range map[string]bool{"24.8.4.1": true, "25.12.1": true, LastVersion + ".9.1": true, "26.12.1": false,
		"27.1": false} {
		if Covers(version) != want {
			t.Errorf("%s: want %t", version, want)
		}
	}
}
