package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/schema/tool"
	"chproxy-dedup/internal/sql/datatype"
	"chproxy-dedup/internal/tools/spelling"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
)

// checkPolicy reports what the file alone shows, and rules that have no table.
func (c *checkup) checkPolicy() {
	if c.policy.DryRun {
		c.found.add(Finding{
			ID: dryRun, Severity: Note, Problem: "the policy is a dry run", Fix: Fix{Advice: "To switch on, set `dry_run: false`."},
		})
	}
	for _, warning := range c.policy.Warnings() {
		c.found.add(Finding{ID: deadRule, Severity: Warning, Problem: warning, Fix: Fix{Advice: "Change the policy as each line says."}})
	}
	if len(c.options.Tables) > 0 {
		return // the other rules are for other tables
	}
	for _, rule := range c.rules {
		var matched []*catalog.Table
		for _, table := range c.tables {
			if rule.Matches(table.Name.Database, table.Name.Table) {
				matched = append(matched, table)
			}
		}
		if matched == nil {
			c.addUnmatched(rule)
		} else if !c.options.SkipReads {
			c.checkTombstoneRule(rule, matched)
		}
	}
}

// addUnmatched fails the check where the rule looks like a typo, rather than like a table still to come.
func (c *checkup) addUnmatched(rule policy.Rule) {
	database, table, _ := strings.Cut(rule.String(), ".")
	var candidates []string
	for _, t := range c.tables {
		name := t.Name
		if strings.Contains(database, "*") {
			name.Database = database
		}
		if table == "*" {
			name.Table = table
		}
		candidates = append(candidates, pattern(name))
	}
	f := Finding{
		ID: unmatchedRule, Severity: Warning, Line: rule.Line,
		Problem: fmt.Sprintf("%s matches no table that this login can see", rule),
		Fix:     Fix{Advice: "Correct the pattern, or remove the rule."},
	}
	if near := spelling.Nearest(rule.String(), candidates); near != "" {
		const typo = 2 // edits
		f.Severity = errorIf(levenshtein.ComputeDistance(strings.ToLower(rule.String()), strings.ToLower(near)) <= typo)
		f.Fix.Advice = fmt.Sprintf("Did you mean `match: %s`?", scalar(near))
	}
	c.found.add(f)
}

// checkRuleFits compares a table with what the policy takes it for.
func (c *checkup) checkRuleFits(table *catalog.Table) {
	if !table.Traits().MergeTree {
		return
	}
	read := c.strictest(table)
	if table.Collapses() {
		c.checkEngineRule(table)
	}
	if !c.checkColumns(table, read) {
		return
	}
	if read.Key != nil {
		c.checkKey(table, read)
	} else if isPlain(table) {
		c.checkAppendOnly(table, read)
	}
}

func (c *checkup) checkEngineRule(table *catalog.Table) {
	name := c.public(table).Name
	if c.isUnruled(table) {
		c.found.add(Finding{
			ID: noRule, Severity: Warning, Table: name.String(), Problem: "it is a " + table.Engine + ", and no rule gives it a freshness",
			Fix: Fix{
				Advice: "Put this rule first under tables. If duplicates do no harm here, say `freshness: eventual`.",
				YAML:   ruleFor(name, "freshness: exact"),
			},
		})
	}
	if combination(table) == engine.Replacing && len(table.Key()) == 0 {
		c.found.add(Finding{
			ID: emptyKey, Severity: Warning, Table: name.String(), Problem: "it is a " + table.Engine + " with no sorting key",
			Fix: Fix{Advice: "Unless it is meant to hold one row, give the source table a primary key and mirror it again."},
		})
	}
}

// checkAppendOnly finds a plain table without a key that is meant to have one, or looks it.
func (c *checkup) checkAppendOnly(table *catalog.Table, read policy.Read) {
	log, likely := guessVersionLog(table)
	ruled, decided := c.ruledTombstone(table)
	if decided {
		log.tombstone = ruled
	}
	f := Finding{Table: table.Name.String(), Fix: Fix{
		Advice: "If it keeps versions of rows, add `key` and `version` to its rule. If it is append-only, it needs no rule.",
	}}
	if likely {
		f.Fix = Fix{
			Advice: "If these columns identify a row and order its versions, put this rule first under tables.",
			YAML:   ruleFor(table.Name, log.yaml()),
		}
	}
	switch {
	case read.Freshness.Eventual():
		return
	case read.Named && ruled == policy.Tombstone{} && !tool.Mirrors(table) && len(c.judge.Views(table)) == 0:
		f.ID, f.Severity, f.Line = exactWithoutKey, Error, read.Line
		f.Problem = fmt.Sprintf("its rule asks for %s reads, but it is a plain %s and has no key", read.Freshness, table.Engine)
	case likely:
		f.ID, f.Severity = likelyVersionLog, Note
		f.Problem = fmt.Sprintf("it is a plain %s with a column called %s", table.Engine, log.version)
	default:
		return
	}
	c.found.add(f)
}

// checkKey finds a rule's key that leaves out a column of the sorting key. That can be
// meant, as under ORDER BY (status, id), so it is an error only where a wildcard did it.
func (c *checkup) checkKey(table *catalog.Table, read policy.Read) {
	sorting := sortingColumns(table, c.version(table))
	left := slices.DeleteFunc(slices.Clone(sorting), func(name string) bool {
		// A log is often sorted by the time of the change.
		return slices.Contains(read.Key, name) || isPlain(table) && table.Type(name).Is(datatype.Calendar)
	})
	named := slices.ContainsFunc(c.rules, func(rule policy.Rule) bool { return rule.String() == table.Name.String() })
	if len(left) == 0 || named && isPlain(table) {
		return
	}
	f := Finding{
		ID: keyMergesRows, Severity: errorIf(!named && table.Collapses() && c.isExact(table)),
		Table: table.Name.String(), Line: c.firstLine(table),
		Problem: fmt.Sprintf("its rule has the key %s, and it is sorted by %s as well", sequence(read.Key), strings.Join(left, " and ")),
		Fix: Fix{
			Advice: "If rows that differ there are different rows, put this rule first under tables.",
			YAML:   ruleFor(table.Name, versionLog{key: slices.Concat(left, read.Key), version: read.Version}.yaml()),
		},
	}
	if table.Collapses() && !table.Key().HasColumns(left) {
		f.Fix = Fix{Advice: "If rows that differ there are different rows, narrow the rule's `match`, so that the engine's own key applies."}
	}
	c.found.add(f)
}

// checkColumns reports whether the table has the columns that its rules name.
func (c *checkup) checkColumns(table *catalog.Table, read policy.Read) bool {
	var missing []string
	complete := true
	correct := func(name string) string {
		if name == "" || table.Has(name) {
			return name
		}
		missing = append(missing, scalar(name))
		near := spelling.Nearest(name, columnNames(table))
		complete = complete && near != ""
		return near
	}
	var log versionLog
	for _, name := range read.Key {
		log.key = append(log.key, correct(name))
	}
	ruled, _ := c.ruledTombstone(table)
	log.version, log.tombstone.Column = correct(read.Version), correct(ruled.Column)
	halfLog := isPlain(table) && read.Key == nil && read.Version != ""
	if missing == nil && !halfLog {
		return true
	}
	f := Finding{
		ID: missingColumn, Severity: Error, Table: table.Name.String(), Line: c.firstLine(table),
		Problem: "it has no column " + strings.Join(missing, " or "),
		Fix:     Fix{Advice: "Give key, version and deleted from its columns: " + sequence(columnNames(table)) + "."},
	}
	if halfLog {
		f.Problem = "its rules give it a version and no key"
	} else if complete {
		f.Fix = Fix{Advice: "Did you mean this? Correct the rule, or put this one first under tables.", YAML: ruleFor(table.Name, log.yaml())}
	}
	c.found.add(f)
	return false
}
