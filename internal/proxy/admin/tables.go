package admin

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"chproxy-dedup/internal/proxy/metrics"
	"chproxy-dedup/policy"
)

// tableRow is a table that was rewritten or written to.
type tableRow struct {
	Name string
	// Others marks the row of all tables that have no series of their own.
	Others      bool
	Freshness   freshnessList
	Token       policy.Token
	Strategies  []string
	Rewrites    float64
	Time        time.Duration
	MeanTime    time.Duration
	MeanRows    float64
	Inserts     float64
	Unprotected float64
}

// tableRows has the most expensive first. It never asks the catalog: the viewer has no ClickHouse login to ask it with.
func tableRows(rules *ruleBook, all samples, trusted bool) (rows []tableRow) {
	rewrites, inserts := all["rewrites_total"].by("table"), all["inserts_total"].by("table")
	spent, read := all["rewrite_seconds_total"].by("table"), all["rewrite_read_rows_total"].by("table")
	unprotected := all["inserts_unprotected_total"].by("table")
	names := slices.Concat(slices.Collect(maps.Keys(rewrites)), slices.Collect(maps.Keys(inserts)))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		row := tableRow{
			Name: name, Others: name == metrics.OtherTables, Strategies: rewrites[name].values("strategy"), Rewrites: rewrites[name].sum(),
			Time: seconds(spent[name].sum()), Inserts: inserts[name].sum(), Unprotected: unprotected[name].sum(),
		}
		if row.Rewrites > 0 {
			row.MeanTime, row.MeanRows = row.Time/time.Duration(row.Rewrites), read[name].sum()/row.Rewrites
		}
		database, table, qualified := strings.Cut(name, ".")
		if qualified {
			row.Freshness, row.Token = rules.freshness(database, table, trusted), rules.policy.Insert(database, table).Token
		}
		// Inserts whose table is not known have no row.
		if qualified || row.Others {
			rows = append(rows, row)
		}
	}
	slices.SortStableFunc(rows, func(a, b tableRow) int { return cmp.Or(cmp.Compare(b.Time, a.Time), cmp.Compare(b.Inserts, a.Inserts)) })
	return rows
}
