package policy

import (
	"cmp"
	"slices"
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

// tokenModes are in the order of [Token.Looser].
var tokenModes = []Token{TokenContent, TokenAuto, TokenQueryID, TokenRequest, TokenOff}

// Looser reports whether t takes fewer inserts for retries than other does.
func (t Token) Looser(other Token) bool {
	return slices.Index(tokenModes, t) > slices.Index(tokenModes, other)
}

// Consistency says whose inserts an exact read must see.
type Consistency uint8

// The values of the consistency key.
const (
	Replica Consistency = iota // those that the answering replica has
	Latest                     // those that any replica had acknowledged when the read began
)

// String gives the word of the policy file.
func (c Consistency) String() string {
	if c == Latest {
		return "latest"
	}
	return "replica"
}

// Partitions says what it means when a key has rows in several partitions.
// It is empty if no rule says.
type Partitions string

// The values of the partitions key.
const (
	PartitionsApart     Partitions = "apart"     // a key has one row in each partition, as merges leave it
	PartitionsTogether  Partitions = "together"  // a key has one row in the whole table
	PartitionsUndecided Partitions = "undecided" // exact reads are refused until the operator picks
)

// Rollup says how an exact read is answered from a table whose materialized
// view counts old versions or deleted rows. If it is empty, the read is refused.
type Rollup string

// RollupRecompute answers from the view's query, on its source's current rows.
const RollupRecompute Rollup = "recompute"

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

func byEntry(a, b grant) int { return cmp.Compare(a.entry, b.entry) }

// options are a rule's keys; nil where it sets none.
type options struct {
	freshness                       *Freshness
	strategy                        *Strategy
	key                             []string
	version                         *string
	tombstone                       *Tombstone
	partitions                      *Partitions
	rollup                          *Rollup
	consistency                     *Consistency
	keysStayInPartition, movingTime *bool
	passUnsupported, trustClaims    *bool
	token                           *Token
	salt, quorum                    *string
	quorumTimeout                   *time.Duration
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
	o.tombstone = cmp.Or(o.tombstone, later.tombstone)
	o.partitions = cmp.Or(o.partitions, later.partitions)
	o.rollup = cmp.Or(o.rollup, later.rollup)
	o.consistency = cmp.Or(o.consistency, later.consistency)
	o.keysStayInPartition = cmp.Or(o.keysStayInPartition, later.keysStayInPartition)
	o.movingTime = cmp.Or(o.movingTime, later.movingTime)
	o.passUnsupported = cmp.Or(o.passUnsupported, later.passUnsupported)
	o.trustClaims = cmp.Or(o.trustClaims, later.trustClaims)
	o.token = cmp.Or(o.token, later.token)
	o.salt = cmp.Or(o.salt, later.salt)
	o.quorum = cmp.Or(o.quorum, later.quorum)
	o.quorumTimeout = cmp.Or(o.quorumTimeout, later.quorumTimeout)
}

// readConsistency is Latest under a quorum, unless the rules say otherwise.
func (o *options) readConsistency() Consistency {
	if o.consistency == nil && valueOf(o.quorum) != "" {
		return Latest
	}
	return valueOf(o.consistency)
}

// optionsOf gives each key but freshness its value from the first of a table's rules that sets it.
func optionsOf(rules []*Rule) options {
	var merged options
	for _, rule := range rules {
		merged.fill(&rule.options)
	}
	return merged
}

func valueOf[T any](option *T) (value T) {
	if option != nil {
		return *option
	}
	return value
}
