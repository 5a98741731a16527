package insert

import (
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"chproxy-dedup/internal/chtest"
)

func TestEveryFunctionThatTheServerCallsNondeterministicIsKnown(t *testing.T) {
	// These depend on nothing but the insert's own rows and blocks.
	repeatable := regexp.MustCompile(`^(timeSeries.*|lowCardinality.*|arrayPartial.*Sort|arrayJoin|unnest|isConstant|` +
		`toColumnTypeName|dumpColumnStructure|financialNetPresentValueExtended|__applyFilter|chdb)$`)
	names := strings.Fields(chtest.New(t, chtest.Options{}).Must(t, "SELECT name FROM system.functions WHERE deterministic = 0"))
	for _, name := range names {
		if (volatileColumns{}).in(name+"()") == steady && !repeatable.MatchString(name) {
			t.Errorf("%s is taken for steady", name)
		}
	}
	if len(names) < 100 {
		t.Errorf("the server names only %d", len(names))
	}
}

func TestVolatilityFollowsAViewsAliases(t *testing.T) {
	columns := volatileColumns{"seed": random}
	columns.addAliases("SELECT id, toDate(at) AS day, f(id, now()) AS at, (seed % 2) + 1 AS lot, g(id, [1, 2]) AS now, 'now()' AS text, CURRENT_DATE AS d FROM t")
	if diff := cmp.Diff(volatileColumns{"seed": random, "lot": random, "at": drifting, "day": drifting, "d": drifting}, columns); diff != "" {
		t.Error(diff)
	}
}
