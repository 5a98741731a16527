package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// lint finds the parts of a valid policy that can have no effect.
func (p *Policy) lint(file string) []string {
	var warnings []string
	if len(p.rules) == 0 {
		warnings = append(warnings, file+":1: there are no rules under tables, so every read is eventual")
	}
	for i := range p.rules {
		for _, cause := range p.lintRule(&p.rules[i]) {
			warnings = append(warnings, fmt.Sprintf("%s:%d: %s", file, p.rules[i].Line, cause))
		}
	}
	return warnings
}

func (p *Policy) lintRule(rule *Rule) []string {
	var causes []string
	keys := rule.keys()
	if len(keys) == 0 {
		return []string{fmt.Sprintf("the rule for %s sets nothing; add `freshness: exact` if its reads should be exact", rule)}
	}
	// The rules that match the pattern's own text are those that cover it.
	covering := p.index.matching(rule.database.String(), rule.table.String())
	covering = covering[:slices.Index(covering, rule)]
	for _, earlier := range covering {
		var hidden []string
		taken := earlier.decidedKeys()
		keys = slices.DeleteFunc(keys, func(key string) bool {
			isHidden := key != "callers" && slices.Contains(taken, key) || key == "callers" && earlier.freshness != nil
			if isHidden {
				hidden = append(hidden, key)
			}
			return isHidden
		})
		if len(hidden) > 0 {
			causes = append(causes, fmt.Sprintf("%s for %s can never apply: the rule for %s on line %d comes first and decides; move this rule above it",
				strings.Join(hidden, " and "), rule, earlier, earlier.Line))
		}
	}
	if slices.Contains(keys, "callers") {
		overlapping := p.index.overlapping(rule)
		for _, g := range rule.callers {
			if cause := p.lintGrant(rule, g, covering, overlapping); cause != "" {
				causes = append(causes, cause)
			}
		}
	}
	return causes
}

func (p *Policy) lintGrant(rule *Rule, g grant, covering, overlapping []*Rule) string {
	e := &p.entries[g.entry]
	for _, earlier := range covering {
		if _, named := slices.BinarySearchFunc(earlier.callers, g, byEntry); named {
			return fmt.Sprintf("%q for %s can never apply: the rule for %s on line %d names that caller first", e.name, rule, earlier, earlier.Line)
		}
	}
	if !e.isClaim() || g.freshness == Exact || mayTrustClaims(rule, overlapping) {
		return ""
	}
	if g.freshness < p.loosestByFacts(rule, e, overlapping) {
		return ""
	}
	return fmt.Sprintf("`%s: %s` for %s can never apply: client and tags are the caller's own claims, which only tighten. "+
		"Identify it by user or network alone, or add `trust_claims: true`", e.name, g.freshness, rule)
}

func mayTrustClaims(rule *Rule, overlapping []*Rule) bool {
	for _, r := range overlapping {
		if r.trustClaims != nil && (*r.trustClaims || r.covers(rule)) {
			return *r.trustClaims
		}
	}
	return false
}

// loosestByFacts bounds what facts alone can give a caller of the claim on the rule's tables.
func (p *Policy) loosestByFacts(rule *Rule, claim *entry, overlapping []*Rule) Freshness {
	loosest := Exact
	for _, r := range overlapping {
		possible, certain := Exact, Eventual
		decides := false
		for _, g := range r.callers {
			if e := &p.entries[g.entry]; !e.isClaim() {
				possible = max(possible, g.freshness)
				if e.includes(claim) {
					certain, decides = min(certain, g.freshness), true
				}
			}
		}
		if !decides && r.freshness != nil {
			possible, decides = max(possible, *r.freshness), true
		}
		if loosest = max(loosest, min(possible, certain)); decides && r.covers(rule) {
			return loosest
		}
	}
	return Eventual
}

// includes reports whether every caller of narrower meets e's facts.
func (e *entry) includes(narrower *entry) bool {
	return coversAll(e.users, narrower.users, glob.covers) && coversAll(e.networks, narrower.networks, containsNetwork)
}

// coversAll compares two lists of alternatives, of which an empty one admits everything.
func coversAll[T any](wide, narrow []T, covers func(wide, narrow T) bool) bool {
	if len(wide) == 0 {
		return true
	}
	for _, n := range narrow {
		if !slices.ContainsFunc(wide, func(w T) bool { return covers(w, n) }) {
			return false
		}
	}
	return len(narrow) > 0
}

func containsNetwork(wide, narrow netip.Prefix) bool {
	return wide.Bits() <= narrow.Bits() && wide.Contains(narrow.Addr())
}

// decidedKeys returns the keys that no later rule can set for this rule's tables.
func (r *Rule) decidedKeys() []string {
	tombstoneKeys := []string{"deleted", "deleted_when"}
	keys := slices.DeleteFunc(r.keys(), func(key string) bool { return slices.Contains(tombstoneKeys, key) })
	if choice, ok := r.Tombstone(); ok && !choice.Optional {
		keys = append(keys, tombstoneKeys...)
	}
	return keys
}

// keys returns the names of the keys that the rule sets.
func (r *Rule) keys() []string {
	var keys []string
	for name, set := range map[string]bool{
		"freshness": r.freshness != nil, "callers": len(r.callers) > 0, "strategy": r.strategy != nil,
		"key": r.key != nil, "version": r.version != nil,
		"deleted": valueOf(r.tombstone).Column != "", "deleted_when": r.tombstone != nil && r.tombstone.Column == "",
		"consistency": r.consistency != nil, "keys_stay_in_partition": r.keysStayInPartition != nil, "moving_time": r.movingTime != nil,
		"partitions": r.partitions != nil, "rollup": r.rollup != nil,
		"unsupported": r.passUnsupported != nil, "trust_claims": r.trustClaims != nil,
		"token": r.token != nil, "token_salt": r.salt != nil, "quorum": r.quorum != nil, "quorum_timeout": r.quorumTimeout != nil,
	} {
		if set {
			keys = append(keys, name)
		}
	}
	slices.Sort(keys)
	return keys
}
