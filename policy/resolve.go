package policy

import (
	"cmp"
	"time"
)

// Read is what one caller's read of one table requires.
type Read struct {
	Freshness Freshness
	// Caller is the entry that decided, else the first that matches, else "other".
	Caller string
	// Line is that of the rule that decided; 0 for the default and for a hint.
	Line int
	// Hinted is set when the statement's hint comment decided.
	Hinted bool
	// Named is set when a rule with no wildcard asks for the freshness. Only
	// then does it bind the tables beneath a view, Merge or Distributed table.
	Named    bool
	Strategy Strategy
	// Key and Version are the columns of a version log, or Key alone those of an
	// event log. Key must not be modified.
	Key     []string
	Version string
	// Deleted or DeletedWhen is the first matching rule's tombstone. Tombstones
	// is set if that one is optional or is `deleted_when: false`, and must not be
	// modified. [Read.Tombstone] picks from all three.
	Deleted, DeletedWhen string
	Tombstones           []TombstoneChoice
	Partitions           Partitions
	Rollup               Rollup
	// PassUnsupported lets a read that cannot be made exact run as it is.
	PassUnsupported bool
	Consistency     Consistency
	// ConsistencyImplied is set when only the quorum asks for Latest. A read is
	// then served even if no login may check the replica.
	ConsistencyImplied bool
	// KeysStayInPartition is the operator's word that no key has rows in two partitions.
	KeysStayInPartition bool
	// MovingTime lets reads whose time range moves with the clock share an answer.
	MovingTime bool
}

// Insert is how inserts into one table are protected.
type Insert struct {
	Token Token
	Salt  string
	// Quorum is a value of insert_quorum: a number above 1, "auto", or empty for none.
	Quorum        string
	QuorumTimeout time.Duration // 0 for the server's own
	// Line is that of the rule that set Token; 0 for the default.
	Line int
}

// verdict is a freshness and its source. rule is nil for the default and for a hint.
type verdict struct {
	freshness Freshness
	rule      *Rule
	entry     string
	hinted    bool
}

// Read resolves the caller's freshness twice, from its facts alone and with
// its claims. The stricter wins, unless the table's rules trust claims.
func (i Identity) Read(database, table string) Read {
	return i.readUnder(i.policy.index.matching(database, table))
}

func (i Identity) readUnder(rules []*Rule) Read {
	options := optionsOf(rules)
	trusted := valueOf(options.trustClaims)
	decided := i.resolve(rules, true)
	named := decided.named()
	if !trusted {
		facts := i.resolve(rules, false)
		// A claim must not cost a view the rule that names it.
		named = named && !decided.freshness.Eventual() || facts.named() && !facts.freshness.Eventual()
		if facts.freshness <= decided.freshness {
			decided = facts
		}
	}
	if i.hinted && (i.hint < decided.freshness || trusted && i.hint > decided.freshness) {
		decided = verdict{freshness: i.hint, hinted: true}
	}
	read := Read{
		Freshness:           decided.freshness,
		Caller:              cmp.Or(decided.entry, i.name),
		Hinted:              decided.hinted,
		Named:               named || decided.named(),
		Strategy:            cmp.Or(valueOf(options.strategy), StrategyAuto),
		Key:                 options.key,
		Version:             valueOf(options.version),
		Deleted:             valueOf(options.tombstone).Column,
		DeletedWhen:         valueOf(options.tombstone).Condition,
		Tombstones:          tombstonesOf(rules),
		Partitions:          valueOf(options.partitions),
		Rollup:              valueOf(options.rollup),
		PassUnsupported:     valueOf(options.passUnsupported),
		Consistency:         options.readConsistency(),
		ConsistencyImplied:  options.readConsistency() != valueOf(options.consistency),
		KeysStayInPartition: valueOf(options.keysStayInPartition),
		MovingTime:          valueOf(options.movingTime),
	}
	if decided.rule != nil {
		read.Line = decided.rule.Line
	}
	return read
}

func (v verdict) named() bool { return v.rule != nil && v.rule.named() }

// resolve finds the first matching rule that names the caller or sets a freshness.
func (i Identity) resolve(rules []*Rule, claims bool) verdict {
	for _, rule := range rules {
		if decided, ok := i.under(rule, claims); ok {
			return decided
		}
	}
	return verdict{freshness: Eventual}
}

// under returns the strictest of the rule's names that the caller has, else the rule's own freshness.
func (i Identity) under(rule *Rule, claims bool) (decided verdict, ok bool) {
	for _, grant := range rule.callers {
		entry := &i.policy.entries[grant.entry]
		if i.matches(grant.entry) && (claims || !entry.isClaim()) && (!ok || grant.freshness < decided.freshness) {
			decided, ok = verdict{freshness: grant.freshness, rule: rule, entry: entry.name}, true
		}
	}
	if !ok && rule.freshness != nil {
		return verdict{freshness: *rule.freshness, rule: rule}, true
	}
	return decided, ok
}

// AlwaysEventual reports that no table can require anything of this caller.
// It may say false of a caller for whom that is so, but never the reverse.
func (i Identity) AlwaysEventual() bool {
	return (!i.hinted || i.hint.Eventual()) && i.neverStrict(false) && i.neverStrict(true)
}

func (i Identity) neverStrict(claims bool) bool {
	for r := range i.policy.rules {
		rule := &i.policy.rules[r]
		decided, ok := i.under(rule, claims)
		if ok && !decided.freshness.Eventual() {
			return false
		}
		if ok && rule.Matches("*", "*") {
			break // no table gets past this rule
		}
	}
	return true
}

// Insert returns what applies to inserts into the table, whoever sends them.
func (p *Policy) Insert(database, table string) Insert {
	rules := p.index.matching(database, table)
	options := optionsOf(rules)
	insert := Insert{
		Token:         cmp.Or(valueOf(options.token), TokenAuto),
		Salt:          valueOf(options.salt),
		Quorum:        valueOf(options.quorum),
		QuorumTimeout: valueOf(options.quorumTimeout),
	}
	for _, rule := range rules {
		if rule.token != nil {
			insert.Line = rule.Line
			break
		}
	}
	return insert
}
