package exact

import "chproxy-dedup/internal/sql/splice"

// These are short names, since nearly every step writes SQL.
type fragment = splice.Fragment

var raw, quoted, compose, join, clause = splice.Raw, splice.Quoted, splice.Compose, splice.Join, splice.Clause
