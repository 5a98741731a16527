// Package rewrite turns a ClickHouse statement into one that reads only the
// current rows of its tables.
//
// [Exact] takes the SQL, the tables' shapes and what the policy requires of
// each. It returns the SQL to send, and for every table what was done and why.
// The answer to that SQL has the rows, names and types that the original would
// give if every table had been merged to the end. Where that cannot be
// arranged, the error is a [*Refusal].
//
// The original text is spliced and never printed anew, so comments, formats
// and syntax that this package does not know all survive. A statement that
// needs nothing is returned as it came.
//
// The package does no I/O. All that it knows comes from the functions in the
// [Request], which it calls only for what the statement touches.
package rewrite
