package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"chproxy-dedup/policy"
)

// namedCallers is how many callers a row names. The look-up finds any other.
const namedCallers = 6

// ruleBook answers what the policy says of tables, for one request.
type ruleBook struct {
	policy  *policy.Policy
	rules   []policy.Rule
	callers map[string]policy.Identity // those that were asked for
}

func newRuleBook(p *policy.Policy) *ruleBook {
	return &ruleBook{policy: p, rules: p.Rules(), callers: map[string]policy.Identity{}}
}

// caller returns an entry's typical caller, and for any other name the caller whom no entry matches.
func (b *ruleBook) caller(name string) policy.Identity {
	if _, known := b.callers[name]; !known {
		b.callers[name], _ = b.policy.Caller(name)
	}
	return b.callers[name]
}

// freshnessList says who gets which freshness.
type freshnessList struct {
	Grants []grant
	// Unlisted is how many more callers the rules name.
	Unlisted int
}

type grant struct {
	Freshness policy.Freshness
	Callers   []string // nil for all who are not named
	Line      int      // of the rule; 0 for the default, or if the viewer may not see it
}

func (l *freshnessList) add(caller string, freshness policy.Freshness, line int) {
	at := slices.IndexFunc(l.Grants, func(g grant) bool { return g.Freshness == freshness && g.Line == line })
	if at < 0 || caller == "" {
		at, l.Grants = len(l.Grants), append(l.Grants, grant{Freshness: freshness, Line: line})
	}
	if caller != "" {
		l.Grants[at].Callers = append(l.Grants[at].Callers, caller)
	}
}

func (b *ruleBook) matching(database, table string) (rules []*policy.Rule) {
	for i := range b.rules {
		if b.rules[i].Matches(database, table) {
			rules = append(rules, &b.rules[i])
		}
	}
	return rules
}

// freshness lists the callers whom the table's rules treat differently, and then all others.
func (b *ruleBook) freshness(database, table string, withLines bool) (list freshnessList) {
	lineOf := func(read policy.Read) int {
		if withLines {
			return read.Line
		}
		return 0
	}
	var named []string
	for _, rule := range b.matching(database, table) {
		for caller := range b.policy.Freshness(rule) {
			named = append(named, caller)
		}
	}
	slices.Sort(named)
	named = slices.DeleteFunc(slices.Compact(named), func(caller string) bool { return caller == "" })
	others := b.caller("").Read(database, table)
	for _, caller := range named[:min(len(named), namedCallers)] {
		if read := b.caller(caller).Read(database, table); read.Freshness != others.Freshness {
			list.add(caller, read.Freshness, lineOf(read))
		}
	}
	list.add("", others.Freshness, lineOf(others))
	list.Unlisted = max(0, len(named)-namedCallers)
	return list
}

// ruleRow is one pattern of the policy, with the freshness that it sets itself.
type ruleRow struct {
	Line      int
	Pattern   string
	Freshness freshnessList
}

func (b *ruleBook) row(rule *policy.Rule) ruleRow {
	row, listed := ruleRow{Line: rule.Line, Pattern: rule.String()}, 0
	for caller, freshness := range b.policy.Freshness(rule) {
		if listed++; listed > namedCallers && caller != "" {
			row.Freshness.Unlisted++
		} else {
			row.Freshness.add(caller, freshness, 0)
		}
	}
	return row
}

// rows are in the order of the file, in which they decide.
func (b *ruleBook) rows() (rows []ruleRow) {
	for i := range b.rules {
		rows = append(rows, b.row(&b.rules[i]))
	}
	return rows
}

// lookup is what the policy says of one table, for one caller or for all.
type lookup struct {
	Error     string
	Table     string
	Who       string // empty for all callers
	Freshness freshnessList
	Keys      []labelledText
	Rules     []ruleRow
}

type labelledText struct{ Label, Text string }

// lookUp takes the name of an entry under callers, or else a login. It returns nil if no table is asked for.
func (b *ruleBook) lookUp(name, caller string) *lookup {
	if name == "" {
		return nil
	}
	database, table, _ := strings.Cut(strings.ReplaceAll(name, "`", ""), ".")
	if database == "" || table == "" {
		return &lookup{Error: "Write the table as database.table."}
	}
	found := &lookup{Table: database + "." + table}
	who, isEntry := b.policy.Caller(caller)
	if caller != "" && !isEntry {
		who = b.policy.Identify(policy.Caller{User: caller})
	}
	read := who.Read(database, table)
	switch {
	case caller == "":
		found.Freshness = b.freshness(database, table, true)
	case isEntry:
		found.Who = "the caller " + caller
	default:
		found.Who = fmt.Sprintf("the login %s, which by its name alone is the caller %s", caller, read.Caller)
	}
	if caller != "" {
		found.Freshness.add(read.Caller, read.Freshness, read.Line)
	}
	found.Keys = keysOf(read, b.policy.Insert(database, table))
	for _, rule := range b.matching(database, table) {
		found.Rules = append(found.Rules, b.row(rule))
	}
	return found
}

// keysOf lists the other keys that apply, under their names in the policy.
func keysOf(read policy.Read, insert policy.Insert) []labelledText {
	when := func(set bool, text string) string {
		if set {
			return text
		}
		return ""
	}
	deleted := cmp.Or(read.Deleted, read.DeletedWhen)
	return slices.DeleteFunc([]labelledText{
		{"strategy", string(read.Strategy)},
		{"key", strings.Join(read.Key, ", ")},
		{"version", read.Version},
		{"deleted" + when(read.Deleted == "", "_when"), deleted},
		{"partitions", string(read.Partitions)},
		{"rollup", string(read.Rollup)},
		{"consistency", string(read.Consistency)},
		{"unsupported", when(read.PassUnsupported, "pass")},
		{"moving_time", when(read.MovingTime, "true")},
		{"token", string(insert.Token) + when(insert.Line != 0, fmt.Sprintf(" (line %d)", insert.Line))},
		{"quorum", insert.Quorum},
	}, func(key labelledText) bool { return key.Text == "" })
}
