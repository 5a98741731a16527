package exact

import (
	"slices"

	"chproxy-dedup/internal/sql/syntax"
	"chproxy-dedup/rewrite/internal/settings"
)

var noJoinSwap = Override{Name: "query_plan_join_swap_table", Value: "false"}

// maySwapOrJoin reports whether the server may swap the sides of a join with OR. Under FINAL, 25.8 then loses matches:
//
//	SELECT count() FROM tickets t FINAL JOIN customers c FINAL ON t.customer_id = c.customer_id OR t.customer_id = c.referrer_id
//
// The release that fixed it is not known, so this holds for all that lack a setting of 26.5.
func (c *choice) maySwapOrJoin() bool {
	for doc := c.document; doc != nil; doc = doc.parent {
		if slices.ContainsFunc(doc.bound.Selects, joinsWithOr) {
			swap := c.Setting(noJoinSwap.Name)
			return c.Setting(settings.LatePruning.Name).Unknown && !swap.Unknown && (!settings.Means(swap.Value, "0") || len(doc.Clauses(noJoinSwap.Name)) > 0)
		}
	}
	return false
}

func joinsWithOr(s *syntax.Select) bool {
	for _, source := range s.Sources {
		for e := range syntax.Walk(source.On) {
			if e.IsCall("or") || e.Kind == syntax.Opaque {
				return true
			}
		}
	}
	return false
}
