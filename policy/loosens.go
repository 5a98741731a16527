package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
)

// Loosens describes the guarantees of old that p weakens. It compares the two on an
// example of every table pattern in either, and of every caller that its rules name.
func (p *Policy) Loosens(old *Policy) []string {
	changes := loosenedConfig(&old.Config, &p.Config)
	for _, t := range exampleTables(slices.Concat(old.rules, p.rules)) {
		was, is := old.index.matching(t.database, t.table), p.index.matching(t.database, t.table)
		causes := loosenedOptions(optionsOf(was), optionsOf(is))
		for _, e := range slices.Concat([]*entry{{name: other}}, old.namedBy(was), p.namedBy(is)) {
			for _, caller := range e.examples() {
				caller.Client = clientWords(caller.Client)
				before := Identity{policy: old, example: &caller}.readUnder(was).Freshness
				now := Identity{policy: p, example: &caller}.readUnder(is).Freshness
				if now <= before {
					continue
				}
				if cause := fmt.Sprintf("caller %s goes from %s to %s", e.name, before, now); !slices.Contains(causes, cause) {
					causes = append(causes, cause)
				}
			}
		}
		for _, cause := range causes {
			changes = append(changes, t.database+"."+t.table+": "+cause)
		}
	}
	return changes
}

func (p *Policy) namedBy(rules []*Rule) []*entry {
	var named []*entry
	for _, rule := range rules {
		for _, g := range rule.callers {
			named = append(named, &p.entries[g.entry])
		}
	}
	return named
}

type tableName struct{ database, table string }

// exampleTables returns each pattern as a name, and the crossings such as
// shop.orders, where shop.* meets *.orders.
func exampleTables(rules []Rule) []tableName {
	var names []tableName
	index := newRuleIndex(rules)
	for _, rule := range rules {
		names = append(names, tableName{rule.database.String(), rule.table.String()})
		if rule.database.literal() {
			continue
		}
		for _, crossing := range index.overlapping(&rule) {
			if !crossing.table.literal() {
				names = append(names, tableName{crossing.database.String(), rule.table.String()})
			}
		}
	}
	slices.SortFunc(names, func(a, b tableName) int {
		return cmp.Or(cmp.Compare(a.database, b.database), cmp.Compare(a.table, b.table))
	})
	return slices.Compact(names)
}

// holding returns the causes that are true, in order.
func holding(causes map[string]bool) []string {
	var held []string
	for cause, holds := range causes {
		if holds {
			held = append(held, cause)
		}
	}
	slices.Sort(held)
	return held
}

func loosenedOptions(before, now options) []string {
	tokenBefore, tokenNow := cmp.Or(valueOf(before.token), TokenAuto), cmp.Or(valueOf(now.token), TokenAuto)
	return holding(map[string]bool{
		"it is no longer a version log":                                before.key != nil && now.key == nil,
		"deleted rows are no longer hidden":                            valueOf(before.tombstone) != Tombstone{} && now.tombstone == nil || now.showsDeleted() && !before.showsDeleted(),
		"no rule says any longer what its partitions mean":             before.partitions != nil && now.partitions == nil,
		"consistency is no longer latest":                              valueOf(before.consistency) == Latest && valueOf(now.consistency) != Latest,
		"keys are now trusted to stay in their partition":              !valueOf(before.keysStayInPartition) && valueOf(now.keysStayInPartition),
		"a moved time range may now share an answer":                   !valueOf(before.movingTime) && valueOf(now.movingTime),
		"reads that cannot be made exact now pass":                     !valueOf(before.passUnsupported) && valueOf(now.passUnsupported),
		"claims may now loosen freshness":                              !valueOf(before.trustClaims) && valueOf(now.trustClaims),
		"the salt changed, so a retry of an earlier insert is stored":  valueOf(before.salt) != valueOf(now.salt),
		"the quorum is lower or gone":                                  quorumFell(valueOf(before.quorum), valueOf(now.quorum)),
		fmt.Sprintf("token goes from %s to %s", tokenBefore, tokenNow): tokenNow.Looser(tokenBefore),
	})
}

// showsDeleted is true of `deleted_when: false`, which also turns off the marks of known tools.
func (o *options) showsDeleted() bool { return o.tombstone != nil && *o.tombstone == Tombstone{} }

// quorumFell counts a change to or from auto as a fall, since a majority's size is not known here.
func quorumFell(before, now string) bool {
	if before == "" || before == now {
		return false
	}
	was, errBefore := strconv.Atoi(before)
	is, errNow := strconv.Atoi(now)
	return errBefore != nil || errNow != nil || is < was
}

func loosenedConfig(old, c *Config) []string {
	demandsCertificate := func(t *TLS) bool { return t != nil && t.CAFile != "" }
	verifies := func(u Upstream) bool { return u.TLS != nil && !u.TLS.InsecureSkipVerify }
	trusted := c.Listen.TrustedProxies
	return holding(map[string]bool{
		"dry_run is on: nothing is rewritten, refused or given a token": c.DryRun && !old.DryRun,
		"listen.allow_networks admits more addresses":                   !coversAll(old.Listen.AllowNetworks, c.Listen.AllowNetworks, containsNetwork),
		"listen.trusted_proxies believes more addresses": len(trusted) > 0 &&
			(len(old.Listen.TrustedProxies) == 0 || !coversAll(old.Listen.TrustedProxies, trusted, containsNetwork)),
		"the listeners no longer use TLS":       old.Listen.TLS != nil && c.Listen.TLS == nil,
		"clients no longer need a certificate":  demandsCertificate(old.Listen.TLS) && !demandsCertificate(c.Listen.TLS),
		"the status page no longer has a login": old.Admin.User != "" && c.Admin.User == "",
		"an upstream is no longer verified by TLS": !slices.ContainsFunc(old.Upstreams, func(u Upstream) bool { return !verifies(u) }) &&
			slices.ContainsFunc(c.Upstreams, func(u Upstream) bool { return !verifies(u) }),
	})
}
