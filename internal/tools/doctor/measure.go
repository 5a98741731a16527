package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
)

// Share is how many of a table's stored rows are not current.
type Share struct {
	Table   string  `json:"table"`
	Stored  uint64  `json:"stored_rows"`
	Current uint64  `json:"current_rows"`
	Share   float64 `json:"share"` // from 0 to 1
	// Rollup tells that each stored row is a part of a sum or a state, and so no duplicate. Share is then 0.
	Rollup bool `json:"rollup,omitempty"`
	// SpreadKeys have rows in more than one partition.
	SpreadKeys uint64 `json:"keys_across_partitions"`
	// UndecidedKeys are those whose stored rows do not say which is current.
	UndecidedKeys uint64 `json:"undecided_keys"`
	// Error is set, and the rest is zero, if the table could not be measured.
	Error string `json:"error,omitempty"`
}

// measure counts the tables that can hold duplicates, whatever their freshness.
func (a *audit) measure(ctx context.Context, planner *reads.Planner, tables []*catalog.Table) []Share {
	tables = slices.DeleteFunc(slices.Clone(tables), func(t *catalog.Table) bool { return len(a.rowKey(t)) == 0 })
	var shares []Share
	for i, table := range tables {
		a.progress("Counting duplicates: %d of %d, %s", i+1, len(tables), table.Name)
		limited, cancel := context.WithTimeout(ctx, a.options.MeasureFor)
		share, err := a.count(limited, planner, table)
		if err != nil && limited.Err() != nil {
			share = Share{Error: "it takes longer than " + a.options.MeasureFor.String()}
		} else if err != nil {
			share = Share{Error: summary(err)}
		}
		cancel()
		share.Table = table.Name.String()
		a.judge(table, share)
		shares = append(shares, share)
	}
	return shares
}

// count takes all numbers in one statement, so that all see the same parts.
func (a *audit) count(ctx context.Context, planner *reads.Planner, table *catalog.Table) (share Share, err error) {
	all := "SELECT count() FROM " + table.Name.SQL()
	plan, err := a.plan(ctx, planner, all, a.policy.Identify(policy.Caller{Hint: new(policy.Exact)}))
	if err != nil {
		return share, err
	}
	if !slices.ContainsFunc(plan.Tables, func(read reads.Table) bool { return read.Strategy != "" }) {
		return share, errors.New("it cannot be read exactly")
	}
	spread, undecided := a.troubledKeys(table)
	counts := []string{a.stored(all), plan.SQL, a.stored(countOf(spread)), a.stored(countOf(undecided))}
	for i, count := range counts {
		counts[i] = "toString(assumeNotNull((" + count + ")))"
	}
	sql := "SELECT " + strings.Join(counts, ", ")
	rows, err := a.view.Ask(ctx, catalog.Query{SQL: sql, Settings: plan.Settings, Timeout: 2 * a.options.MeasureFor})
	if err != nil {
		return share, err
	}
	if len(rows) != 1 {
		return share, errors.New("this login's profile hides the answer")
	}
	for i, number := range []*uint64{&share.Stored, &share.Current, &share.SpreadKeys, &share.UndecidedKeys} {
		if *number, err = strconv.ParseUint(rows[0][i], 10, 64); err != nil {
			return share, err
		}
	}
	if share.Rollup = holdsParts(table); !share.Rollup && share.Stored > share.Current {
		share.Share = float64(share.Stored-share.Current) / float64(share.Stored)
	}
	return share, nil
}

// stored makes a query see the stored rows under a profile that adds FINAL.
func (a *audit) stored(query string) string {
	if a.server.Settings["final"].Value == "1" {
		return query + " SETTINGS final = 0"
	}
	return query
}

func countOf(query string) string {
	if query == "" {
		return "SELECT 0"
	}
	return "SELECT count() FROM (" + query + ")"
}

// troubledKeys returns the queries that list the keys in several partitions, and the keys
// whose current row is in doubt. Each is empty if the table's definition rules such keys out.
func (a *audit) troubledKeys(table *catalog.Table) (spread, undecided string) {
	name, key, version := table.Name.SQL(), a.rowKey(table), a.version(table)
	if a.strictest(table).KeysStayInPartition || !follows(table.PartitionKey, key, table) {
		spread = spreadKeys(name, key, version, "_partition_id")
		if goesByOrder(table) || version != "" && combination(table) != engine.VersionedCollapsing {
			undecided = "SELECT _key FROM (" + spread + ") WHERE _tied"
		}
	}
	if combination(table) != engine.Collapsing {
		return spread, undecided
	}
	cancelled := fmt.Sprintf("SELECT _key FROM (SELECT tuple(%s) AS _key, %s AS _weight, 0 AS _shown FROM %s"+
		" UNION ALL SELECT tuple(%[1]s), 0, 1 FROM %[3]s FINAL) GROUP BY _key HAVING max(_shown) AND sum(_weight) <= 0",
		keySQL(key), sqltext.QuoteName(roles(table).Sign), name)
	if undecided == "" {
		return spread, cancelled
	}
	return spread, undecided + " UNION DISTINCT " + cancelled
}

// spreadKeys lists as _key the keys with rows in several places, which are partitions or
// shards. _tied tells that two places have the newest version, or that there is no version.
func spreadKeys(source string, key keys.Key, version, place string) string {
	newest := "0"
	if version != "" {
		newest = "max(" + sqltext.QuoteName(version) + ")"
	}
	return fmt.Sprintf("SELECT _key, countEqual(groupArray(_newest), max(_newest)) > 1 AS _tied"+
		" FROM (SELECT tuple(%s) AS _key, %s AS _newest FROM %s GROUP BY _key, %s) GROUP BY _key HAVING count() > 1",
		keySQL(key), newest, source, place)
}

// judge reports what the counts prove.
func (a *audit) judge(table *catalog.Table, share Share) {
	if share.SpreadKeys > 0 && a.strictest(table).KeysStayInPartition {
		a.found.add(Finding{
			ID: brokenPromise, Severity: Error, Table: share.Table,
			Problem: fmt.Sprintf("keys with rows in several partitions, despite `keys_stay_in_partition`: %d", share.SpreadKeys),
			Fix:     Fix{Advice: "Put this rule first under tables.", YAML: ruleFor(a.public(table).Name, "keys_stay_in_partition: false")},
		})
	}
	if _, undecided := a.troubledKeys(table); share.UndecidedKeys > 0 {
		a.found.add(Finding{
			ID: undecidedKeys, Severity: errorIf(a.isExact(table)), Table: share.Table,
			Problem: fmt.Sprintf("keys whose current row depends on an order of inserts that is lost: %d", share.UndecidedKeys),
			Fix: Fix{
				Advice: "This query, run directly on the server, lists the keys. Look each up at the source, and delete its stale rows.",
				SQL:    []string{undecided},
			},
		})
	}
}
