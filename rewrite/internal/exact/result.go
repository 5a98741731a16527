package exact

import (
	"chproxy-dedup/internal/sql/splice"
	"chproxy-dedup/policy"
	"chproxy-dedup/rewrite/internal/forms"
)

// Result has the fields that rewrite.Result documents.
type Result struct {
	Template *splice.Template
	Settings []Override
	Reads    []Read
	Volatile bool
	Expanded bool
}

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
	Form     forms.Form
	Reason   string
	// Obstacles say why the form is plain. There are none unless the request can judge a cheaper one.
	Obstacles []forms.Obstacle
	// Passed is the refusal that the rule waived. The read is then not exact.
	Passed *Refusal
}
