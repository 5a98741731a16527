package doctor

import (
	"cmp"
	"slices"
)

// Severity says whether a finding fails the check.
type Severity string

// The severities, worst first.
const (
	Error   Severity = "error" // a promise cannot be kept
	Warning Severity = "warning"
	Note    Severity = "note"
)

var severities = []Severity{Error, Warning, Note}

// Report is the outcome of a check. Scripts read its JSON form, so names only get added.
type Report struct {
	OK            bool      `json:"ok"`
	ServerVersion string    `json:"server_version"`
	Tables        int       `json:"tables"`
	Findings      []Finding `json:"findings"`
	Duplicates    []Share   `json:"duplicates,omitempty"`
}

// Finding is one fault, in one place.
type Finding struct {
	ID          Kind     `json:"id"`
	Severity    Severity `json:"severity"`
	Table       string   `json:"table,omitempty"`
	Line        int      `json:"line,omitempty"` // in the policy file
	Problem     string   `json:"problem"`
	Consequence string   `json:"consequence"`
	Fix         Fix      `json:"fix"`
}

// Fix always has advice, and SQL or YAML where a machine can know them.
type Fix struct {
	Advice string   `json:"advice"`
	SQL    []string `json:"sql,omitempty"`  // to run in order
	YAML   string   `json:"yaml,omitempty"` // a rule to put first under tables
}

// Kind is a finding's id.
type Kind string

const (
	oldServer         Kind = "old_server"
	noTables          Kind = "no_tables"
	upstreamDown      Kind = "upstream_down"
	catalogLogin      Kind = "catalog_login"
	unusedTombstone   Kind = "unused_tombstone"
	badTombstone      Kind = "bad_tombstone"
	unmatchedDeleted  Kind = "unmatched_tombstone"
	noRule            Kind = "no_rule"
	keyMergesRows     Kind = "key_merges_rows"
	emptyKey          Kind = "empty_key"
	viewCounts        Kind = "view_counts_versions"
	dictionaryStored  Kind = "dictionary_reads_stored_rows"
	undecidedKeys     Kind = "undecided_keys"
	openPartitions    Kind = "undecided_partitions"
	unknownUser       Kind = "unknown_user"
	byAddress         Kind = "rule_by_address"
	brokenPromise     Kind = "keys_leave_partition"
	unmatchedRule     Kind = "unmatched_rule"
	missingColumn     Kind = "missing_column"
	exactWithoutKey   Kind = "exact_without_key"
	likelyVersionLog  Kind = "likely_version_log"
	readRefused       Kind = "read_refused"
	latestUnchecked   Kind = "latest_unchecked"
	unreviewedServer  Kind = "unreviewed_server"
	settingDefeats    Kind = "setting_defeats_final"
	notReplicated     Kind = "not_replicated"
	noVersion         Kind = "no_version"
	insertTimeVersion Kind = "insert_time_version"
	earlyCancel       Kind = "early_cancel"
	movingPartition   Kind = "key_spans_partitions"
	movingShard       Kind = "key_spans_shards"
	noWindow          Kind = "no_window"
	viewNoWindow      Kind = "view_no_window"
	shortWindow       Kind = "short_window"
	unprotected       Kind = "unprotected_insert"
	counterToken      Kind = "counter_token"
	noQuorum          Kind = "no_quorum"
	deadRule          Kind = "dead_rule"
	dryRun            Kind = "dry_run"
	notChecked        Kind = "not_checked"
)

type kindEntry struct {
	id          Kind
	consequence string
}

// kinds are in the order of a report: what stops the proxy, wrong numbers, other faults of reads, then inserts.
var kinds = []kindEntry{
	{oldServer, "The proxy refuses the statements that need it to read the server's catalog."},
	{noTables, "Nothing was checked."},
	{upstreamDown, "The other upstreams take its reads, and inserts whose token picks it may fail."},
	{catalogLogin, "The proxy cannot read table definitions, so it refuses exact reads."},
	{unusedTombstone, "Exact reads return the rows that were deleted at the source."},
	{badTombstone, "Exact reads of the table are refused, or hide the wrong rows."},
	{unmatchedDeleted, "The rule hides no row. The tables that it was meant for are read with their deleted rows."},
	{noRule, "Reads go unchanged, and count a row once for each version that is not yet merged."},
	{keyMergesRows, "An exact read returns one row for each value of the rule's key, and hides the others."},
	{emptyKey, "All rows are versions of one. An exact read returns a single row, and merges delete the others."},
	{viewCounts, "The view runs inside ClickHouse, past the proxy, so old versions and deleted rows stay in its result. Exact reads of it are refused."},
	{dictionaryStored, "The dictionary loads inside ClickHouse, past the proxy. It can give an old version of a row, or a deleted one."},
	{undecidedKeys, "The stored rows do not say which one is current, so an exact read may return an old or cancelled row."},
	{openPartitions, "Exact reads of the table are refused."},
	{unknownUser, "The entry matches nobody, so the client that it was meant for may get eventual reads."},
	{brokenPromise, "Exact reads trust the rule and skip partitions, so they can return an old row or a key twice."},
	{unmatchedRule, "The rule does nothing. The table that it was meant for may be read with duplicates."},
	{missingColumn, "Exact reads of the table are refused."},
	{exactWithoutKey, "The table counts as append-only: reads go unchanged, and return every version of a row."},
	{likelyVersionLog, "If it is a version log, reads return every version of a row."},
	{readRefused, "Callers who need an exact read get an error, or with `unsupported: pass` an answer that may hold duplicates."},
	{latestUnchecked, "A read is refused under `consistency: latest`. Under a quorum alone it is served, and may miss the newest inserts."},
	{unreviewedServer, "It may have a new optimisation that acts before FINAL, against which the proxy does not guard."},
	{settingDefeats, "FINAL can give a wrong answer under this value. " +
		"The proxy overrides it, and refuses the exact reads of users who may not change it."},
	{notReplicated, "Each server holds its own rows, so an answer depends on which one gives it."},
	{noVersion, "The row inserted last wins, so an old event that arrives late replaces a newer one."},
	{insertTimeVersion, "An old event that arrives late gets the greatest version, and replaces a newer one."},
	{earlyCancel, "If a cancel row arrives before its state row, an exact read returns the state that sum(sign) cancels."},
	{movingPartition, "Merges never join a row's versions across partitions. " +
		"Exact reads cannot skip partitions, and eventual reads count a row that moved twice for good."},
	{movingShard, "Versions of a row can land on different shards, where FINAL cannot join them. " +
		"Exact reads cost more or are refused, and eventual reads count such a row twice for good."},
	{noWindow, "ClickHouse ignores tokens here, so a retried insert is stored twice."},
	{viewNoWindow, "A retried insert passes through the view again, and its rows are stored twice in the target."},
	{shortWindow, "A token is forgotten before a slow retry arrives, which is then stored twice."},
	{unprotected, "A retried insert may be stored twice."},
	{counterToken, "Two equal increments look like an insert and its retry, so the second is dropped."},
	{noQuorum, "An acknowledged insert is lost if its replica is, before another has fetched it."},
	{byAddress, "The server sees the proxy's address in place of the client's, so the rule treats all clients of the proxy as one."},
	{deadRule, "Part of the policy has no effect."},
	{dryRun, "Nothing is rewritten, refused or given a token."},
	{notChecked, "Faults of this kind may have been missed."},
}

func (k Kind) rank() int {
	return slices.IndexFunc(kinds, func(entry kindEntry) bool { return entry.id == k })
}

// findings collects without repeats, since several paths can lead to one fault.
type findings struct {
	list  []Finding
	index map[findingKey]int
}

type findingKey struct {
	id             Kind
	table, problem string
	line           int
}

// add gives a finding its kind's consequence, unless it has one of its own.
func (all *findings) add(f Finding) {
	f.Consequence = cmp.Or(f.Consequence, kinds[f.ID.rank()].consequence)
	key := findingKey{f.ID, f.Table, f.Problem, f.Line}
	if i, repeated := all.index[key]; !repeated {
		all.index[key] = len(all.list)
		all.list = append(all.list, f)
	} else if f.Severity == Error {
		all.list[i] = f
	}
}

// explainsRefusal reports whether the table's last findings already say why its reads are refused.
func (all *findings) explainsRefusal(table string) bool {
	for _, f := range slices.Backward(all.list) {
		if f.Table != table {
			break
		}
		if f.ID == missingColumn || f.ID == badTombstone {
			return true
		}
	}
	return false
}

func (all *findings) sorted() []Finding {
	return slices.SortedStableFunc(slices.Values(all.list), func(x, y Finding) int {
		return cmp.Or(
			cmp.Compare(slices.Index(severities, x.Severity), slices.Index(severities, y.Severity)),
			cmp.Compare(x.ID.rank(), y.ID.rank()),
			cmp.Compare(x.Consequence, y.Consequence))
	})
}

func errorIf(broken bool) Severity {
	if broken {
		return Error
	}
	return Warning
}
