package rewrite

import "chproxy-dedup/rewrite/internal/exact"

// Form is the way in which a strategy is written.
type Form = exact.Form

// The forms.
const (
	// Plain deduplicates every row that the statement's key conditions leave.
	Plain = exact.Plain
	// StoredRows deduplicates nothing, because duplicates cannot change the answer.
	StoredRows = exact.StoredRows
	// KeyFilter applies the conditions on the key before it deduplicates.
	KeyFilter = exact.KeyFilter
	// Partitions deduplicates only partitions that can pass the filter, and each on its own.
	Partitions = exact.Partitions
	// KeyRange deduplicates only keys between the least and the greatest with a stored row that passes the filter.
	KeyRange = exact.KeyRange
	// CandidateKeys deduplicates only keys with a stored row that passes the filter.
	CandidateKeys = exact.CandidateKeys
	// TopKeys deduplicates only keys with a stored row that can reach ORDER BY's LIMIT.
	TopKeys = exact.TopKeys
)

// Offer is a cheaper Form for one table reference. It pays if the query Candidates
// returns few rows beside the Rows that the plain form reads. [exact.Offer] lists the other fields.
type Offer = exact.Offer
