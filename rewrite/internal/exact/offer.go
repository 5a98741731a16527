package exact

// Form is the way in which a strategy is written.
type Form string

// The forms.
const (
	// Plain deduplicates every row that the statement's key conditions leave.
	Plain Form = "plain"
	// StoredRows deduplicates nothing, because duplicates cannot change the answer.
	StoredRows Form = "stored_rows"
	// KeyFilter applies the conditions on the key before it deduplicates.
	KeyFilter Form = "key_filter"
	// Partitions deduplicates only partitions that can pass the filter, and each on its own.
	Partitions Form = "partitions"
	// KeyRange deduplicates only keys between the least and the greatest with a stored row that passes the filter.
	KeyRange Form = "key_range"
	// CandidateKeys deduplicates only keys with a stored row that passes the filter.
	CandidateKeys Form = "candidate_keys"
	// TopKeys deduplicates only keys with a stored row that can reach ORDER BY's LIMIT.
	TopKeys Form = "top_keys"
)

// Offer is a cheaper form for one table reference. It pays if Candidates
// returns few rows beside those that the plain form reads. Its queries are
// SELECTs, and may hold the statement's parameters. They are empty for a form
// that takes no extra pass.
type Offer struct {
	Form Form
	// Scan is the extra pass, and Candidates gives the key of each stored row that the form leaves.
	Scan, Candidates string
	// Sample, if set, gives one number at less cost: about what share of Scan's rows are candidates.
	Sample string
	// Rows is what [Request.Rows] said of the plain form. It is not asked for StoredRows without a Scan.
	Rows uint64
	// Keys is how many keys TopKeys looks up.
	Keys int
}
