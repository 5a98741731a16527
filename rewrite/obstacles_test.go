package rewrite_test

import (
	"slices"
	"strings"
	"testing"

	"chproxy-dedup/rewrite"
)

func TestAPlainReadSaysWhatKeptEachFormAway(t *testing.T) {
	const filter = "query: SELECT k FROM r WHERE s = 'a'"
	for _, c := range []struct {
		given string
		form  rewrite.Form
		want  string
	}{
		{"query: SELECT k FROM r WHERE intDiv(v, 1) = 7", rewrite.CandidateKeys, "calls intDiv, which could fail on a superseded row. Compare"},
		{"query: SELECT k FROM r WHERE v > rand()", rewrite.CandidateKeys, "calls rand, which may give another value"},
		{"query: SELECT k FROM r ARRAY JOIN [1] AS n WHERE s = 'a'", rewrite.CandidateKeys, "has ARRAY JOIN, so a filter there may be on an element. Filter"},
		{filter + "\nsetting: max_rows_to_read=9", rewrite.CandidateKeys, "max_rows_to_read is set, which an extra pass could exceed"},
		{filter, rewrite.TopKeys, "no ORDER BY with a LIMIT"},
		{filter + "\nuser: readonly policy_on_key", rewrite.CandidateKeys, "changeable: optimize_use_projections, use_query_condition_cache"},
		{filter + "\npolicy: {match: d.r, strategy: final}", rewrite.KeyRange, "Set `strategy: auto`"},
		{filter, rewrite.CandidateKeys, "would save too little of the plain form, which reads about 1000000 rows"},
		{"query: SELECT k FROM r RIGHT JOIN events USING (k)", rewrite.CandidateKeys, "has a join (RIGHT)"},
		{"query: SELECT k FROM by_key WHERE s = 'a'", rewrite.CandidateKeys, "Read the MergeTree table itself"},
		{"query: SELECT k FROM aggregating WHERE n = 1", rewrite.CandidateKeys, "AggregatingMergeTree combines rows"},
		{"query: SELECT k FROM moving", rewrite.Partitions, "keys_stay_in_partition"},
		{"query: SELECT count() FROM r", rewrite.StoredRows, "calls count, which a superseded row could change"},
		{"query: SELECT s FROM r ORDER BY k LIMIT 1", rewrite.TopKeys, "stops at the LIMIT"},
	} {
		result, err := rewrite.Exact(requestOf(t, testCase{given: strings.Split(c.given, "\n")}))
		if err != nil {
			t.Fatal(err)
		}
		obstacles := result.Reads[0].Obstacles
		for form := range rewrite.Shares() {
			i := slices.IndexFunc(obstacles, func(o rewrite.Obstacle) bool { return o.Forms == nil || slices.Contains(o.Forms, form) })
			if i < 0 || form == c.form && !strings.Contains(obstacles[i].String(), c.want) {
				t.Errorf("%s\nsays of %s: %v", c.given, form, obstacles)
			}
		}
	}
}

func TestAnObstacleTiesThePlanToNoLiteral(t *testing.T) {
	result, err := rewrite.Exact(requestOf(t, testCase{given: []string{"query: SELECT k FROM r WHERE intDiv(v, 1) = 7"}}))
	if err != nil {
		t.Fatal(err)
	}
	if _, applies := result.Apply("SELECT k FROM r WHERE intDiv(v, 2) = 8"); !applies {
		t.Error("the plan fits no other literals")
	}
}
