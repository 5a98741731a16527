package catalog

import (
	"context"
	"slices"
)

// Quota tells what the login's quotas limit, of all that a query of the proxy's own could use up.
type Quota struct {
	Queries bool
	// Other is errors, rows, bytes or time.
	Other  bool
	Errors bool
}

// Any user may read system.quota_usage, and no quota counts that.
const quotaQuery = `SELECT [toString(isNotNull(coalesce(max_queries, max_query_selects))), toString(isNotNull(max_execution_time)
  OR isNotNull(coalesce(max_errors, max_result_rows, max_result_bytes, max_read_rows, max_read_bytes))),
  toString(isNotNull(max_errors))] AS fields FROM system.quota_usage`

// Quota assumes Queries and Other if the server does not say. Those only make the proxy do without what saves cost.
func (v *View) Quota(ctx context.Context) Quota {
	c := v.catalog
	quota, err := cached(ctx, v, "quota", latest(c.since(profileAge), c.rightsChanged.get()), (*View).readQuota)
	if err != nil {
		return Quota{Queries: true, Other: true}
	}
	return *quota
}

func (v *View) readQuota(ctx context.Context) (*Quota, error) {
	rows, err := v.Rows(ctx, nil, quotaQuery)
	if Forbidden(err) {
		return &Quota{Queries: true, Other: true}, nil
	}
	limits := func(column int) bool {
		return slices.ContainsFunc(rows, func(row []string) bool { return row[column] == "1" })
	}
	return &Quota{Queries: limits(0), Other: limits(1), Errors: limits(2)}, err
}
