package exact

import "chproxy-dedup/policy"

// Refusal says why a statement cannot be made exact.
type Refusal struct {
	// Table is the zero value if no one table is to blame.
	Table Name
	// Reason is a constant in snake_case. Cause and Remedy are for people.
	Reason, Cause, Remedy string
}

func (r *Refusal) Error() string {
	if r.Table == (Name{}) {
		return r.Cause + ". " + r.Remedy
	}
	return r.Table.String() + ": " + r.Cause + ". " + r.Remedy
}

// The reasons for a refusal. The manual says when each is given, and what to do.
const (
	ReasonAmbiguousName = "ambiguous_name"
	ReasonBuffer        = "buffer"
	ReasonColumn        = "column"
	ReasonDialect       = "dialect"
	ReasonEngine        = "engine"
	ReasonMutation      = "mutation"
	ReasonFunction      = "function"
	ReasonHistory       = "history"
	ReasonMerge         = "merge"
	ReasonNestingLimit  = "nesting_limit"
	ReasonPartitions    = "partitions"
	ReasonPrewhere      = "prewhere"
	ReasonRemoteTable   = "remote_table"
	ReasonRollup        = "rollup"
	ReasonRowPolicy     = "row_policy"
	ReasonSample        = "sample"
	ReasonSetting       = "setting"
	ReasonShardJoin     = "shard_join"
	ReasonShardingKey   = "sharding_key"
	ReasonStar          = "star"
	ReasonStatement     = "statement"
	ReasonSyntax        = "syntax"
	ReasonTableFunction = "table_function"
	ReasonTextIndex     = "text_index"
	ReasonTombstone     = "tombstone"
	ReasonUnseenTable   = "unseen_table"
	ReasonView          = "view"
)

func tooIndirect() *Refusal {
	return &Refusal{
		Reason: ReasonNestingLimit,
		Cause:  "the statement leads through too many views, functions or filters, or through a circle of them",
		Remedy: "Read the tables more directly",
	}
}

func (d *document) undo(reason, cause, remedy string) {
	d.Discard()
	d.declineFrom(0, reason, cause, remedy)
}

// declineFrom declines the reads from the given one on, whose rewrite cannot be used.
func (d *document) declineFrom(first int, reason, cause, remedy string) {
	for i, read := range d.result.Reads[first:] {
		if read.Strategy != "" {
			d.result.Reads[first+i] = d.waive(read, &Refusal{Table: read.Table, Reason: reason, Cause: cause, Remedy: remedy})
		}
	}
}

// waive marks a read as passed if its rule allows that, and otherwise ends the rewrite.
func (w *rewriter) waive(read Read, refusal *Refusal) Read {
	if !read.Rule.PassUnsupported {
		w.fail(refusal)
	}
	read.Strategy, read.Form, read.Reason, read.Passed = "", "", refusal.Cause, refusal
	return read
}

// declineStatement is for a read of tables that cannot be told. Any might be
// exact, so only a rule for the whole database can waive it.
func (d *document) declineStatement(reason, cause, remedy string) {
	anyTable := Read{Table: Name{Database: d.Database, Table: "*"}, Rule: d.Rule(d.Database, "*")}
	anyTable.Rule.Freshness = policy.Exact
	d.record(d.waive(anyTable, &Refusal{Reason: reason, Cause: cause, Remedy: remedy}))
}
