package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// policy reads the top level. Keys that start with x- are a place for anchors.
func (d *decoder) policy(root *yaml.Node, p *Policy) {
	values := slices.DeleteFunc(d.pairs(field{"the policy", root.Line, root}, 0),
		func(f field) bool { return strings.HasPrefix(f.name, "x-") })
	// Another version's keys would only be a page of misleading mistakes.
	if i := slices.IndexFunc(values, func(f field) bool { return f.name == "version" }); i >= 0 {
		if scalar(d, values[i], checked(checkVersion)) == "" {
			return
		}
	}
	var tables []field
	readers := d.configReaders(&p.Config)
	readers["version"] = func(field) {}
	readers["callers"] = func(f field) {
		for _, value := range d.pairs(f, 0) {
			p.entries = append(p.entries, d.entry(value))
		}
	}
	readers["tables"] = func(f field) {
		if !isNull(f.node) {
			tables = d.items(f)
		}
	}
	d.read("the policy", values, readers)
	positions := make(map[string]int, len(p.entries))
	for i, e := range p.entries {
		positions[e.name] = i
	}
	for _, item := range tables {
		p.rules = append(p.rules, d.rule(item, positions)...)
	}
}

func checkVersion(version string) error {
	if version != "1" && version != "1.0" {
		return fmt.Errorf("this release reads policies of version 1, not %q", version)
	}
	return nil
}

func (d *decoder) entry(f field) entry {
	e := entry{name: f.name, line: f.line}
	if _, err := parseName(f.name); err != nil {
		d.fail(f.line, "callers: %v", err)
	} else if f.name == other {
		d.fail(f.line, "%q stands for the callers that match no entry; choose another name", other)
	}
	f.name = fmt.Sprintf("caller %q", f.name)
	before := len(d.problems)
	d.mapping(f, fields{
		"user":    func(f field) { e.users = list(d, f, parseGlob) },
		"network": func(f field) { e.networks = list(d, f, parseNetwork) },
		"client": func(f field) {
			for _, pattern := range list(d, f, parseName) {
				e.clients = append(e.clients, newProduct(pattern))
			}
		},
		"tags": func(f field) {
			e.tags = map[string][]glob{}
			for _, tag := range d.pairs(f, 0) {
				e.tags[tag.name] = list(d, tag, parseGlob)
			}
			if len(e.tags) == 0 && len(d.problems) == before {
				d.fail(f.line, `tags is empty; name one, as in {grafana_rule: "*"}, or remove the key`)
			}
		},
	})
	if len(d.problems) == before && !e.isClaim() && len(e.users)+len(e.networks) == 0 {
		d.fail(f.line, "%s has no condition; give it a user, network, client or tags", f.name)
	}
	return e
}

// rule reads one item of tables, and returns a Rule for each of its patterns.
// entries has the position of each caller by its name.
func (d *decoder) rule(f field, entries map[string]int) []Rule {
	var (
		rules       []Rule
		callers     []grant
		o           options
		deletedWhen *Tombstone
	)
	f.name = "a rule under tables"
	before := len(d.problems)
	d.mapping(f, fields{
		"match":                  func(f field) { rules = list(d, f, parseMatch) },
		"callers":                func(f field) { callers = d.grants(f, entries) },
		"key":                    func(f field) { o.key = d.key(f) },
		"freshness":              option(d, &o.freshness, ParseFreshness),
		"strategy":               option(d, &o.strategy, oneOf(StrategyAuto, StrategyFinal, StrategyArgMax, StrategyLimitBy)),
		"version":                option(d, &o.version, parseName),
		"deleted":                option(d, &o.tombstone, parseDeleted),
		"deleted_when":           option(d, &deletedWhen, parseDeletedWhen),
		"partitions":             option(d, &o.partitions, oneOf(PartitionsApart, PartitionsTogether, PartitionsUndecided)),
		"rollup":                 option(d, &o.rollup, oneOf(RollupRecompute)),
		"consistency":            option(d, &o.consistency, parseConsistency),
		"keys_stay_in_partition": option(d, &o.keysStayInPartition, parseBool),
		"moving_time":            option(d, &o.movingTime, parseBool),
		"unsupported":            option(d, &o.passUnsupported, parseUnsupported),
		"trust_claims":           option(d, &o.trustClaims, parseBool),
		"token":                  option(d, &o.token, oneOf(TokenAuto, TokenContent, TokenQueryID, TokenRequest, TokenOff)),
		"token_salt":             option(d, &o.salt, parseText),
		"quorum":                 option(d, &o.quorum, parseQuorum),
		"quorum_timeout":         option(d, &o.quorumTimeout, parseTimeout),
	})
	if len(d.problems) == before && len(rules) == 0 {
		d.fail(f.line, "this rule has no match; add `match: database.table`, or remove the - if the line belongs to the rule above")
	}
	if o.tombstone != nil && deletedWhen != nil {
		d.fail(f.line, "this rule has both deleted and deleted_when; keep one, and join two conditions with OR")
	}
	o.tombstone = cmp.Or(o.tombstone, deletedWhen)
	for i := range rules {
		rules[i].Line, rules[i].callers, rules[i].options = f.line, callers, o
	}
	return rules
}

func parseMatch(text string) (Rule, error) {
	database, table, ok := strings.Cut(text, ".")
	if !ok {
		if text == "*" {
			return Rule{}, errors.New(`"*" is not database.table; did you mean "*.*"?`)
		}
		return Rule{}, fmt.Errorf("%q is not database.table; did you mean %q or %q?", text, text+".*", "*."+text)
	}
	databases, databaseErr := parseGlob(database)
	tables, tableErr := parseGlob(table)
	return Rule{database: databases, table: tables}, cmp.Or(databaseErr, tableErr)
}

func parseUnsupported(text string) (pass bool, err error) {
	word, err := oneOf("refuse", "pass")(text)
	return word == "pass", err
}

func parseConsistency(text string) (Consistency, error) {
	word, err := oneOf(Replica.String(), Latest.String())(text)
	if word == Latest.String() {
		return Latest, nil
	}
	return Replica, err
}

func (d *decoder) key(f field) []string {
	columns := list(d, f, parseName)
	for i, column := range columns {
		if column != "" && slices.Contains(columns[:i], column) {
			d.fail(f.line, "key names the column %q twice", column)
		}
	}
	return columns
}

func (d *decoder) grants(f field, entries map[string]int) []grant {
	if f.node.Kind != yaml.MappingNode {
		d.fail(f.line, "callers in a rule gives each name a freshness, as in {checkout: exact}")
		return nil
	}
	var grants []grant
	for _, value := range d.pairs(f, 0) {
		if i, known := entries[value.name]; known {
			grants = append(grants, grant{i, scalar(d, value, ParseFreshness)})
		} else if value.name == other {
			d.fail(value.line, "%q is not an entry; the rule's freshness applies to the callers that it does not name", other)
		} else if len(d.problems) < maxProblems { // a suggestion looks at every name
			d.fail(value.line, "unknown caller %q%s", value.name,
				cmp.Or(suggest(value.name, slices.Sorted(maps.Keys(entries))), "; define it under the top-level callers"))
		}
	}
	// In the order of the entries, so that the first of equally strict names decides.
	slices.SortFunc(grants, byEntry)
	return grants
}

// checkVersionLogs refuses a version without a key, since the table would be
// read as append-only. The key may come from another rule for the same tables.
func (d *decoder) checkVersionLogs(index *ruleIndex) {
	givesKey := func(rule *Rule) bool { return rule.key != nil }
	for i := range index.rules {
		rule := &index.rules[i]
		if rule.version != nil && rule.key == nil && !slices.ContainsFunc(index.overlapping(rule), givesKey) {
			d.fail(rule.Line, "%s has a version but no key; add the columns that identify a row, as in `key: [id]`", rule)
		}
	}
}
