package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ClickHouse/ch-go"

	"chproxy-dedup/internal/schema/tombstone"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/tools/spelling"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
)

// ruledTombstone returns the one that the policy gives a table. decided is also true where a rule says that it has none.
func (e *estate) ruledTombstone(table *catalog.Table) (chosen policy.Tombstone, decided bool) {
	return tombstone.Ruled(e.judge.RuleOf(table), table)
}

// checkMark finds a column that seems to mark deleted rows, of which neither the engine, a rule nor a known tool speaks.
func (c *checkup) checkMark(table *catalog.Table) {
	mark, found := guessMark(table, c.holdsVersions(table))
	if _, decided := c.ruledTombstone(table); !found || decided || c.isWaived(table) {
		return
	}
	name := c.public(table).Name
	c.found.add(Finding{
		ID: unusedTombstone, Severity: Warning, Table: name.String(),
		Problem: fmt.Sprintf("its column %s may mark deleted rows, and no rule uses it", mark.Column),
		Fix: Fix{
			Advice: "Put this rule first under tables. If such rows should count, give it `deleted_when: false` instead.",
			YAML:   ruleFor(name, tombstoneYAML(mark.Tombstone)),
		},
	})
}

// checkTombstoneRule finds a wildcard's tombstone that every table lacks, and so none complains of.
func (c *checkup) checkTombstoneRule(rule policy.Rule, matched []*catalog.Table) {
	choice, _ := rule.Tombstone()
	if !choice.Optional || slices.ContainsFunc(matched, func(t *catalog.Table) bool { return tombstone.Fits(choice.Tombstone, t) }) {
		return
	}
	var names []string
	for _, table := range matched {
		names = append(names, columnNames(table)...)
	}
	f := Finding{
		ID: unmatchedDeleted, Severity: Error, Line: rule.Line,
		Problem: fmt.Sprintf("no table of %s has the columns of `%s`", rule, tombstoneYAML(choice.Tombstone)),
		Fix:     Fix{Advice: "Correct the column's name, or remove the key."},
	}
	for _, column := range tombstone.Missing(choice.Tombstone, &catalog.Table{}) {
		if near := spelling.Nearest(column, names); near != "" && !slices.Contains(names, column) {
			f.Fix.Advice = fmt.Sprintf("Did you mean the column %s?", scalar(near))
		}
	}
	c.found.add(f)
}

// checkTombstone finds a rule's tombstone that does not work on the table. checkColumns sees to a missing `deleted` column.
func (c *checkup) checkTombstone(ctx context.Context, table *catalog.Table) error {
	ruled, _ := c.ruledTombstone(table)
	if ruled == (policy.Tombstone{}) || len(table.Columns) == 0 || ruled.Column != "" && !table.Has(ruled.Column) {
		return nil
	}
	fault, err := c.faultOf(ctx, table, ruled)
	if fault == "" {
		return err
	}
	f := Finding{
		ID: badTombstone, Severity: Error, Table: table.Name.String(),
		Problem: fmt.Sprintf("`%s` does not work: %s", tombstoneYAML(ruled), fault),
		Fix:     Fix{Advice: "Give `deleted_when` one condition on the table's own columns, whose value never changes for a row."},
	}
	if found, ok := findMark(table); ok && found.Tombstone != ruled {
		f.Fix = Fix{
			Advice: "Did you mean this? Correct the rule, or put this one first under tables.",
			YAML:   ruleFor(table.Name, tombstoneYAML(found.Tombstone)),
		}
	}
	c.found.add(f)
	return nil
}

func (c *checkup) faultOf(ctx context.Context, table *catalog.Table, ruled policy.Tombstone) (string, error) {
	test, err := tombstone.For(ruled, table)
	if misfit, ok := errors.AsType[*tombstone.Error](err); ok {
		return misfit.Cause, nil
	}
	if signName.MatchString(ruled.Column) {
		return "a sign is never 0, so every row counts as deleted", nil
	}
	if b := table.Bind(ruled.Condition); len(b.Exprs) == 1 && b.Exprs[0].IsCall("isNotNull") {
		if column, isColumn := b.Unchanged(b.Exprs[0].Args[0]); isColumn && !table.Type(column.Name).HoldsNull() {
			return "the column is not Nullable, so every row counts as deleted", nil
		}
	}
	if ruled.Condition == "" || !table.Traits().MergeTree {
		return "", nil
	}
	// Only the server knows whether the types suit the functions. Tables that agree on them share its answer.
	typed := test.Alive(func(name string) string { return name + " " + columnOf(table, name).Type })
	rejection, asked := c.conditions[typed]
	if !asked {
		sql := fmt.Sprintf("EXPLAIN SELECT 1 FROM %s WHERE %s", table.Name.SQL(), test.Alive(sqltext.QuoteName))
		_, rejection = c.view.Ask(ctx, catalog.Query{SQL: sql})
		c.conditions[typed] = rejection
	}
	switch {
	case rejection == nil, catalog.Forbidden(rejection):
		return "", nil
	case ch.IsException(rejection):
		return "the server says: " + summary(rejection), nil
	}
	return "", rejection
}
