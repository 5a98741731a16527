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
func (c *checkup) measure(ctx context.Context, planner *reads.Planner, tables []*catalog.Table) []Share {
	tables = slices.DeleteFunc(slices.Clone(tables), func(t *catalog.Table) bool { return len(c.rowKey(t)) == 0 })
	var shares []Share
	for i, table := range tables {
		c.progress("Counting duplicates: %d of %d, %s", i+1, len(tables), table.Name)
		limited, cancel := context.WithTimeout(ctx, c.options.MeasureFor)
		share, err := c.count(limited, planner, table)
		if err != nil && limited.Err() != nil {
			share = Share{Error: "it takes longer than " + c.options.MeasureFor.String()}
		} else if err != nil {
			share = Share{Error: summary(err)}
		}
		cancel()
		share.Table = table.Name.String()
		c.addCounted(table, share)
		shares = append(shares, share)
	}
	return shares
}

// count takes all numbers in one statement, so that all see the same parts.
func (c *checkup) count(ctx context.Context, planner *reads.Planner, table *catalog.Table) (share Share, err error) {
	all := "SELECT count() FROM " + table.Name.SQL()
	plan, err := c.plan(ctx, planner, all, c.policy.Identify(policy.Caller{Hint: new(policy.Exact)}))
	if err != nil {
		return share, err
	}
	if !slices.ContainsFunc(plan.Tables, func(read reads.Table) bool { return read.Strategy != "" }) {
		return share, errors.New("it cannot be read exactly")
	}
	spread, undecided := c.troubledKeys(table)
	counts := []string{c.stored(all), plan.SQL, c.stored(countOf(spread)), c.stored(countOf(undecided))}
	for i, count := range counts {
		counts[i] = "toString(assumeNotNull((" + count + ")))"
	}
	sql := "SELECT " + strings.Join(counts, ", ")
	rows, err := c.view.Ask(ctx, catalog.Query{SQL: sql, Settings: plan.Settings, Timeout: 2 * c.options.MeasureFor})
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
func (c *checkup) stored(query string) string {
	if c.server.Settings["final"].Value == "1" {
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
func (c *checkup) troubledKeys(table *catalog.Table) (spread, undecided string) {
	name, key, version := table.Name.SQL(), c.rowKey(table), c.version(table)
	var doubts []string
	if c.strictest(table).KeysStayInPartition || !follows(table.PartitionKey, key, table) {
		spread = spreadKeys(name, key, version, "_partition_id")
		if goesByOrder(table) || version != "" && table.Collapses() && combination(table) != engine.VersionedCollapsing {
			doubts = append(doubts, "SELECT _key FROM ("+spread+") WHERE _tied")
		}
	}
	if len(c.judge.RuleOf(table).Key) == 0 {
		doubts = append(doubts, keysThatFinalGetsWrong(table, key))
	} else if version != "" {
		doubts = append(doubts, tiedKeys(table, key, version))
	}
	return spread, strings.Join(doubts, " UNION DISTINCT ")
}

// tiedKeys lists the keys of a log whose newest version has different rows, as when the rule's key is too short.
func tiedKeys(table *catalog.Table, key keys.Key, version string) string {
	return fmt.Sprintf("SELECT _key FROM (SELECT tuple(%s) AS _key, %s AS _version, uniqExact(formatRow('RowBinary', *)) AS _rows"+
		" FROM %s GROUP BY _key, _version) GROUP BY _key HAVING argMax(_rows, tuple(_version)) > 1", keySQL(key), sqltext.QuoteName(version), table.Name.SQL())
}

// keysThatFinalGetsWrong lists those that FINAL returns twice, as it does from an attached part that
// another engine has merged, or that it returns although their signs add up to nothing.
func keysThatFinalGetsWrong(table *catalog.Table, key keys.Key) string {
	name, roles := table.Name.SQL(), table.Roles()
	if roles.Sign == "" {
		return fmt.Sprintf("SELECT tuple(%s) AS _key FROM %s FINAL GROUP BY _key HAVING count() > 1", keySQL(key), name)
	}
	key = slices.DeleteFunc(slices.Clone(key), func(term keys.Term) bool { return term.SQL == keys.Column(roles.Version).SQL && len(key) > 1 })
	return fmt.Sprintf("SELECT _key FROM (SELECT tuple(%s) AS _key, %s AS _weight, 0 AS _shown FROM %s"+
		" UNION ALL SELECT tuple(%[1]s), 0, %[2]s = 1 FROM %[3]s FINAL) GROUP BY _key HAVING sum(_shown) > (sum(_weight) > 0)",
		keySQL(key), sqltext.QuoteName(roles.Sign), name)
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

// addCounted reports what the counts prove.
func (c *checkup) addCounted(table *catalog.Table, share Share) {
	if share.SpreadKeys > 0 && c.strictest(table).KeysStayInPartition {
		c.found.add(Finding{
			ID: brokenPromise, Severity: Error, Table: share.Table,
			Problem: fmt.Sprintf("keys with rows in several partitions, despite `keys_stay_in_partition`: %d", share.SpreadKeys),
			Fix:     Fix{Advice: "Put this rule first under tables.", YAML: ruleFor(c.public(table).Name, "keys_stay_in_partition: false")},
		})
	}
	if _, undecided := c.troubledKeys(table); share.UndecidedKeys > 0 {
		c.found.add(Finding{
			ID: undecidedKeys, Severity: errorIf(c.isExact(table)), Table: share.Table,
			Problem: fmt.Sprintf("keys whose stored rows do not say which one is current: %d", share.UndecidedKeys),
			Fix: Fix{
				Advice: "This query, run directly on the server, lists the keys. " +
					"If the rule's key is too short, correct it. Otherwise look each up at the source, and delete its stale rows.",
				SQL: []string{undecided},
			},
		})
	}
}
