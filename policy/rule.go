package policy

import (
	"cmp"
	"time"
)

// Strategy is the form of SQL that finds a table's current rows.
type Strategy string

// The values of the strategy key.
const (
	StrategyAuto    Strategy = "auto"
	StrategyFinal   Strategy = "final"
	StrategyArgMax  Strategy = "argmax"
	StrategyLimitBy Strategy = "limit_by"
)

// Token says what makes two inserts the same insert.
type Token string

// The values of the token key.
const (
	TokenAuto    Token = "auto"
	TokenContent Token = "content"
	TokenQueryID Token = "query_id"
	TokenRequest Token = "request"
	TokenOff     Token = "off"
)

// Rule is one pattern under tables.
type Rule struct {
	Line            int // in the policy file
	database, table glob
	callers         []grant
	options
}

// grant is the freshness that a rule gives to one entry.
type grant struct {
	entry     int
	freshness Freshness
}

// options are a rule's keys; nil where it sets none.
type options struct {
	freshness                    *Freshness
	strategy                     *Strategy
	key                          []string
	version, deleted             *string
	passUnsupported, trustClaims *bool
	token                        *Token
	salt, quorum                 *string
	quorumTimeout                *time.Duration
}

// String returns the pattern, as database.table.
func (r Rule) String() string { return r.database.String() + "." + r.table.String() }

// Matches reports whether the rule's pattern takes in the table.
func (r *Rule) Matches(database, table string) bool {
	return r.table.matches(table) && r.database.matches(database)
}

func (r *Rule) named() bool { return r.database.literal() && r.table.literal() }

func (r *Rule) covers(other *Rule) bool {
	return r.database.covers(other.database) && r.table.covers(other.table)
}

func (r *Rule) overlaps(other *Rule) bool {
	return r.database.overlaps(other.database) && r.table.overlaps(other.table)
}

// fill takes from a later rule the keys that are still unset.
func (o *options) fill(later *options) {
	if o.key == nil {
		o.key = later.key
	}
	o.strategy = cmp.Or(o.strategy, later.strategy)
	o.version = cmp.Or(o.version, later.version)
	o.deleted = cmp.Or(o.deleted, later.deleted)
	o.passUnsupported = cmp.Or(o.passUnsupported, later.passUnsupported)
	o.trustClaims = cmp.Or(o.trustClaims, later.trustClaims)
	o.token = cmp.Or(o.token, later.token)
	o.salt = cmp.Or(o.salt, later.salt)
	o.quorum = cmp.Or(o.quorum, later.quorum)
	o.quorumTimeout = cmp.Or(o.quorumTimeout, later.quorumTimeout)
}

// optionsFor gives each key but freshness its value from the first matching rule that sets it.
func (p *Policy) optionsFor(database, table string) options {
	var merged options
	for i := range p.rules {
		if rule := &p.rules[i]; rule.Matches(database, table) {
			merged.fill(&rule.options)
		}
	}
	return merged
}

func valueOf[T any](option *T) (value T) {
	if option != nil {
		return *option
	}
	return value
}
