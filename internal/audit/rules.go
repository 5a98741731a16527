package audit

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"chproxy-dedup/internal/catalog"
	"chproxy-dedup/policy"
)

// checkPolicy reports what the file alone shows, and rules that have no table.
func (a *audit) checkPolicy() {
	if a.policy.DryRun {
		a.found.add(Finding{ID: dryRun, Severity: Note, Problem: "the policy is a dry run", Fix: Fix{Advice: "To switch on, set `dry_run: false`."}})
	}
	for _, warning := range a.policy.Warnings() {
		a.found.add(Finding{ID: deadRule, Severity: Warning, Problem: warning, Fix: Fix{Advice: "Change the policy as each line says."}})
	}
	for _, rule := range a.policy.Rules() {
		if !slices.ContainsFunc(a.tables, func(t *catalog.Table) bool { return rule.Matches(t.Database, t.Name) }) {
			a.addUnmatched(rule)
		}
	}
}

// addUnmatched fails the audit where the rule looks like a typo, rather than like a table still to come.
func (a *audit) addUnmatched(rule policy.Rule) {
	database, table, _ := strings.Cut(rule.String(), ".")
	var candidates []string
	for _, t := range a.tables {
		name := t.ID()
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
	if near := nearest(rule.String(), candidates); near != "" {
		f.Severity, f.Fix.Advice = Error, fmt.Sprintf("Did you mean `match: %s`?", scalar(near))
	}
	a.found.add(f)
}

// nearest returns the name within two edits of wrong, if there is one.
func nearest(wrong string, names []string) (near string) {
	least := 3
	for _, name := range names {
		if distance := levenshtein.ComputeDistance(strings.ToLower(wrong), strings.ToLower(name)); distance < least {
			near, least = name, distance
		}
	}
	return near
}

func (a *audit) isRuled(table *catalog.Table) bool {
	return slices.ContainsFunc(a.rules, func(rule policy.Rule) bool { return rule.Matches(table.Database, table.Name) })
}

// strictest returns the most that any caller asks of a table.
func (a *audit) strictest(table *catalog.Table) (read policy.Read) {
	for i, caller := range a.callers {
		if next := caller.Read(table.Database, table.Name); i == 0 || next.Freshness < read.Freshness {
			read = next
		}
	}
	return read
}

// checkRuleFits compares a table with the version log that the policy takes it for, or fails to.
func (a *audit) checkRuleFits(table *catalog.Table) {
	switch read := a.strictest(table); {
	case table.Family != "MergeTree":
	case read.Key != nil || read.Version != "":
		a.checkColumns(table, read)
	case read.Named && !read.Freshness.Eventual():
		log, likely := guessVersionLog(table)
		fix := Fix{Advice: "If it keeps versions of rows, add `key` and `version` to its rule. If it is append-only, it needs no rule."}
		if likely {
			fix = Fix{Advice: "If these columns identify a row and order its versions, put this rule first under tables.", YAML: ruleFor(table.ID(), log.yaml())}
		}
		a.found.add(Finding{
			ID: exactWithoutKey, Severity: Error, Table: table.ID().String(), Line: read.Line, Fix: fix,
			Problem: fmt.Sprintf("its rule asks for %s reads, but it is a plain %s and has no key", read.Freshness, table.Engine),
		})
	}
}

func (a *audit) checkColumns(table *catalog.Table, read policy.Read) {
	var missing []string
	complete := true
	correct := func(name string) string {
		if name == "" || hasColumn(table, name) {
			return name
		}
		missing = append(missing, scalar(name))
		near := nearest(name, columnNames(table))
		complete = complete && near != ""
		return near
	}
	var log versionLog
	for _, name := range read.Key {
		log.key = append(log.key, correct(name))
	}
	log.version, log.deleted = correct(read.Version), correct(read.Deleted)
	f := Finding{
		ID: missingColumn, Severity: Error, Table: table.ID().String(), Line: a.firstLine(table),
		Problem: "it has no column " + strings.Join(missing, " or "),
		Fix:     Fix{Advice: "Give key, version and deleted from its columns: " + sequence(columnNames(table)) + "."},
	}
	switch {
	case read.Key == nil || read.Version == "":
		f.Problem = "its rules give it only one of key and version"
	case missing == nil:
		return
	case complete:
		f.Fix = Fix{Advice: "Did you mean this? Correct the rule, or put this one first under tables.", YAML: ruleFor(table.ID(), log.yaml())}
	}
	a.found.add(f)
}

// firstLine is where the rules for a table begin.
func (a *audit) firstLine(table *catalog.Table) int {
	return a.rules[slices.IndexFunc(a.rules, func(rule policy.Rule) bool { return rule.Matches(table.Database, table.Name) })].Line
}
