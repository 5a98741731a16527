package reads_test

import (
	"fmt"
	"strings"
	"testing"

	"chproxy-dedup/internal/testkit/proxytest"
)

// Each table has one row, so a direct read is the true state.
func TestAQualifierThatTwoSourcesAnswerToKeepsItsSide(t *testing.T) {
	t.Parallel()
	wrapped, alsoWrapped, final := server.Database(t), server.Database(t), server.Database(t)
	proxy := proxytest.Start(t, fmt.Sprintf(`tables:
  - {match: [%s.t, %s.t], strategy: argmax}
  - {match: "*.*", freshness: exact}`, wrapped, alsoWrapped), server.Endpoint)
	for _, db := range []string{wrapped, alsoWrapped, final} {
		server.Must(t, fmt.Sprintf("CREATE TABLE %s.t ENGINE = ReplacingMergeTree(v) ORDER BY k AS SELECT 1 AS k, '%[1]s' AS s, 1 AS v",
			db))
	}
	const subquery = "(SELECT 1 AS k, 'subquery' AS s) AS t"
	for _, other := range []string{alsoWrapped + ".t", alsoWrapped + ".t AS b", final + ".t", final + ".t AS b", subquery} {
		for _, own := range []string{wrapped + ".t", wrapped + ".t AS a"} {
			for _, from := range []string{own + " JOIN " + other, other + " JOIN " + own} {
				for _, analyzer := range []string{"enable_analyzer=1", "enable_analyzer=0"} {
					r := read{DB: "default", SQL: "SELECT t.s AS side FROM " + from + " USING k"}.with(analyzer)
					if want, err := r.post(t.Context(), server.Endpoint, "checkout"); err == nil {
						wantAnswer(t, proxy, "checkout", r, want)
					} else if !strings.Contains(err.Error(), "AMBIGUOUS") && !server.Lacks(t, analyzer) {
						t.Errorf("%s: %v", r.SQL, err)
					}
				}
			}
		}
	}
}
