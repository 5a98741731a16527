package doctor

import (
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
	"chproxy-dedup/rewrite"
)

// exactQuery rewrites a query that the server runs by itself, past the proxy. It leaves alone the
// table that a view is given a block at a time, which may be nil. It is "" if the rewrite refuses.
func (e *estate) exactQuery(sql, database string, trigger *catalog.Table) string {
	result, err := rewrite.Exact(rewrite.Request{
		SQL: sql, Database: database,
		Table: func(name rewrite.Name) (*rewrite.Table, error) { return e.byName[name], nil },
		Rule: func(database, name string) policy.Read {
			table := e.byName[catalog.Name{Database: database, Table: name}]
			if table == nil || table == trigger {
				return policy.Read{Freshness: policy.Eventual}
			}
			rule := e.strictest(table)
			rule.Freshness, rule.PassUnsupported = policy.Exact, false
			return rule
		},
	})
	if err != nil {
		return ""
	}
	return result.SQL
}
