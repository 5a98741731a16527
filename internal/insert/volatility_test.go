package insert

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"chproxy-dedup/internal/sql/function"
)

func TestVolatilityFollowsAViewsAliases(t *testing.T) {
	const drifting, random = function.Drifting, function.Random
	columns := volatileColumns{"seed": random}
	columns.addAliases(`SELECT id, toDate(at) AS day, plus(id, now()) AS at, (seed % 2) + 1 AS lot, has([1, 2], id) AS found,
		'now()' AS text, CURRENT_DATE AS d FROM t`)
	if diff := cmp.Diff(volatileColumns{"seed": random, "lot": random, "at": drifting, "day": drifting, "d": drifting}, columns); diff != "" {
		t.Error(diff)
	}
}
