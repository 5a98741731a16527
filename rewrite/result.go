package rewrite

import (
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/policy"
)

// Result is a statement made exact. It is safe for concurrent use.
type Result struct {
	SQL string
	// Settings must be sent with the SQL, in place of the caller's own.
	Settings []Override
	// Reads has an entry for each table that each reference leads to.
	Reads []Read
	// Volatile says that the answer depends on more than the tables in Reads,
	// such as a table function or a dictionary, or that it may be cut short.
	Volatile bool

	original *sqltext.Text
	output   fragment
	// decisive are the literals whose values the rewrite depends on.
	decisive map[int]bool
}

// Override is a setting with the value that it must have.
type Override struct{ Name, Value string }

// Read tells what was done about one table.
type Read struct {
	// Table is the one with the rows, or the one before it if it is hidden.
	Table Name
	// Stored is the one with the rows, and Engine its engine. It may be hidden, so it must not be shown to the
	// caller. Both are empty if that table is unknown. Cluster is set if it is read on each shard of one.
	Stored          Name
	Engine, Cluster string
	Rule            policy.Read
	// Strategy and Form are empty if the reference was left as it was.
	Strategy policy.Strategy
	Form     Form
	Reason   string
	// Passed is the refusal that the rule waived. The read is then not exact.
	Passed *Refusal
}

// Apply makes the same rewrite of another statement, in a fraction of the
// time. It reports false unless the two differ only in spacing, comments and
// literals that do not affect what is read. The rest of the Request, and the
// answers of its functions, must be unchanged.
func (r *Result) Apply(sql string) (string, bool) {
	text := sqltext.Scan(sql)
	if len(text.Tokens) != len(r.original.Tokens) {
		return "", false
	}
	for i, token := range text.Tokens {
		was := r.original.Tokens[i]
		if text.Source(token) != r.original.Source(was) && (token.Kind != was.Kind || !isLiteral(token) || r.decisive[i]) {
			return "", false
		}
	}
	return r.output.render(text), true
}

func isLiteral(token sqltext.Token) bool {
	return token.Kind == sqltext.String || token.Kind == sqltext.Number
}
