package audit

import "slices"

// Severity says whether a finding fails the audit.
type Severity string

// The severities, worst first.
const (
	Error   Severity = "error" // a promise cannot be kept
	Warning Severity = "warning"
	Note    Severity = "note"
)

var severities = []Severity{Error, Warning, Note}

// Report is the outcome of an audit. Scripts read its JSON form, so names only get added.
type Report struct {
	OK            bool      `json:"ok"`
	ServerVersion string    `json:"server_version"`
	Tables        int       `json:"tables"`
	Findings      []Finding `json:"findings"`
	Duplicates    []Share   `json:"duplicates,omitempty"`
}

// Finding is one fault, in one place.
type Finding struct {
	ID       Kind     `json:"id"`
	Severity Severity `json:"severity"`
	Table    string   `json:"table,omitempty"`
	Line     int      `json:"line,omitempty"` // in the policy file
	Problem  string   `json:"problem"`
	// Consequence is the same for all findings of a kind.
	Consequence string `json:"consequence"`
	Fix         Fix    `json:"fix"`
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
	upstreamDown      Kind = "upstream_down"
	catalogLogin      Kind = "catalog_login"
	unmatchedRule     Kind = "unmatched_rule"
	missingColumn     Kind = "missing_column"
	exactWithoutKey   Kind = "exact_without_key"
	readRefused       Kind = "read_refused"
	settingDefeats    Kind = "setting_defeats_final"
	noWindow          Kind = "no_window"
	viewNoWindow      Kind = "view_no_window"
	shortWindow       Kind = "short_window"
	unprotected       Kind = "unprotected_insert"
	counterToken      Kind = "counter_token"
	noQuorum          Kind = "no_quorum"
	notReplicated     Kind = "not_replicated"
	noVersion         Kind = "no_version"
	insertTimeVersion Kind = "insert_time_version"
	movingPartition   Kind = "key_spans_partitions"
	movingShard       Kind = "key_spans_shards"
	deadRule          Kind = "dead_rule"
	dryRun            Kind = "dry_run"
	notChecked        Kind = "not_checked"
)

var consequences = map[Kind]string{
	upstreamDown:      "The other upstreams take its reads, and inserts whose token picks it may fail.",
	catalogLogin:      "The proxy cannot read table definitions, so it refuses exact reads.",
	unmatchedRule:     "The rule does nothing. The table that it was meant for may be read with duplicates.",
	missingColumn:     "Exact reads of the table are refused.",
	exactWithoutKey:   "The table counts as append-only: reads go unchanged, and return every version of a row.",
	readRefused:       "Callers who need an exact read get an error, or with `unsupported: pass` an answer that may hold duplicates.",
	settingDefeats:    "FINAL can give a wrong answer under this value. The proxy overrides it, and refuses the exact reads of users who may not change it.",
	noWindow:          "ClickHouse ignores tokens here, so a retried insert is stored twice.",
	viewNoWindow:      "A retried insert passes through the view again, and its rows are stored twice in the target.",
	shortWindow:       "A token is forgotten before a slow retry arrives, which is then stored twice.",
	unprotected:       "A retried insert may be stored twice.",
	counterToken:      "Two equal increments look like an insert and its retry, so the second is dropped.",
	noQuorum:          "An acknowledged insert may be missing from an exact read on another replica, and is lost if its one replica is.",
	notReplicated:     "Each server holds its own rows, so an answer depends on which one gives it.",
	noVersion:         "The row inserted last wins, so an old event that arrives late replaces a newer one.",
	insertTimeVersion: "An old event that arrives late gets the greatest version, and replaces a newer one.",
	movingPartition:   "Merges never join a row's versions across partitions. Exact reads stay right but cannot skip partitions, and eventual reads count such a row twice for good.",
	movingShard:       "Versions of a row can land on different shards, where FINAL cannot join them. Exact reads cost more or are refused, and eventual reads count such a row twice for good.",
	deadRule:          "Part of the policy has no effect.",
	dryRun:            "Nothing is rewritten, refused or given a token.",
	notChecked:        "Faults of this kind may have been missed.",
}

// findings collects without repeats, since several paths can lead to one fault.
type findings []Finding

func (all *findings) add(f Finding) {
	f.Consequence = consequences[f.ID]
	i := slices.IndexFunc(*all, func(other Finding) bool {
		return other.ID == f.ID && other.Table == f.Table && other.Line == f.Line && other.Problem == f.Problem
	})
	if i < 0 {
		*all = append(*all, f)
	} else if f.Severity == Error {
		(*all)[i] = f
	}
}

func errorIf(broken bool) Severity {
	if broken {
		return Error
	}
	return Warning
}
