package exact

import (
	"cmp"
	"slices"

	"chproxy-dedup/internal/schema/engine"
	"chproxy-dedup/internal/schema/keys"
	"chproxy-dedup/internal/schema/tombstone"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/policy"
)

// leaf is a table that holds rows, or a view, as one reference reaches it.
type leaf struct {
	table *Table
	// shown is the name under which the caller may hear of it.
	shown Name
	rule  policy.Read
	route route
	// unseen says why nothing is known of the table but its name.
	unseen *Refusal
	// tombstone is the rule's test of a live row, if it has one for this table.
	tombstone *tombstone.Test
	// carried says that the statement copies the rows which the engine's own is_deleted would hide.
	carried bool
	method
}

func (l *leaf) key() keys.Key { return l.table.RowKey(l.rule) }

func (l *leaf) keepsEveryRow() bool { return !l.table.Collapses() && len(l.rule.Key) == 0 }

// route is what stands between a reference and a leaf.
type route struct {
	steps int
	// child is set for the tables that the Merge table in front reads itself.
	child    bool
	buffered bool
	// distributed is set beneath a Distributed table, and shardingKeys has the
	// key of each one that may have several shards.
	distributed  bool
	cluster      string
	shardingKeys []string
}

// front is what the rules of a view, Merge or Distributed table add to the
// rules of the tables beneath it.
type front struct {
	shown Name
	// named is the strictest rule that names one of them.
	named *policy.Read
	// log is the nearest rule with a key.
	log *policy.Read
	// tombstones are those of their rules, the nearest first.
	tombstones []policy.TombstoneChoice
	// latest is the rule that asks most of a replica.
	latest policy.Read
	pass   bool
	// partitions and rollup are those of the nearest rule that sets them.
	partitions policy.Partitions
	rollup     policy.Rollup
}

func (f front) behind(table *Table, rule policy.Read) front {
	if !table.Hidden && table.Name != (Name{}) {
		f.shown = table.Name
	}
	if rule.Named && (f.named == nil || rule.Freshness < f.named.Freshness) {
		f.named = &rule
	}
	if len(rule.Key) > 0 {
		f.log = &rule
	}
	f.tombstones, f.latest = append(tombstonesOf(rule), f.tombstones...), withConsistency(f.latest, rule)
	f.pass = f.pass || rule.PassUnsupported
	f.partitions, f.rollup = cmp.Or(rule.Partitions, f.partitions), cmp.Or(rule.Rollup, f.rollup)
	return f
}

// tighten returns a table's own rule, with what the front adds.
func (f front) tighten(rule policy.Read) policy.Read {
	if f.named != nil && f.named.Freshness < rule.Freshness {
		rule.Freshness, rule.Caller, rule.Line, rule.Hinted = f.named.Freshness, f.named.Caller, f.named.Line, f.named.Hinted
	}
	if f.log != nil && len(rule.Key) == 0 {
		rule.Key, rule.Version, rule.Strategy = f.log.Key, f.log.Version, f.log.Strategy
	}
	if len(f.tombstones) > 0 {
		rule.Tombstones = append(tombstonesOf(rule), f.tombstones...)
	}
	if f.named != nil && cmp.Or(rule.Strategy, policy.StrategyAuto) == policy.StrategyAuto {
		rule.Strategy = f.named.Strategy
	}
	rule.PassUnsupported = rule.PassUnsupported || f.pass
	rule.Partitions, rule.Rollup = cmp.Or(rule.Partitions, f.partitions), cmp.Or(rule.Rollup, f.rollup)
	return withConsistency(rule, f.latest)
}

// withConsistency returns a rule with the other's consistency, if that asks more.
func withConsistency(rule, other policy.Read) policy.Read {
	if other.Consistency == policy.Latest && (rule.Consistency != policy.Latest || rule.ConsistencyImplied) {
		rule.Consistency, rule.ConsistencyImplied = policy.Latest, other.ConsistencyImplied
	}
	return rule
}

// tombstonesOf returns a list of its own.
func tombstonesOf(rule policy.Read) []policy.TombstoneChoice {
	if first := (policy.Tombstone{Column: rule.Deleted, Condition: rule.DeletedWhen}); rule.Tombstones == nil &&
		first != (policy.Tombstone{}) {
		return []policy.TombstoneChoice{{Tombstone: first}}
	}
	return slices.Clone(rule.Tombstones)
}

func isServerDatabase(name string) bool {
	return name == "system" || name == "information_schema" || name == "INFORMATION_SCHEMA"
}

func (w *rewriter) lookup(name Name) *Table {
	if w.err != nil {
		return nil
	}
	table, err := w.Table(name)
	if w.fail(err); table != nil {
		for _, column := range table.Columns {
			w.taken[column.Name] = true
		}
	}
	return table
}

func (w *rewriter) ruleOf(name Name) policy.Read {
	if name == (Name{}) { // a table function
		return policy.Read{Freshness: policy.Eventual}
	}
	return w.Rule(name.Database, name.Table)
}

// leaves follows a table to those that hold its rows.
func (rs *resolver) leaves(table *Table, f front, via route) []*leaf {
	if via.steps > maxIndirection {
		rs.fail(tooIndirect())
		return nil
	}
	rule := rs.ruleOf(table.Name)
	switch table.Traits().Source {
	case engine.Children:
		return rs.children(table, f.behind(table, rule), via)
	case engine.Target:
		return rs.target(table, rule, f.behind(table, rule), via)
	case engine.Call, engine.Opaque: // some table functions give a table an engine of their own
		if table.Traits().Source == engine.Opaque && table.Declared().Function == "" {
			return []*leaf{unseenLeaf(f.behind(table, rule).shown, f.tighten(rule), opaqueEngine(table.Engine))}
		}
		if leaves, reads := rs.functionLeaves(table, f, via); reads {
			return leaves
		}
	case engine.OtherServer:
		return []*leaf{unseenLeaf(f.behind(table, rule).shown, f.tighten(rule), onAnotherServer())}
	}
	l := &leaf{table: table, shown: table.Name, rule: f.tighten(rule), route: via}
	if table.Hidden {
		l.shown = f.shown
	}
	return []*leaf{l}
}

func (rs *resolver) target(table *Table, rule policy.Read, f front, via route) []*leaf {
	name := table.Target
	name.Database = cmp.Or(name.Database, table.Name.Database, rs.Database)
	switch {
	case name.Table == "" && table.Traits().Buffered:
		return []*leaf{{table: table, shown: f.shown, rule: f.tighten(rule), route: via}}
	case name.Table == "":
		return []*leaf{unseenLeaf(f.shown, f.tighten(rule), unseenTable())}
	case isServerDatabase(name.Database):
		rs.result.Volatile = true
		return nil
	}
	via.steps, via.child = via.steps+1, false
	via.buffered = via.buffered || table.Traits().Buffered
	if table.Traits().Sharded {
		via.distributed, via.cluster = true, cmp.Or(via.cluster, table.Cluster)
		if rs.Shards(table.Cluster) != 1 {
			via.shardingKeys = append(slices.Clip(via.shardingKeys), table.ShardingKey)
		}
	}
	target := rs.lookup(name)
	if name.IsInner() {
		// It has no name that a rule could know, so it takes the view's rule.
		f.named = new(f.tighten(rule))
		if target != nil {
			target = target.AsHidden()
		}
	}
	if target == nil {
		return []*leaf{unseenLeaf(cmp.Or(f.shown, name), f.tighten(rs.ruleOf(name)), unseenTable())}
	}
	leaves := rs.leaves(target, f, via)
	if name.IsInner() && len(leaves) == 1 {
		leaves[0].rule = *f.named
	}
	return leaves
}

func (rs *resolver) children(merge *Table, f front, via route) []*leaf {
	if merge.Children == nil {
		return []*leaf{unseenLeaf(f.shown, f.tighten(rs.ruleOf(merge.Name)), unseenTable())}
	}
	names, err := rs.Matching(*merge.Children)
	rs.fail(err)
	via.steps, via.child = via.steps+1, via.steps == 0
	var leaves []*leaf
	for _, name := range names {
		if isServerDatabase(name.Database) {
			rs.result.Volatile = true
			continue
		}
		// The server skips the children that the reader cannot see.
		if child := rs.lookup(name); child != nil && name != merge.Name && (!child.Hidden || rs.privileged) {
			leaves = append(leaves, rs.leaves(child, f, via)...)
		}
	}
	return leaves
}

func unseenLeaf(shown Name, rule policy.Read, why *Refusal) *leaf {
	return &leaf{table: &Table{}, shown: shown, rule: rule, unseen: why}
}

// obscure puts out of reach those leaves that may need deduplication.
func obscure(leaves []*leaf, why *Refusal) {
	for _, l := range leaves {
		if marked, err := tombstone.Of(l.rule, l.table); marked != nil || err != nil ||
			l.table.Collapses() || len(l.rule.Key) > 0 || l.table.IsView() {
			l.table, l.unseen = &Table{}, why
		}
	}
}

func unseenTable() *Refusal {
	return &Refusal{
		Reason: ReasonUnseenTable,
		Cause:  "it reads a table whose definition the proxy cannot see",
		Remedy: "Give the policy a catalog account with SHOW TABLES and SHOW COLUMNS on that table, which must exist on this server",
	}
}

func onAnotherServer() *Refusal {
	return &Refusal{
		Reason: ReasonRemoteTable,
		Cause:  "it is read from another server, whose tables the proxy cannot see",
		Remedy: "Read it through a Distributed table or cluster(), or make it eventual",
	}
}

func opaqueEngine(name string) *Refusal {
	return &Refusal{
		Reason: ReasonEngine,
		Cause:  "the engine " + sqltext.QuoteName(name) + " may read other tables, and the proxy cannot tell which",
		Remedy: "Read the tables that hold the rows, or make it eventual",
	}
}
