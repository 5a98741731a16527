package exact

import (
	"chproxy-dedup/internal/sql/splice"
	"chproxy-dedup/internal/sql/sqltext"
)

// These are short names, since nearly every step writes SQL.
type fragment = splice.Fragment

var raw, quoted, compose, join, clause = splice.Raw, splice.Quoted, splice.Compose, splice.Join, splice.Clause

func (n Name) sql() string { return sqltext.QuoteName(n.Database) + "." + sqltext.QuoteName(n.Table) }
