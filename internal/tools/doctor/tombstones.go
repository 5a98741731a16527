package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ClickHouse/ch-go"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/schema/tombstone"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/tools/spelling"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
)

// ruledTombstone returns the one that the policy gives a table. decided is also true where a rule says that it has none.
func (e *estate) ruledTombstone(table *catalog.Table) (chosen policy.Tombstone, decided bool) {
	decided = slices.ContainsFunc(e.rules, func(rule policy.Rule) bool {
		choice, sets := rule.Tombstone()
		return sets && !choice.Optional && rule.Matches(table.Name.Database, table.Name.Table)
	})
	chosen = e.strictest(table).Tombstone(func(t policy.Tombstone) bool { return hasTombstone(table, t) })
	return chosen, decided || chosen != policy.Tombstone{}
}

func hasTombstone(table *catalog.Table, t policy.Tombstone) bool {
	test, err := tombstone.Of(policy.Read{Tombstones: []policy.TombstoneChoice{{Tombstone: t, Optional: true}, {}}}, table)
	return test != nil || err != nil
}

// testOf returns the test for a live row, which is nil for the zero tombstone.
func testOf(table *catalog.Table, t policy.Tombstone) (*tombstone.Test, error) {
	return tombstone.Of(policy.Read{Deleted: t.Column, DeletedWhen: t.Condition}, table)
}

// unusedMark returns a column that seems to mark deleted rows, of which neither the engine nor a rule speaks.
func (e *estate) unusedMark(table *catalog.Table) (mark, bool) {
	found, ok := engineIgnores(table)
	if isPlain(table) && e.holdsVersions(table) {
		found, ok = findMark(table)
	}
	if !ok {
		return found, false
	}
	for _, ruled := range []*catalog.Table{table, e.public(table)} {
		if _, decided := e.ruledTombstone(ruled); decided {
			return found, false
		}
	}
	return found, true
}

func (a *audit) checkMark(table *catalog.Table) {
	found, unused := a.unusedMark(table)
	if !unused || a.isWaived(table) {
		return
	}
	name := a.public(table).Name
	f := Finding{
		ID: unusedTombstone, Severity: Warning, Table: name.String(),
		Problem: fmt.Sprintf("its column %s may mark deleted rows, and no rule uses it", found.column),
		Fix: Fix{
			Advice: "Put this rule first under tables. If such rows should count, give it `deleted_when: false` instead.",
			YAML:   ruleFor(name, tombstoneYAML(found.tombstone)),
		},
	}
	if found.tool != nil {
		f.Severity = errorIf(a.isExact(table))
		f.Problem = fmt.Sprintf("%s marks its deleted rows in %s, and no rule uses that", found.tool.name, found.column)
	}
	a.found.add(f)
}

// checkTombstoneRule finds a wildcard's tombstone that every table lacks, and so none complains of.
func (a *audit) checkTombstoneRule(rule policy.Rule, matched []*catalog.Table) {
	choice, _ := rule.Tombstone()
	if !choice.Optional || slices.ContainsFunc(matched, func(t *catalog.Table) bool { return hasTombstone(t, choice.Tombstone) }) {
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
	a.found.add(f)
}

// checkTombstone finds a rule's tombstone that does not work on the table. checkColumns sees to a missing `deleted` column.
func (a *audit) checkTombstone(ctx context.Context, table *catalog.Table) error {
	ruled, _ := a.ruledTombstone(table)
	if ruled == (policy.Tombstone{}) || len(table.Columns) == 0 || ruled.Column != "" && !hasColumn(table, ruled.Column) {
		return nil
	}
	fault, err := a.faultOf(ctx, table, ruled)
	if fault == "" {
		return err
	}
	f := Finding{
		ID: badTombstone, Severity: Error, Table: table.Name.String(),
		Problem: fmt.Sprintf("`%s` does not work: %s", tombstoneYAML(ruled), fault),
		Fix:     Fix{Advice: "Give `deleted_when` one condition on the table's own columns, whose value never changes for a row."},
	}
	if found, ok := findMark(table); ok && found.tombstone != ruled {
		f.Fix = Fix{
			Advice: "Did you mean this? Correct the rule, or put this one first under tables.",
			YAML:   ruleFor(table.Name, tombstoneYAML(found.tombstone)),
		}
	}
	a.found.add(f)
	return nil
}

func (a *audit) faultOf(ctx context.Context, table *catalog.Table, ruled policy.Tombstone) (string, error) {
	test, err := testOf(table, ruled)
	if misfit, ok := errors.AsType[*tombstone.Error](err); ok {
		return misfit.Cause, nil
	}
	if signName.MatchString(ruled.Column) {
		return "a sign is never 0, so every row counts as deleted", nil
	}
	text := sqltext.Scan(ruled.Condition)
	if len(text.Tokens) == 4 && text.Is(1, "IS") && text.Is(3, "NULL") && !nullableType.MatchString(columnOf(table, text.Value(0)).Type) {
		return "the column is not Nullable, so every row counts as deleted", nil
	}
	if ruled.Condition == "" || !engine.Of(table.Engine).MergeTree {
		return "", nil
	}
	// Only the server knows whether the types suit the functions. Tables that agree on them share its answer.
	typed := test.Alive(func(name string) string { return name + " " + columnOf(table, name).Type })
	rejection, asked := a.conditions[typed]
	if !asked {
		sql := fmt.Sprintf("EXPLAIN SELECT 1 FROM %s WHERE %s", table.Name.SQL(), test.Alive(sqltext.QuoteName))
		_, rejection = a.view.Ask(ctx, catalog.Query{SQL: sql})
		a.conditions[typed] = rejection
	}
	switch {
	case rejection == nil, catalog.Forbidden(rejection):
		return "", nil
	case ch.IsException(rejection):
		return "the server says: " + summary(rejection), nil
	}
	return "", rejection
}
